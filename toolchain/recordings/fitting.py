"""Fitting a recording to a decoder: its bins, its channels, and counts or rates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ndtc.errors import NdtcError
from ndtc.recordings.binning import whole_ratio
from ndtc.recordings.channels import match_channels
from ndtc.recordings.recording import Recording

FEWEST_VALUES = 30


def fit(
    recording: Recording, bin_s: float | None, channels: Sequence[str] | None, rates: bool | None
) -> Recording:
    """A recording that gives no width has the decoder's. A caller's own array is never rescaled."""
    if recording.bin_s is None and bin_s is not None:
        recording = replace(recording, bin_s=bin_s)
    width, wanted = recording.bin_s, bin_s or recording.bin_s
    if width and wanted:
        from_file, regroup = recording.layout != "array", whole_ratio(wanted, width) != 1
        stored = (regroup or rates is not None) and from_file and holds_rates(recording)
        given = stored if rates is None or not from_file else rates
        if regroup or stored != given:
            if stored:
                recording = replace(recording, counts=np.rint(recording.counts * width))
            if regroup:
                recording = _rebin(recording, width, wanted)
            if given and recording.is_counts:
                recording = replace(recording, counts=(recording.counts / wanted).astype(np.float32))
                recording = recording.noted("its counts are given as rates in Hz")
            elif stored:
                recording = recording.noted(
                    f"its values are rates, in steps of {1 / width:g} Hz, and are given as counts"
                )
    return recording if channels is None else match_channels(recording, channels)


def holds_rates(recording: Recording) -> bool | None:
    """True where the values are counts over the bin width, False where they are counts, else None."""
    values = recording.counts
    if recording.is_counts and (values == 1).any():
        return False
    if recording.bin_s is None or np.count_nonzero(values) < FEWEST_VALUES:
        return None
    spikes = values[values != 0] * recording.bin_s
    whole = np.rint(spikes)
    return True if whole.min() == 1 < whole.size < values.size and np.allclose(spikes, whole, 1e-3) else None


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

    total_type = np.min_scalar_type(int(recording.counts.max()) * group)
    return replace(
        recording,
        counts=grouped(recording.counts).sum(axis=1, dtype=total_type),
        bin_s=wanted,
        behaviour=None if recording.behaviour is None else grouped(recording.behaviour).mean(axis=1),
        mask=grouped(recording.mask).min(axis=1),
        valid=None if recording.valid is None else grouped(recording.valid).min(axis=1),
        notes=(*recording.notes, f"summed from bins of {width * 1e3:g} ms"),
    )
