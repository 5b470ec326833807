"""A function's basic blocks, in an order where each follows those that lead to it, and its nest of loops."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ndtc.emulator.bound import routines, switches
from ndtc.emulator.bound.arithmetic import Effect
from ndtc.emulator.bound.effects import conditional_effect_of, effect_of
from ndtc.emulator.bound.state import Marker, looser
from ndtc.emulator.bound.waits import Waits
from ndtc.emulator.disassembly import Disassembly, Instruction
from ndtc.emulator.program import Program
from ndtc.emulator.timing import Pricing
from ndtc.machine.core import Core
from ndtc.machine.memory import Region
from ndtc.support.errors import NdtcError

_MARKER = re.compile(r"ndtc_(turns|tests)_(\d+)_\d+")
_LARGEST_TANGLE = 200
TRAPS = ("udf", "trap", "bkpt", "svc", "wfi", "wfe")


class Unbounded(NdtcError):
    """The code's structure does not show how long it can run."""


@dataclass(slots=True)
class Block:
    address: int
    run: list[Instruction]
    effects: list[Effect]  # of all but a branch at the end
    last: Instruction
    branch_effect: Effect | None
    calls: bool
    target: int | None  # of a jump that stays among the function's blocks
    compared: tuple[int, ...]  # the registers that its branch tests
    cycles: int
    fall: int  # cycles added by running on into the next block
    jump: int  # or by going anywhere else
    marker: Marker | None  # the last one in the block
    cases: list[int]  # where its jump through a table can go


@dataclass(slots=True)
class Loop:
    head: int
    members: frozenset[int]
    body: list[Block | Loop]

    @property
    def is_leaf(self) -> bool:
        return all(isinstance(part, Block) and not part.calls for part in self.body)


class Flow:
    def __init__(self, program: Program, core: Core, regions: Sequence[Region]) -> None:
        self._program, self._code = program, Disassembly(program.read)
        self.pricing = Pricing(core, self._code, regions, program.objects)
        self.waits = Waits(regions, self.pricing, core.timing.unaligned, program.objects)
        self._functions: dict[int, list[Block | Loop]] = {}
        self.blocks: dict[int, dict[int, Block]] = {}  # of each function, by address
        self.block_copies = routines.block_copies(program)
        self._cases: dict[int, list[int]] = {}
        self._limits: dict[frozenset[int], int | None] = {}
        self.markers: dict[int, Marker | None] = {}
        for name, address in program.labels:
            if match := _MARKER.fullmatch(name):
                marker = Marker(int(match[2]), match[1] == "turns")
                self.markers[address & ~1] = looser(marker, self.markers.get(address & ~1, marker))

    def function(self, entry: int) -> list[Block | Loop]:
        """All that runs between `entry` and a return, with tail calls and without other calls."""
        if entry not in self._functions:
            leaders = self._leaders(entry)
            blocks = {address: self._block(address, leaders) for address in leaders if self._code.at(address)}
            self.blocks[entry] = blocks
            edges = {address: self._successors(block.last) for address, block in blocks.items()}
            self._functions[entry] = _nest(blocks, edges, [entry], blocks)
        return self._functions[entry]

    def most_turns(self, loop: Loop) -> int | None:
        """Of a loop in a support library, which has no markers."""
        if loop.members not in self._limits:
            run = [each for part in loop.body if isinstance(part, Block) for each in part.run]
            home = self._program.function_at(loop.head)
            marked = home and any(home.start <= address < home.end for address in self.markers)
            self._limits[loop.members] = None if marked else routines.most_turns(self._program, run)
        return self._limits[loop.members]

    def _is_call(self, instruction: Instruction) -> bool:
        if instruction.operation.name != "bl":
            return instruction.operation.name == "blx"
        # On ARMv6-M, BL is also the long jump within a function.
        home = self._program.function_at(instruction.address)
        return home is None or not home.start < instruction.operation.numbers[0] < home.end

    def _target(self, last: Instruction) -> int | None:
        """Where a branch goes, unless that is computed, or a routine that is analysed apart."""
        if last.target in self.block_copies:
            home = self._program.function_at(last.address)
            return last.target if home and home.start in self.block_copies else None
        return last.target

    def _successors(self, last: Instruction) -> list[int]:
        if last.operation.name in TRAPS:
            return []
        if self._is_call(last):
            return [last.end]
        falling = [last.end] if last.may_fall_through else []
        target = self._target(last)
        return falling + (self._cases.get(last.address, []) if target is None else [target])

    def _leaders(self, entry: int) -> set[int]:
        leaders, seen, waiting = {entry}, set(), [entry]
        while waiting:
            address, test = waiting.pop(), None
            while address not in seen and (instruction := self._code.at(address)):
                seen.add(address)
                if _ends_block(instruction):
                    if test:
                        self._cases |= switches.cases(test, instruction, self._code, self._program)
                    leaders.update(following := self._successors(instruction))
                    waiting += following
                    break
                if instruction.operation.sets_flags:
                    test = instruction
                elif test and test.operation.registers[0] in instruction.operation.results:
                    test = None
                address = instruction.end
        return leaders

    def _block(self, address: int, leaders: set[int]) -> Block:
        run: list[Instruction] = []
        following = self._code.at(address)
        while following:
            run.append(last := following)
            following = self._code.after(last)
            if _ends_block(last) or last.end in leaders:
                break
        branches, charge = last.operation.branches, self.waits.charge_for
        effects = [
            conditional_effect_of(each, self._program, charge(each.operation))
            for each in (run[:-1] if branches else run)
        ]
        markers = [self.markers[each.address] for each in run if each.address in self.markers]
        return Block(
            address=address,
            run=run,
            effects=[effect for effect in effects if effect],
            last=last,
            branch_effect=effect_of(last, self._program, charge(last.operation)) if branches else None,
            calls=self._is_call(last),
            target=None if self._is_call(last) else self._target(last),
            compared=_compared(run),
            cycles=sum(self.pricing.prices(run)),
            fall=self.pricing.falling_through(last, following),
            jump=self.pricing.leaving(last, run[-2] if len(run) > 1 else None),
            marker=markers[-1] if markers else None,
            cases=self._cases.get(last.address, []),
        )


def _compared(run: list[Instruction]) -> tuple[int, ...]:
    tests = [
        each.operation for each in run if each.operation.sets_flags or each.operation.name in ("cbz", "cbnz")
    ]
    return tests[-1].registers if tests else ()


def _ends_block(instruction: Instruction) -> bool:
    return instruction.operation.branches or instruction.operation.name in TRAPS


def _nest(
    blocks: dict[int, Block], edges: dict[int, list[int]], roots: list[int], among: Collection[int]
) -> list[Block | Loop]:
    """A loop is a strongly connected set of blocks. Its inner loops are what stays so without its head."""
    order: list[Block | Loop] = []
    for head, *rest in reversed(list(_components(edges, roots, among))):
        if rest or head in edges[head]:
            members = frozenset([head, *rest])
            head = _best_head(edges, [head, *rest])
            body = [blocks[head], *_nest(blocks, edges, edges[head], members - {head})]
            order.append(Loop(head, members, body))
        else:
            order.append(blocks[head])
    return order


def _best_head(edges: dict[int, list[int]], loop: list[int]) -> int:
    """Its entry or, where a loop has several, the block that leaves the fewest others on a cycle."""
    members = set(loop)
    entries = {to for block, successors in edges.items() if block not in members for to in successors}
    if entries & members <= {loop[0]} or len(loop) > _LARGEST_TANGLE:
        return loop[0]

    def still_cyclic(head: int) -> int:
        return sum(len(part) for part in _components(edges, edges[head], members - {head}) if len(part) > 1)

    return min(loop, key=still_cyclic)


def _components(edges: dict[int, list[int]], roots: list[int], among: Collection[int]) -> Iterator[list[int]]:
    """Strongly connected components, the last in the flow first, each led by its entry."""
    position: dict[int, int | None] = {}
    open_blocks: list[int] = []
    boundaries: list[int] = []
    path: list[tuple[int | None, Iterator[int]]] = [(None, iter(roots))]
    while path:
        node, successors = path[-1]
        for successor in successors:
            if successor in among and successor not in position:
                position[successor] = len(open_blocks)
                boundaries.append(len(open_blocks))
                open_blocks.append(successor)
                path.append((successor, iter(edges[successor])))
                break
            while (earlier := position.get(successor)) is not None and boundaries[-1] > earlier:
                boundaries.pop()
        else:
            path.pop()
            if node is not None and boundaries[-1] == position[node]:
                start = boundaries.pop()
                component, open_blocks[start:] = open_blocks[start:], []
                position.update(dict.fromkeys(component))
                yield component
