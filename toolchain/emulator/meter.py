"""The Python side of meter.c."""

import ctypes
import weakref
from collections.abc import Callable, Generator
from ctypes import c_int, c_int32, c_int64, c_uint32, c_void_p
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from ndtc.emulator.native import meter_library

if TYPE_CHECKING:
    from ndtc.emulator.engine import Engine

MOVES_STACK, OWNS_CALLEES = 1, 2
_PRICE = 0
_Ask = ctypes.CFUNCTYPE(c_int, c_int)


class Status(IntEnum):
    RUNNING = 0
    FINISHED = 1
    ABANDONED = 2
    RUNAWAY = 3
    STACK_OVERFLOW = 4


def _fields(*groups: tuple[type, str]) -> list[tuple[str, type]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Block(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "next"),
        (c_uint32, "address size"),
        (c_int32, "cycles fall jump land stack_drop flags"),
        (c_int64, "runs spent"),
    )


class _State(ctypes.Structure):
    _fields_ = _fields(
        (c_void_p, "engine start stop read_register write_register"),
        (_Ask, "ask"),
        (c_int32, "sp_id lr_id status_id"),
        (c_uint32, "driver finish watch stack_top stack_limit lowest_stack address size"),
        (c_int32, "status inside"),
        (c_uint32, "return_address return_stack"),
        (c_int64, "cycles limit deadline next_poll entered"),
        (c_void_p, "calls"),
        (c_int64, "call_count call_room"),
        (c_void_p, "last owner"),
        (c_void_p * 65536, "buckets"),
    )


class Meter:
    """Runs an engine and counts. `price(address, size)` is asked once for each block."""

    def __init__(self, engine: Engine, price: Callable[[int, int], Block]) -> None:
        self.blocks: list[Block] = []
        self.on_poll: Callable[[], None] | None = None
        self._price = price
        self._error: BaseException | None = None
        self._calls = np.empty(0, np.int64)
        self.state = _State()
        engine.attach(self.state)
        self._reference = ctypes.byref(self.state)
        self._run = meter_library().meter_run
        self._grow()
        self._listen()

    def run(self) -> int:
        """Emulate from the driver, and return Unicorn's error number."""
        outcome = self._run(self._reference)
        if self._error is not None:
            error, self._error = self._error, None
            self._listen()
            raise error
        return outcome

    @property
    def calls(self) -> np.ndarray:
        """Cycles of each watched call of the last run."""
        return self._calls[: self.state.call_count].copy()

    @property
    def last_address(self) -> int:
        return Block.from_address(self.state.last).address if self.state.last else self.state.driver

    def _grow(self) -> None:
        self._calls = np.concatenate([self._calls, np.empty(len(self._calls) + 1024, np.int64)])
        self.state.calls, self.state.call_room = self._calls.ctypes.data, len(self._calls)

    def _listen(self) -> None:
        server = Meter._serve(weakref.proxy(self))
        next(server)
        self.state.ask = _Ask(server.send)

    def _serve(self) -> Generator[int, int]:
        # ctypes drops what a callback raises, and Ctrl-C is raised on entering one, before any `try`.
        # A generator is resumed inside its `try`.
        try:
            while True:
                if (yield 1) == _PRICE:
                    self.blocks.append(self._price(self.state.address, self.state.size))
                    meter_library().meter_add(self._reference, ctypes.byref(self.blocks[-1]))
                    continue
                if self.state.call_count == self.state.call_room:
                    self._grow()
                if self.on_poll:
                    self.on_poll()
        except GeneratorExit:
            raise
        except BaseException as error:
            self._error = error
        while True:
            yield 0
