"""Multiply two linear maps in a row into one, where that takes fewer cycles."""

from collections.abc import Callable

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.passes.patterns import joined_names

# What a vector between two products costs, counted in multiply-adds: in all, and for each value.
HANDOVER, HANDOVER_PER_VALUE = 40, 6
# A multiply-add for an event costs about twice one in a dense product.
EVENT_PREMIUM = 2
# How many of a matrix's weights take any work.
SizeOf = Callable[[np.ndarray], int]


def fold_linear_chains(graph: Graph, input_density: float, size_of: SizeOf) -> Graph:
    def rule(second: Node, original: Node) -> Node | None:
        if (
            second.op is not ops.LINEAR
            or second.inputs[0].op is not ops.LINEAR
            or not graph.only_user(original.inputs[0])
        ):
            return None
        first = second.inputs[0]
        x = first.inputs[0]
        active = min(1, EVENT_PREMIUM * input_density) if x.op is ops.INPUT else 1
        apart = active * size_of(first["weight"]) + size_of(second["weight"])
        if active * x.size * second.size > apart + HANDOVER + HANDOVER_PER_VALUE * first.size:
            return None
        weight = second["weight"].astype(np.float64)
        b = Builder(joined_names(first, second))
        return b.linear(x, weight @ first["weight"], weight @ first["bias"] + second["bias"])

    return graph.rewrite(rule)
