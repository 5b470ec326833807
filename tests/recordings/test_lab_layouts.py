import h5py
import numpy as np
import pytest
import scipy.sparse
from recording_files import (
    COUNTS,
    STEPS,
    VEL,
    WIDTH,
    cell,
    save_nlb,
    save_v5,
    save_v73,
    series,
    spike_times,
    units,
    xds,
)

from ndtc import NdtcError
from ndtc.recordings import load_recording

both_versions = pytest.mark.parametrize("save", [save_v5, save_v73])


def assert_is_the_sample(recording):
    np.testing.assert_array_equal(recording.counts, COUNTS)
    np.testing.assert_allclose(recording.behaviour, VEL, rtol=1e-6)
    assert recording.is_counts
    assert recording.bin_s == WIDTH


@pytest.mark.parametrize(("lab", "converted"), [("Day0", "jango_20160626"), ("Day16", "jango_20160711")])
def test_binned_data_equals_its_conversion(data, lab, converted):
    ours, theirs = (load_recording(data / "jango" / name) for name in (f"{lab}.mat", f"{converted}.npz"))
    np.testing.assert_array_equal(ours.counts, theirs.counts)
    np.testing.assert_array_equal(ours.mask, theirs.mask)
    # Day16 lists 94 electrodes for 96 columns; Day0 has its force axes swapped.
    assert ours.channels == tuple(f"elec{number}" for number in range(1, 97))
    assert bool(ours.notes) == (lab == "Day0")
    ours, theirs = (
        load_recording(each.name, "force_vel" if each is ours else "vel") for each in (ours, theirs)
    )
    assert np.diag(np.corrcoef(ours.behaviour.T, theirs.behaviour.T)[:2, 2:]).min() > 0.99


def test_the_nlb_sample_has_every_spike_and_no_behaviour(data):
    recording = load_recording(next((data / "nwb").glob("*.nwb")), bin_s=0.005)
    assert (recording.counts.shape[1], len(recording.trials), recording.counts.sum()) == (107, 100, 32897)
    with pytest.raises(NdtcError, match="no behaviour"):
        recording.required_behaviour()


@both_versions
def test_xds(tmp_path, save):
    path = save(tmp_path / "x.mat", xds())
    recording = load_recording(path)
    assert_is_the_sample(recording)
    assert recording.channels == ("elec1", "elec2", "elec14")
    assert np.flatnonzero(recording.mask).tolist() == [6, 7, 8, 9, 10]
    halves = load_recording(path, bin_s=WIDTH / 2)
    np.testing.assert_array_equal(halves.counts[::2], COUNTS)
    assert not halves.counts[1::2].any()
    assert halves.labelled.all()


@both_versions
@pytest.mark.parametrize(
    ("lacking", "scored"),
    [
        ("trial_target_dir", range(6, 11)),
        ("trial_gocue_time", range(1, 11)),
        ("trial_result", [*range(6, 11), *range(31, 36)]),
    ],
)
def test_xds_has_a_zero_for_a_column_that_the_task_lacks(tmp_path, save, lacking, scored):
    recording = load_recording(save(tmp_path / "x.mat", {"xds": xds()["xds"] | {lacking: 0.0}}))
    assert np.flatnonzero(recording.mask).tolist() == list(scored)


@both_versions
def test_xds_once_rebinned_has_bin_ends_a_short_behaviour_and_a_stale_one(tmp_path, save):
    fields = xds()["xds"]
    fields |= {
        "time_frame": fields["time_frame"] + WIDTH / 2,
        "kin_v": VEL[:-1],
        "curs_v": np.ones((STEPS * 20, 2)),
    }
    path = save(tmp_path / "x.mat", {"xds": fields})
    recording = load_recording(path, trained_on="curs_v")
    np.testing.assert_array_equal(recording.behaviour, [*VEL[:-1], [np.nan] * 2])
    assert np.flatnonzero(recording.mask).tolist() == [6, 7, 8, 9, 10]
    np.testing.assert_array_equal(load_recording(path, bin_s=WIDTH / 2).counts[::2], COUNTS)


@pytest.mark.parametrize(
    ("stored", "read"),
    [([[1, 0], [0, 1]], np.eye(2)), ([[0, 1], [1, 0]], np.eye(2)), ([[0, -1], [1, 0]], [[0, -1], [1, 0]])],
    ids=["as it is", "swapped", "a rotation is the task's own"],
)
@pytest.mark.parametrize("name", ["force", "curs_v"])
def test_the_targets_settle_the_order_of_the_axes(tmp_path, name, stored, read):
    degrees = np.arange(12) * 30.0
    reach = np.repeat(np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 5, axis=0)
    starts = 5 + (np.arange(12) * 5 - 0.5) * WIDTH
    fields = {key: xds()["xds"][key] for key in ("time_frame", "spike_counts")}
    fields |= {
        "trial_start_time": starts,
        "trial_end_time": starts + 4.5 * WIDTH,
        "trial_target_dir": degrees,
    }
    recording = load_recording(save_v5(tmp_path / "x.mat", {"xds": fields | {name: reach @ stored}}))
    np.testing.assert_allclose(recording.behaviour, reach @ read, atol=1e-6)
    assert bool(recording.notes) == (not np.array_equal(stored, read))


@both_versions
def test_binned_data_with_a_text_guide(tmp_path, save):
    fields = {
        "timeframe": np.arange(STEPS)[:, None] * WIDTH,
        "spikeratedata": COUNTS / WIDTH,
        "spikeguide": cell(["ee01u0", "ee02u1", "ee02u2"]),
        "velocbin": np.c_[VEL[:, ::-1], np.hypot(*VEL.T)],
        "veloclabels": cell(["y_vel", "x_vel", "vel_magn"]),
    }
    recording = load_recording(save(tmp_path / "b.mat", {"train_data": fields}))
    assert_is_the_sample(recording)
    assert recording.channels == ("elec1", "elec2_1", "elec2_2")


def test_sabes(tmp_path):
    times = 100 + np.arange(STEPS) * 0.004
    slots = [
        part for train in spike_times(times - 0.004, 0.004) for part in (train[::2], [], train[1::2], [])
    ]
    variables = {
        "t": times[:, None],
        "spikes": cell(slots, (3, 4)),
        "chan_names": cell(["M1 001", "M1 002", "S1 001"], (3, 1)),
        "cursor_pos": np.c_[times * 3, times * -2],
        "target_pos": np.repeat([[0, 1], [0, 2], [0, 1]], 20, axis=0),
    }
    recording = load_recording(save_v73(tmp_path / "s.mat", variables))
    np.testing.assert_array_equal(recording.counts, COUNTS)
    np.testing.assert_allclose(recording.behaviour, [[3, -2]] * STEPS, rtol=1e-5)
    np.testing.assert_allclose(recording.trials.start_s, [0, 0.08, 0.16], atol=1e-9)


@both_versions
@pytest.mark.parametrize(
    "variables",
    [
        {"counts": COUNTS, "vel": VEL, "bin_s": WIDTH},
        {"X": COUNTS, "velY": VEL[:, 1], "velX": VEL[:, 0], "bin_ms": 20, "mask": [1, 0, 1]},
        {"Spikes": COUNTS.T, "handVel": VEL.T, "binSize": 20},
        {"session": {"M1": COUNTS, "velocity": VEL, "time": np.arange(STEPS) * WIDTH, "monkey": "J"}},
        {
            "spike_times": cell(spike_times(np.arange(STEPS) * WIDTH)),
            "vel": VEL,
            "t": np.arange(STEPS) * WIDTH,
        },
    ],
)
def test_plain_variables(tmp_path, save, variables):
    assert_is_the_sample(load_recording(save(tmp_path / "p.mat", variables)))


def test_another_signals_clock_does_not_set_the_bins(tmp_path):
    variables = {"counts": COUNTS, "t": np.arange(STEPS * 20) / 1000}
    assert load_recording(save_v5(tmp_path / "p.mat", variables)).bin_s is None


def test_a_sparse_matrix(tmp_path):
    variables = {"spikes": scipy.sparse.csc_array(COUNTS * 1.0), "vel": VEL, "dt": WIDTH}
    assert_is_the_sample(load_recording(save_v5(tmp_path / "p.mat", variables)))


def test_nlb(tmp_path):
    recording = load_recording(save_nlb(tmp_path / "n.nwb"))
    assert_is_the_sample(recording)
    assert np.flatnonzero(~recording.mask).tolist() == [25, 26, 27, 28, 29]
    np.testing.assert_allclose(load_recording(tmp_path / "n.nwb", "hand_pos").behaviour, VEL + 1, atol=1e-6)


@pytest.mark.parametrize("task", ["H1", "old H1", "M1", "M2"])
def test_falcon(tmp_path, task):
    scored = np.arange(STEPS) % 3 > 0
    starts = 2 + np.arange(STEPS) * WIDTH + (np.arange(STEPS) >= 30) * (0 if "H1" in task else 0.507)
    with h5py.File(tmp_path / "f.nwb", "w") as file:
        units(file, starts)
        flags = ("Blacklist", ~scored) if task == "old H1" else ("eval_mask", scored)
        series(file, f"acquisition/{flags[0]}", flags[1], starts)
        if "H1" in task:
            series(file, "acquisition/OpenLoopKinematics", VEL * 2, rate=WIDTH)["data"].attrs["offset"] = 2.02
            series(file, "acquisition/OpenLoopKinematicsVelocity", VEL, rate=WIDTH)
            series(file, "acquisition/TrialNum", np.arange(STEPS) // 30, rate=WIDTH)
        else:
            container, stamps = (
                ("preprocessed_emg", starts + WIDTH) if task == "M1" else ("finger_vel", starts)
            )
            for name, column in zip("ab", VEL.T, strict=True):
                series(file, f"acquisition/{container}/{name}", column, stamps)
            file["intervals/trials/start_time"] = starts[[0, 30]]
            file["intervals/trials/stop_time"] = starts[[29, 59]] + WIDTH
    recording = load_recording(tmp_path / "f.nwb")
    assert_is_the_sample(recording)
    np.testing.assert_array_equal(recording.mask, scored)
    np.testing.assert_allclose(recording.trials.start_s, [0, 0.6], atol=1e-9)


def test_falcon_h2_is_already_binned(tmp_path):
    with h5py.File(tmp_path / "f.nwb", "w") as file:
        series(file, "acquisition/binned_spikes", COUNTS, np.arange(STEPS) * WIDTH)
        series(file, "acquisition/eval_mask", np.arange(STEPS) < 5, np.arange(STEPS) * WIDTH)
    recording = load_recording(tmp_path / "f.nwb")
    np.testing.assert_array_equal(recording.counts, COUNTS)
    assert recording.mask.sum() == 5
