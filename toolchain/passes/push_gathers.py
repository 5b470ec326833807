"""Move slices toward the values that they come from, so that element-wise work fuses across them."""

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops


def gathered(b: Builder, x: Node, index: np.ndarray) -> Node:
    """`x[index]`, seen through any concatenation where it falls in one part."""
    while x.op.view:
        if x.op is ops.GATHER:
            x, index = x.inputs[0], x["index"][index]
            continue
        starts = np.cumsum([0, *(part.size for part in x.inputs)])
        parts = np.searchsorted(starts, index, side="right") - 1
        if parts.min() != parts.max():
            break
        x, index = x.inputs[parts[0]], index - starts[parts[0]]
    return b.gather(x, index)


def push_gathers(graph: Graph) -> Graph:
    def only_sliced(node: Node) -> bool:
        users = graph.users[node]
        sliced = node is not graph.output and all(user.op is ops.GATHER for user in users)
        return sliced and sum(user.size for user in users) <= node.size

    def rule(node: Node, original: Node) -> Node | None:
        if node.op is not ops.GATHER:
            return None
        b, (x,), index = Builder(node.layer), node.inputs, node["index"]
        if x.op.elementwise and x.size > 1 and only_sliced(original.inputs[0]):
            b.layer = x.layer
            operands = [operand if operand.size == 1 else gathered(b, operand, index) for operand in x.inputs]
            return b.apply(x.op, *operands, **x.attrs)
        moved = gathered(b, x, index)
        return None if moved.op is ops.GATHER and moved.inputs[0] is x else moved

    return graph.rewrite(rule)
