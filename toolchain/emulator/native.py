"""Loads meter.c and Unicorn, in that order."""

import ctypes
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

from ndtc.build.native import load_native

if TYPE_CHECKING:
    from ndtc.emulator.engine import Engine

_SOURCES = ("meter.c", "memories.h", "accesses.h", "stand_ins.h")


def fields(*groups: tuple[type, str]) -> list[tuple[str, type]]:
    """Those of a C structure, from each type and the names that it has in a row."""
    return [(name, kind) for kind, names in groups for name in names.split()]


@cache
def meter_library() -> ctypes.CDLL:
    folder = resources.files(__package__)
    sources = {name: folder.joinpath(name).read_text(encoding="utf-8") for name in _SOURCES}
    return ctypes.CDLL(load_native(sources)._name, ctypes.RTLD_GLOBAL)


def open_engine(model: str) -> Engine:
    # meter.c replaces slow functions of Unicorn's if it is loaded first, on Linux. Results are the same.
    meter = meter_library()
    from ndtc.emulator.engine import Engine

    return Engine(model, meter)
