"""What labs keep in MATLAB files: the Miller lab's xds and binnedData, the Sabes lab's, or a matrix."""

from functools import cache, partial

import numpy as np

from ndtc.recordings.behaviours import in_axis_order
from ndtc.recordings.bins import Grid, bin_spikes
from ndtc.recordings.clocks import period_in_seconds, set_bins
from ndtc.recordings.contents import Contents, Signal
from ndtc.recordings.recording import Trials, as_numbers, checked_bin_width
from ndtc.recordings.variables import COUNTS, Variables, read_variables
from ndtc.support.errors import NdtcError

XDS_SIGNALS = ("curs_v", "kin_v", "curs_p", "kin_p", "curs_a", "kin_a", "force", "EMG")
# Each signal's field, and that of its columns' labels.
BINNED_DATA_SIGNALS = {
    "vel": ("velocbin", "veloclabels"),
    "pos": ("cursorposbin", "cursorposlabels"),
    "force": ("forcedatabin", "forcelabels"),
    "emg": ("emgdatabin", "emgguide"),
}
# The lab's rebinning leaves the behaviour up to this many rows short of the counts.
MOST_ROWS_SHORT = 2
REWARDED = "R"


def read_matlab(variables: Variables) -> Contents:
    fields = _innermost(variables)
    if "time_frame" in fields and ("spike_counts" in fields or "spikes" in fields):
        return _read_xds(fields)
    if "spikeratedata" in fields:
        return _read_binned_data(fields)
    if (
        all(name in fields for name in ("spikes", "t", "chan_names"))
        and not fields.described["spikes"].numeric
    ):
        return _read_sabes(fields)
    return read_variables(fields, "MATLAB")


def _innermost(variables: Variables) -> Variables:
    """The struct that holds the neural data, if the file's own variables do not."""

    def is_neural(fields: Variables) -> bool:
        return "spikeratedata" in fields or fields.find(COUNTS) is not None

    if is_neural(variables):
        return variables
    scalars = [
        name for name, each in variables.described.items() if each.shape == (1, 1) and not each.numeric
    ]
    structs = {name: value for name in scalars if isinstance(value := variables[name], Variables)}
    neural = [name for name, fields in structs.items() if is_neural(fields)]
    if len(neural) > 1:
        raise NdtcError(
            f"{variables.file} holds several recordings ({', '.join(neural)}); save each by itself"
        )
    if neural or len(structs) == len(variables) == 1:
        return structs[(neural or scalars)[0]]
    return variables


def _whole_counts(values: np.ndarray, scale: float, notes: list[str]) -> np.ndarray:
    """These labs store a rate, or a rate times the bin width, so counts come back only by rounding."""
    with np.errstate(all="ignore"):
        exact = np.multiply(values, scale, dtype=np.float32)
        counts = np.rint(exact)
        exact -= counts
    if max(exact.max(initial=0), -exact.min(initial=0)) > 0.05:
        notes.append("its rates do not come to whole counts, and are read as real-valued features")
        counts += exact
    return counts


def _cell(fields: Variables, name: str) -> list[np.ndarray]:
    cell = fields[name]
    if not isinstance(cell, list):
        raise NdtcError(f"{fields.file}: {name!r} should be a cell array of spike times")
    return [as_numbers(times, f"{fields.file}: {name!r}").ravel() for times in cell]


def _read_xds(xds: Variables) -> Contents:
    times, what = xds.vector("time_frame"), f"{xds.file}: 'time_frame'"
    period, contents = period_in_seconds(times, what), Contents("MATLAB xds")
    if xds.filled("bin_width"):
        contents.bin_s = checked_bin_width(xds["bin_width"], xds.file)
    if xds.filled("spike_counts"):
        contents.counts = _whole_counts(xds.rows("spike_counts", len(times)), 1, contents.notes)
    if xds.filled("spikes"):
        contents.spikes = cache(partial(_cell, xds, "spikes"))
    if xds.filled("unit_names"):
        contents.channels = xds.texts("unit_names")
    set_bins(contents, times - period * _stamped_at(contents, times, period), period, what)

    def rows(name: str) -> int | None:
        return next(
            (size for size in xds.described[name].shape if 0 <= len(times) - size <= MOST_ROWS_SHORT), None
        )

    def signal(name: str) -> Signal:
        values = xds.rows(name, rows(name) or len(times)).astype(np.float64)
        return Signal(np.pad(values, ((0, len(times) - len(values)), (0, 0)), constant_values=np.nan))

    names = [name for name in XDS_SIGNALS if xds.filled(name)]
    # Rebinning writes kin_v, and leaves curs_v behind in the old bins.
    stale = {name.replace("kin", "curs") for name in names if name.startswith("kin") and rows(name)}
    contents.signals = {name: [partial(signal, name)] for name in names if rows(name) or name not in stale}
    contents.trials = _xds_trials(xds)
    return contents


def _stamped_at(contents: Contents, times: np.ndarray, width: float) -> float:
    """Where in its bin a time lies: the centre as converted, the end once rebinned. The spikes show which."""
    if contents.counts is None or contents.spikes is None:
        return 0.5
    counts, trains = contents.counts[:, :8], contents.spikes()[:8]
    if len(trains) != counts.shape[1]:
        return 0.5

    def misplaced(share: float) -> float:
        return np.abs(bin_spikes(trains, Grid(times[0] - share * width, width, len(times))) - counts).sum()

    return min((0.5, 1.0, 0.0), key=misplaced)


def _xds_trials(xds: Variables) -> Trials | None:
    def has(name: str) -> bool:
        """The lab's converter writes a lone 0 for a column that the task lacks."""
        if not xds.filled(name):
            return False
        return not xds.described[name].numeric or xds.vector(name).tolist() != [0]

    if not (xds.filled("trial_start_time") and has("trial_end_time")):
        return None
    end = xds.vector("trial_end_time")
    start = xds.vector("trial_start_time")
    if not has("trial_start_time"):
        start = np.r_[0, end[:-1]]
    go, target = (
        xds.rows(name, len(start)) if has(name) else None for name in ("trial_gocue_time", "trial_target_dir")
    )
    results = list("".join(xds.texts("trial_result"))) if has("trial_result") else None
    if results is not None and len(results) != len(start):
        raise NdtcError(f"{xds.file}: 'trial_result' has {len(results)} letters for {len(start)} trials")
    rewarded = None if results is None else np.array(results) == REWARDED
    return Trials.from_columns(start, xds.rows("trial_end_time", len(start)), go, rewarded, target)


def _read_binned_data(data: Variables) -> Contents:
    times, what = data.vector("timeframe"), f"{data.file}: 'timeframe'"
    width, contents = period_in_seconds(times, what), Contents("MATLAB binnedData")
    set_bins(contents, times, width, what)

    def signal(field: str, labels: str) -> Signal:
        columns = 2 if field == "velocbin" else None  # its third is the speed
        names = data.texts(labels)[:columns] if data.filled(labels) else []
        return Signal(in_axis_order(data.rows(field, len(times))[:, :columns], names))

    contents.counts = _whole_counts(data.rows("spikeratedata", len(times)), width, contents.notes)
    contents.channels = _electrode_names(data, contents.counts)
    contents.signals = {
        name: [partial(signal, *fields)]
        for name, fields in BINNED_DATA_SIGNALS.items()
        if data.filled(fields[0])
    }
    table = data.numbers("trialtable").astype(np.float64) if data.filled("trialtable") else np.zeros((0, 0))
    if table.ndim == 2 and table.shape[1] >= 9:
        centres = (table[:, 1:3] + table[:, 3:5]) / 2
        go = np.where(table[:, 6] < table[:, 0], np.nan, table[:, 6])  # -1 where there was none
        contents.trials = Trials(table[:, 0], table[:, 7], go, table[:, 8] == ord(REWARDED), centres)
    return contents


def _electrode_names(data: Variables, counts: np.ndarray) -> list[str] | None:
    if data.filled("neuronIDs"):
        ids = data.numbers("neuronIDs")
    elif data.filled("spikeguide"):  # such as ee12u1
        ids = np.array(
            [[_number(part) for part in text.partition("u")[::2]] for text in data.texts("spikeguide")]
        )
    else:
        return None
    if ids.ndim != 2 or ids.shape[1] != 2 or not np.isfinite(ids).all():
        raise NdtcError(f"{data.file}: 'neuronIDs' should give an electrode and a unit on each row")
    pairs, columns = [(int(electrode), int(unit)) for electrode, unit in ids], counts.shape[1]
    if len(pairs) != columns:
        # The list can leave out silent electrodes whose columns were kept: column n is then electrode n.
        listed = {electrode for electrode, _ in pairs}
        active = set((np.flatnonzero(counts.any(axis=0)) + 1).tolist())
        if len(listed) != len(pairs) or not active <= listed or max(listed) > columns:
            raise NdtcError(
                f"{data.file} lists {len(pairs)} units for {columns} columns, which cannot be paired"
            )
        units = dict(pairs)
        pairs = [(electrode, units.get(electrode, 0)) for electrode in range(1, columns + 1)]
    return [f"elec{electrode}_{unit}" if unit else f"elec{electrode}" for electrode, unit in pairs]


def _number(text: str) -> int:
    return int("".join(filter(str.isdecimal, text))[:9] or 0)


def _read_sabes(data: Variables) -> Contents:
    times, channels = data.vector("t"), data.texts("chan_names")
    period = period_in_seconds(times, f"{data.file}: 't'")
    shape = data.described["spikes"].shape
    if len(shape) != 2 or len(channels) not in shape:
        raise NdtcError(f"{data.file}: 'spikes' has shape {shape} for {len(channels)} channels")

    def spikes() -> list[np.ndarray]:
        cell = _cell(data, "spikes")
        slots = np.arange(len(cell)).reshape(shape, order="F")
        by_channel = slots if shape[0] == len(channels) else slots.T
        return [np.concatenate([cell[slot] for slot in units]) for units in by_channel]

    def signal(name: str) -> Signal:
        return Signal(data.rows(name, len(times)), times - period / 2)

    # A sample goes with the spikes that came before it.
    contents = Contents("MATLAB Sabes", spikes=spikes, bin_s=period, channels=channels)
    set_bins(contents, times - period, period, f"{data.file}: 't'")
    names = ("cursor_pos", "finger_pos", "target_pos")
    contents.signals = {name: [partial(signal, name)] for name in names if data.filled(name)}
    if "target_pos" in contents.signals:
        contents.trial_labels = signal("target_pos").values
    return contents
