"""Putting spikes, signals and intervals into bins. A bin holds its start and not its end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ndtc.recordings.clocks import sampling_period
from ndtc.support.errors import NdtcError

MAX_BINS = 50_000_000
MAX_BINNED_VALUES = 1 << 30
# In bins: a time that rounding left just short of an edge is on it.
EDGE = 1e-6
LATE_START_S = 10


@dataclass(frozen=True)
class Grid:
    start_s: float
    bin_s: float
    bins: int

    def index(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which times fall in a bin, and in which."""
        with np.errstate(all="ignore"):
            position = (times.astype(np.float64) - self.start_s) / self.bin_s + EDGE
        inside = (position >= 0) & (position < self.bins)
        return inside, position[inside].astype(np.intp)


def whole_ratio(wide: float, narrow: float) -> int | None:
    ratio = wide / narrow
    return round(ratio) if 0.5 < ratio < MAX_BINS and abs(ratio / round(ratio) - 1) < 1e-4 else None


def spike_grid(
    trains: Sequence[np.ndarray], start_s: float | None, end_s: float | None, bin_s: float, name: str
) -> Grid:
    """By default from zero to the last spike, without the wait for a recording that began late."""
    first = min((float(train.min()) for train in trains if train.size), default=0.0)
    if start_s is None:
        start_s = 0.0 if 0 <= first < LATE_START_S else float(np.floor(first / bin_s + EDGE)) * bin_s
    if end_s is None:
        end_s = max((float(train.max()) + bin_s for train in trains if train.size), default=start_s)
    bins = (end_s - start_s) / bin_s + 1e-3
    if not (0 <= bins <= MAX_BINS and bins * len(trains) <= MAX_BINNED_VALUES):
        raise NdtcError(
            f"{name} spans {end_s - start_s:g} s, or {bins:.3g} bins of {len(trains)} channels; "
            f"the limits are {MAX_BINS:,} bins and {MAX_BINNED_VALUES:,} values. Are its times seconds?"
        )
    return Grid(start_s, bin_s, math.floor(bins))


def bin_spikes(trains: Sequence[np.ndarray], grid: Grid) -> np.ndarray:
    counts = np.zeros((grid.bins, len(trains)), np.uint8)
    for channel, train in enumerate(trains):
        rows, totals = np.unique(grid.index(train)[1], return_counts=True)
        if totals.max(initial=0) > np.iinfo(counts.dtype).max:
            counts = counts.astype(np.min_scalar_type(totals.max()))
        counts[rows, channel] = totals
    return counts


def close_gaps(times: np.ndarray, ends: np.ndarray, bin_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Times on a clock where the bins with these `ends` abut, from zero; and which of them lie in a bin.

    A time is compared with the edges as they are stored, as in FALCON's loader, so rounding moves no spike.
    """
    starts, steps = ends - bin_s, np.diff(ends)
    starts[1:] = np.where((steps < bin_s) | np.isclose(steps, bin_s), ends[:-1], starts[1:])
    rows = np.minimum(np.searchsorted(ends, times, side="right"), len(ends) - 1)
    within = np.clip((times - starts[rows]) / bin_s, 0, 1 - 100 * EDGE)
    return (rows + within) * bin_s, (times >= starts[rows]) & (times <= ends[-1])


def resample(values: np.ndarray, times: np.ndarray, grid: Grid, what: str) -> np.ndarray:
    """The mean of the samples in each bin. Between sparser samples, a line; NaN in a gap."""
    columns = values.T
    inside, rows = grid.index(times)
    samples = np.bincount(rows, minlength=grid.bins)
    result = np.empty((grid.bins, len(columns)), np.float32)
    with np.errstate(all="ignore"):
        for index, column in enumerate(columns):
            result[:, index] = np.bincount(rows, column[inside], grid.bins) / samples
        period = sampling_period(times, f"{what}'s times") if len(times) > 1 and not samples.all() else 0
        if period > grid.bin_s * 0.99:
            empty = np.flatnonzero(samples == 0)
            centres = grid.start_s + (empty + 0.5) * grid.bin_s
            after = np.clip(np.searchsorted(times, centres), 1, len(times) - 1)
            near = np.minimum(abs(times[after] - centres), abs(times[after - 1] - centres)) < period * 0.75
            for index, column in enumerate(columns):
                result[empty[near], index] = np.interp(centres[near], times, column)
    return result


def covered(intervals: np.ndarray, grid: Grid, touching: bool = False) -> np.ndarray:
    """The bins that start inside any (start, end) pair, or are `touching` one. NaN pairs are left out."""
    starts, ends = (intervals[intervals[:, 0] < intervals[:, 1]].T - grid.start_s) / grid.bin_s
    edges = np.floor(starts + EDGE) if touching else np.ceil(starts - EDGE), np.ceil(ends - EDGE)
    opened, closed = (
        np.bincount(np.clip(each, 0, grid.bins).astype(np.intp), minlength=grid.bins + 1) for each in edges
    )
    return np.cumsum(opened - closed)[:-1] > 0
