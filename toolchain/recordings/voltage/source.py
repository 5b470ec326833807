"""Voltage from any reader: one unbroken stretch of one stream."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ndtc.recordings.contents import Contents
from ndtc.support.errors import NdtcError

CHUNK_SAMPLES = 1 << 20
MOST_SEGMENTS = 10_000
INT16 = np.iinfo(np.int16)


@dataclass(frozen=True)
class Segment:
    """Frames `first` up to `stop` of a stream, between two gaps in its clock."""

    first: int
    stop: int
    start_s: float


@dataclass(frozen=True)
class Stream:
    """What a reader found."""

    rate_hz: float
    width: int
    read: Callable[[int, int], np.ndarray]  # frames by channels, as they are stored
    segments: Sequence[Segment]
    channels: Sequence[str] | None = None
    block: int = 1  # frames that are stored, and best read, together
    # What else the file holds, on the same clock, given the number and the width of the bins.
    beside: Callable[[int, float], Contents] = lambda *_: Contents("")
    notes: Sequence[str] = field(default_factory=list)


def segments_of(clock: Iterable[np.ndarray], period: float, name: str, unit_s: float = 1.0) -> list[Segment]:
    """From each frame's time, given a stretch at a time. A step that is off by half a period is a gap."""
    starts: list[tuple[int, float]] = []
    frames, last = 0, np.inf
    for part in clock:
        times = part.astype(np.float64).ravel()
        if not np.isfinite(times).all():
            raise NdtcError(f"{name} has a sample whose time is NaN or infinite")
        jumps = np.flatnonzero(np.abs(np.diff(times, prepend=last) - period) > period / 2)
        if len(starts) + len(jumps) > MOST_SEGMENTS:
            raise NdtcError(
                f"{name}: its samples' times do not rise in even steps; keep more of their digits"
            )
        starts += [(frames + int(at), float(times[at]) * unit_s) for at in jumps]
        frames, last = frames + len(times), times[-1]
    stops = [first for first, _ in starts[1:]] + [frames]
    return [Segment(first, stop, start_s) for (first, start_s), stop in zip(starts, stops, strict=False)]


def stretches(frames: int, length: int = CHUNK_SAMPLES) -> Iterator[slice]:
    return (slice(start, min(start + length, frames)) for start in range(0, frames, length))


def chosen_stream(offered: Sequence[str], best: Sequence[str], wanted: str | None, name: str) -> str:
    """`best` are those that look most like broadband voltage."""
    if wanted is not None and wanted not in offered:
        raise NdtcError(f"{name} has no stream named {wanted!r}; it has {', '.join(offered) or 'none'}")
    if wanted is not None:
        return wanted
    if not best:
        others = f"; --stream takes one of {', '.join(offered)} all the same" if offered else ""
        raise NdtcError(f"{name} holds no broadband voltage{others}")
    if len(best) > 1:
        raise NdtcError(f"{name} holds several streams of voltage; pick --stream from {', '.join(best)}")
    return best[0]


class Voltage:
    def __init__(self, stream: Stream, name: str, segment: int | None, adc_step: float | None) -> None:
        self.stream, self.name, self._step = stream, name, adc_step
        self.rate_hz, self.width = stream.rate_hz, stream.width
        names = tuple(stream.channels or ())
        self.channels = names if len(set(names)) == self.width == len(names) else None
        self._segment = self._chosen(segment)
        self.frames, self.start_s = self._segment.stop - self._segment.first, self._segment.start_s

    def _chosen(self, wanted: int | None) -> Segment:
        segments, name = self.stream.segments, self.name
        if not 0 < self.rate_hz < np.inf:
            raise NdtcError(f"{name} has a sampling rate of {self.rate_hz:g} Hz")
        if not self.width or not any(each.stop > each.first for each in segments):
            raise NdtcError(f"{name} holds no samples")
        if wanted is None and len(segments) > 1:
            seconds = [(each.stop - each.first) / self.rate_hz for each in segments]
            end_s, longest = segments[0].start_s + seconds[0], int(np.argmax(seconds))
            raise NdtcError(
                f"{name} has a gap: its clock jumps by {segments[1].start_s - end_s:.3g} s "
                f"after {seconds[0]:.6g} s. "
                f"ndtc features --segment takes one of its unbroken parts, 0 to {len(segments) - 1}; "
                f"the longest is {longest}, of {seconds[longest]:.6g} s"
            )
        if not 0 <= (wanted or 0) < len(segments):
            raise NdtcError(f"{name} has no segment {wanted}; its last is {len(segments) - 1}")
        return segments[wanted or 0]

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Frames by channels, contiguous, and never many at once."""
        block, first = self.stream.block, self._segment.first
        length = max(CHUNK_SAMPLES // self.width // block, 1) * block
        at, end = first + start, first + (self.frames if stop is None else min(stop, self.frames))
        while at < end:
            until = min((at // length + 1) * length, end)
            yield as_counts(self.stream.read(at, until), self._step, self.name)
            at = until


def as_counts(stored: np.ndarray, step: float | None, name: str) -> np.ndarray:
    if stored.dtype.kind == "u" and stored.itemsize == 2:  # offset binary
        stored = (stored ^ np.uint16(0x8000)).astype(np.int16)
    if stored.dtype.kind == "f" and step is not None:
        stored = np.rint(stored.astype(np.float64) / step)
    if np.can_cast(stored.dtype, np.int16):
        return np.ascontiguousarray(stored, np.int16)
    low, high = stored.min(), stored.max()
    if not np.isfinite([low, high]).all():
        raise NdtcError(f"{name} has a sample that is NaN or infinite")
    if low < INT16.min or high > INT16.max:
        cure = "raise --adc-step" if stored.dtype.kind == "f" else "scale it down"
        raise NdtcError(
            f"{name} has a sample of {low if low < INT16.min else high:g} counts, "
            f"beyond the 16 bits that the detector takes; {cure}"
        )
    counts = stored.astype(np.int16, order="C")
    if not np.array_equal(counts, stored):
        raise NdtcError(
            f"{name} holds fractions, and the firmware gets the converter's counts; "
            "give ndtc features the value of one count, in the file's units, as --adc-step"
        )
    return counts
