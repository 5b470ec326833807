"""Where each stored vector lives: in the caller's arrays, in the state, or in reused working arrays."""

from dataclasses import dataclass

import numpy as np

from ndtc.codegen.schedule import Schedule, is_elementwise, viewed
from ndtc.codegen.tables import Tables
from ndtc.codegen.text import BYTES, C_TYPES, Names, array_declaration, literal, narrowest, whole_words
from ndtc.graph import Node
from ndtc.graph.bounds import Bounds
from ndtc.passes.patterns import PRODUCTS

# An array this short is not reused, so that the compiler can keep it in registers.
SHORT = 8
# Working arrays beyond this go into the state, as a thread's stack is usually small.
MOST_STACK_BYTES = 4096


@dataclass(eq=False)
class Array:
    ctype: str
    size: int
    name: str  # within a stage
    address: str = ""  # within the step
    aligned: bool = True  # known to start on a word


class Storage:
    def __init__(self, plan: Schedule, known: Bounds, names: Names, tables: Tables) -> None:
        self._plan, self._known, self._names, self._tables = plan, known, names, tables
        graph = plan.graph
        self.fields: list[tuple[str, str, str]] = []  # of the state: type, name and dimensions
        self.reset: list[str] = []
        self.declarations: list[str] = []
        self.stack_bytes = 0  # of the arrays in `declarations`
        self.advances: list[str] = []
        source = graph.input
        self.arrays = {source: Array(self._ctype(source), source.size, "input", "input", aligned=False)}
        self.arrays[graph.output] = Array("float", graph.output.size, "output", "output")
        for memory in graph.memories:
            if memory.op == "state":
                self._add_state(memory)
            elif plan.rings[memory] is memory:
                self._add_ring(memory)
        for node in graph.nodes:
            if node.op == "receive":
                self._add_inbox(node)
        self.arrays.update((graph.updates[memory], self.arrays[memory]) for memory in plan.in_place)
        self.late = [m for m in graph.memories if plan.rings.get(m, m) is m and m not in plan.in_place]
        self._add_working_arrays()
        self.fields.sort(key=lambda field: -BYTES[field[0]])

    def _add_field(self, ctype: str, name: str, size: int) -> str:
        """Its address. Every field fills whole words, so that each starts on one."""
        self.fields.append((ctype, name, f"[{whole_words(ctype, size)}]"))
        return f"state->{name}"

    def _ctype(self, node: Node) -> str:
        if node.dtype == "float32" or node.op in (*PRODUCTS, "list"):
            return C_TYPES[node.dtype]
        return narrowest(self._known[node])

    def _add_state(self, memory: Node) -> None:
        name, initial = self._names.new(memory.layer, "state"), memory["initial"]
        ctype = self._ctype(memory)
        self.arrays[memory] = Array(ctype, memory.size, name, self._add_field(ctype, name, memory.size))
        uniform = len(np.unique(initial.view(np.uint32))) == 1
        first = literal(initial[0]) if uniform else f"{self._tables.add(memory.layer, 'initial', initial)}[i]"
        self.reset.append(f"for (int32_t i = 0; i < {memory.size}; i++) state->{name}[i] = {first};")

    def _add_inbox(self, received: Node) -> None:
        name, ctype = self._names.new("", f"link{received['link']}"), self._ctype(received)
        self.arrays[received] = Array(ctype, received.size, name, self._add_field(ctype, name, received.size))

    def _add_ring(self, longest: Node) -> None:
        ring, oldest = (self._names.new(longest.layer, role) for role in ("history", "oldest"))
        depth, ctype = longest["steps"], self._ctype(longest)
        row = whole_words(ctype, longest.size)
        self.fields += [(ctype, ring, f"[{depth}][{row}]"), ("int32_t", oldest, "")]
        self.reset += [
            f"for (int32_t age = 0; age < {depth}; age++)",
            f"    for (int32_t i = 0; i < {longest.size}; i++) state->{ring}[age][i] = 0;",
            f"state->{oldest} = 0;",
        ]
        self.advances.append(f"state->{oldest} = state->{oldest} == {depth - 1} ? 0 : state->{oldest} + 1;")
        for delay in (delay for delay, owner in self._plan.rings.items() if owner is longest):
            lag, slot = delay["steps"], f"state->{oldest}"
            if lag < depth:
                slot += f" + (state->{oldest} < {lag} ? {depth - lag} : -{lag})"
            name = self._names.new(longest.layer, f"lag{lag}")
            self.arrays[delay] = Array(ctype, longest.size, name, f"state->{ring}[{slot}]")

    def _add_working_arrays(self) -> None:
        stages = self._plan.stages
        position = {node: index for index, stage in enumerate(stages) for node in stage}
        last_read = {viewed(source): position[node] for node in position for source in node.inputs}
        last_read.update((self._plan.graph.updates[memory], len(stages)) for memory in self.late)
        pool: list[tuple[list[Array], int]] = []  # arrays that share memory, and when it is next free
        for node, written in position.items():
            if (
                node.op == "send"
                or node in self.arrays
                or (is_elementwise(node) and last_read[node] == written)
            ):
                continue
            role = "sums" if node.op in PRODUCTS else "events" if node.op == "list" else "values"
            size = node["listing"].length(node.size) if node.op == "list" else node.size
            array = self.arrays[node] = Array(self._ctype(node), size, self._names.new(node.layer, role))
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
            if (on_stack or size <= SHORT) and not any(self._plan.phases):
                self.declarations.append(array_declaration(ctype, name, size))
                self.stack_bytes += whole_words(ctype, size) * BYTES[ctype]
            else:
                address = self._add_field(ctype, name, size)
            for array in sharers:
                array.address = address
