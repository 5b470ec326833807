import numpy as np
import pytest
from recording_files import COUNTS, STEPS, VEL, WIDTH, cell, save_v5, spike_times, xds

from ndtc import NdtcError
from ndtc.recordings import load_recording

STARTS = np.arange(STEPS) * WIDTH
TRAINS = spike_times(STARTS)
TIMES, UNITS = np.concatenate(TRAINS), np.repeat([4, 5, 6], COUNTS.sum(axis=0))


def table(folder, header, *columns):
    np.savetxt(folder / "r.csv", np.column_stack(columns), "%.12g", ",", header=header, comments="")
    return folder / "r.csv"


@pytest.mark.parametrize(
    ("label", "per_second"),
    [
        ("Time (ms)", 1e3),
        ("time_us", 1e6),
        ("millis", 1e3),
        ("t [µs]", 1e6),
        ("timestampNs", 1e9),
        ("time in minutes", 1 / 60),
    ],
)
def test_a_named_unit_is_applied(tmp_path, label, per_second):
    assert load_recording({"counts": COUNTS, label: STARTS * per_second}).bin_s == pytest.approx(WIDTH, 1e-4)
    binned = load_recording(table(tmp_path, f"{label},a,b,c", STARTS * per_second, COUNTS))
    assert (binned.bin_s, binned.channels) == (pytest.approx(WIDTH, 1e-4), ("a", "b", "c"))
    spikes = load_recording(table(tmp_path, f"{label},unit", TIMES * per_second, UNITS))
    np.testing.assert_array_equal(spikes.counts, COUNTS)


def test_a_unit_given_apart_is_applied(tmp_path):
    assert load_recording(table(tmp_path, "time,a,b,c\nus,n,n,n", STARTS * 1e6, COUNTS)).bin_s == WIDTH
    assert load_recording({"counts": COUNTS, "t": STARTS * 1e6, "time_unit": "us"}).bin_s == WIDTH
    flat = {"spike_times_samples": TIMES * 3e4, "spike_clusters": UNITS, "fs": 3e4}
    np.testing.assert_array_equal(load_recording(flat).counts, COUNTS)


@pytest.mark.parametrize("clock", [1, 1e3])
def test_spikes_that_span_the_clock_as_milliseconds_are_read_so(tmp_path, clock):
    trains = [np.unique(train) * 1e3 for train in TRAINS]
    recording = load_recording(
        save_v5(tmp_path / "r.mat", {"spikes": cell(trains), "t": STARTS * clock, "vel": VEL})
    )
    np.testing.assert_array_equal(recording.counts, COUNTS > 0)
    np.testing.assert_array_equal(recording.behaviour, VEL)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"spike_times": np.rint(TIMES * 1e3), "units": UNITS}, "do not look like seconds"),
        ({"spike_times": np.linspace(0.3, 6e4, len(UNITS)), "units": UNITS}, "do not look like seconds"),
        ({"spike_times": TIMES}, "needs the unit of each"),
        ({"spikes": np.c_[np.sort(TIMES), UNITS]}, "times and not counts"),
        ({"spikes": cell([train + 500 for train in TRAINS]), "t": STARTS}, "one clock"),
        ({"counts": COUNTS, "t": STARTS * 3e4}, "no clear unit"),
        ({"counts": COUNTS, "t": np.arange(STEPS) * 30, "fs": 3e4}, "no clear unit"),
        ({"counts": COUNTS, "time_samples": STARTS * 3e4}, "unknown rate"),
        ({"counts": COUNTS, "t": STARTS, "bin_s": 0.05}, "stated bin width"),
        ({"xds": xds()["xds"] | {"time_frame": STARTS * 1e3}}, "not in seconds"),
    ],
)
def test_times_that_cannot_be_what_they_seem_are_refused(tmp_path, variables, message):
    with pytest.raises(NdtcError, match=message):
        load_recording(save_v5(tmp_path / "r.mat", variables))


def test_a_number_of_bins_is_no_width():
    assert load_recording({"counts": COUNTS, "bins": STEPS}).bin_s is None


def test_trials_and_derivatives_allow_for_a_jump_in_time():
    times = STARTS + 7 * (np.arange(STEPS) >= 30)
    trial = {"trial_start_s": [times[40]], "trial_end_s": [times[45]], "trial_rewarded": [1]}
    recording = load_recording({"counts": COUNTS, "t": times, "pos": np.c_[times, -times], **trial})
    assert np.flatnonzero(recording.mask).tolist() == [40, 41, 42, 43, 44]
    np.testing.assert_allclose(recording.behaviour, [[1, -1]] * STEPS, rtol=1e-5)


def test_no_derivative_crosses_trials_laid_end_to_end():
    trial, row = np.divmod(np.arange(STEPS), 20)
    recording = load_recording({"counts": COUNTS, "bin_s": WIDTH, "pos": row * WIDTH, "trial": trial})
    np.testing.assert_allclose(recording.behaviour, 1)
