"""Writing each integer's scale into its node, for the comments of the generated C."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ndtc.graph import Graph, Node, ops


def with_scales(graph: Graph, given: Mapping[Node, float | np.ndarray]) -> Graph:
    """Nodes that were given none take the scale that follows from their neighbours, if one does."""
    scales = {node: scale for node, scale in given.items() if node.op is not ops.CONST}
    for node in graph.nodes:
        if node.op.product and node.dtype == "int32":
            scales.setdefault(node, node["scale"])
        elif node.op.keeps_scale and (known := [each for each in node.inputs if each in scales]):
            scales.setdefault(node, scales[known[0]])
    scales = {memory: scales[value] for memory, value in graph.updates.items() if value in scales} | scales

    def scaled(node: Node, original: Node) -> Node:
        if original not in scales:
            return node
        ends = {float(np.min(scales[original])), float(np.max(scales[original]))}
        return replace(node, scale=tuple(sorted(ends)))

    memories = {memory: scaled(memory, memory) for memory in graph.memories}
    updates = {memories[memory]: graph.updates[memory] for memory in graph.memories}
    return graph.rewrite(lambda node, original: memories.get(original) or scaled(node, original), updates)
