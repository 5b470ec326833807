"""Runs a graph in NumPy. This is the definition that every back end is tested against."""

from collections.abc import Callable, Iterator
from graphlib import TopologicalSorter

import numpy as np

from ndtc.graph.ir import MAX_COUNT, Evaluator, Graph, Node, ordered
from ndtc.graph.operations import Array
from ndtc.graph.operations import table as ops
from ndtc.graph.parameters import is_updatable, running_sums

# Steps are taken in blocks of about this many values, which bounds memory on a long recording.
BLOCK_VALUES = 4_000_000
Values = dict[Node, Array]


def saturate_counts(counts: Array) -> Array:
    """Counts as the firmware takes them."""
    return counts if counts.dtype == np.uint8 else np.clip(counts, 0, np.int16(MAX_COUNT)).astype(np.uint8)


class Interpreter:
    """A graph and its state. Only what lies on a feedback loop is computed a step at a time.

    With `lanes`, that many recordings run side by side, as time by lanes by size, and share each step's cost.
    """

    def __init__(self, graph: Graph, lanes: int | None = None) -> None:
        self.graph = graph
        self._lanes = (lanes,) if lanes else ()
        self._constants = {node: node["value"] for node in graph.nodes if node.op is ops.CONST}
        self._evaluators: dict[Node, Evaluator] = {
            node: self._window_sum(node) if node.op is ops.WINDOW_SUM else node.op.meaning(node)
            for node in graph.nodes
            if node.inputs
        }
        self._schedule = feedback_groups(graph)
        self._block_steps = max(1, BLOCK_VALUES // sum(node.size for node in graph.nodes) // (lanes or 1))
        self.reset()

    def reset(self) -> None:
        # For each node with a memory, the values that it has taken in and still needs, oldest first.
        self.past: Values = {}
        for node in self.graph.nodes:
            if node.op is ops.STATE:
                self.past[node] = np.broadcast_to(node["initial"], self._shape(1, node))
            elif node.op in (ops.DELAY, ops.WINDOW_SUM):
                self.past[node] = np.zeros(self._shape(node["steps"], node), node.dtype)

    @property
    def state(self) -> list[Array]:
        """What each node with a memory holds, in the graph's order."""
        return list(self.past.values())

    @state.setter
    def state(self, arrays: list[Array]) -> None:
        """They may have been made under other weights, so each running sum is added up again."""
        self.past = dict(zip(self.past, arrays, strict=True))
        for total, window in running_sums(self.graph) if is_updatable(self.graph) else ():
            fresh = Interpreter(self.graph)
            fresh.run(self.past[window])
            self.past[total] = fresh.past[total]

    def _shape(self, steps: int, node: Node) -> tuple[int, ...]:
        return (steps, *self._lanes, node.size)

    def step(self, row: Array) -> Array:
        return self.run(np.asarray(row)[None])[0]

    def run(self, inputs: Array, advance: Callable[[float], None] | None = None) -> Array:
        """The outputs, time by size. State carries over from the call before."""
        outputs = np.empty(self._shape(len(inputs), self.graph.output), self.graph.output.dtype)
        start = 0
        for values in self.blocks(inputs):
            block = values[self.graph.output]
            outputs[start : start + len(block)] = block
            start += len(block)
            if advance:
                advance(len(block))
        return outputs

    def blocks(self, inputs: Array) -> Iterator[Values]:
        """Every node's values, time by size, for one stretch of the input after another."""
        source = self.graph.input
        for start in range(0, len(inputs), self._block_steps):
            block = np.asarray(inputs[start : start + self._block_steps])
            if source.dtype == "int32":
                block = saturate_counts(block)
            values = {source: block.astype(source.dtype), **self._constants}
            with np.errstate(all="ignore"):
                for group in self._schedule:
                    self._evaluate(group, values, len(block))
            yield {
                node: np.broadcast_to(value, self._shape(len(block), node)) for node, value in values.items()
            }

    def _evaluate(self, group: list[Node], values: Values, steps: int) -> None:
        node = group[0]
        if len(group) > 1 or self.graph.updates.get(node) is node:
            self._evaluate_loop(group, values, steps)
        elif node in self.graph.updates:
            taken_in = np.broadcast_to(values[self.graph.updates[node]], self._shape(steps, node))
            values[node], self.past[node] = np.split(np.concatenate([self.past[node], taken_in]), [steps])
        elif node.inputs:
            operands = [values[source] for source in node.inputs]
            if all(operand.ndim == 1 for operand in operands):
                operands[0] = np.broadcast_to(operands[0], self._shape(steps, node.inputs[0]))
            values[node] = self._evaluators[node](*operands)

    def _evaluate_loop(self, group: list[Node], values: Values, steps: int) -> None:
        # Each node is a list of rows. A memory's list starts with its past, so row t is what it reads at t.
        rows: dict[Node, list[Array]] = {
            node: list(self.past[node]) if not node.inputs else [] for node in group
        }
        for node in group:
            for source in node.inputs:
                if source not in rows:
                    value = values[source]
                    rows[source] = [value] * steps if value.ndim == 1 else list(value)
        program = [
            (rows[node].append, self._evaluators[node], [rows[source] for source in node.inputs])
            for node in group
            if node.inputs
        ]
        feedback = [(rows[node].append, rows[self.graph.updates[node]]) for node in group if not node.inputs]
        for step in range(steps):
            for keep, function, operands in program:
                if len(operands) == 2:
                    keep(function(operands[0][step], operands[1][step]))
                else:
                    keep(function(*[operand[step] for operand in operands]))
            for keep, source_rows in feedback:
                keep(source_rows[step])
        for node in group:
            values[node] = np.array(rows[node][:steps])
            if not node.inputs:
                self.past[node] = np.array(rows[node][steps:])

    def _window_sum(self, node: Node) -> Evaluator:
        def window_sum(x: Array) -> Array:
            length = node["steps"]
            history = np.concatenate([self.past[node], x.reshape(self._shape(-1, node))])
            self.past[node] = history[-length:]
            totals = np.cumsum(history, axis=0, dtype=np.float64)
            return (totals[length:] - totals[:-length]).astype(np.float32).reshape(x.shape)

        return window_sum


def feedback_groups(graph: Graph) -> list[list[Node]]:
    """The graph's strongly connected groups, each after those it reads."""
    group_of: dict[Node, Node] = {}
    for memory in graph.memories:
        if memory not in group_of:
            downstream = set(ordered([memory], graph.users.__getitem__))
            group_of.update((node, memory) for node in ordered([memory], graph.sources) if node in downstream)
    groups: dict[Node, list[Node]] = {}
    sorter: TopologicalSorter[Node] = TopologicalSorter()
    for node in graph.nodes:
        leader = group_of.get(node, node)
        groups.setdefault(leader, []).append(node)
        reads = (group_of.get(source, source) for source in graph.sources(node))
        sorter.add(leader, *(other for other in reads if other is not leader))
    return [groups[leader] for leader in sorter.static_order()]
