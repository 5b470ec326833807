"""Make one shift and clamp of two in a row."""

from dataclasses import replace

import numpy as np

from ndtc.graph import Graph, Node, ops
from ndtc.graph.bounds import INT32
from ndtc.graph.parameters import varies
from ndtc.passes.patterns import with_constant


def merged_shift(node: Node, inner_is_shared: bool) -> Node | None:
    (inner,), shift = node.inputs, node["shift"]
    if inner.op is ops.REQUANTIZE and (not inner_is_shared or (inner["low"], inner["high"]) == INT32):
        low, high = (int(np.clip(inner[end] >> shift, node["low"], node["high"])) for end in ("low", "high"))
        if (inner["low"], inner["high"]) == INT32:
            low, high = node["low"], node["high"]
        return replace(
            node,
            inputs=inner.inputs,
            attrs={"shift": min(inner["shift"] + shift, 31), "low": low, "high": high},
        )
    if (scaled := with_constant(inner, ops.MUL)) and scaled[1].size == 1 and not varies(inner.inputs[1]):
        bits = int(scaled[1][0]).bit_length() - 1
        if scaled[1][0] == 2**bits and bits <= shift:
            return replace(node, inputs=scaled[:1], attrs={**node.attrs, "shift": shift - bits})
    return None


def merge_shifts(graph: Graph) -> Graph:
    def rule(node: Node, original: Node) -> Node:
        if node.op is ops.REQUANTIZE:
            shared = graph.only_user(original.inputs[0]) is None
            while merged := merged_shift(node, shared):
                node, shared = merged, True
        return node

    return graph.rewrite(rule)
