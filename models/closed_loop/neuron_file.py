"""Neuron files: a row for each neuron, with its direction (x, y) and its lowest and highest rate in Hz."""

import re
from pathlib import Path

import numpy as np

from ndtc.models.closed_loop.neurons import Population
from ndtc.recordings.tables import read_table
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

MAX_BYTES = 1 << 20
MAX_NEURONS = 4096
MAX_RATE_HZ = 1000
LONGEST_DIRECTION = 1.1  # a unit vector, however coarsely it was rounded
LAYOUT = "4 numbers: direction x, direction y, lowest rate and highest rate in Hz"
COLUMN_NAMES = (r"x\W*$(?<!max)(?<!index)", r"y\W*$", "low|min", "high|max")


def read_neurons(path: PathLike) -> Population:
    if Path(path).is_file() and Path(path).stat().st_size > MAX_BYTES:
        raise NdtcError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a neuron file")
    table = read_table(path)
    values, lines = table.values[:, _columns(table.header, table.values.shape[1], path)], table.lines
    # pandas heads unnamed columns with their numbers, which would pass for a neuron.
    if values[0].tolist() == [0, 1, 2, 3]:
        values, lines = values[1:], lines[1:]
    if not 0 < len(values) <= MAX_NEURONS:
        raise NdtcError(f"{path} has {len(values)} neurons; expected 1 to {MAX_NEURONS}")
    x, y, low, high = values.T
    faults = {
        "a number is missing or infinite": ~np.isfinite(values).all(axis=1),
        "the direction is longer than 1": np.hypot(x, y) > LONGEST_DIRECTION,
        f"the rates should rise, within 0 to {MAX_RATE_HZ}": (low < 0) | (high < low) | (high > MAX_RATE_HZ),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise NdtcError(f"{path}, line {lines[rows.argmax()]}: {fault}; expected {LAYOUT}")
    return Population(x + 1j * y, low, high)


def _columns(header: tuple[str, ...] | None, count: int, path: PathLike) -> list[int]:
    """Where the four values are: by name if the header tells them apart, and otherwise by place."""
    names = [name.lower() for name in header or ()]
    named = [[i for i, name in enumerate(names) if re.search(wanted, name)] for wanted in COLUMN_NAMES]
    if all(len(found) == 1 for found in named):
        return [found[0] for found in named]
    if count != len(COLUMN_NAMES):
        raise NdtcError(f"{path} has {count} columns of numbers; expected rows of {LAYOUT}")
    if any(found and place not in found for place, found in enumerate(named[:2])):
        raise NdtcError(f"{path}: the columns {', '.join(names)} are out of order; expected {LAYOUT}")
    return list(range(count))
