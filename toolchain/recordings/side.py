"""Side inputs, such as a cursor's position: named arrays of a recording that a model takes beside its bins.

Within ndtc they are the last columns of each row, so that every stage and target has one input.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from ndtc.graph.ir import MAX_COUNT
from ndtc.recordings.recording import Recording
from ndtc.recordings.sources import RecordingLike, read_recording
from ndtc.support.errors import NdtcError

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,39}")


@dataclass(frozen=True)
class SideInputs:
    names: tuple[str, ...]  # the model's arguments
    arrays: tuple[str, ...]  # in a recording
    sizes: tuple[int, ...]
    channels: int
    counts: bool  # whether the channels are spike counts

    def __post_init__(self) -> None:
        for name in self.names:
            if not NAME.fullmatch(name):
                raise NdtcError(f"--side names {name!r}; expected letters, digits and underscores")
        sizes = (self.channels, *self.sizes)
        if not len(self.names) == len(self.arrays) == len(self.sizes) or min(sizes) < 1:
            raise ValueError("its side inputs are malformed")

    @classmethod
    def of(
        cls, stated: Mapping[str, str] | Iterable[str], source: RecordingLike, recording: Recording
    ) -> Self:
        """`recording` is what was read from `source`."""
        names = [stated] if isinstance(stated, str) else list(stated)
        arrays = [stated[name] for name in names] if isinstance(stated, Mapping) else names
        sizes = [_values(source, array, recording).shape[1] for array in arrays]
        counts = recording.is_counts and bool(recording.counts.max() <= MAX_COUNT)
        return cls(tuple(names), tuple(arrays), tuple(sizes), recording.counts.shape[1], counts)

    @property
    def columns(self) -> dict[str, range]:
        edges = list(accumulate(self.sizes, initial=self.channels))
        return dict(zip(self.names, map(range, edges, edges[1:], strict=False), strict=True))

    @property
    def width(self) -> int:
        return self.channels + sum(self.sizes)

    def bins(self, recording: Recording) -> np.ndarray:
        recording.check_sizes(self.channels)
        if self.counts and ((recording.counts < 0) | (recording.counts % 1 != 0)).any():
            raise NdtcError(f"{recording.name} holds other values than spike counts, which the decoder takes")
        return np.minimum(recording.counts, MAX_COUNT) if self.counts else recording.counts

    def appended(self, source: RecordingLike, recording: Recording) -> Recording:
        parts = [self.bins(recording)]
        for array, size in zip(self.arrays, self.sizes, strict=True):
            parts.append(_values(source, array, recording))
            if parts[-1].shape[1] != size:
                raise NdtcError(
                    f"{recording.name}: {array!r} has {parts[-1].shape[1]} columns; expected {size}"
                )
        return replace(recording, counts=np.hstack(parts, dtype=np.float32), channels=None, frame=None)


def _values(source: RecordingLike, array: str, recording: Recording) -> np.ndarray:
    """Where one was not measured it holds its last value, as it does in firmware, or zero."""
    try:
        values = read_recording(source, array, recording.bin_s).required_behaviour()
    except NdtcError as error:
        raise NdtcError(
            f"the decoder's side input {array!r} is needed, in a file or a dict of arrays: {error}"
        ) from error
    if len(values) != len(recording):
        raise NdtcError(f"{recording.name}: {array!r} covers {len(values)} bins of {len(recording)}")
    latest = np.maximum.accumulate(np.where(np.isfinite(values), np.arange(1, len(values) + 1)[:, None], 0))
    return np.take_along_axis(np.pad(values, ((1, 0), (0, 0))), latest, axis=0)
