"""Spell a short reduction out term by term, so that it fuses with the element-wise work around it."""

from functools import reduce

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.ir import ordered
from ndtc.passes.find_sliding_sums import terms_of

LONGEST = 4
# Over the taps of a delay line, unrolling also saves copying the window.
LONGEST_FILTER = 32


def unroll_reductions(graph: Graph) -> Graph:
    def rule(node: Node, _: Node) -> Node | None:
        if node.op is not ops.REDUCE:
            return None
        nearby = ordered(node.inputs, lambda n: n.inputs if n.op.view or n.op is ops.MUL else ())
        is_filter = any(source.op is ops.DELAY for source in nearby)
        _, length, inner = node["shape"]
        if length > (LONGEST_FILTER if is_filter else LONGEST) or not (is_filter or inner == node.size):
            return None
        b = Builder(node.layer)
        op = ops.ADD if node["kind"] == "sum" else ops.MAXIMUM
        return reduce(lambda total, term: b.apply(op, total, term), terms_of(b, node))

    return graph.rewrite(rule)
