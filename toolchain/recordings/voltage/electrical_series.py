"""An NWB file's `ElectricalSeries`."""

import h5py
import numpy as np

from ndtc.recordings.clocks import period_in_seconds
from ndtc.recordings.nwb import electrode_names, neurodata_type, read_nwb_behaviour
from ndtc.recordings.voltage.source import Segment, Stream, chosen_stream, segments_of, stretches
from ndtc.support.archives import check_size
from ndtc.support.errors import NdtcError
from ndtc.support.hdf5 import declared_size, read_dataset

FILTERED = ("LFP", "FilteredEphys")
SHORT_ROWS = 100_000  # a series this short is cheap to read, whatever it is
LARGEST_CHUNK_BYTES = 1 << 30


def _all_series(file: h5py.File) -> dict[str, h5py.Group]:
    found = {}

    def visit(path: str, member: object) -> None:
        if isinstance(member, h5py.Group) and neurodata_type(member) == "ElectricalSeries":
            short = path.rpartition("/")[2]
            found[path if short in found else short] = member

    file.visititems(visit)
    return found


def _rate(series: h5py.Group, name: str) -> float:
    if "timestamps" not in series:
        return float(series["starting_time"].attrs["rate"])
    declared_size(series["timestamps"], name)
    times = series["timestamps"][:100_000].astype(np.float64)
    period, steps = period_in_seconds(times, f"{name}: {series.name}'s times"), np.diff(times)
    return float(f"{1 / steps[np.abs(steps - period) < period / 2].mean():.7g}")


def read_electrical_series(file: h5py.File, name: str, wanted: str | None) -> Stream:
    found = _all_series(file)
    rates = {
        key: _rate(each, name) for key, each in found.items() if neurodata_type(each.parent) not in FILTERED
    }
    best = [key for key, rate in rates.items() if not rate < max(rates.values()) / 2]
    series = found[chosen_stream(list(found), best, wanted, name)]
    data, rate = series["data"], _rate(series, name)
    declared_size(data, name)
    if data.dtype.kind not in "iuf" or data.ndim not in (1, 2):
        raise NdtcError(f"{name}: {data.name} has shape {data.shape}; expected numbers, time by channels")
    frames, width = len(data), data.shape[1] if data.ndim == 2 else 1
    block = data.chunks[0] if data.chunks and data.compression else 1
    check_size(f"{name}: a chunk of {data.name}", block * width * data.dtype.itemsize, LARGEST_CHUNK_BYTES)
    if "timestamps" in series:
        times = series["timestamps"]
        if len(times) != frames:
            raise NdtcError(f"{name}: {series.name} has {frames:,} samples and {len(times):,} times")
        segments = segments_of((times[part] for part in stretches(frames)), 1 / rate, name)
    else:
        segments = [Segment(0, frames, float(read_dataset(series["starting_time"], name).item()))]
    rows = read_dataset(series["electrodes"], name) if "electrodes" in series else None
    return Stream(
        rate,
        width,
        lambda start, stop: data[start:stop].reshape(stop - start, width),
        segments,
        None if rows is None else electrode_names(file, name, rows.ravel()),
        block,
        lambda *_: read_nwb_behaviour(file, name, max(frames // 4, SHORT_ROWS)),
    )
