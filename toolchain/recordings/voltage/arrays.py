"""Voltage as named arrays: `samples`, time by channels, and `rate_hz`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ndtc.recordings.behaviours import is_behaviour, is_labels
from ndtc.recordings.clocks import sampling_period, stated_unit
from ndtc.recordings.contents import Contents, Signal, Signals
from ndtc.recordings.variables import (
    CHANNELS,
    COUNTS,
    SAMPLING_RATE,
    TIMES,
    Variable,
    Variables,
    read_variables,
)
from ndtc.recordings.voltage.source import Segment, Stream, segments_of, stretches
from ndtc.support.errors import NdtcError

SAMPLES = "samples"
Rows = Callable[[int, int], np.ndarray]


def read_arrays(variables: Variables, rows_of: Callable[[str], Rows]) -> Stream:
    """`rows_of` gives a reader for an array's rows."""
    file, rate_name = variables.file, variables.find(SAMPLING_RATE)
    if SAMPLES not in variables:
        held = ", ".join(list(variables)[:12]) or "no arrays"
        raise NdtcError(f"{file} holds no broadband voltage, but {held}; expected 'samples' and 'rate_hz'")
    if rate_name is None or math.prod(variables.described[rate_name].shape) != 1:
        raise NdtcError(f"{file} does not give its sampling rate; save it as 'rate_hz', one number")
    shape, rate = variables.described[SAMPLES].shape, float(variables.vector(rate_name)[0])
    if not variables.described[SAMPLES].numeric or len(shape) not in (1, 2) or 0 < shape[0] < shape[-1]:
        raise NdtcError(f"{file}: 'samples' has shape {shape}; expected numbers, time by channels")
    frames, width, read = shape[0], math.prod(shape[1:]), rows_of(SAMPLES)
    segments, clock = [Segment(0, frames, 0.0)], variables.find(TIMES)
    if clock and variables.described[clock].shape[:1] == (frames,) and frames > 1 and rate > 0:
        segments = _segments(rows_of(clock), frames, rate, clock, file)
    else:
        clock = None
    names = variables.find(CHANNELS)
    others = {name: each for name, each in variables.described.items() if name not in (SAMPLES, clock)}
    times = partial(_frame_times, segments, rate)
    return Stream(
        rate,
        width,
        lambda start, stop: read(start, stop).reshape(stop - start, width),
        segments,
        None if names is None else variables.texts(names),
        beside=partial(_beside, Variables(others, file), segments, times),
    )


def _segments(read: Rows, frames: int, rate: float, label: str, file: str) -> list[Segment]:
    step = sampling_period(read(0, min(frames, 10_000)).ravel(), f"{file}: {label!r}")
    stated = stated_unit(label, file, rate)
    units = [stated] if stated else [1.0, 1e-3, 1e-6, 1e-9, 1 / rate]
    unit = next((each for each in units if math.isclose(step * each * rate, 1, rel_tol=0.01)), None)
    if unit is None:
        raise NdtcError(
            f"{file}: {label!r} rises by {step:g}, which is no sample at {rate:g} Hz; correct either"
        )
    return segments_of((read(part.start, part.stop) for part in stretches(frames)), step, file, unit)


def _frame_times(segments: list[Segment], rate: float) -> np.ndarray:
    return np.concatenate([each.start_s + np.arange(each.stop - each.first) / rate for each in segments])


def _beside(
    variables: Variables,
    segments: list[Segment],
    frame_times: Callable[[], np.ndarray],
    bins: int,
    bin_s: float,
) -> Contents:
    """Behaviour has a row for each frame, for each bin, or for each step of a clock that the file states."""
    file, described = variables.file, dict(variables.described)
    usual = [
        name for name, each in described.items() if (is_behaviour(name) or is_labels(name)) and each.shape
    ]
    frames = segments[-1].stop
    rows = max(described[usual[0]].shape) if usual else frames
    while name := Variables(described, file).find((*COUNTS, *CHANNELS)):
        del described[name]
    described["counts"] = Variable(lambda: np.broadcast_to(np.uint8(0), (rows, 1)), (rows, 1), True)
    contents = read_variables(Variables(described, file), "NPZ")
    own = contents.bin_s
    if rows != frames and own is None and (abs(rows - bins) > 1 or len(segments) > 1):
        raise NdtcError(
            f"{file}: {usual[0]!r} has {rows:,} rows, for {frames:,} samples and {bins:,} bins; "
            "save the time between its rows as 'bin_s'"
        )

    def timed(signal: Signal) -> Signal:
        if signal.times is not None:
            return signal
        if rows == frames:
            return Signal(signal.values, frame_times())
        if contents.ends_s is not None:
            return Signal(signal.values, contents.ends_s - (own or bin_s) / 2)
        start_s = segments[0].start_s if contents.start_s is None else contents.start_s
        return Signal(signal.values, start_s + (np.arange(rows) + 0.5) * (own or bin_s))

    def read_timed(read: Callable[[], Signal]) -> Signal:
        return timed(read())

    signals: Signals = {
        name: [partial(read_timed, read) for read in parts] for name, parts in contents.signals.items()
    }
    mask = None if contents.mask is None else timed(contents.mask)
    return replace(contents, signals=signals, mask=mask, trial_labels=None, ends_s=None, notes=[])
