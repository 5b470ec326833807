"""A recording saved as a table: which columns are time, channels and behaviour."""

import re
from collections import Counter, defaultdict
from functools import partial

import numpy as np

from ndtc.recordings.behaviours import is_behaviour, is_labels, plain, signal_and_axis
from ndtc.recordings.clocks import BIN_WIDTH, TIME, sampling_period, set_bins, stated_unit, unit_of_step
from ndtc.recordings.contents import Contents, Signal
from ndtc.recordings.tables import Table, read_table
from ndtc.recordings.variables import MASK, SPIKE_UNITS, spike_list
from ndtc.support.errors import NdtcError

ROW_NUMBER = "|index|idx|bin|step|row|sample|frame|id|no|unnamed0"
TRIAL = "trial(id|num|number|no|index)?"
LABEL = "condition|date|day|session|subject|monkey|task|phase|epoch|result|labels?|notes?|comments?"
OTHER_SIGNAL = (
    "(speed|reward|target|gocue|acc|angle|direction|emg|joy|grip|torque|joint|eye|gaze|pupil|lick|button).*"
)
# What stands before a channel's number: a kind of signal, or an area.
NEURAL = (
    "|[cenu]|(m|s|pm[dv]|sma|ppc)?(ch|chan|channel|elec|electrode|unit|neuron|cluster|cell)?[a-e]?"
    "|(sbp|tx|tc|mua|lfp|ecog|eeg|spikes?|counts?|feat|feature|neural).*"
)


def _is(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, plain(name)) is not None


def read_columns(name: str) -> Contents:
    table = read_table(name, partial(_is, LABEL))
    header = table.header or ()
    time = next((column for column, label in enumerate(header) if _is(TIME, label)), None)
    contents = Contents("CSV")
    if time is not None and len(header) == 2 and _is(SPIKE_UNITS[0], header[1 - time]):
        _refuse_gaps(table, [0, 1], name)
        contents.layout, contents.spike_unit = "CSV of spike times", stated_unit(table.with_unit(time), name)
        spike_list(table.values[:, time], table.values[:, 1 - time], contents)
        return contents
    if header:
        channels = _read_named_columns(table, time, contents, name)
    else:
        channels = _read_unnamed_columns(table, contents, name)
    if not channels:
        raise NdtcError(f"{name} has no column of neural data; name those ch1, ch2 and so on")
    contents.counts = table.values[:, channels]
    _refuse_gaps(table, channels, name)
    return contents


def _refuse_gaps(table: Table, columns: list[int], name: str) -> None:
    gaps = ~np.isfinite(table.values)[:, columns]
    if gaps.any():
        row, column = np.argwhere(gaps)[0]
        label = repr(table.header[columns[column]]) if table.header else columns[column] + 1
        raise NdtcError(
            f"{name}, line {table.lines[row]}: column {label} is empty, NaN or infinite; fill it in"
        )


def _holds_counts(values: np.ndarray) -> np.ndarray:
    return (np.isnan(values) | (values == np.floor(values))).all(axis=0)


def _read_times(table: Table, column: int, label: str, contents: Contents, name: str) -> None:
    _refuse_gaps(table, [column], name)
    times = table.values[:, column]
    if len(times) > 1:
        what = f"{name}: column {label!r}"
        step = sampling_period(times, what)
        repeated = np.flatnonzero(np.diff(times) == 0)
        if len(repeated):
            raise NdtcError(f"{name}, line {table.lines[repeated[0] + 1]}: the time repeats the row before")
        unit = unit_of_step(step, label, name, bin_s=contents.bin_s)
        set_bins(contents, times * unit, step * unit, what)


def _read_unnamed_columns(table: Table, contents: Contents, name: str) -> list[int]:
    values = table.values
    channels = list(range(values.shape[1]))
    steps = np.diff(values[:, 0])
    if len(channels) > 1 and len(steps) >= 7 and steps.min() > 0 and np.ptp(steps) < steps.min() / 3:
        contents.notes.append("its first column rises evenly, and is taken as time")
        channels.pop(0)
        if steps[0] != 1:
            _read_times(table, 0, "time", contents, name)
    whole = _holds_counts(values)[channels]
    if len(whole) / 2 < whole.sum() < len(whole) and values[:, channels][:, whole].any():
        raise NdtcError(
            f"{name}: column {channels[int(whole.argmin())] + 1} holds fractions and most others counts; "
            "add a header that names the columns, such as time,ch1,ch2,vel_x,vel_y"
        )
    return channels


def _read_named_columns(table: Table, time: int | None, contents: Contents, name: str) -> list[int]:
    header, values = table.header or (), table.values
    parts = [signal_and_axis(label) for label in header]
    others, unknown = [], []
    for column, (label, (signal, axis)) in enumerate(zip(header, parts, strict=True)):
        is_row_number = _is(ROW_NUMBER, label) and (plain(label) or not label.strip("# "))
        if is_labels(label):
            if np.isfinite(values[:, column]).any():
                contents.signals["labels"] = [partial(Signal, values[:, [column]])]
            continue
        if column == time or is_row_number or _is(LABEL, label) or label.casefold() == "bins":
            continue
        has_axes = axis.isalpha() and {(signal, "x"), (signal, "y")} <= set(parts)
        if _is("|".join(MASK), label):
            contents.mask = Signal(values[:, column])
        elif _is(BIN_WIDTH, label):
            contents.bin_s = values[0, column] * unit_of_step(
                values[0, column], table.with_unit(column), name
            )
        elif _is(TRIAL, label):
            contents.trial_labels = values[:, [column]]
        elif (
            has_axes
            or _is(OTHER_SIGNAL, label)
            or (is_behaviour(signal) and (axis in ("x", "y") or len(signal) > 1))
        ):
            others.append(column)
        else:
            unknown.append(column)
    if time is not None:
        _read_times(table, time, table.with_unit(time), contents, name)
    channels = _channels_among(unknown, header, _holds_counts(values))
    if listed := [header[column] for column in channels if _is(SPIKE_UNITS[0], header[column])]:
        raise NdtcError(
            f"{name}: column {listed[0]!r} suggests a row for each spike; "
            "give just the columns time and unit, or a column for each channel"
        )
    if left := sorted(set(unknown) - set(channels)):
        contents.notes.append(
            f"not channels, by name or by value: {', '.join(header[each] for each in left[:8])}"
        )
    signals: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for column in sorted(others + left):
        signal, axis = parts[column]
        signals["emg" if _is("emg.*", header[column]) else signal].append((axis, column))
    for signal, members in signals.items():
        ordered = sorted(members) if all(axis.isalpha() for axis, _ in members) else members
        contents.signals[signal] = [partial(Signal, values[:, [column for _, column in ordered]])]
    names = [header[column] for column in channels]
    # pandas numbers columns that have no names.
    contents.channels = None if names == [str(number) for number in range(len(names))] else names
    return channels


def _channels_among(columns: list[int], header: tuple[str, ...], whole: np.ndarray) -> list[int]:
    """Where the header numbers its channels, a column outside those families is no input."""
    family = {column: re.sub(r"\d", "", plain(header[column])) for column in columns}
    if whole[columns].sum() > len(columns) / 2:
        # One stray fraction does not turn ch7 into a behaviour while ch6 holds counts.
        counted = {family[column] for column in columns if whole[column]}
        columns = [column for column in columns if family[column] in counted]
    numbered = [column for column in columns if family[column] != plain(header[column])]
    sizes = Counter(family[column] for column in numbered)
    neural = {each for each in sizes if re.fullmatch(NEURAL, each)}
    neural = neural or {each for each, size in sizes.items() if size > max(len(columns) / 2, 1)}
    # A second feature of the same electrodes has as many columns.
    neural |= {each for each, size in sizes.items() if size > 3 and size in map(sizes.get, neural)}
    channels = [column for column in numbered if family[column] in neural]
    # Among names such as C3, C4, Cz and Fp1, no family is the channels.
    return channels if neural - set("cenu") or len(channels) >= len(columns) / 2 else columns
