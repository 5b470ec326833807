"""NWB files by the schema, and FALCON's as its own loader reads them."""

import re
from collections import Counter
from functools import partial

import h5py
import numpy as np

from ndtc.recordings.behaviours import in_axis_order, is_behaviour
from ndtc.recordings.clocks import period_in_seconds, set_bins
from ndtc.recordings.contents import Contents, Signal
from ndtc.recordings.recording import Trials, as_numbers
from ndtc.support.errors import NdtcError
from ndtc.support.hdf5 import read_dataset

FALCON_BIN_S = 0.02
NOT_BEHAVIOUR = {"eval_mask", "Blacklist", "TrialNum", "binned_spikes"}
# FALCON stamps a bin with its end, except in the tasks that record these.
STAMPED_AT_START = ("finger_vel", "binned_spikes")
H1_POSITIONS = "OpenLoopKinematics"
ELECTRODES = "general/extracellular_ephys/electrodes"
DEFAULT_NAMES = ("SpatialSeries", "TimeSeries")

Series = dict[str, list[h5py.Group]]


def read_nwb(file: h5py.File, name: str) -> Contents:
    return _Reader(file, name).contents()


def read_nwb_behaviour(file: h5py.File, name: str, most_rows: int) -> Contents:
    """Without the neural data, or series of over `most_rows` with no usual name, such as a sync line."""
    contents, series = _Reader(file, name).behaviour()
    for key in contents.signals.keys() - contents.positions:
        if not is_behaviour(key) and any(len(each["data"]) > most_rows for each in series[key]):
            del contents.signals[key]
            contents.notes.append(f"{key!r} is sampled like a voltage, and is left out")
    return contents


def electrode_names(file: h5py.File, name: str, rows: np.ndarray) -> list[str] | None:
    return _Reader(file, name).electrode_names(list(rows[:, None]), "a series' electrodes")


class _Reader:
    def __init__(self, file: h5py.File, name: str) -> None:
        self.file, self.name = file, name
        self.acquired = _groups(file.get("acquisition"))
        self.flags = self.acquired.get("eval_mask") or self.acquired.get("Blacklist")
        self.is_h1 = self.flags is not None and H1_POSITIONS in self.acquired

    def behaviour(self) -> tuple[Contents, Series]:
        contents = Contents("NWB" if self.flags is None else "NWB (FALCON)", trials=self._trials())
        series = self._series()
        behaviours = {key: members for key, members in series.items() if key not in NOT_BEHAVIOUR}
        contents.signals = {
            key: [partial(self._signal, each) for each in behaviours[key]] for key in behaviours
        }
        contents.positions = [key for key, members in behaviours.items() if _is_position(key, members)]
        if "intervals/invalid_times/start_time" in self.file:
            edges = (self.file[f"intervals/invalid_times/{edge}_time"] for edge in ("start", "stop"))
            contents.invalid = np.column_stack([self._numbers(edge) for edge in edges]).astype(np.float64)
        return contents, series

    def contents(self) -> Contents:
        contents, series = self.behaviour()
        if "units/spike_times" in self.file:
            trains = self._ragged("spike_times")
            contents.spikes, contents.channels = lambda: trains, self._unit_names(len(trains))
            if "units/obs_intervals" in self.file and self.flags is None:
                self._read_observed(contents)
        elif "binned_spikes" in series:
            binned, what = self._signal(series["binned_spikes"][0]), f"{self.name}: binned_spikes"
            assert binned.times is not None
            contents.counts = binned.values
            if self.flags is None:
                set_bins(contents, binned.times, period_in_seconds(binned.times, what), what)
        else:
            raise NdtcError(f"{self.name} is not an NWB file with spikes: it has no /units/spike_times")
        if self.flags is not None:
            self._read_falcon_bins(contents, series, self.flags)
        return contents

    def _numbers(self, dataset: h5py.Dataset) -> np.ndarray:
        return as_numbers(read_dataset(dataset, self.name), f"{self.name}: {dataset.name}")

    def _texts(self, dataset: h5py.Dataset) -> list[str]:
        return [_text(each) for each in read_dataset(dataset, self.name).ravel()]

    def _ragged(self, column: str) -> list[np.ndarray]:
        """A column of the units table, divided among the units."""
        values = self._numbers(self.file[f"units/{column}"])
        if column != "spike_times" and f"units/{column}_index" not in self.file:
            return list(values[:, None]) if column == "electrodes" else [values]
        ends = self._numbers(self.file[f"units/{column}_index"]).ravel().astype(np.int64)
        if not len(ends) or (np.diff(ends, prepend=0) < 0).any() or ends[-1] != len(values):
            raise NdtcError(f"{self.name}: /units/{column}_index does not divide {column} among the units")
        return np.split(values, ends[:-1])

    def _unit_names(self, count: int) -> list[str] | None:
        """By electrode where the file gives it. Ids that only number the rows say nothing of identity."""
        units, rows = self.file["units"], [str(row) for row in range(count + 1)]
        column = next((key for key in ("unit_name", "id") if key in units), None)
        ids = rows[:-1] if column is None else self._texts(units[column])
        are_rows = ids in (rows[:-1], rows[1:])
        electrodes = self._electrodes()
        if electrodes is None or all(re.match("elec|ch", each, re.I) for each in ids):
            return None if are_rows else [each if column == "unit_name" else f"unit{each}" for each in ids]
        sharing, seen, names = Counter(electrodes), Counter[str](), []
        if len(sharing) == count:
            return electrodes
        for electrode, unit in zip(electrodes, ids, strict=True):
            seen[electrode] += 1
            alone = are_rows and sharing[electrode] == 1
            names.append(electrode if alone else f"{electrode}_{seen[electrode] if are_rows else unit}")
        return names

    def _electrodes(self) -> list[str] | None:
        """Each unit's electrode; the lowest, where it has several."""
        if "units/electrodes" not in self.file:
            return None
        return self.electrode_names(self._ragged("electrodes"), "/units/electrodes")

    def electrode_names(self, rows: list[np.ndarray], what: str) -> list[str] | None:
        table = self.file.get(ELECTRODES)
        if f"{ELECTRODES}/id" not in self.file or not all(map(len, rows)):
            return None
        columns = [self._texts(table[key]) for key in ("channel_name", "label", "id") if key in table]
        labels = next((each for each in columns if len(set(each)) == len(each)), columns[-1])
        if not all(0 <= each.min() <= each.max() < len(labels) for each in rows):
            raise NdtcError(f"{self.name}: {what} points outside the table of {len(labels)} electrodes")
        names = [f"elec{label}" if label.isdecimal() else label for label in labels]
        return [names[int(each.min())] for each in rows]

    def _read_observed(self, contents: Contents) -> None:
        """A bin is valid only where every unit was observed: elsewhere its silence means nothing."""
        listed = [
            each.reshape(-1, 2).astype(np.float64) for each in self._ragged("obs_intervals") if each.size
        ]
        if not listed:
            return
        contents.start_s, contents.end_s = min(map(np.min, listed)), max(map(np.max, listed))
        gaps = [] if contents.invalid is None else [contents.invalid]
        for intervals in listed:
            starts, ends = intervals[np.argsort(intervals[:, 0])].T
            gaps.append(np.column_stack([[-np.inf, *np.maximum.accumulate(ends) + 1e-9], [*starts, np.inf]]))
        contents.invalid = np.concatenate(gaps)

    def _series(self) -> Series:
        """Each time series, and each container of single columns: a muscle, a finger or an axis each."""
        modules = _groups(self.file.get("processing"))
        places = [modules.pop("behavior", None), *modules.values(), self.file.get("acquisition")]
        found: Series = {}

        def add(key: str, members: list[h5py.Group], place: h5py.Group) -> None:
            found[place.name.lstrip("/") if key in found else key] = members

        for key, group in (item for place in places for item in _groups(place).items()):
            members = {inner: each for inner, each in _groups(group).items() if _is_series(each)}
            if _is_series(group):
                add(key, [group], group)
            elif members and all(each["data"].shape[1:] in ((), (1,)) for each in members.values()):
                add(key, list(members.values()), group)
                if neurodata_type(group) != key:  # left at its default name, it may hold unrelated series
                    continue
            for inner, each in members.items():
                if inner not in DEFAULT_NAMES or key not in found:
                    add(key if inner in DEFAULT_NAMES else inner, [each], each)
        return found

    def _times(self, series: h5py.Group) -> np.ndarray:
        if "timestamps" in series:
            times = self._numbers(series["timestamps"]).astype(np.float64).ravel()
        else:
            start, steps = series["starting_time"], np.arange(len(self._numbers(series["data"])))
            rate = float(start.attrs["rate"])
            if not rate > 0:
                raise NdtcError(f"{self.name}: {series.name} has a rate of {rate}")
            is_period = self.flags is not None and rate < 1  # as H1 stores it
            times = self._numbers(start).item() + (steps * rate if is_period else steps / rate)
        if not len(times):
            raise NdtcError(f"{self.name}: {series.name} is empty")
        return times

    def _signal(self, series: h5py.Group) -> Signal:
        """In the unit that the series names. H1 keeps a time in `offset`, which is no part of the values."""
        data, times = series["data"], self._times(series)
        conversion = float(data.attrs.get("conversion", 1))
        offset = 0.0 if self.is_h1 else float(data.attrs.get("offset", 0))
        if not (conversion and np.isfinite([conversion, offset]).all()):
            raise NdtcError(
                f"{self.name}: {series.name} has conversion {conversion} and offset {offset}; correct them"
            )
        if len(times) > 1 and (step := np.median(np.diff(times))) >= 1:
            raise NdtcError(
                f"{self.name}: {series.name} has a sample every {step:g} s, too few to decode; "
                "its timestamps should be in seconds, or its rate in Hz"
            )
        values = self._numbers(data)
        if (conversion, offset) != (1, 0):
            values = values.astype(np.float64) * conversion + offset
        columns = re.search(r"columns=\[(.*?)\]", _text(series.attrs.get("comments", "")))
        return Signal(in_axis_order(values, columns[1].split(",")) if columns else values, times)

    def _read_falcon_bins(self, contents: Contents, series: Series, flags: h5py.Group) -> None:
        """There is a bin for each row of the behaviour."""
        key = next((each for each in (*STAMPED_AT_START, "preprocessed_emg") if each in series), None)
        clock = self.acquired[H1_POSITIONS] if self.is_h1 else flags if key is None else series[key][0]
        stamps, at_start = self._times(clock), key in STAMPED_AT_START
        ends = stamps + FALCON_BIN_S if at_start else stamps
        if self.is_h1 and "timestamps" not in clock:  # its loader reads the start from `offset`
            rate = (
                float(clock["starting_time"].attrs["rate"]) if "eval_mask" in self.acquired else FALCON_BIN_S
            )
            ends = float(clock["data"].attrs.get("offset", 0)) + np.arange(len(ends)) * min(rate, 1 / rate)
        if len(ends) > 1 and not np.isclose(step := np.median(np.diff(ends)), FALCON_BIN_S, 0.01):
            raise NdtcError(f"{self.name}: {clock.name} rises by {step:g} s, and FALCON's bins are 0.02 s")
        contents.bin_s, contents.ends_s = FALCON_BIN_S, ends

        def on_bins(member: h5py.Group) -> Signal:
            signal = self._signal(member)
            assert signal.times is not None
            if len(signal.times) != len(ends):
                return signal
            if self.is_h1 or np.allclose(signal.times, stamps, 0, FALCON_BIN_S / 10):
                return Signal(signal.values)
            return Signal(signal.values, signal.times + (FALCON_BIN_S if at_start else -FALCON_BIN_S) / 2)

        contents.signals = {key: [partial(on_bins, each) for each in series[key]] for key in contents.signals}
        marked = self._numbers(flags["data"]) != 0
        contents.mask = Signal(marked if "eval_mask" in self.acquired else ~marked)
        if "TrialNum" in self.acquired:
            contents.trial_labels = self._numbers(self.acquired["TrialNum"]["data"]).reshape(-1, 1)

    def _trials(self) -> Trials | None:
        table = self.file.get("intervals/trials")
        if not isinstance(table, h5py.Group) or "start_time" not in table or not len(table["start_time"]):
            return None
        start, end = self._numbers(table["start_time"]), self._numbers(table["stop_time"])
        go, rewarded = (
            self._numbers(table[key]) if key in table else None for key in ("go_cue_time", "success")
        )
        return Trials.from_columns(start, end, go, rewarded)


def _groups(parent: object) -> dict[str, h5py.Group]:
    members = parent.items() if isinstance(parent, h5py.Group) else ()
    return {key: member for key, member in members if isinstance(member, h5py.Group) and isinstance(key, str)}


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def neurodata_type(group: h5py.Group) -> str:
    return _text(group.attrs.get("neurodata_type", ""))


def _is_position(key: str, members: list[h5py.Group]) -> bool:
    """Gaze and heading are spatial series too, in containers of their own."""
    in_position = all(neurodata_type(each.parent) == "Position" for each in members)
    alone = all(
        neurodata_type(each) == "SpatialSeries" and neurodata_type(each.parent) in ("", "ProcessingModule")
        for each in members
    )
    return (in_position or alone) and not re.search("eye|gaze|target|vel", key, re.I)


def _is_series(group: h5py.Group) -> bool:
    data = group.get("data")
    return (
        isinstance(data, h5py.Dataset)
        and data.dtype.kind in "buif"
        and data.ndim in (1, 2)
        and "electrodes" not in group  # a raw voltage
        and ("timestamps" in group or "starting_time" in group)
    )
