"""From a file's contents to a recording: spikes, behaviour, trials and masks on one row of bins."""

import numpy as np

from ndtc.recordings.behaviours import (
    choose_behaviour,
    derivatives,
    is_labels,
    is_position_or_force,
    may_be_velocity,
    with_axes_joined,
)
from ndtc.recordings.bins import Grid, bin_spikes, close_gaps, covered, resample, spike_grid, whole_ratio
from ndtc.recordings.clocks import unit_of_spikes
from ndtc.recordings.contents import Contents, Signal
from ndtc.recordings.recording import Recording, Trials, as_labels, as_numbers, checked_bin_width
from ndtc.support.errors import NdtcError

# For spike times, when neither the file nor the caller gives a width.
DEFAULT_BIN_S = 0.02
FEWEST_TRIALS = 8


def assemble(
    contents: Contents, name: str, behaviour: str | None, bin_s: float | None, trained_on: str | None = None
) -> Recording:
    """The recording in the file's own bins or, where that takes its spike times, in bins of `bin_s`."""
    bins = _Bins(contents, name, bin_s)
    grid, trials = bins.grid, bins.trials()
    signals = with_axes_joined(contents.signals)
    derived = derivatives(signals, contents.positions) if grid else {}
    names = (*signals, *derived)
    chosen = choose_behaviour(names, contents.positions, behaviour, trained_on, name)
    values = None
    if chosen is not None:
        source = derived.get(chosen, chosen)
        parts = [read() for read in signals[source]]
        values = stored = np.column_stack([bins.place(part, source) for part in parts])
        if chosen in derived:
            values = np.column_stack([bins.place(part, source, derive=True) for part in parts])
        held = source in contents.positions or is_position_or_force(source)
        if grid and trials and (held or may_be_velocity(source)) and _is_y_then_x(stored, held, trials, grid):
            values = values[:, ::-1]
            contents.notes.append(
                f"its {source} follows the targets as (y, x), and is read in the order (x, y)"
            )
    mask, valid = np.array(True), None
    if contents.mask is not None:
        mask = bins.place(contents.mask, "the evaluation mask") > 0.999
    elif grid and trials and (intervals := trials.scored_intervals()) is not None:
        mask = covered(intervals + grid.start_s, grid)
    if grid and contents.invalid is not None:
        valid = ~covered(bins.closed(contents.invalid)[0], grid, touching=True)
    return Recording(
        bins.counts,
        bins.width,
        None if contents.channels is None else tuple(contents.channels),
        values,
        mask,
        trials,
        behaviour_name=chosen,
        behaviours=names,
        name=name,
        layout=contents.layout,
        notes=tuple(contents.notes),
        valid=valid,
        labels=next((bins.labels(signals[each][0](), each) for each in signals if is_labels(each)), None),
    )


class _Bins:
    """The counts, and the way from the file's clock into their bins."""

    def __init__(self, contents: Contents, name: str, wanted: float | None) -> None:
        self.contents, self.name = contents, name
        own = self.own = None if contents.bin_s is None else checked_bin_width(contents.bin_s, name)
        start_s, end_s = contents.start_s, contents.end_s
        if own and contents.ends_s is not None:
            start_s, end_s = 0.0, own * len(contents.ends_s)
        needs_spikes = own and wanted and not whole_ratio(wanted, own)
        if contents.counts is not None and not (needs_spikes and contents.spikes):
            self.counts, self.width = contents.counts, own or wanted
            rows = len(np.atleast_1d(self.counts))
            self.grid = Grid(start_s or 0.0, self.width, rows) if self.width else None
            return
        self.width = wanted or own or DEFAULT_BIN_S
        if not (wanted or own):
            contents.notes.append(
                f"its spike times are put in {DEFAULT_BIN_S * 1e3:g} ms bins; --bin sets another width"
            )
        trains = self._trains()
        self.grid = spike_grid(trains, start_s, end_s, self.width, name)
        self.counts = bin_spikes(trains, self.grid)

    def _trains(self) -> list[np.ndarray]:
        contents, name = self.contents, self.name
        if contents.spikes is None:
            raise NdtcError(f"{name} holds neither binned counts nor spike times")
        trains = [
            as_numbers(each, f"{name}: the spike times").astype(float).ravel() for each in contents.spikes()
        ]
        if not all(np.isfinite(train).all() for train in trains):
            raise NdtcError(f"{name} has a spike time that is NaN or infinite")
        unit = contents.spike_unit or unit_of_spikes(trains, contents, name)
        if unit != (contents.spike_unit or 1):
            contents.notes.append("its spike times span its clock as milliseconds, and are read so")
        start, end = contents.start_s, contents.end_s
        if start is not None and end is not None and any(map(len, trains)):
            times = np.concatenate(trains) * unit
            if not ((times >= start) & (times <= end)).any():
                raise NdtcError(
                    f"{name} has spikes from {times.min():g} to {times.max():g} s, and a clock "
                    f"from {start:g} to {end:g} s; put both on one clock"
                )
        return [times[inside] for times, inside in (self.closed(train * unit) for train in trains)]

    def closed(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Times without the gaps between the file's bins, and which were in no gap."""
        ends = self.contents.ends_s
        if ends is None or self.own is None:
            return times, np.ones(times.shape, bool)
        if not (np.diff(ends) > 0).all():
            raise NdtcError(f"{self.name}: its bins' times should rise; sort the rows by time")
        return close_gaps(times, ends, self.own)

    def trials(self) -> Trials | None:
        contents, width = self.contents, self.own or self.width
        if contents.trials is not None:
            start_s = self.grid.start_s if self.grid else 0.0
            return contents.trials.retimed(lambda times: self.closed(times)[0] - start_s)
        if contents.trial_labels is None or width is None:
            return None
        return Trials.from_labels(contents.trial_labels, width)

    def place(self, signal: Signal, label: str, derive: bool = False) -> np.ndarray:
        """A signal, or its derivative, with a row for each bin."""
        what, times, grid = f"{self.name}: {label!r}", signal.times, self.grid
        values = as_numbers(signal.values, what)
        if values.ndim not in (1, 2) or not values.size or (times is not None and len(values) != len(times)):
            raise NdtcError(f"{what} has shape {values.shape}; expected a row for each of its times")
        values = values.reshape(len(values), -1)
        if grid is None:
            return values
        if derive:
            values = self._derivative(values, times, self.own or grid.bin_s)
        if times is not None:
            times, inside = self.closed(times)
            return resample(values[inside], times[inside], grid, what)
        if self.own in (None, grid.bin_s):
            return values
        return resample(values, grid.start_s + (np.arange(len(values)) + 0.5) * self.own, grid, what)

    def labels(self, signal: Signal, label: str) -> np.ndarray | None:
        """None if the signal is not classes. A bin that spans two has neither."""
        labels = as_labels(as_numbers(signal.values, f"{self.name}: {label!r}"))
        if labels is None:
            return None
        mean, square = (self.place(Signal(labels**power, signal.times), label)[:, 0] for power in (1, 2))
        return np.where(np.isclose(square, mean**2, 1e-12, 1e-6), np.rint(mean), np.nan)

    def _derivative(self, values: np.ndarray, times: np.ndarray | None, width: float) -> np.ndarray:
        """A central difference, and a one-sided one at each gap, across which nothing is known."""
        ends, labels = self.contents.ends_s, self.contents.trial_labels
        steps, gaps = np.full(len(values) - 1, width), np.zeros(len(values) - 1, bool)
        if times is not None and len(steps):
            steps = np.diff(times)
            gaps = (steps <= 0) | (steps > 2.5 * np.median(steps))
        elif ends is not None:
            gaps = np.abs(np.diff(ends) - width) > width / 2
        elif labels is not None and self.contents.start_s is None:  # trials end to end, with no clock
            gaps = (labels[1:] != labels[:-1]).any(axis=1) & ~np.isnan(labels[1:] * labels[:-1]).all(axis=1)
        with np.errstate(all="ignore"):
            rises = np.pad(
                np.where(gaps[:, None], 0, np.diff(values.astype(float), axis=0)), ((1, 1), (0, 0))
            )
            spans = np.pad(np.where(gaps, 0, steps), 1)[:, None]
            return (rises[1:] + rises[:-1]) / (spans[1:] + spans[:-1])


def _is_y_then_x(values: np.ndarray, held: bool, trials: Trials, grid: Grid) -> bool:
    """A rewarded trial ends at its target: a position or force is `held` there; a velocity leads there."""
    target, intervals = trials.target, trials.scored_intervals()
    if target is None or values.shape != (grid.bins, 2) or target.shape[1:] not in ((), (2,)):
        return False
    if intervals is None:
        intervals = np.column_stack([trials.start_s, trials.end_s])
    target = target if trials.rewarded is None else target[trials.rewarded]
    with np.errstate(all="ignore"):
        if target.ndim == 1:  # a direction in degrees
            target = np.column_stack([np.cos(np.radians(target)), np.sin(np.radians(target))])
        rows = np.ceil(intervals / grid.bin_s) - 1
        known = ((rows >= -1) & (rows < grid.bins) & np.isfinite(target)).all(axis=1)
        first, last = np.maximum(rows[known], 0).astype(np.intp).T
        travelled = np.nancumsum(values, axis=0, dtype=float)
        pairs = np.column_stack([values[last] if held else travelled[last] - travelled[first], target[known]])
        pairs = pairs[np.isfinite(pairs).all(axis=1)]
        if len(pairs) < FEWEST_TRIALS:
            return False
        agreement = np.corrcoef(pairs.T)[:2, 2:]
    return bool(np.diag(agreement[::-1]).min() > 0.7 and np.abs(np.diag(agreement)).max() < 0.5)
