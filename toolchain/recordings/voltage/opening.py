"""The one door for raw voltage."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ndtc.recordings.sources import (
    LEAST_SECONDS,
    SLOWEST_BYTES_PER_SECOND,
    file_kind,
    given_variables,
    npz_variables,
)
from ndtc.recordings.variables import Variables
from ndtc.recordings.voltage.arrays import Rows, read_arrays
from ndtc.recordings.voltage.source import Stream, Voltage
from ndtc.support.archives import Archive
from ndtc.support.errors import NdtcError
from ndtc.support.isolation import read_isolated

VoltageLike = Any  # a path, or a mapping with `samples` and `rate_hz`


@contextmanager
def open_voltage(
    source: VoltageLike, stream: str | None = None, segment: int | None = None, adc_step: float | None = None
) -> Iterator[Voltage]:
    """`stream` and `segment` choose where a file has several. `adc_step` is one count of a file of floats."""
    with ExitStack() as stack:
        if isinstance(source, Mapping):
            name, found = "the input", _in_memory(given_variables(source))
        elif isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            found = _stream_of(name, stream, stack)
        else:
            raise NdtcError("raw voltage is a file, or a dict of 'samples', time by channels, and 'rate_hz'")
        yield Voltage(found, name, segment, adc_step)


def _in_memory(variables: Variables) -> Stream:
    def rows_of(key: str) -> Rows:
        return lambda start, stop: variables.numbers(key)[start:stop]

    return read_arrays(variables, rows_of)


def _stream_of(name: str, wanted: str | None, stack: ExitStack) -> Stream:
    """Each reader is imported only when needed, since h5py and neo are slow to load."""
    kind = "" if Path(name).is_dir() else file_kind(name)
    if kind == ".npz":
        archive = stack.enter_context(Archive(name, "an .npz file"))
        return read_arrays(
            npz_variables(archive, name), lambda key: stack.enter_context(archive.rows(f"{key}.npy"))
        )
    if kind != ".nwb":
        from ndtc.recordings.voltage.vendors import read_vendor

        return read_vendor(name, wanted)
    from ndtc.recordings.voltage.electrical_series import read_electrical_series
    from ndtc.support.hdf5 import open_hdf5

    def try_out() -> None:
        with open_hdf5(name, "an NWB file") as file:
            read_electrical_series(file, name, wanted).beside(0, 0.0)

    read_isolated(try_out, name, LEAST_SECONDS + Path(name).stat().st_size / SLOWEST_BYTES_PER_SECOND)
    return read_electrical_series(stack.enter_context(open_hdf5(name, "an NWB file")), name, wanted)
