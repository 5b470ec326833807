"""Which of a board's memories a step's code and weights run from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ndtc.build.objects import Section
from ndtc.machine.board import Board
from ndtc.machine.memory import Memory

# Rough cycles that a word of code loses to the bus. They only choose among memories; no report uses them.
_FETCH = {"own_bus": 0.0, "shared_bus": 0.5, "system_bus": 1.5}
# Kernels are loops, so a cache holds most of the code that runs. Weights pass through it once a step.
_CODE_MISSES = 0.1
# Code starts this far from variables: emulators slow down where a page is both run and written.
_PAGE = 1024


@dataclass(frozen=True)
class Block:
    """Sections that lie together in one memory."""

    kind: str  # "code" or "weights"
    memory: str
    origin: int  # of the memory
    alignment: int
    contents: tuple[Section, ...]

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.memory}"

    @property
    def section(self) -> str:
        """Its name in the decoder's object file."""
        return f"{'.text' if self.kind == 'code' else '.rodata'}.ndtc_{self.kind}.{self.memory}"

    @property
    def is_copied(self) -> bool:
        return self.memory != "flash"

    @property
    def boundary(self) -> int:
        return _PAGE if (self.kind, self.memory) == ("code", "ram") else self.alignment

    @property
    def room(self) -> int:
        return sum(section.room for section in self.contents) + self.boundary + 4


def place(used: Sequence[Section], heat: Mapping[str, float], board: Board, variables: int) -> list[Block]:
    """Blocks for the sections that a step uses, given the bytes of `ram` that variables and the stack take.

    `heat` is how often a step reads a table's bytes, by its name. Code moves whole, so no call in it is far.
    """
    memories = _memories(board)
    free = {name: memory.size for name, memory in board.rams.items()}
    free["ram"] -= variables

    def block(kind: str, name: str, contents: Sequence[Section]) -> Block:
        memory = memories[name]
        alignment = max(memory.line if memory.wait_states else 4, *(each.alignment for each in contents))
        return Block(kind, name, memory.origin, alignment, tuple(contents))

    def quickest(costs: Mapping[str, float], kind: str, contents: Sequence[Section]) -> str:
        rooms = {name: block(kind, name, contents).room for name in costs}
        chosen = min(
            (name for name in costs if name == "flash" or rooms[name] <= free[name]), key=costs.__getitem__
        )
        if chosen != "flash":
            free[chosen] -= rooms[chosen]
        return chosen

    code = [section for section in used if section.is_code]
    runs_from = quickest(_code_costs(board), "code", code)

    costs = {name: _data_cost(memory, name == runs_from) for name, memory in memories.items()}
    tables = [section for section in used if not section.is_code and not section.is_writable]
    hottest_first = sorted(
        tables, key=lambda table: (-heat.get(table.name.rpartition(".")[2], 1), table.size)
    )
    homes = {table: quickest(costs, "weights", [table]) for table in hottest_first}
    held = {name: [table for table in tables if homes[table] == name] for name in memories}
    weights = [block("weights", name, contents) for name, contents in held.items() if contents]
    return [*weights, block("code", runs_from, code)]


def code_memory(board: Board) -> Memory:
    """Where a step's code runs from, if it fits there."""
    costs = _code_costs(board)
    return _memories(board)[min(costs, key=costs.__getitem__)]


def _memories(board: Board) -> dict[str, Memory]:
    """The first wins a tie."""
    return {"flash": board.flash, **(board.rams if board.flash.wait_states else {})}


def _code_costs(board: Board) -> dict[str, float]:
    memories = _memories(board).items()
    return {name: _code_cost(name, memory) for name, memory in memories if memory.fetch != "never"}


def _code_cost(name: str, memory: Memory) -> float:
    misses = _CODE_MISSES if memory.cache or memory.code_cache else 1
    # Away from the variables, code has a shared bus to itself.
    alone = memory.fetch == "shared_bus" and name != "ram"
    return misses * _data_cost(memory, False) + (0 if alone else _FETCH[memory.fetch])


def _data_cost(memory: Memory, beside_code: bool) -> float:
    return (memory.wait_states or 0) * 4 / memory.line + (_FETCH[memory.fetch] if beside_code else 0)
