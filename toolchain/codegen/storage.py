"""Where each stored vector lives: in the caller's arrays, in the state, or in reused working arrays."""

from dataclasses import dataclass

import numpy as np

from ndtc.codegen.labels import Labels, scale_text
from ndtc.codegen.operations import LIST, RECEIVE, SEND
from ndtc.codegen.schedule import Schedule, viewed
from ndtc.codegen.tables import Tables
from ndtc.codegen.text import (
    BYTES,
    C_TYPES,
    Names,
    array_declaration,
    commented,
    counted,
    literal,
    narrowest,
    whole_words,
)
from ndtc.codegen.turns import TURN
from ndtc.graph import Node, ops
from ndtc.graph.bounds import Bounds
from ndtc.graph.ir import ordered

# An array this short is not reused, so that the compiler can keep it in registers.
SHORT = 8
# Working arrays beyond this go into the state, as a thread's stack is usually small.
MOST_STACK_BYTES = 4096


@dataclass(eq=False)
class Array:
    ctype: str
    size: int
    name: str  # within a stage
    scale: str  # in words
    address: str = ""  # within the step
    aligned: bool = True  # known to start on a word


class Storage:
    def __init__(self, plan: Schedule, known: Bounds, names: Names, tables: Tables, labels: Labels) -> None:
        self._labels = labels
        self._plan, self._known, self._names, self._tables = plan, known, names, tables
        graph = plan.graph
        self.fields: list[tuple[str, str]] = []  # of the state: type, and the rest of the declaration
        self.reset: list[str] = []
        self.first_values: dict[Node, str] = {}  # of each state, at `i`
        self.declarations: list[str] = []
        self.stack_bytes = 0  # of the arrays in `declarations`
        self.advances: list[str] = []
        source = graph.input
        self.arrays = {
            source: Array(
                self._ctype(source), source.size, "input", scale_text(source), "input", aligned=False
            )
        }
        self.arrays[graph.output] = Array("float", graph.output.size, "output", "", "output")
        for memory in graph.memories:
            if memory.op is ops.STATE:
                self._add_state(memory)
            elif plan.rings[memory] is memory:
                self._add_ring(memory)
        for node in graph.nodes:
            if node.op is RECEIVE:
                self._add_kept(node, names.new("", f"link{node['link']}"))
        self.arrays.update((graph.updates[memory], self.arrays[memory]) for memory in plan.in_place)
        self.late = [m for m in graph.memories if plan.rings.get(m, m) is m and m not in plan.in_place]
        if (period := plan.rates.period) > 1:
            self.fields.append(("int32_t", commented("turn;", f"the step's number, modulo {period}")))
            self.reset.append(f"{TURN} = 0;")
            self.advances.append(f"{TURN} = ({TURN} == {period - 1}) ? 0 : ({TURN} + 1);")
        self._add_working_arrays()
        self.fields.sort(key=lambda field: -BYTES[field[0]])

    def add_side(self, size: int) -> None:
        """No name that `Names` gives is this one."""
        self.fields.insert(0, ("float", f"side[{size}];"))
        self.reset += counted(size, ["state->side[i] = 0.0f;"])

    def _add_field(self, ctype: str, name: str, size: int, remark: str) -> str:
        """Its address. Every field fills whole words, so that each starts on one."""
        self.fields.append((ctype, commented(f"{name}[{whole_words(ctype, size)}];", remark)))
        return f"state->{name}"

    def _ctype(self, node: Node) -> str:
        if node.dtype == "float32" or node.op.product or node.op is LIST:
            return C_TYPES[node.dtype]
        return narrowest(self._known[node])

    def _add_kept(self, node: Node, name: str) -> None:
        ctype, scale = self._ctype(node), scale_text(node)
        self.arrays[node] = Array(
            ctype, node.size, name, scale, self._add_field(ctype, name, node.size, scale)
        )

    def _add_state(self, memory: Node) -> None:
        (layer, noun), initial = self._labels.of(memory), memory["initial"]
        self._add_kept(memory, self._names.new(layer, noun))
        uniform = len(np.unique(initial.view(np.uint32))) == 1 and not self._tables.block_type
        first = (
            literal(initial[0])
            if uniform
            else f"{self._tables.add_data(layer, 'initial', initial, owner=memory)}[i]"
        )
        array = self.arrays[memory]
        if array.ctype != C_TYPES[memory.dtype]:
            first = f"({array.ctype}){first}"
        self.first_values[memory] = first
        self.reset += counted(memory.size, [f"{array.address}[i] = {first};"])

    def _add_ring(self, longest: Node) -> None:
        layer, scale = self._labels.layer(longest), scale_text(longest)
        ring, oldest = (self._names.new(layer, role) for role in ("history", "oldest"))
        depth, ctype = longest["steps"], self._ctype(longest)
        self.fields.append((ctype, commented(f"{ring}[{depth}][{whole_words(ctype, longest.size)}];", scale)))
        self.fields.append(("int32_t", f"{oldest};"))
        self.reset += counted(depth, counted(longest.size, [f"state->{ring}[age][i] = ({ctype})0;"]), "age")
        self.reset.append(f"state->{oldest} = 0;")
        self.advances.append(
            f"state->{oldest} = (state->{oldest} == {depth - 1}) ? 0 : (state->{oldest} + 1);"
        )
        for delay in (delay for delay, owner in self._plan.rings.items() if owner is longest):
            lag, slot = delay["steps"], f"state->{oldest}"
            if lag < depth:
                slot += f" + ((state->{oldest} < {lag}) ? {depth - lag} : -{lag})"
            name = self._names.new(layer, f"lag{lag}")
            self.arrays[delay] = Array(ctype, longest.size, name, scale, f"state->{ring}[{slot}]")

    def _outlives_its_turn(self, node: Node) -> bool:
        """Whether it is given to a stage that runs while it rests, for which C must have set it."""
        users, turns = self._plan.graph.users, self._plan.rates.of
        readers = ordered([node], lambda each: users[each] if viewed(each) is node else ())
        return any(turns(each) & ~turns(node) for each in readers if each.inputs)

    def _add_working_arrays(self) -> None:
        stages = self._plan.stages
        position = {node: index for index, stage in enumerate(stages) for node in stage}
        last_read = {viewed(source): position[node] for node in position for source in node.inputs}
        last_read.update((self._plan.graph.updates[memory], len(stages)) for memory in self.late)
        pool: list[tuple[list[Array], int]] = []  # arrays that share memory, and when it is next free
        for node, written in position.items():
            if node.op is SEND or node in self.arrays or (node.op.elementwise and last_read[node] == written):
                continue
            if self._outlives_its_turn(node):
                self._add_kept(node, self._names.new(*self._labels.of(node)))
                kept = self.arrays[node]
                self.reset += counted(node.size, [f"{kept.address}[i] = ({kept.ctype})0;"])
                continue
            size = node["listing"].length(node.size) if node.op is LIST else node.size
            name = self._names.new(*self._labels.of(node))
            array = self.arrays[node] = Array(self._ctype(node), size, name, scale_text(node))
            sharers: list[Array] = []
            for index, (others, busy_until) in enumerate(pool):
                if (
                    busy_until < written
                    and others[0].ctype == array.ctype
                    and min(others[0].size, array.size) > SHORT
                ):
                    sharers = pool.pop(index)[0]
                    break
            pool.append(([*sharers, array], last_read[node]))
        sizes = [max(array.size for array in sharers) for sharers, _ in pool]
        on_stack = (
            sum(size * BYTES[sharers[0].ctype] for size, (sharers, _) in zip(sizes, pool, strict=True))
            <= MOST_STACK_BYTES
        )
        for size, (sharers, _) in zip(sizes, pool, strict=True):
            ctype = sharers[0].ctype
            name = address = sharers[0].name if len(sharers) == 1 else self._names.new("", "shared")
            remark = ", then ".join(array.name for array in sharers) if len(sharers) > 1 else ""
            if (on_stack or size <= SHORT) and not any(self._plan.phases):
                self.declarations.append(commented(array_declaration(ctype, name, size), remark))
                self.stack_bytes += whole_words(ctype, size) * BYTES[ctype]
            else:
                address = self._add_field(ctype, name, size, remark)
            for array in sharers:
                array.address = address
