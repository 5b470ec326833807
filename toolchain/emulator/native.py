"""Loads meter.c and Unicorn, in that order."""

import ctypes
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

from ndtc.build.native import load_native

if TYPE_CHECKING:
    from ndtc.emulator.engine import Engine


@cache
def meter_library() -> ctypes.CDLL:
    source = resources.files(__package__).joinpath("meter.c").read_text(encoding="utf-8")
    return ctypes.CDLL(load_native({"meter.c": source})._name, ctypes.RTLD_GLOBAL)


def open_engine(model: str) -> Engine:
    # meter.c replaces one slow function of Unicorn's if it is loaded first, on Linux. Results are the same.
    meter = meter_library()
    from ndtc.emulator.engine import Engine

    return Engine(model, meter)
