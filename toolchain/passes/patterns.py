"""Small questions about nodes that several passes ask."""

from dataclasses import replace

import numpy as np

from ndtc.graph import Graph, Node, Operation, ops
from ndtc.graph.ir import ordered
from ndtc.graph.parameters import varies


def is_constant(node: Node, value: float) -> bool:
    return node.op is ops.CONST and not varies(node) and bool(np.all(node["value"] == value))


def with_constant(node: Node, op: Operation) -> tuple[Node, np.ndarray] | None:
    """The two sides of `x op constant`."""
    if node.op is op and node.inputs[1].op is ops.CONST:
        return node.inputs[0], node.inputs[1]["value"]
    return None


def is_relu(node: Node) -> bool:
    return node.op is ops.MAXIMUM and is_constant(node.inputs[1], 0)


def is_softmax_term(node: Node) -> bool:
    """Whether it is exp(x - max(x))."""
    if node.op is not ops.EXP or node.inputs[0].op is not ops.SUB:
        return False
    x, peak = node.inputs[0].inputs

    def compared(each: Node) -> tuple[Node, ...]:
        """A short maximum has been unrolled by now."""
        picks = each.op in (ops.GATHER, ops.MAXIMUM) or (each.op is ops.REDUCE and each["kind"] == "max")
        return each.inputs if picks and each is not x else ()

    steps = [each for each in ordered([peak], compared) if each is not x]
    return all(map(compared, steps)) and any(each.op is not ops.GATHER for each in steps)


def is_slice(node: Node) -> bool:
    return node.op is ops.GATHER and bool(np.all(np.diff(node["index"]) == 1))


def as_tap(graph: Graph, node: Node) -> tuple[Node, int]:
    """What a node is an older copy of, and by how many steps."""
    if node.op is ops.DELAY or (node.op is ops.STATE and not node["initial"].any()):
        return graph.updates[node], node.attrs.get("steps", 1)
    return node, 0


def with_attributes(node: Node, **attrs: object) -> Node:
    return replace(node, attrs={**node.attrs, **attrs})


def joined_names(*nodes: Node) -> str:
    return "+".join(dict.fromkeys(name for node in nodes for name in node.layer.split("+")))


def is_one_patch(node: Node) -> bool:
    """Whether it is a convolution whose kernel covers its maps exactly, as one over the last bins does."""
    if node.op is not ops.CONV or any(node["padding"]):
        return False
    return tuple(node["shape"][1:]) == node["weight"].shape[2:]
