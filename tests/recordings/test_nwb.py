"""NWB files as pynwb writes them."""

from datetime import UTC, datetime

import numpy as np
import pynwb
import pytest
from pynwb.behavior import BehavioralTimeSeries, EyeTracking, Position, SpatialSeries
from recording_files import COUNTS, STEPS, VEL, WIDTH, spike_times

from ndtc import NdtcError
from ndtc.recordings import load_recording

STARTS = np.arange(STEPS) * WIDTH
CENTRES, TRAINS = STARTS + WIDTH / 2, spike_times(STARTS)


def series(name, data, timestamps=CENTRES, **fields):
    return pynwb.TimeSeries(name=name, data=data, timestamps=timestamps, unit="m/s", **fields)


def spatial(name, data):
    return SpatialSeries(name=name, data=data, timestamps=CENTRES, reference_frame="centre")


@pytest.fixture
def nwb(tmp_path):
    def write(*behaviour, trains=TRAINS, acquired=(), invalid=(), **columns):
        file = pynwb.NWBFile("a test", "test", datetime(2020, 1, 1, tzinfo=UTC))
        group = file.create_electrode_group("array", "array", "M1", file.create_device("array"))
        for number in (11, 12, 13):
            file.add_electrode(id=number, group=group, location="M1")
        for row, train in enumerate(trains):
            file.add_unit(spike_times=train, **{name: column[row] for name, column in columns.items()})
        file.create_processing_module("behavior", "behaviour").add(list(behaviour))
        for each in acquired:
            file.add_acquisition(each)
        for start, stop in invalid:
            file.add_invalid_time_interval(start, stop)
        with pynwb.NWBHDF5IO(tmp_path / "r.nwb", "w") as stream:
            stream.write(file)
        return tmp_path / "r.nwb"

    return write


def test_each_series_has_its_own_conversion_offset_and_clock(nwb):
    x = series("x", np.rint((VEL[:, 0] + 20) * 1000).astype("u2"), conversion=0.001, offset=-20.0)
    y = series("y", np.repeat(VEL[10:, 1], 2) / 4, None, starting_time=0.205, rate=100.0, conversion=4.0)
    recording = load_recording(nwb(BehavioralTimeSeries([x, y], "hand_vel")))
    np.testing.assert_allclose(recording.behaviour[10:], VEL[10:], atol=6e-4)
    assert np.flatnonzero(~recording.mask).tolist() == list(range(10))


def test_a_container_with_its_default_name_offers_its_members(nwb):
    members = [series("vel_y", VEL[:, 1]), series("lick", VEL[:, 0] * 0), series("vel_x", VEL[:, 0])]
    np.testing.assert_array_equal(load_recording(nwb(BehavioralTimeSeries(members))).behaviour, VEL)


@pytest.mark.parametrize(("name", "offered"), [("SpatialSeries", "Position_vel"), ("paw", "paw_vel")])
def test_a_position_gives_a_velocity(nwb, name, offered):
    position = Position(spatial(name, np.c_[3 * CENTRES, -CENTRES]))
    recording = load_recording(nwb(position, EyeTracking(spatial("SpatialSeries", VEL))))
    assert recording.behaviour_name == offered
    np.testing.assert_allclose(recording.behaviour, [[3, -1]] * STEPS, rtol=1e-5)


def test_a_late_start_is_no_silence(nwb):
    recording = load_recording(nwb(series("vel", VEL, CENTRES + 3600), trains=spike_times(STARTS + 3600)))
    np.testing.assert_array_equal(recording.counts, COUNTS)
    np.testing.assert_array_equal(recording.behaviour, VEL)


def test_invalid_times_and_each_units_unobserved_times_are_neither_scored_nor_learnt(nwb):
    whole = [[0.0, 0.31], [0.31, 1.2]]
    path = nwb(series("vel", VEL), invalid=[(0.11, 0.15)], obs_intervals=[whole, [[0.0, 1.09]], whole])
    recording = load_recording(path, bin_s=WIDTH)
    assert np.flatnonzero(~recording.mask).tolist() == [5, 6, 7, *range(54, 60)]
    np.testing.assert_array_equal(recording.labelled, recording.mask)
    assert np.flatnonzero(~load_recording(recording, bin_s=2 * WIDTH).labelled).tolist() == [2, 3, 27, 28, 29]


def test_units_are_matched_by_electrode(nwb):
    path = nwb(trains=[TRAINS[2], TRAINS[0]], electrodes=[[2], [0]])
    counts = load_recording(path, channels=("elec11", "elec12", "elec13")).counts
    np.testing.assert_array_equal(counts, (COUNTS * [1, 0, 1])[: len(counts)])


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({}, None),
        ({"id": [7, 3, 9]}, ("unit7", "unit3", "unit9")),
        ({"electrodes": [[1], [0], [1]]}, ("elec12_1", "elec11", "elec12_2")),
        ({"electrodes": [[1], [0], [1]], "id": [7, 3, 9]}, ("elec12_7", "elec11_3", "elec12_9")),
    ],
)
def test_row_numbers_are_no_names(nwb, columns, names):
    assert load_recording(nwb(**columns)).channels == names


def test_milliseconds_are_refused(nwb):
    with pytest.raises(NdtcError, match="should be in seconds"):
        load_recording(nwb(series("vel", VEL, CENTRES * 1e3)))
    with pytest.raises(NdtcError, match="do not look like seconds"):
        load_recording(nwb(trains=[np.unique(train) * 1e3 for train in TRAINS]))


@pytest.mark.parametrize("task", ["H1", "M1", "M2"])
def test_falcon_bins_spikes_on_an_edge_as_a_histogram_does(nwb, task):
    stamps, train = np.arange(100, 100 + 20 * STEPS, 20) / 1000, np.arange(1500) / 1000
    if task == "H1":
        names = ("OpenLoopKinematics", "OpenLoopKinematicsVelocity")
        behaviour = [series(name, VEL, None, rate=WIDTH, offset=0.1) for name in names]
        ends = 0.1 + np.arange(STEPS) * WIDTH
    else:
        members = [series(name, column, stamps) for name, column in zip("ab", VEL.T, strict=True)]
        behaviour = [BehavioralTimeSeries(members, "finger_vel" if task == "M2" else "preprocessed_emg")]
        ends = stamps + WIDTH if task == "M2" else stamps
    recording = load_recording(
        nwb(trains=[train], acquired=[*behaviour, series("eval_mask", stamps > 0, stamps)])
    )
    expected = np.histogram(train, np.r_[ends[0] - WIDTH, ends])[0]
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(recording.counts[:, 0], expected)
    np.testing.assert_array_equal(recording.behaviour, VEL)
