"""A recording, checked when it is made."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ndtc.support.errors import NdtcError


@dataclass(frozen=True, eq=False)
class Trials:
    """Times are in seconds from the start of the first bin; NaN where a trial has none."""

    start_s: np.ndarray
    end_s: np.ndarray
    go_s: np.ndarray | None = None
    rewarded: np.ndarray | None = None
    target: np.ndarray | None = None  # a number, or a position, for each trial

    def __len__(self) -> int:
        return len(self.start_s)

    @staticmethod
    def from_columns(
        start: np.ndarray,
        end: np.ndarray,
        go: np.ndarray | None = None,
        rewarded: np.ndarray | None = None,
        target: np.ndarray | None = None,
    ) -> Trials:
        """From arrays with a row for each trial. Of several go cues, the first counts."""

        def column(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(start), -1)[:, 0].astype(np.float64)

        return Trials(
            column(start),
            column(end),
            None if go is None else column(go),
            None if rewarded is None else column(rewarded) > 0,
            target[:, 0] if target is not None and target.shape[1:] == (1,) else target,
        )

    @staticmethod
    def from_labels(labels: np.ndarray, bin_s: float) -> Trials:
        """A trial for each run of equal rows. Rows with NaN lie between trials."""
        first = np.flatnonzero(np.r_[True, (labels[1:] != labels[:-1]).any(axis=1)])
        edges = np.r_[first, len(labels)] * bin_s
        known = ~np.isnan(labels[first]).any(axis=1)
        return Trials(edges[:-1][known], edges[1:][known])

    def retimed(self, move: Callable[[np.ndarray], np.ndarray]) -> Trials:
        go_s = None if self.go_s is None else move(self.go_s)
        return replace(self, start_s=move(self.start_s), end_s=move(self.end_s), go_s=go_s)

    def scored_intervals(self) -> np.ndarray | None:
        """From go cue to end of the rewarded trials, as far as the file says either; else None."""
        cued = self.go_s is not None and np.isfinite(self.go_s).any()
        if not cued and self.rewarded is None:
            return None
        intervals = np.column_stack(
            [self.go_s if cued and self.go_s is not None else self.start_s, self.end_s]
        )
        return intervals if self.rewarded is None else intervals[self.rewarded]


@dataclass(eq=False)
class Recording:
    """Neural input and, where there is any, the behaviour that went with it."""

    counts: np.ndarray  # time by channels: unsigned integers, or float32 for real-valued features
    bin_s: float | None = None
    channels: tuple[str, ...] | None = None
    behaviour: np.ndarray | None = None  # float32, time by outputs; NaN where it was not measured
    mask: np.ndarray = field(default_factory=lambda: np.array(True))  # the scored bins; all by default
    trials: Trials | None = None
    behaviour_name: str | None = None
    behaviours: tuple[str, ...] = ()  # every behaviour that the file offers
    frame: tuple[int, ...] | None = None  # channels, height and width, where each bin is an image
    name: str = "the recording"  # for messages
    layout: str = "array"
    notes: tuple[str, ...] = ()  # what was done to the data in reading it
    valid: np.ndarray | None = None  # false in bins that the file marks as unobserved or invalid
    labels: np.ndarray | None = None  # float64: each bin's class, a whole number; NaN where it has none

    def __post_init__(self) -> None:
        counts = as_numbers(self.counts, self.name)
        if counts.ndim == 4:
            self.frame = counts.shape[1:]
            counts = counts.reshape(len(counts), math.prod(self.frame))
        self.counts = _compact(_time_by_columns(counts, self.name), self.name)
        if self.bin_s is not None:
            self.bin_s = checked_bin_width(self.bin_s, self.name)
        if self.channels is not None:
            self.channels = tuple(map(str, self.channels))
            if len(self.channels) != self.counts.shape[1]:
                raise NdtcError(
                    f"{self.name} names {len(self.channels)} channels but has {self.counts.shape[1]} columns"
                )
        mask = np.asarray(True if self.mask is None else self.mask, dtype=bool)
        self.mask = self._one_per_bin(mask.ravel(), "mask") if mask.ndim else np.full(len(self), mask)
        if self.valid is not None:
            self.mask = self.mask & self._one_per_bin(self.valid, "mask of valid bins")
        if self.behaviour is not None:
            what = f"{self.name}: the behaviour"
            behaviour = _time_by_columns(as_numbers(self.behaviour, what), what)
            with np.errstate(over="ignore"):
                self.behaviour = self._one_per_bin(behaviour, "behaviour").astype(np.float32, order="C")
            self.mask = self.mask & self.labelled
        if self.labels is not None:
            labels = as_labels(as_numbers(self.labels, f"{self.name}: the labels"))
            if labels is None:
                raise NdtcError(f"{self.name}: the labels should be a whole number or a one-hot row a bin")
            self.labels = self._one_per_bin(labels, "array of labels")

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def is_counts(self) -> bool:
        return self.counts.dtype.kind == "u"

    @property
    def labelled(self) -> np.ndarray:
        """The valid bins whose behaviour was measured. `mask` never reaches outside them."""
        if self.behaviour is None:
            return np.zeros(len(self), bool)
        return np.isfinite(self.behaviour).all(axis=1) & (True if self.valid is None else self.valid)

    def required_behaviour(self) -> np.ndarray:
        """The behaviour, for work that cannot go on without it."""
        if self.behaviour is not None:
            if not self.mask.any():
                raise NdtcError(f"{self.name} has no scored bin in which its behaviour was measured")
            return self.behaviour
        if self.behaviours:
            choices = ", ".join(self.behaviours)
            raise NdtcError(f"{self.name} has no behaviour by a usual name; pick --behaviour from {choices}")
        raise NdtcError(f"{self.name} has no behaviour to decode, only neural data; use a file that has both")

    def lacking(self, trained_on: str | None) -> str | None:
        """What to say if the file has behaviours, but not the one that a decoder was trained on."""
        if trained_on is None or self.behaviour is not None or not self.behaviours:
            return None
        return (
            f"the decoder was trained on {trained_on!r}, which is not here; "
            f"--behaviour picks another to score, from {', '.join(self.behaviours)}"
        )

    def check_sizes(self, inputs: int, outputs: int | None = None) -> None:
        """That a decoder takes its channels and, given `outputs`, gives its behaviour."""
        if (channels := self.counts.shape[1]) != inputs:
            raise NdtcError(f"{self.name} has {channels} channels, and the decoder takes {inputs}")
        if outputs is not None and (dimensions := self.required_behaviour().shape[1]) != outputs:
            raise NdtcError(
                f"{self.name} has a behaviour of {dimensions} dimensions, and the decoder gives {outputs}; "
                "pick the one that it decodes with --behaviour"
            )

    def stretch(self, bins: slice) -> Recording:
        """Those bins alone, without the trials."""
        series = ("counts", "behaviour", "mask", "valid", "labels")
        cut = {name: values[bins] for name in series if (values := getattr(self, name)) is not None}
        return replace(self, trials=None, **cut)

    def noted(self, note: str) -> Recording:
        return replace(self, notes=(*self.notes, note))

    def _one_per_bin(self, values: np.ndarray, what: str) -> np.ndarray:
        if len(values) != len(self):
            raise NdtcError(f"{self.name}: the {what} has {len(values)} rows for {len(self)} bins of input")
        return values


def are_whole(values: np.ndarray) -> bool:
    """NaN aside."""
    return bool((np.isnan(values) | ((values == np.rint(values)) & (np.abs(values) < 2**31))).all())


def as_labels(values: np.ndarray) -> np.ndarray | None:
    """A class for each row, if the rows are whole numbers or one-hot. A row of zeros has none."""
    if values.ndim not in (1, 2) or not values.size or not are_whole(values := values.astype(np.float64)):
        return None
    if values.size == len(values):
        return values.ravel()
    values = np.nan_to_num(values)
    if values.min() < 0 or values.sum(axis=1).max() > 1:
        return None
    return np.where(values.any(axis=1), values.argmax(axis=1), np.nan)


def checked_bin_width(value: Any, name: str) -> float:
    width = as_numbers(value, f"{name}: the bin width")
    if width.size != 1 or not 0 < width.item() < math.inf:
        raise NdtcError(f"{name}: the bin width should be one positive number of seconds")
    # 0.05 stored as float32, or found from a column of times, is still 0.05.
    return float(f"{width.item():.7g}")


def as_numbers(values: Any, what: str) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor; NumPy has no bfloat16
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise NdtcError(f"{what} should be a rectangular array of numbers") from error
    if array.dtype.kind not in "buif":
        found = array.dtype.name if array.ndim or isinstance(values, np.ndarray) else type(values).__name__
        raise NdtcError(f"{what} should hold real numbers, not {found}")
    return array


def _time_by_columns(array: np.ndarray, what: str) -> np.ndarray:
    if not array.size:
        raise NdtcError(f"{what} is empty: its shape is {array.shape}")
    if array.ndim == 1:
        return array[:, None]
    if array.ndim == 3 and 1 in array.shape[:2]:  # a batch of one
        return array.reshape(-1, array.shape[2])
    if array.ndim != 2:
        raise NdtcError(f"{what} has shape {array.shape}; expected time by channels, with trials end to end")
    return array


def _compact(values: np.ndarray, name: str) -> np.ndarray:
    """Whole numbers from zero up are counts, however they were stored. Anything else is a feature."""
    if values.dtype in (np.uint8, np.bool_):
        return np.ascontiguousarray(values, dtype=np.uint8)
    low, high = float(values.min()), float(values.max())
    largest = float(np.finfo(np.float32).max)
    if not -largest <= low <= high <= largest:
        step, channel = np.argwhere(~(np.abs(values) <= np.float32(largest)))[0]
        found = "NaN" if np.isnan(values[step, channel]) else values[step, channel]
        raise NdtcError(f"{name} has {found} at bin {step}, channel {channel}; remove or fill it")
    if low < 0 and values.dtype.kind == "i":
        step, channel = np.argwhere(values < 0)[0]
        raise NdtcError(
            f"{name} has a negative count at bin {step}, channel {channel}; "
            "if these are real-valued features, store them as floats"
        )
    if low >= 0 and high < 2**32:
        counts = values.astype(np.min_scalar_type(int(high)), order="C", copy=False)
        if values.dtype.kind != "f" or np.array_equal(counts, values):
            return counts
    return np.ascontiguousarray(values, dtype=np.float32)
