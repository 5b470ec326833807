"""`ndtc features`, on each layout and on what can be wrong with a file."""

import json
import tracemalloc

import h5py
import numpy as np
import pytest
import voltage_files as files
from click.testing import CliRunner
from recording_files import series
from voltage_files import RATE, SAMPLES

from ndtc.cli import cli
from ndtc.detector import Definition
from ndtc.features import detector_of
from ndtc.recordings import load_recording
from ndtc.recordings.voltage import open_voltage, source
from ndtc.support.errors import NdtcError

WITH_CLOCKS = [files.npz, files.nwb, files.blackrock, files.intan, files.open_ephys, files.spikeglx]
LAYOUTS = [*WITH_CLOCKS, files.open_ephys_legacy, files.packed_columns]


@pytest.fixture
def features(tmp_path):
    def run(raw, *options, refused=None, output="day.npz"):
        if isinstance(raw, dict):
            np.savez(tmp_path / "given.npz", **{"samples": SAMPLES, "rate_hz": RATE} | raw)
            raw = tmp_path / "given.npz"
        options = options if {"--bin", "--like"} & set(options) else ("--bin", 0.01, *options)
        result = CliRunner().invoke(cli, ["features", *map(str, (raw, "-o", tmp_path / output, *options))])
        if refused is None:
            assert result.exit_code == 0, result.output or result.exception
            return result
        assert result.exit_code == 1 and result.output.count("\n") == 1 and refused in result.output, (
            result.output
        )
        assert not (tmp_path / output).exists()

    return run


def read(raw, **options):
    with open_voltage(raw, **options) as voltage:
        return np.concatenate([*voltage.chunks()]), voltage


@pytest.mark.parametrize("write", LAYOUTS)
def test_each_layout_gives_the_converters_counts(write, tmp_path, features, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_SAMPLES", 2100)
    raw, _ = write(tmp_path)
    samples, voltage = read(raw)
    assert np.array_equal(samples, SAMPLES) and voltage.rate_hz == RATE
    features(raw, "--power")
    recording, detector = load_recording(tmp_path / "day.npz"), detector_of(tmp_path / "day.npz")
    assert recording.counts.tobytes() == Definition(detector).feed(SAMPLES).tobytes()
    assert recording.bin_s == 0.01 and recording.counts[:, :3].sum() > 10
    assert (recording.channels is None) == (write in (files.npz, files.packed_columns))


@pytest.mark.parametrize("write", WITH_CLOCKS)
def test_a_gap_is_never_joined(write, tmp_path, features):
    raw, _ = write(tmp_path, gap=2048)
    features(raw, refused="has a gap: its clock jumps by 1 s after 0.0682667 s")
    samples, voltage = read(raw, segment=1)
    assert np.array_equal(samples, SAMPLES[2048:]) and voltage.start_s == pytest.approx(
        (900 + 2048) / RATE + 1
    )
    features(raw, "--segment", 2, refused="no segment 2")


def test_a_gap_that_neo_would_fill_is_not(tmp_path, features):
    files.open_ephys_legacy(tmp_path, gap=2048)
    for file in tmp_path.glob("*.continuous"):  # neo needs most records to abut
        last = bytearray(file.read_bytes()[-2070:])
        last[:8] = (int.from_bytes(last[:8], "little") + 1024).to_bytes(8, "little")
        file.write_bytes(file.read_bytes() + last)
    features(tmp_path, refused="has a gap")
    assert np.array_equal(read(tmp_path, segment=1)[0][:1024], SAMPLES[2048:])


@pytest.mark.parametrize("lost", [1, 800])
@pytest.mark.parametrize("write", LAYOUTS)
def test_a_truncated_file_is_refused(write, lost, tmp_path, features):
    raw, file = write(tmp_path)
    file.write_bytes(file.read_bytes()[:-lost])
    features(raw, refused="is damaged" if file.suffix in (".npz", ".nwb") else "is cut short")


def test_voltage_is_not_taken_for_counts():
    with pytest.raises(NdtcError, match="holds raw voltage; ndtc features"):
        load_recording({"samples": np.abs(SAMPLES), "rate_hz": RATE})


def test_real_blackrock_files(data, features):
    assert "5 channels at 2,000 Hz" in features(data / "raw/test_anonymized.ns3", output="a.npz").output
    features(data / "raw/test_BRSMPGRP_raw.ns3", refused="has a gap")
    features(next(data.glob("nwb/*.nwb")), refused="holds no broadband voltage")
    features(data / "jango/jango_20160626.npz", refused="holds no broadband voltage")


@pytest.mark.parametrize(
    "arrays, options, refused",
    [
        ({"samples": SAMPLES.T}, (), "time by channels"),
        ({"samples": SAMPLES[:0]}, (), "holds no samples"),
        ({"samples": SAMPLES[:100]}, (), "less than one bin"),
        ({"samples": SAMPLES * 0.195}, (), "--adc-step"),
        ({"samples": SAMPLES * np.int32(1000)}, (), "beyond the 16 bits"),
        ({"samples": SAMPLES * np.nan}, (), "NaN"),
        ({"samples": SAMPLES[:, 0]}, ("--reference", "average"), "single channel"),
        ({"rate_hz": 1000}, (), "no broadband"),
        ({"rate_hz": np.nan}, (), "sampling rate"),
        ({"time_s": np.arange(len(SAMPLES)) / 20000}, (), "no sample at 30000 Hz"),
        ({"vel": np.ones((50, 2))}, (), "'bin_s'"),
        ({}, ("--band", "300:20000"), "half the sampling rate"),
        ({}, ("--band", "300-3000"), "LOW:HIGH"),
        ({}, ("--band", "0.1"), "32-bit"),
        ({}, ("--order", 9), "1 to 8"),
        ({}, ("--threshold", 4.5), "negative"),
        ({}, ("--lock-out", 1), "--lock-out"),
        ({}, ("--bin", "nan"), "--bin is in seconds"),
        ({}, ("--plot", "p.png", "--plot-from", 9), "--plot-from"),
    ],
)
def test_what_is_wrong_gets_one_line(arrays, options, refused, features):
    features(arrays, *options, refused=refused)


def test_like_keeps_the_thresholds_and_checks_the_voltage(features, tmp_path):
    features({"samples": SAMPLES * 0.195}, "--adc-step", 0.195, output="first.npz")
    like = ("--like", tmp_path / "first.npz")
    features(
        {"rate_hz": 20000}, *like, refused="sampled at 20,000 Hz, and the detector was made for 30,000 Hz"
    )
    features({"samples": SAMPLES[:, :2]}, *like, refused="has 2 channels, and the detector takes 3")
    features({}, *like, "--order", 2, refused="leave out --order")
    features({"samples": SAMPLES // 2}, *like)
    detector = detector_of(tmp_path / "first.npz")
    assert detector_of(tmp_path / "day.npz") == detector
    assert np.array_equal(np.load(tmp_path / "day.npz")["counts"], Definition(detector).feed(SAMPLES // 2))
    assert np.array_equal(np.load(tmp_path / "first.npz")["counts"], Definition(detector).feed(SAMPLES))


def test_faulty_channels_are_reported_and_drawn(features, tmp_path):
    faulty = np.c_[
        np.full(len(SAMPLES), 2056),
        SAMPLES[:, 0] // 20,
        SAMPLES[:, 1] * 10,
        np.maximum(SAMPLES[:, 2], 560).astype(int) - 33328,
    ]
    samples = np.c_[SAMPLES, SAMPLES, faulty]
    found = json.loads(features({"samples": samples}, "--json", "--plot", tmp_path / "p.svg").stdout)
    assert (found["dead"][:2], found["noisy"], found["clipped"]) == ([6, 7], [8], [9])
    assert found["events_hz"][6] == 0 and (tmp_path / "p.svg").stat().st_size > 10_000
    assert found["thresholds"][0] == pytest.approx(-4.5 * found["rms"][0], rel=1e-4)


@pytest.mark.parametrize("rows, clock", [(3072, {}), (10, {}), (102, {"bin_s": 0.001})])
def test_behaviour_in_an_npz_is_carried_over(rows, clock, features, tmp_path):
    step = {3072: 1 / RATE, 10: 0.01, 102: 0.001}[rows]
    vel = (np.arange(rows)[:, None] + 0.5) * step * [1, -1]
    features({"vel": vel, "trial_start_s": [0.02], "trial_end_s": [0.08], "trial_go_s": [0.03], **clock})
    recording = load_recording(tmp_path / "day.npz")
    assert np.allclose(recording.behaviour, (np.arange(10)[:, None] + 0.5) * [0.01, -0.01])
    assert np.flatnonzero(recording.mask).tolist() == [3, 4, 5, 6, 7]


def test_behaviour_in_nwb_keeps_the_voltages_clock(features, tmp_path):
    raw, _ = files.nwb(tmp_path)
    with h5py.File(raw, "a") as file:
        series(file, "processing/behavior/hand_vel", np.arange(200.0)[:, None] * [1, 2], rate=1000.0)
        series(file, "acquisition/sync", np.zeros(100_001, np.int16), rate=float(RATE))
        file["intervals/invalid_times/start_time"], file["intervals/invalid_times/stop_time"] = (
            [0.052],
            [0.058],
        )
    assert "'sync' is sampled like a voltage" in features(raw).stderr
    recording = load_recording(tmp_path / "day.npz")
    assert recording.channels == ("elec7", "elec8", "elec9") and np.flatnonzero(~recording.mask).tolist() == [
        2
    ]
    assert recording.behaviour[:2, 0].tolist() == [34.5, 44.5]


def test_two_streams_are_not_guessed_between(features, tmp_path):
    raw, _ = files.nwb(tmp_path)
    with h5py.File(raw, "a") as file:
        file.copy("acquisition/wide", "acquisition/other")
    features(raw, refused="pick --stream from other, wide")
    features(raw, "--stream", "wide")


def test_memory_does_not_grow_with_the_file(features, tmp_path):
    peaks = []
    for repeats in (300, 300, 1200):
        np.savez(tmp_path / "long.npz", samples=np.tile(SAMPLES, (repeats, 1)), rate_hz=RATE)
        tracemalloc.start()
        features(tmp_path / "long.npz", "--bin", 0.1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]
