"""Interpreting a long recording as stretches side by side, which share the cost of each step of a loop.

A stretch starts from the state that the bins before it lead to, from a reset. Most decoders forget, so
that is the very state that the stretch before ends in. The run counts only if this proves true.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ndtc.graph import Graph, Interpreter
from ndtc.graph.interpreter import BLOCK_VALUES, Values, feedback_groups

MOST_LANES, SHORTEST_STRETCH = 96, 2048
# Float graphs may differ by this share of a state's range: a few roundings.
ROUNDING = 2.0**-19
Block = tuple[np.ndarray, list[Values]]  # the numbers of some steps, and each graph's values in them


def in_order(graphs: Sequence[Graph], inputs: np.ndarray) -> Iterator[Block]:
    return _blocks([Interpreter(graph) for graph in graphs], inputs, np.arange(len(inputs)))


class Stretches:
    """Of `floats`, and last of `exact`, whose states must join bit for bit."""

    def __init__(self, floats: Sequence[Graph], exact: Graph, inputs: np.ndarray) -> None:
        graphs, self._inputs = [*floats, exact], inputs
        self._lanes = min(len(inputs) // SHORTEST_STRETCH, MOST_LANES)
        has_loops = any(len(group) > 1 for group in feedback_groups(exact))
        self.pays = has_loops and self._lanes >= 4
        self._interpreters = [Interpreter(graph, self._lanes) for graph in graphs]
        self.joined = False

    def blocks(self, settling: float) -> Iterator[Block]:
        """`settling` is the share of the stretch before that leads to each one's start. Sets `joined`."""
        length = len(self._inputs) // self._lanes
        steps = np.arange(length * self._lanes).reshape(self._lanes, length).T
        for each in self._interpreters:
            each.reset()
        resets = [dict(each.past) for each in self._interpreters]
        for _ in _blocks(self._interpreters, self._inputs, steps[-int(settling * length) :]):
            pass
        for each, reset in zip(self._interpreters, resets, strict=True):
            for node, ends in each.past.items():
                each.past[node] = np.concatenate([reset[node][:, :1], ends[:, :-1]], axis=1)
        starts = [dict(each.past) for each in self._interpreters]
        yield from _blocks(self._interpreters, self._inputs, steps)
        self.joined = all(
            _same(start[node][:, 1:], ends[:, :-1], exactly=each is self._interpreters[-1])
            for each, start in zip(self._interpreters, starts, strict=True)
            for node, ends in each.past.items()
        )
        # The last lane goes on to the bins that are left over.
        rest = np.arange(steps.size, len(self._inputs))[:, None].repeat(self._lanes, axis=1)
        last = slice(self._lanes - 1, None, self._lanes)
        for numbers, found in _blocks(self._interpreters, self._inputs, rest):
            yield numbers[last], [{node: rows[last] for node, rows in values.items()} for values in found]


def _same(one: np.ndarray, other: np.ndarray, exactly: bool) -> bool:
    if exactly or one.dtype.kind != "f":
        return one.tobytes() == other.tobytes()
    with np.errstate(all="ignore"):
        return bool((np.abs(one - other) <= ROUNDING * np.abs(other).max(axis=(0, 1))).all())


def _blocks(interpreters: Sequence[Interpreter], inputs: np.ndarray, steps: np.ndarray) -> Iterator[Block]:
    """`steps` is time, or time by lanes."""
    widest = max(sum(node.size for node in each.graph.nodes) for each in interpreters)
    length = max(1, BLOCK_VALUES // widest // steps[:1].size) if steps.size else 1
    for start in range(0, len(steps), length):
        numbers = steps[start : start + length]
        found = [next(each.blocks(inputs[numbers])) for each in interpreters]
        flat = [{node: rows.reshape(-1, node.size) for node, rows in values.items()} for values in found]
        yield numbers.ravel(), flat
