"""Turn arithmetic with the 0 or 1 of a comparison into a choice, which needs no multiplication."""

from ndtc.graph import Builder, Graph, Node, Operation, ops
from ndtc.passes.patterns import is_constant


def _as_choice(b: Builder, node: Node) -> tuple[Node, Node, Node] | None:
    """A condition and two values, where the node is a comparison or a choice with a zero side."""
    if node.op.comparison:
        return node, b.const(1), b.const(0)
    if node.op is ops.SELECT and any(is_constant(side, 0) for side in node.inputs[1:]):
        return node.inputs[0], node.inputs[1], node.inputs[2]
    return None


def _applied(b: Builder, op: Operation, left: Node, right: Node) -> Node:
    if op is ops.MUL and (is_constant(left, 0) or is_constant(right, 0)):
        return b.const(0)
    if is_constant(right, op.identity):
        return left
    if op.commutative and is_constant(left, op.identity):
        return right
    return b.apply(op, left, right)


def select_on_events(graph: Graph) -> Graph:
    def rule(node: Node, _: Node) -> Node | None:
        b = Builder(node.layer)
        if node.op is ops.SELECT and (inner := _as_choice(b, node.inputs[0])):
            condition, chosen, otherwise = inner
            if is_constant(chosen, 0) and is_constant(otherwise, 1):
                return b.select(condition, node.inputs[2], node.inputs[1])
        if node.op not in (ops.ADD, ops.SUB, ops.MUL):
            return None
        for side in (1, 0):
            choice = _as_choice(b, node.inputs[side])
            if choice and (node.op is ops.MUL or all(value.op is ops.CONST for value in choice[1:])):
                other = node.inputs[1 - side]
                pairs = [(other, value) if side else (value, other) for value in choice[1:]]
                return b.broadcast(
                    b.select(choice[0], *(_applied(b, node.op, *pair) for pair in pairs)), node.size
                )
        return None

    return graph.rewrite(rule)
