"""A recording saved as named arrays: an `.npz`, or the variables of a MATLAB file."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ndtc.recordings.behaviours import is_behaviour, is_labels, plain
from ndtc.recordings.clocks import BIN_WIDTH, TIME, sampling_period, set_bins, stated_unit, unit_of_step
from ndtc.recordings.contents import Contents, Signal
from ndtc.recordings.recording import Trials, as_numbers, checked_bin_width
from ndtc.support.errors import NdtcError

# Names are compared in `plain` form, and earlier patterns win.
COUNTS = (
    "counts",
    "(binned)?spikecounts?|binnedspikes|binned",
    f"spikes|(?=spike){TIME}",
    "neural(data)?|features|x",
)
TIMES = (f"(?!spike){TIME}",)
SAMPLING_RATE = ("fs|sfreq|srate|sampl(e|ing)(rate|freq|frequency)(hz)?|ratehz",)
SPIKE_UNITS = ("(spike)?(unit|cluster|channel|electrode|neuron)s?(ids?)?",)
CHANNELS = ("channels", "(channel|chan|unit|electrode)(names|ids|labels)|electrodes")
MASK = ("evalmask", "mask")
# A MATLAB matrix wider than this, and than it is long, is channels by time.
MOST_CHANNELS = 1024
LOWEST_BROADBAND_HZ = 2_000


@dataclass(frozen=True)
class Variable:
    """Known by its shape until it is read, as an array, a string, a list (cell) or `Variables` (struct)."""

    read: Callable[[], Any]
    shape: tuple[int, ...] = ()
    numeric: bool = False


class Variables(Mapping[str, Any]):
    def __init__(self, variables: Mapping[str, Variable], file: str) -> None:
        self.described, self.file = variables, file

    def __getitem__(self, name: str) -> Any:
        return self.described[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self.described

    def __iter__(self) -> Iterator[str]:
        return iter(self.described)

    def __len__(self) -> int:
        return len(self.described)

    def find(self, patterns: tuple[str, ...]) -> str | None:
        return next(
            (name for pattern in patterns for name in self if re.fullmatch(pattern, plain(name))), None
        )

    def filled(self, *names: str) -> str | None:
        """The first of `names` that is there and not empty."""
        return next((name for name in names if name in self and all(self.described[name].shape)), None)

    def numbers(self, name: str) -> np.ndarray:
        if name not in self:
            raise NdtcError(f"{self.file} has no {name!r}")
        return as_numbers(self[name], f"{self.file}: {name!r}")

    def vector(self, name: str) -> np.ndarray:
        return self.numbers(name).astype(np.float64).ravel()

    def rows(self, name: str, count: int) -> np.ndarray:
        """A matrix with `count` rows, whichever way round it was saved."""
        values = self.numbers(name)
        if count not in values.shape[:2] or values.ndim > 2:
            raise NdtcError(f"{self.file}: {name!r} has shape {values.shape}; expected {count} rows")
        return (values if len(values) == count else values.T).reshape(count, -1)

    def texts(self, name: str) -> list[str]:
        value = self[name]
        items = value if isinstance(value, list) else np.ravel(value)
        return [_text(item) for item in items]


def _text(item: ArrayLike) -> str:
    parts = np.ravel(item).tolist()
    whole = (int(part) if isinstance(part, float) and part.is_integer() else part for part in parts)
    return "_".join(
        part.decode(errors="replace") if isinstance(part, bytes) else str(part) for part in whole
    ).strip()


def spike_list(times: np.ndarray, units: np.ndarray, contents: Contents) -> None:
    """Give `contents` the spikes of a list that has a time and a unit for each."""
    numbers, sizes = np.unique(units, return_counts=True)
    trains = np.split(times[np.argsort(units)], np.cumsum(sizes)[:-1])
    contents.spikes, contents.channels = lambda: trains, [f"{number:.15g}" for number in numbers]


def read_variables(variables: Variables, layout: str) -> Contents:
    key, file = _counts_name(variables), variables.file
    if key == "samples" and (_rate(variables) or 0) >= LOWEST_BROADBAND_HZ:
        raise NdtcError(f"{file} holds raw voltage; ndtc features makes a recording of it")
    contents, neural = Contents(layout), variables[key]
    are_times = isinstance(neural, list) or re.fullmatch(TIME, plain(key)) is not None
    times = _read_clock(variables, None if are_times else variables.described[key].shape, contents)
    if are_times:
        contents.spike_unit = stated_unit(_with_unit(key, variables), file, _rate(variables))
        steps = 0 if times is None else len(times)
        if not isinstance(neural, list):
            flat, units = variables.vector(key), variables.find(SPIKE_UNITS)
            if units is None or len(labels := variables.vector(units)) != len(flat) or not len(flat):
                raise NdtcError(f"{file}: {key!r} needs the unit of each spike; save those as 'spike_units'")
            spike_list(flat, labels, contents)
        elif any(np.ndim(train) > 1 and min(np.shape(train)) > 1 for train in neural):
            raise NdtcError(f"{file}: {key!r} is a cell of matrices; join the trials into one matrix")
        else:
            contents.spikes = lambda: neural
    else:
        counts = as_numbers(neural, f"{variables.file}: {key!r}")
        if counts.ndim == 3 and 1 not in counts.shape[:2]:
            raise NdtcError(
                f"{variables.file}: {key!r} has shape {counts.shape}; "
                "expected time by channels, with trials end to end"
            )
        if _is_channels_by_time(counts, variables, times, layout):
            counts = counts.T
            contents.notes.append(f"{key!r} is stored as channels by time")
        if plain(key) == "spikes" and _lists_times(counts):
            raise NdtcError(
                f"{file}: {key!r} only rises, so holds times and not counts; "
                "save them as 'spike_times', with the unit of each in 'spike_units'"
            )
        contents.counts, times = counts, None
        steps = counts.shape[1] if counts.ndim == 3 and len(counts) == 1 else len(np.atleast_1d(counts))

    def signal(name: str) -> Signal:
        return Signal(variables.rows(name, steps), times)

    mask = variables.find(MASK)
    if mask == "mask" and steps not in variables.described[mask].shape:
        mask = None  # of channels or trials
    taken = (key, mask, variables.find(TIMES))
    for name, variable in variables.described.items():
        if name in taken or not (variable.numeric and steps):
            continue
        # A velocity of the wrong length is an error, not a recording without behaviour.
        if steps in variable.shape[:2] or (is_behaviour(name) and max(variable.shape, default=0) > 1):
            contents.signals[name] = [partial(signal, name)]
    contents.mask = None if mask is None else signal(mask)
    if contents.channels is None and (names := variables.find(CHANNELS)):
        channels = variables.texts(names)
        is_a_number_of_channels = len(channels) == 1 and channels[0].isdecimal()
        contents.channels = None if is_a_number_of_channels else channels
    _read_trials(variables, steps, contents)
    return contents


def _counts_name(variables: Variables) -> str:
    matrices = [
        name
        for name, variable in variables.described.items()
        if variable.numeric and len(variable.shape) > 1 and min(variable.shape) > 1
        if not is_behaviour(name) and not is_labels(name)
    ]
    key = variables.find(COUNTS)
    if key is not None and (key in matrices or plain(key) != "x" or not matrices):
        return key
    if len(matrices) != 1:
        held = ", ".join(list(variables)[:12]) or "no arrays"
        raise NdtcError(f"{variables.file} holds {held}; save the time by channels matrix as 'counts'")
    return matrices[0]


def _lists_times(values: np.ndarray) -> bool:
    """Whether every column rises, as in a matrix of spike times, or one of two, as in a list with units."""
    if values.ndim not in (1, 2) or len(values) < 30:
        return False
    columns = values.reshape(len(values), -1)
    rising = (columns[1:] >= columns[:-1]).all(axis=0) & ((columns[1:] > columns[:-1]).mean(axis=0) > 0.2)
    return bool(rising.any() and rising.sum() >= len(rising) - 1)


def _rate(variables: Variables) -> float | None:
    name = variables.find(SAMPLING_RATE)
    is_number = name and variables.described[name].numeric and math.prod(variables.described[name].shape) == 1
    return float(variables.vector(name)[0]) if name and is_number else None


def _with_unit(label: str, variables: Variables) -> str:
    """A name of times, ending in the unit that the file gives apart."""
    name = variables.find(("timeunits?",))
    if name is None or stated_unit(label, variables.file, 1.0):
        return label
    return (
        f"{label if re.fullmatch(TIME, plain(label)) else 'spike_times'} ({''.join(variables.texts(name))})"
    )


def _read_clock(
    variables: Variables, counts_shape: tuple[int, ...] | None, contents: Contents
) -> np.ndarray | None:
    """Set the bins' width and span, and give the time of each row where the file has them."""
    file, rate = variables.file, _rate(variables)
    widths = {  # "bins" counts them
        name: each
        for name, each in variables.described.items()
        if name == "bin_s" or (math.prod(each.shape) == 1 and name not in ("bins", "Bins"))
    }
    if label := Variables(widths, file).find(("bins|binms", BIN_WIDTH)):
        width = checked_bin_width(variables[label], file)
        contents.bin_s = width * unit_of_step(width, label, file, rate)
    label = variables.find(TIMES)
    if label is None or not variables.described[label].numeric or len(times := variables.vector(label)) < 2:
        return None
    if counts_shape is not None and len(times) not in counts_shape:
        if len(times) - 1 not in counts_shape:
            return None  # neither the bins' times nor their edges, but another signal's clock
        times = times[:-1]
    step, label = sampling_period(times, f"{file}: {label!r}"), _with_unit(label, variables)
    if counts_shape is None:
        unit = unit_of_step(step, label, file, rate)
        contents.bin_s = contents.bin_s or step * unit
        contents.start_s, contents.end_s = times[0] * unit, (times[-1] + step) * unit
    else:
        unit = unit_of_step(step, label, file, rate, contents.bin_s)
        set_bins(contents, times * unit, step * unit, f"{file}: {label!r}")
    return times * unit


def _is_channels_by_time(
    counts: np.ndarray, variables: Variables, times: np.ndarray | None, layout: str
) -> bool:
    if counts.ndim != 2:
        return False
    lengths = {max(each.shape, default=0) for name, each in variables.described.items() if is_behaviour(name)}
    if times is not None:
        lengths.add(len(times))
    rows, columns = counts.shape
    if rows in lengths or columns in lengths:
        return rows not in lengths
    return layout.startswith("MATLAB") and columns > max(rows, MOST_CHANNELS)


def _read_trials(variables: Variables, steps: int, contents: Contents) -> None:
    if variables.filled("trial_start_s") and "trial_end_s" in variables:
        start = variables.vector("trial_start_s")
        end = variables.rows("trial_end_s", len(start))
        go, rewarded, target = (
            variables.rows(name, len(start)) if name in variables else None
            for name in ("trial_go_s", "trial_rewarded", "trial_target_xy")
        )
        contents.trials = Trials.from_columns(start, end, go, rewarded, target)
    elif "trial" in contents.signals:
        contents.trial_labels = variables.rows("trial", steps)
    elif variables.filled("trial_steps") and contents.counts is not None:
        ends = np.cumsum(variables.vector("trial_steps"))
        labels = np.searchsorted(ends, np.arange(steps), side="right")
        contents.trial_labels = np.where(labels < len(ends), labels, np.nan)[:, None]
