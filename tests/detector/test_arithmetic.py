"""The definition against SciPy, the proof against the worst samples, and each build against both."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import signal

from ndtc.build.cross import link_program
from ndtc.codegen.detector import detector_sources
from ndtc.detector import Definition, Detector
from ndtc.emulator import Machine, read_elf
from ndtc.features import calibrate, extract
from ndtc.features.host import HostDetector
from ndtc.machine.core import load_core
from ndtc.metrics import r2
from ndtc.recordings.voltage import open_voltage
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import firmware_sources

FEED = """#include "host_detector.h"
int host_feed(host_detector *, const int32_t *, host_feature_t *, const int16_t *, size_t);
static host_detector state;
void reset(const int32_t *thresholds) { host_detector_reset(&state, thresholds); }
int feed(const int32_t *t, host_feature_t *f, const int16_t *x, size_t n)
{ return host_feed(&state, t, f, x, n); }
"""


def in_float64(detector, samples):
    edges = detector.low_hz if detector.high_hz is None else [detector.low_hz, detector.high_hz]
    kind = "highpass" if detector.high_hz is None else "bandpass"
    values = samples - (samples.mean(axis=1, keepdims=True) if detector.reference == "average" else 0.0)
    sections = signal.butter(detector.order, edges, kind, fs=detector.rate_hz, output="sos")
    return signal.sosfilt(sections, values - values[0], axis=0)


def worst_samples(detector, frames):
    """Rail to rail, by the signs of the filter's response backwards. Other channels oppose the first."""
    impulse = np.zeros((frames + 1, 2))
    impulse[1, 0] = 1
    signs = in_float64(detector, impulse)[:0:-1, :1] < 0
    return np.where(signs == (np.arange(detector.channels) == 0), -32768, 32767).astype(np.int16)


def hard_samples(detector):
    rng = np.random.default_rng(0)
    noise = rng.normal(-3000, 100, (500, detector.channels)).astype(np.int16)
    return np.concatenate([noise, worst_samples(detector, 400), noise[:100]])


def blocks(frames):
    edges = np.cumsum(np.random.default_rng(1).choice([0, 1, 2, 9, 10, 11, 29, 30, 31, 32, 200], frames))
    return list(itertools.pairwise([0, *edges[edges < frames].tolist(), frames]))


@pytest.mark.parametrize(
    "name, options",
    [
        ("n1", {}),
        ("locust", {}),
        ("locust", {"order": 3, "high_hz": 5000, "reference": "average"}),
    ],
)
def test_real_voltage_agrees_with_scipy(data, name, options):
    if name == "n1":
        given = dict(np.load(data / "raw/n1_96ch.npz"))
    else:
        given = {"samples": np.fromfile(data / "raw/locust_10s.raw", "<i2").reshape(-1, 4), "rate_hz": 15000}
    samples, rate = given["samples"], float(given["rate_hz"])
    with open_voltage(given) as voltage:
        detector = calibrate(
            Detector(rate, 0.002, (-1,) * voltage.width, power=True, **options), voltage, -4.5
        )
        found = extract(detector, voltage)
    exact = in_float64(detector, samples)
    below = exact < -4.5 * np.sqrt((exact**2).mean(axis=0))
    bins = np.floor(np.arange(len(exact)) * 500 // rate).astype(int)
    counts, last = np.zeros((bins[-1] + 1, voltage.width)), np.full(voltage.width, -np.inf)
    for frame, channel in np.argwhere(below[1:] & ~below[:-1]):
        if frame - last[channel] > rate / 1000:
            counts[bins[frame + 1], channel], last[channel] = counts[bins[frame + 1], channel] + 1, frame
    starts = np.searchsorted(bins, np.arange(len(found.values) + 1))
    power = (
        np.diff(np.cumsum(np.r_[exact[:1] * 0, exact**2], axis=0)[starts], axis=0) / np.diff(starts)[:, None]
    )
    counts = counts[: len(power)]
    assert counts.sum() > 50 and np.abs(found.crossings - counts).sum() <= 0.01 * counts.sum()
    assert (
        min(r2(power[:, [at]], found.values[:, [voltage.width + at]]) for at in range(voltage.width))
        > 0.99999
    )
    assert name == "n1" or not found.crossings[:3].any()


@st.composite
def detectors(draw):
    rate, low = draw(st.sampled_from([2000, 19531, 24414.0625, 30000])), draw(st.floats(0.002, 0.4))
    high = draw(st.none() | st.floats(low * 1.2, 0.49).map(lambda share: share * rate))
    options = {"order": draw(st.integers(1, 8)), "reference": draw(st.sampled_from(["none", "average"]))}
    try:
        return Detector(rate, 0.01, (-1,) * 5, low * rate, high, **options)
    except NdtcError:
        assume(False)


@settings(max_examples=15)
@given(detectors())
def test_the_worst_samples_stay_within_the_proof_and_close_to_scipy(detector):
    samples, designed = worst_samples(detector, 500), detector.filter
    filtered = Definition(detector).filtered(samples)
    assert np.abs(filtered).max() <= designed.proof.largest_output < 2**29
    exact = in_float64(detector, samples)
    assert np.abs(filtered / designed.count - exact).max() < 0.01 * np.abs(exact).max()


def test_the_proof_is_tight():
    detector = Detector(30000, 0.01, (-1,))
    reached = np.abs(Definition(detector).filtered(worst_samples(detector, 1500))).max()
    assert 0.99 < reached / detector.filter.proof.largest_output <= 1


def test_an_event_locks_out_one_millisecond():
    detector = Detector(30000, 0.01, (-1, -1))
    filtered = np.zeros((100, 2), int)
    filtered[[10, 40, 45], 0] = filtered[[10, 41, 45], 1] = -100
    assert np.argwhere(Definition(detector).events(filtered)).tolist() == [[10, 0], [10, 1], [41, 1], [45, 0]]


def test_bins_keep_time_where_the_rate_does_not_divide_them():
    detector = Detector(19531, 0.02, (-1,))
    assert [detector.first_frame(at) for at in (1, 2, 3, 50, 180_000)] == [
        391,
        782,
        1172,
        19531,
        19531 * 3600,
    ]


BASE = Detector(19531, 0.005, (-1,) * 3, power=True)
KINDS = {
    "default": Detector(30000, 0.005, (-1,) * 8, power=True),
    "band, referenced": replace(BASE, high_hz=5000, order=3, reference="average"),
    "order 8, counts": replace(BASE, order=8, low_hz=50, high_hz=900, power=False, lock_out_s=0.004),
    "wide": replace(BASE, thresholds=(-1,) * 401, order=1, lock_out_s=0),
}


def prepared(kind):
    detector = KINDS[kind].with_thresholds(np.linspace(-10, -60, KINDS[kind].channels))
    samples = hard_samples(detector)
    expected = Definition(detector).feed(samples)
    assert expected[:, : detector.channels].sum() > 10
    return detector, samples, expected


@pytest.mark.parametrize("running", [Definition, HostDetector])
@pytest.mark.parametrize("kind", KINDS)
def test_any_split_into_blocks_gives_the_same_bits(kind, running):
    detector, samples, expected = prepared(kind)
    feed = running(detector).feed
    assert (
        b"".join(feed(samples[start:stop]).tobytes() for start, stop in blocks(len(samples)))
        == expected.tobytes()
    )


def emulated(detector, samples, core, splits, flags=(), cc=None):
    sources = detector_sources(detector, load_core(core), "host") | firmware_sources("detector/host.c")
    program = link_program(sources | {"feed.c": FEED}, core, ["feed", "reset"], flags=flags, cc=cc)
    machine = Machine(read_elf(program), core)
    thresholds, frames, features = (machine.allocate(1 << 20) for _ in range(3))
    machine.write(thresholds, np.array(detector.thresholds, np.int32).tobytes())
    machine.write(frames, samples.tobytes())
    machine.call("reset", thresholds)
    cycles, written = 0, b""
    for start, stop in splits:
        cycles += machine.call("feed", thresholds, features, frames + start * samples[0].nbytes, stop - start)
        written += machine.read(
            features, machine.result * detector.features * np.dtype(detector.dtype).itemsize
        )
    return written, cycles / samples.size


@pytest.mark.parametrize(
    "kind, core, flags",
    [
        *itertools.product(KINDS, ("cortex-m4", "cortex-m0plus"), [""]),
        ("default", "cortex-m33", "-ffixed-r9"),
        ("band, referenced", "cortex-m4", "-ffixed-r9 -O0"),
        ("band, referenced", "cortex-m4", "-DNDTC_PLAIN_C -fsanitize=undefined -fsanitize-trap=all"),
        ("order 8, counts", "cortex-m4", "-DNDTC_PLAIN_C -fsanitize=undefined -fsanitize-trap=all"),
        ("default", "cortex-m0", "-DNDTC_PLAIN_C -fsanitize=undefined -fsanitize-trap=all"),
    ],
)
def test_each_core_gives_the_definitions_bits(kind, core, flags):
    detector, samples, expected = prepared(kind)
    assert emulated(detector, samples, core, blocks(len(samples)), flags.split())[0] == expected.tobytes()


def test_a_long_bin_at_the_rails_carries_its_squares_and_caps_its_count():
    detector = Detector(30000, 0.3, (-1000,), power=True)
    samples = np.tile(np.int16([[32767], [-32768]]), (4500, 1))
    expected = Definition(detector).feed(samples)
    assert expected[0, 0] == 255 and expected[0, 1] == pytest.approx(32767.5**2, rel=0.01)
    assert expected[0, 1] * len(samples) * detector.filter.count**2 > 2**64
    assert HostDetector(detector).feed(samples).tobytes() == expected.tobytes()
    for core in ("cortex-m4", "cortex-m0plus"):
        assert emulated(detector, samples, core, [(0, len(samples))])[0] == expected.tobytes()


def test_the_default_takes_at_most_16_cycles_a_sample():
    detector = Detector(30000, 0.02, (-1,) * 96, power=True)
    splits = list(itertools.pairwise(range(0, 601, 30)))
    assert emulated(detector, hard_samples(detector)[:600], "cortex-m4", splits)[1] <= 16
