"""Fold a constant that is added to an integer product's result, or to a slice of it, into its bias."""

from collections import defaultdict

import numpy as np

from ndtc.graph import Graph, Node, ops
from ndtc.passes.patterns import is_slice, with_attributes, with_constant


def _sole_rows(graph: Graph, x: Node) -> tuple[Node, np.ndarray] | None:
    """The product and the rows of it that `x` is, if nothing else reads them."""
    if x.op is ops.LINEAR:
        return x, np.arange(x.size)
    if is_slice(x) and (product := x.inputs[0]).op is ops.LINEAR:
        others = [user for user in graph.users[product] if user is not x]
        if all(user.op is ops.GATHER and not np.isin(user["index"], x["index"]).any() for user in others):
            return product, x["index"]
    return None


def fold_offsets(graph: Graph) -> Graph:
    offsets: dict[Node, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    folded = set()
    for node in graph.nodes:
        sides = with_constant(node, ops.ADD) if node.dtype == "int32" else None
        alone = sides and sides[0].size == node.size and graph.only_user(sides[0])
        if sides and alone and (found := _sole_rows(graph, sides[0])):
            offsets[found[0]].append((found[1], sides[1]))
            folded.add(node)

    def rule(node: Node, original: Node) -> Node | None:
        if original in folded:
            return node.inputs[0]
        if original not in offsets:
            return None
        bias = node["bias"].copy()
        for rows, offset in offsets[original]:
            bias[rows] += offset.astype(bias.dtype) << node["shift"]
        return with_attributes(node, bias=bias)

    return graph.rewrite(rule)
