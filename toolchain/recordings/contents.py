"""What a reader found in a file, whatever its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ndtc.recordings.recording import Trials


@dataclass(frozen=True)
class Signal:
    values: np.ndarray  # time by columns
    times: np.ndarray | None = None  # of each row; None where there is a row for each of the file's bins


# Each name's columns, in parts that have a clock each. Read only when chosen: others may be large or damaged.
Signals = dict[str, list[Callable[[], Signal]]]


@dataclass
class Contents:
    """Binned counts, spike times or both. Times are in seconds on the file's own clock."""

    layout: str
    counts: np.ndarray | None = None
    spikes: Callable[[], Sequence[np.ndarray]] | None = None  # for each channel
    spike_unit: float | None = None  # in seconds, where the file states it; otherwise it is put to the test
    bin_s: float | None = None
    start_s: float | None = None  # of the first bin; by default the spikes decide, as for `end_s`
    end_s: float | None = None
    ends_s: np.ndarray | None = None  # of each bin, where they are not evenly spaced
    channels: Sequence[str] | None = None
    signals: Signals = field(default_factory=dict)
    positions: list[str] = field(default_factory=list)  # signals that the file declares to be positions
    mask: Signal | None = None  # an evaluation mask
    invalid: np.ndarray | None = None  # (start, end) pairs in which the data means nothing
    trials: Trials | None = None
    trial_labels: np.ndarray | None = None  # or else a row for each bin, which changes with the trial
    notes: list[str] = field(default_factory=list)
