"""What `profile`, `check` and `run` say of a decoder is true of each of its outputs."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec import structs
from profiled_decoders import COUNTS, compiled, mlp, ndtc_command

import ndtc
from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.emulator import Unbounded
from ndtc.graph import Builder
from ndtc.machine.board import load_board
from ndtc.regression import check

LOUD = COUNTS * np.uint8(50)


def large_and_small(small=1.0):
    """Output 0 is large and exact. Output 1 is small, and its signed input can saturate."""
    rng, b = np.random.default_rng(0), Builder("large")
    x = b.input(COUNTS.shape[1])
    large = b.linear(x, 400 * np.ones((1, x.size)))
    b.layer = "hidden"
    hidden = b.apply("minimum", b.linear(x, -np.abs(rng.normal(size=(40, x.size)))), 0.5)
    b.layer = "small"
    return compiled(b.graph(x, b.concat([large, b.linear(hidden, small * rng.normal(size=(1, 40)))])))


def test_a_small_output_is_judged_on_its_own():
    assert large_and_small().profile(COUNTS, "reference")["fidelity"]["kept"]
    bursts = COUNTS.copy()
    bursts[::100] = 100
    profile = large_and_small().profile(bursts, "reference")
    fidelity = profile["fidelity"]
    assert fidelity["r2"] > 0.999 and (fidelity["kept"], fidelity["worst_output"]) == (False, 1)
    assert "REDUCED" in str(profile) and "at output 1" in str(profile)


def test_so_is_it_against_a_baseline(tmp_path):
    assert check(large_and_small(), COUNTS, tmp_path / "b.json", "reference", record=True).passed
    (failure,) = check(large_and_small(1.2), COUNTS, tmp_path / "b.json", "reference").failures
    assert failure.startswith("outputs.r2") and "output 1" in failure


@pytest.mark.parametrize(("share", "kept"), [(0.21, True), (0.19, False)])
def test_the_limit_is_five_times_what_export_was_allowed(share, kept):
    allowed = share * (1 - mlp().profile(LOUD, "reference")["fidelity"]["worst_r2"])
    for settings in ({"tolerance": 1 - allowed, "max_loss": None}, {"tolerance": 0.999, "max_loss": allowed}):
        decoder = replace(mlp(), provenance={"settings": settings})
        assert decoder.profile(LOUD, "reference")["fidelity"]["kept"] is kept


def test_max_loss_does_not_give_up_a_small_output(monkeypatch):
    monkeypatch.setattr("ndtc.compress.search.SHARES", [0.004])  # one candidate, to be quick
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(24, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    with torch.no_grad():
        model[2].weight[0] = 30 * (torch.arange(32) < 2)
    fidelity = ndtc.export(model, COUNTS, max_loss=0.01).profile(COUNTS, "reference")["fidelity"]
    assert fidelity["kept"] and fidelity["worst_r2"] > 0.98


def test_lost_accuracy_fails_each_command_and_is_not_recorded(files):
    np.save("loud.npy", LOUD)
    given = ("d.ndtc", "--input", "loud.npy", "--target", "reference")
    for command in (("profile", *given, "--json"), ("compare", *given, "--target", "float")):
        result = ndtc_command(*command)
        assert result.exit_code == 1 and "loses accuracy on loud.npy" in result.stderr and result.stdout
    result = ndtc_command("check", *given, "--record")
    assert result.exit_code == 1 and "FAIL  accuracy" in result.stdout and "fidelity.r2" not in result.stdout
    assert not (files / "d.baseline.json").exists()


@pytest.mark.parametrize(("share", "exit_code"), [(0.9, 0), (0.92, 1), (11, 1)])
def test_the_deadline_allows_for_the_models_error(share, exit_code, files):
    clock = round(EmulatedRunner(mlp(), "cortex-m4").worst_case() / mlp().bin_s / share)
    (files / "slow.toml").write_text(f'base = "cortex-m4"\nclock_hz = {clock}\n')
    result = ndtc_command("profile", "d.ndtc", "--input", "r.npz", "--target", "slow.toml", "--json")
    assert json.loads(result.stdout)["latency"]["share_of_bin"] == pytest.approx(share, 1e-4)
    assert result.exit_code == exit_code and ("miss its deadline" in result.stderr) == exit_code


def test_with_no_bound_a_decoder_is_not_called_on_time(monkeypatch):
    def unbounded(_):
        raise Unbounded("a loop")

    monkeypatch.setattr(EmulatedRunner, "worst_case", unbounded)
    assert mlp().profile(COUNTS)["latency"]["on_time"] is False


@pytest.mark.parametrize(("slower", "on_time"), [(1.5, True), (3, False)])
def test_a_real_boards_clock_and_counter_decide(slower, on_time, monkeypatch):
    class Board(EmulatedRunner):
        def run(self, *arguments):
            trace = super().run(*arguments)
            return replace(trace, cycles=trace.cycles * slower)

    clock = round(2 * EmulatedRunner(mlp(), "cortex-m4").worst_case() / mlp().bin_s)
    remote = Board(mlp(), structs.replace(load_board("cortex-m4"), clock_hz=clock))
    monkeypatch.setattr("ndtc.backends.mcu.backend.SerialRunner", lambda *_: remote)
    assert mlp().profile(COUNTS, port="here")["latency"]["on_time"] is on_time


@pytest.mark.parametrize("target", ["reference", "host", "cortex-m4"])
@pytest.mark.parametrize(("make", "layer"), [(mlp, "fc2"), (large_and_small, "small")])
def test_run_says_which_layer_saturated_and_how_often(make, layer, target, caplog):
    decoder, counts = make(), np.tile(COUNTS, (4, 1))
    decoder.run(counts, target)
    assert not caplog.text
    counts[::800] = 200
    outputs = decoder.run(counts, target)
    assert f"'{layer}' in 3 of 2,400 steps" in caplog.text
    with decoder.stream(target) as stream:
        assert outputs[:50].tobytes() == np.array([stream.step(row) for row in counts[:50]]).tobytes()
