"""What the calibration data shows of each product's input, and of each state."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ndtc.graph import Graph, Interpreter, Node, ops


@dataclass(frozen=True)
class Statistics:
    """One entry for each element of a vector."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    mean_square: np.ndarray
    active: np.ndarray  # the share of steps in which it is not zero
    ones: np.ndarray  # the share of steps in which it is exactly 1

    @property
    def reach(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def density(self) -> float:
        return float(self.active.mean())

    @property
    def share_of_ones(self) -> float:
        """Among the values that are not zero."""
        return float(self.ones.sum() / self.active.sum()) if self.active.any() else 1.0


def measure(graph: Graph, inputs: np.ndarray, advance: Callable[[float], None]) -> dict[Node, Statistics]:
    watched = {node.inputs[0] for node in graph.nodes if node.op.product or node.op is ops.WINDOW_SUM}
    watched |= {node for node in graph.memories if node.op is ops.STATE}
    ends = {node: (np.full(node.size, np.inf), np.full(node.size, -np.inf)) for node in watched}
    sums = {node: np.zeros((4, node.size)) for node in watched}
    for values in Interpreter(graph).blocks(inputs):
        for node in watched:
            x = values[node]
            np.minimum(ends[node][0], x.min(axis=0), out=ends[node][0])
            np.maximum(ends[node][1], x.max(axis=0), out=ends[node][1])
            terms = (x, np.square(x, dtype=np.float64), x != 0, x == 1)
            sums[node] += [term.sum(axis=0, dtype=np.float64) for term in terms]
        advance(len(values[graph.input]))
    return {node: Statistics(*ends[node], *(sums[node] / len(inputs))) for node in watched}
