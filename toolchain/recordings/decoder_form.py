"""Fitting a recording to a decoder: its bins, its channels, and counts or rates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ndtc.recordings.bins import whole_ratio
from ndtc.recordings.channels import match_channels
from ndtc.recordings.recording import Recording
from ndtc.support.errors import NdtcError

FEWEST_VALUES = 30


def fit(
    recording: Recording, bin_s: float | None, channels: Sequence[str] | None, rates: bool | None
) -> Recording:
    """A recording that gives no width has the decoder's. A caller's own array is never rescaled."""
    if recording.bin_s is None and bin_s is not None:
        recording = replace(recording, bin_s=bin_s)
    if (width := recording.bin_s) is not None:
        recording = _in_bins(recording, width, bin_s or width, rates)
    return recording if channels is None else match_channels(recording, channels)


def _in_bins(recording: Recording, width: float, wanted: float, rates: bool | None) -> Recording:
    regroup = whole_ratio(wanted, width) != 1
    stored = (
        holds_rates(recording) if recording.layout != "array" and (regroup or rates is not None) else None
    )
    given = stored if stored is None or rates is None else rates
    if stored == given and not regroup:
        return recording
    if stored:
        recording = replace(recording, counts=np.rint(recording.counts * width))
    if regroup:
        recording = _rebin(recording, width, wanted)
    if given:
        recording = replace(recording, counts=recording.counts / wanted)
    if stored != given:
        recording = recording.noted(
            "its counts are given as Hz" if given else "its rates in Hz are given as counts"
        )
    return recording


def holds_rates(recording: Recording) -> bool | None:
    """True where the values are counts over the bin width, False where they are counts, else None."""
    values = recording.counts
    if recording.is_counts and (values == 1).any():
        return False
    if recording.bin_s is None or np.count_nonzero(values) < FEWEST_VALUES:
        return None
    spikes = values[values != 0] * recording.bin_s
    whole = np.rint(spikes)
    return (
        True
        if whole.min() == 1 < whole.size < values.size and np.allclose(spikes, whole, rtol=1e-3)
        else None
    )


def _rebin(recording: Recording, width: float, wanted: float) -> Recording:
    group = whole_ratio(wanted, width)
    problem = f"{recording.name} has {width * 1e3:g} ms bins where {wanted * 1e3:g} ms are needed"
    if group is None:
        raise NdtcError(f"{problem}, and they do not add up to that exactly; bin the spikes again")
    if not recording.is_counts:
        raise NdtcError(f"{problem}, and only counts can be rebinned exactly; compute the features again")
    if len(recording) < group:
        raise NdtcError(f"{problem}, and is too short to fill one")

    def grouped(values: np.ndarray) -> np.ndarray:
        return values[: len(values) // group * group].reshape(-1, group, *values.shape[1:])

    labels = None if recording.labels is None else grouped(recording.labels)
    total_type = np.min_scalar_type(int(recording.counts.max()) * group)
    return replace(
        recording,
        counts=grouped(recording.counts).sum(axis=1, dtype=total_type),
        bin_s=wanted,
        behaviour=None if recording.behaviour is None else grouped(recording.behaviour).mean(axis=1),
        mask=grouped(recording.mask).min(axis=1),
        valid=None if recording.valid is None else grouped(recording.valid).min(axis=1),
        labels=None if labels is None else np.where(np.ptp(labels, axis=1) == 0, labels[:, 0], np.nan),
        notes=(*recording.notes, f"summed from bins of {width * 1e3:g} ms"),
    )
