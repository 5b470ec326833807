"""The variables of a MATLAB file of either version, in MATLAB's own shapes."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ndtc.recordings.matlab_elements import MAX_CELLS, checked_v5
from ndtc.recordings.variables import Variable, Variables
from ndtc.support.archives import MAX_ARRAY_BYTES, check_size
from ndtc.support.errors import NdtcError

if TYPE_CHECKING:
    import h5py

MAX_DEPTH = 8


@contextmanager
def open_matlab(name: str) -> Iterator[Variables]:
    with Path(name).open("rb") as stream:
        header = stream.read(128)
    if header[124:] in (b"\x00\x01IM", b"\x01\x00MI"):
        yield _read_v5(name)
    elif header[124:] in (b"\x00\x02IM", b"\x02\x00MI"):
        from ndtc.support.hdf5 import open_hdf5

        with open_hdf5(name, "a MATLAB v7.3 file") as file:
            yield _Version73(file, name).struct(file)
    else:
        raise NdtcError(f"{name} is damaged or is not a MATLAB file; save it with -v7 or -v7.3")


def _read_v5(name: str) -> Variables:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        loaded = loadmat(io.BytesIO(checked_v5(name)))
    except (
        MatReadError,
        ValueError,
        TypeError,
        OSError,
        IndexError,
        OverflowError,
        ZeroDivisionError,
    ) as error:
        raise NdtcError(f"{name} is a damaged MATLAB file ({error})") from error
    return _struct({key: value for key, value in loaded.items() if not key.startswith("__")}, name)


def _struct(fields: dict[str, Any], name: str) -> Variables:
    described = {
        key: Variable(partial(_from_v5, value, name), value.shape, value.dtype.kind in "buif")
        for key, value in fields.items()
        if hasattr(value, "dtype")
    }
    return Variables(described, name)


def _from_v5(value: Any, name: str) -> Any:
    if hasattr(value, "toarray"):
        check_size(f"{name}: a sparse matrix", math.prod(value.shape) * value.dtype.itemsize)
        value = value.tocsc()
        try:
            value.check_format(full_check=True)
        except ValueError as error:
            raise NdtcError(f"{name} holds a damaged sparse matrix ({error})") from error
        return value.toarray()
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.names:
        structs = [_struct({key: item[key] for key in value.dtype.names}, name) for item in value.ravel("F")]
        return structs[0] if len(structs) == 1 else structs
    if value.dtype.kind == "O":
        return [_from_v5(item, name) for item in value.ravel("F")]
    # MATLAB stores whole doubles in the smallest type that holds them.
    return value.astype(np.float64) if value.dtype.kind == "i" else value


class _Version73:
    """HDF5, with every shape reversed, cells as references and text as 16-bit codes."""

    def __init__(self, file: h5py.File, name: str) -> None:
        self.file, self.name = file, name
        self.cells = self.bytes = 0

    def struct(self, group: h5py.Group) -> Variables:
        members = {key: group[key] for key in group if isinstance(key, str) and not key.startswith("#")}
        return Variables({key: self._describe(member) for key, member in members.items()}, self.name)

    def _describe(self, member: h5py.Group | h5py.Dataset) -> Variable:
        read = partial(self._value, member)
        if "MATLAB_sparse" in member.attrs:
            return Variable(read, (int(member.attrs["MATLAB_sparse"]), len(member["jc"]) - 1), numeric=True)
        if not hasattr(member, "shape"):
            return Variable(read, (1, 1))
        shape = (0, 0) if member.attrs.get("MATLAB_empty") else (member.shape or ())[::-1]
        return Variable(read, shape, member.dtype.kind in "buif" and not _is_text(member))

    def _value(self, member: h5py.Group | h5py.Dataset, depth: int = 0) -> Any:
        if "MATLAB_sparse" in member.attrs:
            return self._sparse(member)
        if hasattr(member, "keys"):
            return self.struct(member)
        if member.attrs.get("MATLAB_empty"):
            return np.zeros((0, 0))
        if member.dtype.kind == "O":
            self.cells += member.size
            if self.cells > MAX_CELLS or depth > MAX_DEPTH:
                raise NdtcError(f"{self.name} has over {MAX_CELLS:,} cells, or cells over {MAX_DEPTH} deep")
            return [self._value(self.file[reference], depth + 1) for reference in self._array(member).ravel()]
        values = self._array(member).T
        if _is_text(member):
            rows = np.atleast_2d(values).astype("<u2")
            return np.array([row.tobytes().decode("utf-16-le", "replace") for row in rows])
        return values

    def _sparse(self, group: h5py.Group) -> np.ndarray:
        from scipy.sparse import csc_array

        starts = self._array(group["jc"])
        shape = (int(group.attrs["MATLAB_sparse"]), len(starts) - 1)
        if "data" not in group:
            return _from_v5(csc_array(shape, dtype=np.uint8), self.name)
        parts = (self._array(group["data"]), self._array(group["ir"]), starts)
        return _from_v5(csc_array(parts, shape), self.name)

    def _array(self, dataset: h5py.Dataset) -> np.ndarray:
        from ndtc.support.hdf5 import read_dataset

        # Many cells can refer to one large array.
        values = read_dataset(dataset, self.name, MAX_ARRAY_BYTES - self.bytes)
        self.bytes += values.nbytes
        return values


def _is_text(member: h5py.Group | h5py.Dataset) -> bool:
    return member.attrs.get("MATLAB_class") in (b"char", "char")
