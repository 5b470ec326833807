"""Blackrock, Intan, Open Ephys and SpikeGLX files, through neo.

neo joins some gaps and rounds some truncated files down, so this looks at the clocks and sizes itself.
"""

import logging
import mmap
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ndtc.recordings.voltage.source import Segment, Stream, chosen_stream, segments_of, stretches
from ndtc.support.errors import NdtcError

Reader = Any  # one of neo.rawio's
NOT_ELECTRODES = re.compile(r"(AUX|ADC|SYNC|SY|ainp)\d*|.*[_-](AUX|ADC|SYNC)\d*", re.IGNORECASE)
LEGACY_HEADER_BYTES, LEGACY_RECORD_BYTES = 1024, 2070


@contextmanager
def _reporting_damage(name: str, vendor: str) -> Iterator[None]:
    """neo raises whatever its parsing meets, and logs what it then works round."""
    logging.getLogger("neo").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except NdtcError, MemoryError:
        raise
    except Exception as error:
        if re.search("mmap (length|offset) is greater|not a multiple", str(error)):
            raise _cut_short(name) from error
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise NdtcError(f"{name} is damaged, cut short or not {vendor}'s ({cause})") from error


def _cut_short(name: object) -> NdtcError:
    return NdtcError(f"{name} is cut short: it ends inside a frame, or before its stated length")


def _release(held: object) -> None:
    """Give back the pages of mapped files, which would otherwise count as our memory."""
    if isinstance(held, np.memmap) and hasattr(mmap, "MADV_DONTNEED"):
        if (mapping := getattr(held, "_mmap", None)) is not None:
            mapping.madvise(mmap.MADV_DONTNEED)
    elif isinstance(held, dict | list):
        for each in held.values() if isinstance(held, dict) else held:
            _release(each)


def _clock(times: np.ndarray) -> Iterator[np.ndarray]:
    for part in stretches(len(times), max(1, (1 << 16) // times[:1].size)):
        yield np.array(times[part])
        _release(times)


def _opened(path: Path) -> tuple[str, Reader]:
    from neo import rawio

    from ndtc.recordings.voltage.intan import Intan

    folder, suffix = path if path.is_dir() else path.parent, path.suffix.lower()
    if re.fullmatch(r"\.ns[1-6]", suffix):
        settings = {"nsx_to_load": int(suffix[-1]), "load_nev": False, "gap_tolerance_ms": 0}
        return "Blackrock", rawio.BlackrockRawIO(str(path), **settings)
    if suffix == ".nev":
        raise NdtcError(f"{path} holds events and no broadband voltage; give the .ns6 or .ns5 beside it")
    if suffix in (".rhd", ".rhs"):
        return "Intan", Intan(path)
    if path.is_dir():
        if header := next(path.glob("info.rh[ds]"), None):
            return "Intan", Intan(header)
        suffixes = (".oebin", ".meta", ".continuous")
        suffix = next((each for each in suffixes if any(path.rglob(f"*{each}"))), "")
    elif path.name == "continuous.dat":
        folder, suffix = path.absolute().parents[2], ".oebin"
    if suffix == ".oebin":
        return "Open Ephys", rawio.OpenEphysBinaryRawIO(str(folder.absolute()))
    if suffix == ".continuous":
        return "Open Ephys", rawio.OpenEphysRawIO(str(folder))
    if suffix == ".meta" or (suffix == ".bin" and path.with_suffix(".meta").exists()):
        return "SpikeGLX", rawio.SpikeGLXRawIO(str(folder))
    raise NdtcError(
        f"{path} is no voltage that ndtc reads; expected a Blackrock, Intan, Open Ephys, SpikeGLX "
        "or NWB file, or an .npz with 'samples' and 'rate_hz'"
    )


@dataclass(frozen=True)
class _Part:
    """What neo calls a segment of one stream."""

    reader: Reader
    block: int
    segment: int
    stream: int

    @property
    def frames(self) -> int:
        return int(self.reader.get_signal_size(self.block, self.segment, self.stream))

    @property
    def file(self) -> tuple[Path, int] | None:
        """And the bytes of a frame, where the file is nothing but frames."""
        if not self.reader.has_buffer_description_api():
            return None
        buffer = self.reader.header["signal_streams"][self.stream]["buffer_id"]
        described = self.reader.get_analogsignal_buffer_description(self.block, self.segment, buffer)
        return Path(described["file_path"]), described["shape"][1] * np.dtype(described["dtype"]).itemsize

    def read(self, start: int, stop: int) -> np.ndarray:
        samples = np.array(
            self.reader.get_analogsignal_chunk(self.block, self.segment, start, stop, self.stream)
        )
        _release([getattr(self.reader, name, None) for name in ("_raw_data", "_sigs_memmap")])
        return samples

    def check_whole(self, path: Path) -> None:
        if self.file is not None:
            file, frame_bytes = self.file
            meta = file.with_suffix(".meta")
            declared = meta.exists() and re.search(rb"(?m)^fileSizeBytes=(\d+)", meta.read_bytes())
            if file.stat().st_size % frame_bytes or (declared and file.stat().st_size < int(declared[1])):
                raise _cut_short(file)
        if hasattr(self.reader, "_sigs_memmap"):
            for file in Path(self.reader.dirname).glob("*.continuous"):
                if (file.stat().st_size - LEGACY_HEADER_BYTES) % LEGACY_RECORD_BYTES:
                    raise _cut_short(file)
        for blocks in getattr(self.reader, "_nsx_data_header", {}).values():
            layout = blocks[self.segment]["memmap_kwargs"]
            packet = layout.get("packet_size") or 2 * len(self.reader.header["signal_channels"])
            is_last = self.segment == len(blocks) - 1 and blocks[self.segment]["timestamp"] is None
            if is_last and (path.stat().st_size - layout["offset"]) % packet:  # it declares no length
                raise _cut_short(path)
        self.read(self.frames - 1, self.frames)

    def segments(self, rate: float, name: str) -> list[Segment]:
        """By the file's own numbering of its samples, where it has one."""
        reader = self.reader
        if hasattr(reader, "get_intan_timestamps"):
            times = reader._raw_data["timestamp"]
            return self._numbered(times[0] if isinstance(times, list) else times, 1, rate, name)
        if hasattr(reader, "_sigs_memmap"):
            records = reader._sigs_memmap[self.segment][0]
            first, length = int(records["timestamp"][0]), records["samples"].shape[1]
            found = segments_of(_clock(records["timestamp"]), length, name, 1 / rate)
            # neo fills the gaps, so a frame's place is its time.
            starts = [round(each.start_s * rate) - first for each in found]
            return [
                Segment(start, start + (each.stop - each.first) * length, each.start_s)
                for start, each in zip(starts, found, strict=True)
            ]
        if self.file is not None and self.file[0].name == "continuous.dat":
            numbers = (self.file[0].with_name(each) for each in ("sample_numbers.npy", "timestamps.npy"))
            times = np.load(next(filter(Path.exists, numbers)), mmap_mode="r", allow_pickle=False)
            return self._numbered(times, 1 if times.dtype.kind in "iu" else 1 / rate, rate, name)
        return [
            Segment(0, self.frames, float(reader.get_signal_t_start(self.block, self.segment, self.stream)))
        ]

    def _numbered(self, times: np.ndarray, period: float, rate: float, name: str) -> list[Segment]:
        if times.size != self.frames:
            raise NdtcError(f"{name} is cut short: it has {self.frames:,} samples and {times.size:,} times")
        return segments_of(_clock(times), period, name, 1 / (rate * period))


def _parts(reader: Reader, stream: int, path: Path) -> list[_Part]:
    """Of a folder, all. Where the user named one file of samples, only that."""
    blocks = range(reader.block_count())
    parts = [
        _Part(reader, block, at, stream) for block in blocks for at in range(reader.segment_count(block))
    ]
    if path.suffix in (".bin", ".meta", ".dat"):
        named = path.with_suffix(".dat" if path.suffix == ".dat" else ".bin")
        parts = [part for part in parts if part.file is not None and part.file[0].samefile(named)]
    return parts


def _joined(parts: Sequence[_Part], rate: float, name: str) -> list[Segment]:
    """The parts end to end. Where one begins as the last ended, there is no gap."""
    joined: list[Segment] = []
    offset = 0
    for part in parts:
        for each in part.segments(rate, name):
            last, first, stop = joined[-1] if joined else None, each.first + offset, each.stop + offset
            if (
                last
                and last.stop == first
                and abs((each.start_s - last.start_s) * rate - first + last.first) < 0.5
            ):
                joined[-1] = replace(last, stop=stop)
            else:
                joined.append(Segment(first, stop, each.start_s))
        offset += part.frames
    return joined


def _are_electrodes(channels: np.ndarray) -> np.ndarray:
    named = np.array([not NOT_ELECTRODES.fullmatch(each.strip()) for each in channels["name"]], bool)
    small = named & np.isin(channels["units"], ("uV", "µV"))
    return small if small.any() else named


def read_vendor(name: str, wanted: str | None) -> Stream:
    path = Path(name)
    with _reporting_damage(name, "an amplifier"):
        vendor, reader = _opened(path)
    with _reporting_damage(name, vendor):
        reader.parse_header()
        streams, channels = reader.header["signal_streams"], reader.header["signal_channels"]
        members = [channels[channels["stream_id"] == each] for each in streams["id"]]
        offered = {str(each): at for at, each in enumerate(streams["name"]) if _parts(reader, at, path)}
        merits = {
            key: (bool(np.isin(kept["units"], ("uV", "µV")).any()), float(kept["sampling_rate"][0]))
            for key, at in offered.items()
            if len(kept := members[at][_are_electrodes(members[at])])
        }
        top = max(merits.values(), default=(False, 0.0))
        best = [key for key, (small, rate) in merits.items() if small == top[0] and rate > top[1] / 2]
        stream = offered[chosen_stream(list(offered), best, wanted, name)]
        parts = [part for part in _parts(reader, stream, path) if part.frames]
        for part in parts:
            part.check_whole(path)
        rate = float(members[stream]["sampling_rate"][0])
        segments = _joined(parts, rate, name)
    names, kept = members[stream]["name"], _are_electrodes(members[stream])
    kept = kept if kept.any() else ~kept
    edges = np.cumsum([0, *(part.frames for part in parts)]).tolist()

    def read(start: int, stop: int) -> np.ndarray:
        with _reporting_damage(name, vendor):
            pieces = [
                part.read(max(start, first) - first, min(stop, end) - first)
                for part, first, end in zip(parts, edges, edges[1:], strict=False)
                if first < stop and start < end
            ]
        samples = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return samples if kept.all() else samples.compress(kept, axis=1)

    notes = [] if kept.all() else [f"left out, as not electrodes: {', '.join(names[~kept])}"]
    return Stream(
        rate, int(kept.sum()), read, segments, [each.strip() for each in names[kept].tolist()], notes=notes
    )
