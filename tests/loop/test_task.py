import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import ndtc.models.closed_loop.environment  # noqa: F401 - registers the environment
from ndtc.models.closed_loop import Perturbation, Population, Task, demo_neurons, open_task, run_trials
from ndtc.models.closed_loop.outcomes import play
from ndtc.models.closed_loop.task import MOVE_PER_OUTPUT, Cursor, Trial, Trials, as_pairs
from ndtc.support.errors import NdtcError


class Constant:
    """A stream that always says the same, and counts its resets."""

    last_cycles = 7

    def __init__(self, *output):
        self.output, self.resets = np.float32(output), 0

    def reset(self):
        self.resets += 1

    def step(self, counts):
        return self.output


@pytest.mark.parametrize(("distance", "wanted"), [(8, 0.2), (5, 0.2), (1.25, 0.1), (0, 0)])
def test_the_user_slows_near_the_target_and_corrects_the_last_move(distance, wanted):
    cursor = Cursor(distance * 1j + 0.1)
    cursor.advance(0.1 / MOVE_PER_OUTPUT)
    assert cursor.intention() == pytest.approx(0.3 * (wanted * 1j - 0.1), abs=1e-8)


def test_the_hold_is_fifty_steps_without_a_break():
    cursor = Cursor(8 + 0j)
    for move in [6, *[0] * 48, -1, 1, *[0] * 49]:
        assert not cursor.over
        cursor.advance(move / MOVE_PER_OUTPUT)
    assert cursor.succeeded
    assert cursor.steps == 100


@pytest.mark.parametrize("drive", [-0.5, 0, 0.3, 1, 4])
def test_neurons_spike_at_their_rate(drive):
    low, high = np.array([3.0, 0, 20, 10]), np.array([80.0, 0, 20, 150])
    thresholds = Population(np.ones(4, complex), low, high).thresholds(np.random.default_rng(0), 100_000)
    expected = np.minimum(0.01 * (low + (high - low) * np.clip(drive, 0, 1)), 1)
    np.testing.assert_allclose((drive > thresholds).mean(axis=0), expected, atol=0.005)


def test_one_trial_and_a_batch_of_one_see_the_same_spikes():
    one = Trial(demo_neurons(), np.random.default_rng(1))
    batch = Trials(demo_neurons(), np.random.default_rng(1), 1)
    for output in np.random.default_rng(2).normal(0, 4, (150, 2)):
        np.testing.assert_array_equal(one.spikes(), batch.spikes()[0, 0])
        one.step(output)
        batch.step(output[None, None])


def test_track_2_retunes_and_silences_independently():
    neurons, rng = demo_neurons(), np.random.default_rng(0)
    fresh = Perturbation(0.5, 0.4).apply(neurons, rng, 500)
    retuned, silenced = fresh.direction != neurons.direction, fresh.high_hz == 0
    assert set(retuned.sum(axis=1)) == {48}
    assert set(silenced.sum(axis=1)) == {38}
    assert (retuned & silenced).sum(axis=1).mean() == pytest.approx(19, abs=0.5)
    assert len(np.unique(silenced, axis=0)) == 500
    known = Perturbation(0.5, 0.4, draw=3)
    np.testing.assert_array_equal(known.apply(neurons, rng).high_hz, known.apply(neurons, rng, 9).high_hz)


@pytest.mark.parametrize("share", [-0.1, 50, float("nan")])
def test_a_share_outside_0_to_1_is_refused(share):
    with pytest.raises(NdtcError, match="from 0 to 1"):
        Perturbation(silenced=share)


@pytest.mark.parametrize("reset", [False, True])
def test_a_failure_counts_three_seconds(reset):
    stream = Constant(0.3, 0.4)
    block = run_trials(stream, Task(demo_neurons()), 3, reset=reset)
    expected = {"success": 0, "time_to_target_s": 3, "peak_speed": 1.885, "path_length": 5.655}
    assert block.outcomes.summary() == pytest.approx(expected)
    assert block.cycles.tolist() == [[2100, 7]] * 3
    assert stream.resets == (3 if reset else 1)
    assert np.hypot(*block.recording().behaviour[0]) == pytest.approx(0.2 / MOVE_PER_OUTPUT)


def test_an_output_of_nan_is_an_error():
    with pytest.raises(NdtcError, match="NaN"):
        run_trials(Constant(np.nan, 0), Task(demo_neurons()), 1)


def test_a_decoder_that_reads_the_users_mind_takes_79_steps():
    trials = open_task("demo").trials(np.random.default_rng(0), 20)
    outcomes = play(trials, lambda *_: as_pairs(trials.cursor.wanted_move() / MOVE_PER_OUTPUT))
    assert outcomes.succeeded.all()
    assert set(outcomes.steps.ravel()) == {79}


def test_the_environment_keeps_gymnasiums_contract():
    env = gymnasium.make("ndtc/ClosedLoop-v0", retuned=0.5)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Box action")  # the task does not cap the action
        check_env(env.unwrapped)
    _, info = env.reset(seed=0)
    for _ in range(79):
        _, reward, terminated, truncated, info = env.step(info["wanted_action"])
    assert (terminated, truncated) == (True, False)
    assert reward > 1


def test_vector_environments_end_and_restart_one_by_one():
    envs = gymnasium.make_vec("ndtc/ClosedLoop-v0", 2, silenced=0.5)
    spikes, info = envs.reset(seed=0)
    ends, heard = [], np.zeros((301, 2, 96), bool)
    for step in range(1, 301):
        spikes, _, terminated, truncated, info = envs.step(info["wanted_action"] * [[1], [0]])
        assert spikes in envs.observation_space
        heard[step] = spikes
        ends += [(step, env, terminated[env]) for env in np.flatnonzero(terminated | truncated)]
    assert ends == [(79, 0, True), (159, 0, True), (239, 0, True), (300, 1, False)]
    assert heard[:, 1].any(axis=0).sum() <= 48 < heard[:, 0].any(axis=0).sum()
