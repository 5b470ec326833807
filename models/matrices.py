"""A lab's matrices, from NumPy or a file, checked against the shapes that they must have."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ndtc.recordings.recording import as_numbers
from ndtc.recordings.sources import open_variables
from ndtc.recordings.variables import Variables
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike


def matrix(values: ArrayLike | None, name: str, most_axes: int = 2) -> np.ndarray:
    """A vector is one column."""
    if values is None:
        raise NdtcError(f"the matrix {name} is missing")
    array = as_numbers(values, name).astype(np.float64)
    if not array.size or array.ndim > most_axes or not np.isfinite(array).all():
        raise NdtcError(f"{name} should be a matrix of finite numbers; its shape is {array.shape}")
    return array.reshape(-1, 1) if array.ndim < 2 else array


def fitted(values: ArrayLike | None, name: str, rows: int | None, columns: int) -> np.ndarray:
    """Turned round if it fits only so."""
    array = matrix(values, name)
    for each in (array, array.T):
        if each.shape == (rows or len(each), columns):
            return each
    raise NdtcError(f"{name} has shape {array.shape}; expected ({rows or 'channels'}, {columns})")


def vector(values: ArrayLike | None, name: str, size: int) -> np.ndarray:
    """Zero by default."""
    return np.zeros(size) if values is None else fitted(values, name, size, 1)[:, 0]


def read_matrices(path: PathLike, names: Mapping[str, str | None]) -> dict[str, np.ndarray]:
    """For each key, the variable that it names. `model.A` is a struct's field, as is `A` in a lone struct."""

    def read(variables: Variables) -> dict[str, np.ndarray]:
        return {key: _variable(variables, name, key) for key, name in names.items() if name is not None}

    return open_variables(path, read)


def _variable(variables: Variables, name: str, key: str) -> np.ndarray:
    outer, _, field = name.partition(".")
    if outer not in variables and len(variables) == 1:
        outer, field = next(iter(variables)), name
    if field and outer in variables and isinstance(struct := variables[outer], Variables):
        return _variable(struct, field, key)
    if name not in variables:
        held = ", ".join(list(variables)[:12]) or "nothing"
        raise NdtcError(f'{variables.file} has no {name!r}; it holds {held}, so name one, as in {key}="NAME"')
    return variables.numbers(name)
