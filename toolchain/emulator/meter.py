"""The Python side of meter.c."""

import ctypes
import weakref
from collections.abc import Callable, Generator, Iterable
from ctypes import c_int, c_int32, c_int64, c_uint32, c_void_p
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from ndtc.emulator.caches import SlowMemory
from ndtc.emulator.native import fields, meter_library
from ndtc.machine.memory import Region

if TYPE_CHECKING:
    from ndtc.emulator.engine import Engine

MOVES_STACK, OWNS_CALLEES, RUNS_ON = 1, 2, 4
_PRICE = 0
_Ask = ctypes.CFUNCTYPE(c_int, c_int)


class Status(IntEnum):
    RUNNING = 0
    FINISHED = 1
    ABANDONED = 2
    RUNAWAY = 3
    STACK_OVERFLOW = 4


class Block(ctypes.Structure):
    _fields_ = fields(
        (c_void_p, "next"),
        (c_uint32, "address size"),
        (c_int32, "continues cycles fall jump land stack_drop flags"),
        (c_int64, "runs spent data_waits code_waits"),
        (ctypes.POINTER(SlowMemory), "source"),
        (ctypes.POINTER(c_int32), "needs"),
        (c_uint32, "lines"),
    )


class _Span(ctypes.Structure):
    _fields_ = fields(
        (c_void_p, "next bytes"), (c_uint32, "origin size"), (c_void_p, "slow"), (c_int32, "writable")
    )


class _State(ctypes.Structure):
    _fields_ = fields(
        (c_void_p, "engine start stop read_register write_register"),
        (_Ask, "ask"),
        (c_int32, "sp_id lr_id status_id"),
        (c_uint32, "driver finish watch stack_top stack_limit lowest_stack address size"),
        (c_int32, "continues status inside"),
        (c_uint32, "return_address return_stack"),
        (c_int64, "cycles limit deadline next_poll entered"),
        (c_void_p, "calls"),
        (c_int64, "call_count call_room"),
        (c_void_p, "last owner memories"),
        (c_int64, "data_waits"),
        (c_int32, "unaligned"),
        (c_int64 * 3, "fetch"),
        (c_void_p * 256, "spans"),
        (c_void_p * 65536, "buckets"),
    )


class Meter:
    """Runs an engine and counts. `price` is asked to fill in each block, once."""

    def __init__(
        self, engine: Engine, price: Callable[[Block], None], regions: Iterable[Region], unaligned: int
    ) -> None:
        self.blocks: list[Block] = []
        self.on_poll: Callable[[], None] | None = None
        self._price = price
        self._error: BaseException | None = None
        self._calls = np.empty(0, np.int64)
        self.state = _State()
        self._engine, self._spans = engine, list[_Span]()
        self.state.unaligned = unaligned
        self._memories = {region: SlowMemory(region) for region in regions if region.timing.wait_states}
        for memory in self._memories.values():
            memory.next, self.state.memories = self.state.memories, ctypes.addressof(memory)
        engine.attach(self.state)
        self._reference = ctypes.byref(self.state)
        self._run = meter_library().meter_run
        self._grow()
        self._listen()

    def map(self, origin: int, memory: np.ndarray, writable: bool) -> None:
        self._engine.map(origin, memory, writable)
        last, spans = origin + memory.size - 1, self.state.spans
        if not (self._memories or self.state.unaligned):
            return
        self._engine.watch_accesses(self.state, origin, last)
        slow = [
            each for region, each in self._memories.items() if region.origin <= last and origin < region.end
        ]
        address = ctypes.addressof(slow[0]) if slow else None
        for top in range(origin >> 24, (last >> 24) + 1):
            self._spans.append(_Span(spans[top], memory.ctypes.data, origin, memory.size, address, writable))
            spans[top] = ctypes.addressof(self._spans[-1])

    def fetch_from(self, region: Region, block: Block, needs: list[int]) -> None:
        """Have the block wait for its lines, each of which it needs after so many cycles."""
        block.source = ctypes.pointer(self._memories[region])
        block.needs, block.lines = (c_int32 * len(needs))(*needs), len(needs)

    def empty_caches(self) -> None:
        for memory in self._memories.values():
            memory.empty_caches()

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
                    block = Block(None, self.state.address, self.state.size, self.state.continues)
                    self._price(block)
                    self.blocks.append(block)
                    meter_library().meter_add(self._reference, ctypes.byref(block))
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
