"""A Cortex-M core with its memory, on Unicorn."""

import ctypes
import struct
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from ndtc.emulator.disassembly import Disassembly, Instruction
from ndtc.emulator.memory import Memory
from ndtc.emulator.meter import MOVES_STACK, OWNS_CALLEES, RUNS_ON, Block, Meter, Status
from ndtc.emulator.native import open_engine
from ndtc.emulator.program import Program
from ndtc.emulator.stack import stack_drop
from ndtc.emulator.stages import Stages
from ndtc.emulator.timing import Pricing
from ndtc.machine import DEFAULT_CORE
from ndtc.machine.core import Core, load_core
from ndtc.machine.memory import Region
from ndtc.support.errors import NdtcError

DEFAULT_LIMIT = 500_000_000
_OWN_STACK = 1 << 20
_CALLS_AT_ONCE = 1 << 16
_NOWHERE = 1  # no block starts at an odd address

# Calls a function once for each row of a table: the function, the number of rows, then four arguments a row.
_DRIVER = struct.pack(
    "<8H",
    0x4C03,  #       ldr  r4, =table
    0xCC60,  #       ldm  r4!, {r5, r6}
    0xCC0F,  # next: ldm  r4!, {r0-r3}
    0x47A8,  #       blx  r5
    0x3E01,  #       subs r6, #1
    0xD1FB,  #       bne  next
    0xE7FE,  # done: b    done
    0xBF00,  #       nop
)
_DONE = 12
_TABLE_HEAD = struct.Struct("<2I")
_ONE_CALL = struct.Struct("<6I")


class Machine:
    """A loaded program, with its variables initialised and the FPU on, whose functions can be called.

    The stack may grow from `stack_top` down to `stack_limit`, by default the program's variables or the start
    of its region. With no `stack_top`, it gets memory of its own. A call that takes more than `limit`
    cycles is a runaway.
    """

    def __init__(
        self,
        program: Program,
        core: Core | str = DEFAULT_CORE,
        regions: Sequence[Region] = (),
        stack_top: int | None = None,
        stack_limit: int | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> None:
        self.program = program
        self.core = load_core(core)
        self._engine = open_engine(self.core.unicorn_model)
        # With no cycle of references, Unicorn's memory is freed with the machine.
        price = partial(Machine._price, weakref.proxy(self))
        self._meter = Meter(self._engine, price, regions, self.core.timing.unaligned)
        self._memory = memory = Memory(self._meter.map, program, regions)
        self._code = Disassembly(lambda address, size: memory.rest(address)[:size].tobytes())
        self._pricing = Pricing(self.core, self._code, regions, program.objects)
        self._stages: Stages | None = None
        self._state = self._meter.state
        self._state.limit = limit

        table_size = _TABLE_HEAD.size + 16 * _CALLS_AT_ONCE
        table = self.allocate(table_size)
        self._table = self.view(table, table_size).data
        self._driver = memory.allocate(len(_DRIVER) + 4, writable=False)
        self.write(self._driver, _DRIVER + struct.pack("<I", table))
        self._state.driver, self._state.finish = self._driver, self._driver + _DONE
        self._place_stack([region for region in regions if region.writable], stack_top, stack_limit)

    def address(self, place: int | str) -> int:
        return self.program.address(place)

    def allocate(self, size: int) -> int:
        """The address of new RAM outside the program's map."""
        return self._memory.allocate(size)

    def map_device(self, origin: int, size: int, read: object, write: object, context: object) -> None:
        """Registers behind two native functions, as Unicorn's `uc_mmio_map` takes them."""
        self._engine.map_device(origin, size, read, write, context)

    @property
    def clock(self) -> tuple[int, int]:
        """For a device: the addresses of two int64, the cycle count and its value as the call began."""
        state, fields = ctypes.addressof(self._state), type(self._state)
        return state + fields.cycles.offset, state + fields.entered.offset

    def view(self, place: int | str, size: int) -> np.ndarray:
        """Memory itself, as bytes. Code that has run must not be changed."""
        return self._memory.view(self.address(place), size)

    def read(self, place: int | str, size: int) -> bytes:
        return self.view(place, size).tobytes()

    def write(self, place: int | str, data: bytes) -> None:
        self.view(place, len(data))[:] = np.frombuffer(data, np.uint8)

    def empty_caches(self) -> None:
        """They start empty, and otherwise keep their lines from call to call."""
        self._meter.empty_caches()

    def call(self, function: int | str, *arguments: int, watch: int | str | None = None) -> int:
        """Cycles from the function's entry to its return. It takes up to four integers or pointers.

        `watched` then has the cycles of each call that it made to `watch`.
        """
        entry = self._enter(function, arguments)
        self._run(entry if watch is None else self.address(watch) & ~1)
        return self._state.cycles

    def call_each(
        self, function: int | str, arguments: np.ndarray, advance: Callable[[float], None] | None = None
    ) -> np.ndarray:
        """Call the function with each row of `arguments`, without leaving the emulator. Cycles for each."""
        entry = self.address(function) & ~1
        rows = np.frombuffer(self._table, np.uint32, offset=_TABLE_HEAD.size).reshape(-1, 4)
        cycles = np.empty(len(arguments), np.int64)
        for start in range(0, len(arguments), _CALLS_AT_ONCE):
            batch = arguments[start : start + _CALLS_AT_ONCE]
            rows[: len(batch), : batch.shape[1]] = batch
            _TABLE_HEAD.pack_into(self._table, 0, entry | 1, len(batch))
            self._run(entry, advance)
            cycles[start : start + len(batch)] = self.watched
        return cycles

    def run_until_asleep(
        self, entry: int | str, watch: int | str | None = None, advance: Callable[[float], None] | None = None
    ) -> int:
        """Run code that need not return, such as a reset handler, up to its first WFI. Cycles in all."""
        self._enter(entry, ())
        self._run(_NOWHERE if watch is None else self.address(watch) & ~1, advance, may_sleep=True)
        return self._state.cycles

    @property
    def result(self) -> int:
        """What the last call left in r0."""
        return self._engine.register(0)

    @property
    def watched(self) -> np.ndarray:
        return self._meter.calls

    @property
    def stack_used(self) -> int:
        """The most bytes of stack in use at any time so far."""
        return self._state.stack_top - self._state.lowest_stack

    def track_stages(self, root: str, functions: Iterable[str]) -> None:
        """From now on, share the cycles of `root` among those of its parts that `functions` names."""
        self._stages = Stages(self.program, root, functions)
        for block in self._meter.blocks:
            block.runs = block.spent = block.data_waits = block.code_waits = 0
            block.flags = block.flags & ~OWNS_CALLEES | OWNS_CALLEES * self._stages.owns(block.address)

    def stage_cycles(self) -> dict[str, int]:
        """Totals since `track_stages`, callees included. What belongs to no stage is left out."""
        if self._stages is None:
            return {}
        totals = dict.fromkeys(self._stages.names, 0)
        for block in self._meter.blocks:
            if block.runs:
                run = self._instructions(block.address, block.size)
                self._spread(block.cycles * block.runs + block.data_waits, run, totals)
                self._spread(block.spent, run[-1:], totals)
                if block.code_waits:
                    self._spread(block.code_waits, self._code.to_branch(block.address), totals)
        return totals

    def _spread(self, cycles: int, run: list[Instruction], totals: dict[str, int]) -> None:
        """Share cycles among the stages of these instructions, by their prices."""
        prices = self._pricing.prices(run)
        whole = sum(prices)
        shares = [price * cycles // whole for price in prices]
        shares[-1] += cycles - sum(shares)
        for instruction, share in zip(run, shares, strict=True):
            if self._stages and (stage := self._stages.at(instruction.address)):
                totals[stage] += share

    def _place_stack(self, ram: list[Region], top: int | None, limit: int | None) -> None:
        if top is None:
            limit = self.allocate(_OWN_STACK)
            top = limit + _OWN_STACK
        if limit is None:
            floors = [region.origin for region in ram] + [each.stop for each in self.program.variables]
            limit = max((floor for floor in floors if floor < top), default=0)
        self._state.stack_top = self._state.lowest_stack = top & ~7
        self._state.stack_limit = limit

    def _enter(self, function: int | str, arguments: Sequence[int]) -> int:
        if len(arguments) > 4:
            raise NdtcError(f"the emulator passes at most 4 arguments, not {len(arguments)}")
        entry = self.address(function) & ~1
        words = [argument & 0xFFFF_FFFF for argument in (*arguments, 0, 0, 0, 0)[:4]]
        _ONE_CALL.pack_into(self._table, 0, entry | 1, 1, *words)
        return entry

    def _run(
        self, watch: int, advance: Callable[[float], None] | None = None, may_sleep: bool = False
    ) -> None:
        state, reported = self._state, 0

        def report() -> None:
            nonlocal reported
            if advance:
                advance(state.call_count - reported)
                reported = state.call_count

        state.watch, self._meter.on_poll = watch, report
        error = self._meter.run()
        if error or state.status not in (Status.FINISHED, Status.RUNNING if may_sleep else None):
            raise NdtcError(f"{self.program.name} {self._diagnosis(error)}")
        report()

    def _diagnosis(self, error: int) -> str:
        state = self._state
        where = f"near {self.program.describe(self._meter.last_address)}"
        if state.status == Status.STACK_OVERFLOW:
            room, used = state.stack_top - state.stack_limit, self.stack_used
            return f"overflowed its stack {where}: it needs at least {used} bytes and has {room}"
        if state.status == Status.RUNAWAY:
            return f"had not returned after {state.limit:,} cycles; it seems to loop for ever {where}"
        if error:
            return self._engine.describe_fault(error, self._code, self.program, self._meter.last_address)
        return f"went to sleep {where}, and the emulator raises no interrupts"

    def _instructions(self, address: int, size: int) -> list[Instruction]:
        run, end = [], address + size
        while address < end and (instruction := self._code.at(address)):
            run.append(instruction)
            address = instruction.end
        return run

    def _price(self, block: Block) -> None:
        address, size = block.address, block.size
        if self._driver <= address <= self._driver + _DONE:
            return
        # Unicorn faults at an instruction that cannot be decoded, so such a block needs no price.
        if run := self._instructions(address, size):
            block.cycles = sum(self._pricing.prices(run))
            block.fall = self._pricing.falling_through(run[-1], self._code.after(run[-1]))
            block.jump = self._pricing.leaving(run[-1], run[-2] if len(run) > 1 else run[-1])
            block.land = self._pricing.landing(address)
            if not block.continues and (needs := self._pricing.line_needs(address)):
                self._meter.fetch_from(self._pricing.source(address), block, needs)
            block.stack_drop, exact = stack_drop(run, self.program)
            owns = self._stages is not None and self._stages.owns(address)
            block.flags = MOVES_STACK * (not exact) | OWNS_CALLEES * owns
            block.flags |= RUNS_ON * (not run[-1].operation.branches)
