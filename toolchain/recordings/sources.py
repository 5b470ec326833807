"""The one door for recordings: a file in any layout that we read, an array, or a recording."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ndtc.recordings.assembly import assemble
from ndtc.recordings.contents import Contents
from ndtc.recordings.decoder_form import fit
from ndtc.recordings.recording import Recording, as_numbers, checked_bin_width
from ndtc.recordings.variables import Variable, Variables, read_variables
from ndtc.support.archives import Archive, read_npy
from ndtc.support.errors import NdtcError
from ndtc.support.isolation import read_isolated
from ndtc.support.tables import printable

RecordingLike = Any  # a path, an array, a tensor, a mapping of named arrays or a Recording

# An HDF5 file that takes longer than this to read has sent the library into a loop.
LEAST_SECONDS, SLOWEST_BYTES_PER_SECOND = 5, 200_000
QUICK_BYTES = 1 << 20

_SIGNATURES = {
    b"PK\x03\x04": ".npz",
    b"\x93NUMPY": ".npy",
    b"MATLAB 5": ".mat",
    b"MATLAB 7": ".mat73",
    b"\x89HDF": ".nwb",
}


def load_recording(
    source: RecordingLike,
    behaviour: str | None = None,
    bin_s: float | None = None,
    channels: Sequence[str] | None = None,
    *,
    trained_on: str | None = None,
    rates: bool | None = None,
) -> Recording:
    """Read `source`, with the named behaviour, in bins of `bin_s`, with `channels` in that order.

    Where no behaviour is named, a file gives the one that a decoder was `trained_on`, or none.
    `rates` says whether the decoder takes rates in Hz or counts, where that is known.
    """
    said = len(source.notes) if isinstance(source, Recording) else 0
    recording = read_recording(source, behaviour, bin_s, channels, trained_on, rates)
    for note in recording.notes[said:]:
        logging.getLogger("ndtc").warning("%s", printable(f"{recording.name}: {note}"))
    return recording


def read_recording(
    source: RecordingLike,
    behaviour: str | None,
    bin_s: float | None,
    channels: Sequence[str] | None = None,
    trained_on: str | None = None,
    rates: bool | None = None,
) -> Recording:
    """As `load_recording`, without telling the user what was done to the data."""
    if not isinstance(behaviour, str | None):
        raise NdtcError(
            "behaviour is a name in a file; give an array as ndtc.Recording(counts, behaviour=...)"
        )
    if bin_s is not None:
        bin_s = checked_bin_width(bin_s, "bin_s")
    if isinstance(source, str | os.PathLike):
        recording = _read_file(os.fspath(source), behaviour, bin_s, trained_on)
    elif isinstance(source, Mapping):
        contents = read_variables(given_variables(source), "NPZ")
        recording = assemble(contents, "the input", behaviour, bin_s, trained_on)
    else:
        recording = source if isinstance(source, Recording) else Recording(source, name="the input")
        if behaviour not in (None, recording.behaviour_name):
            raise NdtcError(
                f"{recording.name} was not loaded with behaviour {behaviour!r}; load its file again"
            )
    return fit(recording, bin_s, channels, rates)


def check_recording(source: RecordingLike) -> None:
    """Refuse a missing file, or a small one that is damaged or declares a huge array, ahead of slow work."""
    if not isinstance(source, str | os.PathLike):
        return
    name = os.fspath(source)
    kind = file_kind(name)
    if kind in (".npy", ".npz", ".mat") and Path(name).stat().st_size <= QUICK_BYTES:
        with _contents(name, kind):
            pass


def _read_file(name: str, behaviour: str | None, bin_s: float | None, trained_on: str | None) -> Recording:
    kind = file_kind(name)

    def read() -> Recording:
        with _contents(name, kind) as contents:
            return assemble(contents, name, behaviour, bin_s, trained_on)

    return _safely(read, name, kind)


def open_variables[T](path: str | os.PathLike[str], use: Callable[[Variables], T]) -> T:
    """What `use` takes from the named arrays of a file that is not a recording."""
    name = os.fspath(path)
    kind = file_kind(name)

    def read() -> T:
        if kind == ".npz":
            with Archive(name, "an .npz file") as archive:
                return use(npz_variables(archive, name))
        from ndtc.recordings.matlab import open_matlab

        with open_matlab(name) as variables:
            return use(variables)

    return _safely(read, name, kind)


def _safely[T](read: Callable[[], T], name: str, kind: str) -> T:
    if kind not in (".nwb", ".mat73"):
        return read()
    import h5py  # noqa: F401 - loaded once here, and not in each reading process

    return read_isolated(read, name, LEAST_SECONDS + Path(name).stat().st_size / SLOWEST_BYTES_PER_SECOND)


@contextmanager
def _contents(name: str, kind: str) -> Iterator[Contents]:
    """Each reader is imported only when needed, since h5py and SciPy are slow to load."""
    match kind:
        case ".npy":
            yield Contents("NPY", read_npy(name))
        case ".npz":
            with Archive(name, "an .npz file") as archive:
                yield read_variables(npz_variables(archive, name), "NPZ")
        case ".mat" | ".mat73":
            from ndtc.recordings.matlab import open_matlab
            from ndtc.recordings.matlab_layouts import read_matlab

            with open_matlab(name) as variables:
                yield read_matlab(variables)
        case ".nwb":
            from ndtc.recordings.nwb import read_nwb
            from ndtc.support.hdf5 import open_hdf5

            with open_hdf5(name, "an NWB file") as file:
                yield read_nwb(file, name)
        case ".csv" | ".tsv" | ".txt":
            from ndtc.recordings.columns import read_columns

            yield read_columns(name)
        case _:
            raise NdtcError(f"{name} is not a recording; expected an NPZ, NPY, CSV, NWB or MATLAB file")


def file_kind(name: str) -> str:
    """The suffix that the file's first bytes call for, or else the one it has."""
    path = Path(name)
    try:
        if path.exists() and not path.is_file():
            raise NdtcError(f"cannot read {name}: it is not an ordinary file")
        with path.open("rb") as stream:
            start = stream.read(8)
    except OSError as error:
        raise NdtcError(f"cannot read {name}: {error.strerror}") from error
    if not start:
        raise NdtcError(f"{name} is empty")
    return next((kind for magic, kind in _SIGNATURES.items() if start.startswith(magic)), path.suffix.lower())


def given_variables(arrays: Mapping[str, Any]) -> Variables:
    """What `np.load` or `scipy.io.loadmat` returns, or a dict like it."""
    variables = {}
    for name, value in arrays.items():
        try:
            array, numeric = as_numbers(value, name), True
        except NdtcError:
            array, numeric = np.asarray(value, dtype=object), False
        variables[str(name)] = Variable(partial(np.asarray, array), array.shape, numeric)
    return Variables(variables, "the input")


def npz_variables(archive: Archive, name: str) -> Variables:
    members = [member for member in archive.names if member.endswith(".npy")]
    if not members or Path(name).suffix.lower() == ".ndtc":
        raise NdtcError(f"{name} is not a recording; expected an NPZ, NPY, CSV, NWB or MATLAB file")
    variables = {}
    for member in members:
        shape, dtype = archive.header(member)
        # An object array counts as numeric so that, if it is wanted, the refusal says why.
        variables[member.removesuffix(".npy")] = Variable(
            partial(archive.array, member), shape, dtype.kind in "buifO"
        )
    return Variables(variables, name)
