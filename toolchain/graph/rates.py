"""Work that is needed only in some steps of a cycle, as behind a stride.

The graph has no operation for a rate. A counter goes round, choices by that counter pick what is used, and
the interpreter computes everything at every step. What no output can feel in a step may be left out of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np

from ndtc.graph.builder import Builder
from ndtc.graph.interpreter import Interpreter
from ndtc.graph.ir import Graph, Node, ordered
from ndtc.graph.operations import Array
from ndtc.graph.operations import table as ops

MAX_PERIOD = 1000
SIMULATED_STEPS = (64, 4 * MAX_PERIOD)
# Like copies, these cannot overflow on a value that was left from an earlier step, or on zero.
RESCALINGS = (ops.REQUANTIZE, ops.TO_INT, ops.TO_FLOAT, ops.MUL)


@dataclass(frozen=True)
class Rates:
    period: int = 1
    # Bit p is set if the node is needed in the steps whose number is p, modulo the period.
    turns: Mapping[Node, int] = field(default_factory=dict)

    @property
    def always(self) -> int:
        return (1 << self.period) - 1

    def of(self, node: Node) -> int:
        return self.turns.get(node, self.always)

    def rests(self, node: Node) -> bool:
        return self.of(node) != self.always

    def phases(self, turns: int) -> list[int]:
        return [phase for phase in range(self.period) if turns >> phase & 1]


def held(graph: Graph, period: int, first: int) -> Graph:
    """Answer in step `first` and every `period` steps after it. The output holds between, and is 0 before."""
    b = Builder("hold")
    wait, last = b.state([first]), b.state(np.zeros(graph.output.size))
    is_early = b.apply(ops.GT, wait, 0)
    b.update(wait, b.select(is_early, b.sub(wait, 1), period - 1))
    b.update(last, output := b.select(is_early, last, graph.output))
    return replace(graph, output=output, updates={**graph.updates, **b.updates})


def rates(graph: Graph) -> Rates:
    counters = _counters(graph)
    clocked = _independent(graph, counters) if counters else set()
    choices = [node for node in graph.nodes if node.op is ops.SELECT and node.inputs[0] in clocked]
    period, values = _cycle(graph, counters, [node.inputs[0] for node in choices]) if choices else (1, [])
    if period == 1:
        return Rates()

    def turns(steps: Array) -> int:
        return sum(1 << phase for phase in set((np.flatnonzero(steps) % period).tolist()))

    arms = {
        node: (turns(condition.any(axis=1)), turns(~condition.all(axis=1)))
        for node, condition in zip(choices, values, strict=True)
    }
    return Rates(period, _needed(graph, period, arms))


def _independent(graph: Graph, memories: Sequence[Node]) -> set[Node]:
    """The nodes that follow from constants and these memories alone."""
    nodes = {node for node in graph.nodes if node.inputs or node.op is ops.CONST or node in memories}
    graph.narrow(nodes, lambda node: all(source in nodes for source in graph.sources(node)))
    return nodes


def _counters(graph: Graph) -> list[Node]:
    """The numbers that go round whatever the input."""
    scalars = [node for node in graph.memories if node.op is ops.STATE and node.size == 1]
    found = []
    for memory in _independent(graph, scalars).intersection(scalars) if scalars else ():
        behind = ordered([memory], graph.sources)
        may_wrap = any(node.op.comparison or node.op.jumps for node in behind)
        if may_wrap and _cycle(graph, [node for node in behind if node in scalars], [])[0] > 1:
            found.append(memory)
    return found


def _cycle(graph: Graph, memories: list[Node], watched: list[Node]) -> tuple[int, list[Array]]:
    """The memories' period, or 1; and all the values that the watched nodes ever take, step by step."""
    nodes = [*memories, *watched]
    clock = Graph(Builder().input(1), nodes[0], graph.updates, tuple(nodes))
    for steps in SIMULATED_STEPS:
        blocks = list(Interpreter(clock).blocks(np.zeros((steps, 1))))
        values = [np.concatenate([block[node] for block in blocks]) for node in nodes]
        states = np.hstack(values[: len(memories)], dtype=float)
        earlier = np.flatnonzero((states[:-1] == states[-1]).all(axis=1))
        if earlier.size and (period := steps - 1 - int(earlier[-1])) <= MAX_PERIOD:
            return period, values[len(memories) :]
    return 1, []


def _needed(graph: Graph, period: int, arms: Mapping[Node, tuple[int, int]]) -> dict[Node, int]:
    """Copies are followed value by value, so that a window needs only the taps that are read."""
    always = (1 << period) - 1
    need = {node: np.zeros(node.size, object) for node in graph.nodes}
    pending = set(graph.nodes)

    def ask(node: Node, turns: Array | int) -> None:
        more = need[node] | turns
        if not np.array_equal(more, need[node]):
            need[node] = more
            pending.add(node)

    for root in graph.roots:
        ask(root, 0 if root in graph.activations and root is not graph.output else always)
    while pending:
        for node in (each for each in reversed(graph.nodes) if each in pending):
            pending.remove(node)
            own = need[node]
            if node.op.memory:
                lag = node.attrs.get("steps", 1) % period
                ask(graph.updates[node], (own >> lag | own << (period - lag)) & always)
            elif node.op is ops.GATHER:
                picked = np.zeros(node.inputs[0].size, object)
                np.bitwise_or.at(picked, node["index"], own)
                ask(node.inputs[0], picked)
            elif node.op in RESCALINGS or (node.op.view and node.op.elementwise):
                for source in node.inputs:
                    ask(source, own if source.size == node.size else np.bitwise_or.reduce(own))
            elif node.op.view:
                ends = list(accumulate(part.size for part in node.inputs))
                for part, turns in zip(node.inputs, np.split(own, ends), strict=False):
                    ask(part, turns)
            else:
                whole = always if node.op is ops.WINDOW_SUM else np.bitwise_or.reduce(own)
                for source, taken in zip(
                    node.inputs, (always, *arms.get(node, [always] * len(node.inputs))), strict=False
                ):
                    ask(source, whole & taken)
    return {node: np.bitwise_or.reduce(turns) for node, turns in need.items()}
