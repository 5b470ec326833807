"""Reading arrays from `.npy` files and zip archives: never a pickle, and never more than the file holds."""

import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

MAX_ARRAY_BYTES = 4 << 30
# Deflate cannot do better, so a member that claims more is lying about its size.
MAX_COMPRESSION = 1032
# What zipfile and NumPy's header parser raise on bytes that are not what they claim.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, OverflowError)
_HEADER_DAMAGE = (SyntaxError, TypeError, TokenError, IndexError)

Header = tuple[tuple[int, ...], np.dtype]


def check_size(what: str, size: float, limit: int = MAX_ARRAY_BYTES) -> None:
    if not size <= limit:
        raise NdtcError(f"{what} would take {size:,.0f} bytes, and the limit is {limit:,}")


@contextmanager
def _reporting_damage(path: PathLike, kind: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise NdtcError(f"cannot read {path}: {error.strerror}") from error
    except _DAMAGE + _HEADER_DAMAGE as error:
        raise NdtcError(f"{path} is damaged or is not {kind} ({error})") from error


def _full_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    version = npy.read_magic(stream)
    return (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(stream)


def _header(stream: IO[bytes]) -> Header:
    shape, _, dtype = _full_header(stream)
    return shape, dtype


def _array(stream: IO[bytes], stored: int, what: str, limit: int) -> np.ndarray:
    shape, dtype = _header(stream)
    if dtype.hasobject:
        raise NdtcError(f"{what} holds pickled objects, which are never loaded; save plain arrays")
    size = math.prod(shape) * max(dtype.itemsize, 1)
    check_size(what, size, limit)
    if size > stored:
        raise NdtcError(f"{what} is cut short: it declares {size:,} bytes and holds {stored:,}")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def read_npy(path: PathLike) -> np.ndarray:
    with _reporting_damage(path, "an .npy file"), Path(path).open("rb") as stream:
        return _array(stream, os.fstat(stream.fileno()).st_size, str(path), MAX_ARRAY_BYTES)


class Archive:
    """A zip file open for reading. All that is read from it together may take `limit` bytes."""

    def __init__(self, path: PathLike, kind: str, limit: int = MAX_ARRAY_BYTES) -> None:
        """`kind` completes "is not ..." in messages, as in "an .npz file"."""
        self._path, self._kind, self._limit, self._taken = path, kind, limit, 0
        with _reporting_damage(path, kind):
            self._zip = zipfile.ZipFile(path)
            self._file_size = Path(path).stat().st_size
        self.names = self._zip.namelist()

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *exception: object) -> None:
        self._zip.close()

    def read(self, name: str, limit: int = MAX_ARRAY_BYTES) -> bytes:
        with self._member(name) as (stream, size):
            self._take(name, size, limit)
            return stream.read(size)

    def header(self, name: str) -> Header:
        """An array's shape and type, without reading it."""
        with self._member(name) as (stream, _):
            return _header(stream)

    def array(self, name: str) -> np.ndarray:
        with self._member(name) as (stream, size):
            self._take(name, size, self._limit)
            array = _array(stream, size, f"{self._path}: {name!r}", self._limit)
            stream.read(1)  # the checksum is compared at the member's end
            return array

    @contextmanager
    def rows(self, name: str) -> Iterator[Callable[[int, int], np.ndarray]]:
        """Yield a reader of rows `start` to `stop`, for an array of any size. It is quickest in order."""
        with ExitStack() as stack:
            with _reporting_damage(self._path, self._kind):
                stream, size = self._opened(name)
                stack.enter_context(stream)
                shape, by_columns, dtype = _full_header(stream)
            if dtype.kind not in "buif":
                raise NdtcError(f"{self._path}: {name!r} should hold plain numbers")
            origin, width = stream.tell(), math.prod(shape[1:])
            if math.prod(shape) * dtype.itemsize > size - origin:
                raise NdtcError(f"{self._path}: {name!r} is cut short")
            columns = width if by_columns else 1
            if columns > 1:  # a member can only be sought through by unpacking it again
                stream.seek(0)
                packed, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                with _reporting_damage(self._path, self._kind):
                    shutil.copyfileobj(packed, stream)

            def read(start: int, stop: int) -> np.ndarray:
                row_bytes, parts = width // columns * dtype.itemsize, []
                with _reporting_damage(self._path, self._kind):
                    for column in range(columns):
                        if stream.tell() != (place := origin + (column * shape[0] + start) * row_bytes):
                            stream.seek(place)
                        parts.append(np.frombuffer(stream.read((stop - start) * row_bytes), dtype))
                    return (np.stack(parts, 1) if columns > 1 else parts[0]).reshape(stop - start, *shape[1:])

            yield read

    def _take(self, name: str, size: int, limit: int) -> None:
        check_size(f"{self._path}: {name!r}", size, limit)
        self._taken += size
        check_size(f"{self._path}: its contents", self._taken, self._limit)

    @contextmanager
    def _member(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        with _reporting_damage(self._path, self._kind):
            stream, size = self._opened(name)
            with stream:
                yield stream, size

    def _opened(self, name: str) -> tuple[IO[bytes], int]:
        try:
            info = self._zip.getinfo(name)
        except KeyError:
            raise ValueError(f"it has no {name!r}") from None
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name!r} is neither stored nor deflated")
        if info.file_size > MAX_COMPRESSION * min(info.compress_size + 1, self._file_size):
            raise ValueError(f"{name!r} declares {info.file_size:,} bytes, more than it can hold")
        return self._zip.open(info), info.file_size
