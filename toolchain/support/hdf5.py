"""Opening HDF5 files (NIR, NWB, MATLAB v7.3) so that they reach no other file and no absurd size."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from ndtc.support.archives import MAX_ARRAY_BYTES, check_size
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

# h5py maps the library's errors onto these.
_DAMAGE = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)


@contextmanager
def open_hdf5(path: PathLike, kind: str, whole: int | None = None) -> Iterator[h5py.File]:
    """Yield the file, and turn what h5py raises on damage into one line. `kind` is as in "a NIR file".

    Read datasets through `read_dataset`. A caller that hands the file to a library, which will read
    all of it, gives `whole` instead: the bytes that all datasets together may take.
    """
    try:
        # Given a stream and no name, the library has no folder in which to look for other files.
        with Path(path).open("rb") as stream, h5py.File(stream, "r") as file:
            _refuse_external_links(file, path)
            if whole is not None:
                _check_whole(file, path, whole)
            yield file
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise NdtcError(f"cannot read {path}: {error.strerror}") from error
    except _DAMAGE as error:
        raise NdtcError(f"{path} is damaged or is not {kind} ({' '.join(str(error).split())})") from error


def read_dataset(dataset: h5py.Dataset, path: PathLike, limit: int = MAX_ARRAY_BYTES) -> np.ndarray:
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
        raise NdtcError(f"{path}: {dataset.name!r} should hold an array")
    size = declared_size(dataset, path)
    if size > limit:  # finding the name of an object reached by reference searches the whole file
        check_size(f"{path}: {dataset.name!r}", size, limit)
    return np.asarray(dataset[()])


def declared_size(dataset: h5py.Dataset, path: PathLike) -> int:
    if dataset.is_virtual or dataset.external:
        raise NdtcError(f"{path}: {dataset.name!r} keeps its data in another file; save it in this one")
    # The library unpacks a whole chunk, however little of it the dataset covers.
    values = max(math.prod(dataset.shape or ()), math.prod(dataset.chunks or ()))
    return values * dataset.dtype.itemsize


def _refuse_external_links(file: h5py.File, path: PathLike) -> None:
    def outside(name: bytes, link: h5py.h5l.LinkInfo) -> bytes | None:
        return None if link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT) else name

    if name := file.id.links.visit(outside, info=True):
        shown = name.decode(errors="replace")
        raise NdtcError(f"{path}: {shown!r} links to another file, which is never followed; copy its data in")


def _check_whole(file: h5py.File, path: PathLike, limit: int) -> None:
    total = 0
    seen, waiting = {file["/"].id}, [file]
    while waiting:
        for member in waiting.pop().values():
            if isinstance(member, h5py.Dataset):
                total += declared_size(member, path)
                check_size(f"{path}: its arrays", total, limit)
            elif isinstance(member, h5py.Group):
                if member.id in seen:
                    raise NdtcError(f"{path}: group {member.name!r} is linked twice; expected a plain tree")
                seen.add(member.id)
                waiting.append(member)
