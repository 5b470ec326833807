"""Compute each value once."""

import hashlib
from collections.abc import Hashable

import numpy as np

from ndtc.graph import Graph, Node


def _key(value: Hashable | np.ndarray) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
    return value


def merge_duplicates(graph: Graph) -> Graph:
    first: dict[Hashable, Node] = {}

    def rule(node: Node, original: Node) -> Node:
        attrs = tuple((name, _key(value)) for name, value in sorted(node.attrs.items()) if name != "per_unit")
        return first.setdefault(
            (node.op, node.dtype, node.size, node.inputs, attrs, graph.updates.get(original)), node
        )

    return graph.rewrite(rule)
