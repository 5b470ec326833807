"""Abstract execution of every path at once."""

from collections.abc import Callable, Sequence
from itertools import product

from ndtc.emulator.bound import flags, routines
from ndtc.emulator.bound.flow import TRAPS, Block, Flow, Loop, Unbounded
from ndtc.emulator.bound.frontier import RETURN, Frontier, SeparatePaths, Turning
from ndtc.emulator.bound.state import Known, Marker, State, looser
from ndtc.emulator.bound.values import alignments, choices
from ndtc.emulator.operation import LR, PC, SP
from ndtc.emulator.program import Program
from ndtc.machine.core import Core
from ndtc.machine.memory import Region

MOST_INSTRUCTIONS = 50_000_000
_REPORT_EVERY = 100_000
_MOST_TURNS = 1 << 20
_DEEPEST_CALL = 40
_MOST_FORKS = 64
_OUTSIDE = 0xFFFF_FFFE
_SCRATCH_REGISTERS = (0, 1, 2, 3, 12, LR)


class Walker:
    def __init__(
        self,
        program: Program,
        core: Core,
        regions: Sequence[Region] = (),
        advance: Callable[[float], None] = lambda _: None,
    ) -> None:
        self._program = program
        self._flow = Flow(program, core, regions)
        self._waits = self._flow.waits
        self._executed = self._reported = 0
        self._advance = advance
        self._helpers: dict[int, int | None] = dict.fromkeys(routines.helpers(program))

    def bound(self, entry: int, arguments: Sequence[Known] = ()) -> int:
        state = State.on_entry(arguments)
        self._waits.fetch(state, entry)
        return self._call_afresh(entry, state).cycles

    def _call_afresh(self, entry: int, state: State) -> State:
        state.registers[LR] = _OUTSIDE | 1
        final = self._call(entry, state, _OUTSIDE)
        if final is None:
            raise Unbounded(f"no path from {self._program.describe(entry)} returns")
        return final

    def _call(self, entry: int, state: State, return_address: int) -> State | None:
        if len(state.frames) > _DEEPEST_CALL:
            raise Unbounded(f"it recurses at {self._program.describe(entry)}")
        if type(state.registers[SP]) is not int:
            raise Unbounded(f"the stack pointer depends on data at {self._program.describe(entry)}")
        state.frames = (state.registers[SP], *state.frames)
        parts = self._flow.function(entry)
        if entry in self._flow.block_copies:
            call = self._run_each_path(entry, state, return_address)
        else:
            call = Frontier(return_address, {entry: state})
            self._run(parts, call)
        final = call.waiting.pop(RETURN, None)
        if call.waiting:
            raise Unbounded(f"there is no instruction at {self._program.describe(min(call.waiting))}")
        if final:
            final.leave_frame()
        return final

    def _run_each_path(self, entry: int, state: State, return_address: int) -> Frontier:
        """How much is left for a copy's last loop depends on alignment, which joining paths would blur."""
        # Some copies first move as many bytes as it takes to align a pointer.
        for split in (choices, alignments):
            call = SeparatePaths(return_address, {})
            *pointers, size = state.registers[:3]
            for arguments in product(*map(split, pointers), choices(size)):
                trial = state.copy()
                trial.registers[:3] = arguments
                if not self._run_apart(entry, trial, call):
                    break
            else:
                return call
        raise Unbounded(f"the size given to {self._program.describe(entry)} depends on data")

    def _run_apart(self, entry: int, state: State, call: SeparatePaths) -> bool:
        """Whether the paths were few enough to follow."""
        call.paths, forks = [(entry, state)], 0
        while call.paths and forks <= _MOST_FORKS:
            address, state = call.paths.pop()
            others = len(call.paths)
            self._run_block(self._flow.blocks[entry][address], state, call)
            forks += len(call.paths) > others + 1
        return not call.paths

    def _call_helper(self, entry: int, state: State, return_address: int) -> State:
        cycles = self._helpers[entry]
        if cycles is None or self._waits.has_caches:
            inner = State.on_entry()
            inner.paid = state.paid
            inner = self._call_afresh(entry, inner)
            cycles = self._helpers[entry] = inner.cycles
            state.paid = inner.paid
        state.cycles += cycles
        self._land(state, return_address)
        state.flags = flags.UNKNOWN
        for register in _SCRATCH_REGISTERS:
            state.registers[register] = None
        return state

    def _land(self, state: State, address: int, latest: int = -1) -> None:
        state.cycles += self._flow.pricing.landing(address)
        self._waits.fetch(state, address, latest)

    def _run(self, parts: list[Block | Loop], call: Frontier) -> None:
        for part in parts:
            if isinstance(part, Loop):
                self._run_loop(part, call)
            elif state := call.waiting.pop(part.address, None):
                self._run_block(part, state, call)

    def _run_loop(self, loop: Loop, call: Frontier) -> None:
        entering = call.inside(loop)
        if not entering:
            return
        outer_tests = min(state.tests_passed for state in entering)
        marker = entering[0].marker
        for state in entering:
            marker, state.tests_passed = looser(marker, state.marker), 0
        if at_head := self._flow.markers.get(loop.head):
            # It stands just before the loop, unless it is first in the body and meant for an inner one.
            marker = at_head if loop.is_leaf else looser(at_head, marker or at_head)
        if known := self._flow.most_turns(loop):
            marker = Marker(known, counts_turns=True)
        before = {address: state.tests_passed for address, state in call.waiting.items()}
        call.loops.append(turning := Turning(loop, marker))
        self._turn(turning, call)
        call.loops.pop()
        for address, state in call.waiting.items():
            state.tests_passed = min(outer_tests, before.get(address, outer_tests))

    def _turn(self, turning: Turning, call: Frontier) -> None:
        loop, data_turns = turning.loop, 0
        for _ in range(_MOST_TURNS):
            whole, turning.left, turning.counted = loop.head in call.waiting, False, False
            self._run(loop.body, call)
            if turning.interleaved:
                held, turning.held = turning.held, []
                for address, state in held:
                    call.send(address, state)
                if not call.inside(loop):
                    return
            elif loop.head not in call.waiting:
                return
            elif turning.left and turning.counted:
                if call.interleave():
                    return
            elif turning.left and whole:
                if turning.marker is None:
                    raise Unbounded(
                        f"the loop at {self._program.describe(loop.head)} depends on data, "
                        "and no NDTC_AT_MOST stands before it"
                    )
                data_turns += 1
                if data_turns > turning.marker.most:
                    del call.waiting[loop.head]
                    return
        raise Unbounded(f"the loop at {self._program.describe(loop.head)} turns over {_MOST_TURNS:,} times")

    def _run_block(self, block: Block, state: State, call: Frontier) -> None:
        self._executed += len(block.run)
        if self._executed > MOST_INSTRUCTIONS:
            raise Unbounded(f"it runs more than {MOST_INSTRUCTIONS:,} instructions")
        if self._executed > self._reported + _REPORT_EVERY:
            self._advance(self._executed - self._reported)
            self._reported = self._executed
        for effect in block.effects:
            effect(state)
        state.cycles += block.cycles
        state.marker = block.marker or state.marker
        last = block.last
        if last.operation.name in TRAPS:
            raise Unbounded(f"it may stop or wait at {self._program.describe(last.address)}")
        if not last.operation.branches:
            state.cycles += block.fall
            call.send(last.end, state)
            return
        taken: bool | None = True
        falling = state
        if last.may_fall_through:
            tested, condition = (
                state.flags,
                last.condition or ("eq" if last.operation.name == "cbz" else "ne"),
            )
            if last.condition is None:
                tested = flags.of_result(state.named(last.operation.registers[0]), None, None)
            taken = self._decide(block, tested, condition, state, call)
            falling = state.copy() if taken is None else state
            if condition == "eq" and taken is not False:
                state.assume_zero(tested.tested)
            elif condition == "ne" and not taken:
                falling.assume_zero(tested.tested)
        if not taken:
            falling.cycles += block.fall
            self._waits.fetch(falling, last.end, last.end - 1)
            call.send(last.end, falling)
        if taken is not False:
            state.cycles += block.jump
            self._jump(block, state, call)

    def _decide(
        self, block: Block, tested: flags.Flags, condition: str, state: State, call: Frontier
    ) -> bool | None:
        """Whether a conditional branch is taken, or None if it can go either way."""
        last, holds = block.last, flags.HOLDS[condition]
        taken = holds(tested)
        if not call.loops or block.calls:
            return taken
        turning = call.loops[-1]
        jump_stays = last.target in turning.loop.members
        if jump_stays == (last.end in turning.loop.members):
            return taken
        if taken is None and tested.unwrapped:
            taken = holds(tested.unwrapped)
        if taken is not None:
            turning.counted = True
            if turning.left or turning.interleaved:
                state.phase = self._executed
            turning.counters.update(block.compared)
            call.stays[last.address] += taken == jump_stays
        elif (tested.lost or call.stays[last.address] > 1) and not self._flow.most_turns(turning.loop):
            where = self._program.describe(last.address)
            raise Unbounded(f"the loop at {where} has a counter that cannot be followed")
        elif turning.counted and call.interleave():
            state.phase = self._executed
        elif turning.marker and not (turning.marker.counts_turns or turning.counters):
            if state.tests_passed >= turning.marker.most:
                taken = not jump_stays
            state.tests_passed += 1
        return taken

    def _jump(self, block: Block, state: State, call: Frontier) -> None:
        last, operation = block.last, block.last.operation
        if block.branch_effect:
            block.branch_effect(state)
        register = operation.registers[0] if operation.name in ("bx", "blx") else PC
        target = state.registers[register] if last.target is None else last.target
        if operation.name in ("bl", "blx"):
            state.registers[LR] = last.end | 1
        if block.target is not None:
            self._land(state, block.target, last.end - 1)
            call.send(block.target, state)
            return
        if block.cases:
            for case in [target & ~1] if type(target) is int else block.cases:
                self._land(taking := state.copy(), case, last.end - 1)
                call.send(case, taking)
            return
        if type(target) is not int:
            where = self._program.describe(last.address)
            raise Unbounded(f"the jump at {where} is computed; build with -fno-jump-tables")
        target &= ~1
        self._land(state, target, last.end - 1)
        if not block.calls and target == call.return_address:
            call.send(RETURN, state)
            return
        tests_passed = state.tests_passed
        run = self._call_helper if target in self._helpers else self._call
        if after := run(target, state, last.end if block.calls else call.return_address):
            after.tests_passed = tests_passed
            call.send(last.end if block.calls else RETURN, after)
