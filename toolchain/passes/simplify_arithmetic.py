"""Give element-wise arithmetic one spelling, with constants second, and drop what does nothing."""

import numpy as np

from ndtc.graph import Builder, Graph, Node, Operation, ops
from ndtc.graph.builder import is_foldable
from ndtc.passes.patterns import is_constant, with_constant


def _narrowed(b: Builder, operand: Node) -> Node:
    """A vector of one repeated value, as that value."""
    if operand.size > 1 and operand.op is ops.CONST and is_constant(operand, operand["value"][0]):
        return b.const(operand["value"][0], operand.dtype)
    if operand.op is ops.GATHER and operand.inputs[0].size == 1:
        return operand.inputs[0]
    return operand


def _is_complement(node: Node, of: Node) -> bool:
    return node.op is ops.SUB and is_constant(node.inputs[0], 1) and node.inputs[1] is of


def _blend(b: Builder, left: Node, right: Node) -> Node | None:
    """`z * x + (1 - z) * y` as `y + z * (x - y)`: one operation fewer, and plainly bounded."""
    if left.op is right.op is ops.MUL:
        for gate, x in (left.inputs, left.inputs[::-1]):
            for rest, y in (right.inputs, right.inputs[::-1]):
                if gate.op is ops.SIGMOID and _is_complement(rest, gate):
                    return b.add(y, b.mul(gate, b.sub(x, y)))
    return None


def _with_constant_second(b: Builder, op: Operation, x: Node, constant: Node) -> Node | None:
    value = constant["value"]
    if op is ops.MUL and is_constant(constant, 0):
        return constant
    if is_constant(constant, op.identity):
        return x
    with np.errstate(all="ignore"):
        if op is ops.SUB:
            return b.add(x, b.apply(ops.NEG, constant))
        if op is ops.DIV and np.isfinite(1 / value).all():
            return b.mul(x, b.div(1, constant))
        if op in (ops.ADD, ops.MUL) and (inner := with_constant(x, op)):
            merged = b.apply(op, x.inputs[1], constant)
            return b.apply(op, inner[0], merged) if np.isfinite(merged["value"]).all() else None
    if op in (ops.GT, ops.GE) and is_constant(constant, 0):
        if x.op is ops.SUB:
            return b.apply(op, *x.inputs)
        if inner := with_constant(x, ops.ADD):
            return b.apply(op, inner[0], b.apply(ops.NEG, x.inputs[1]))
    return None


def _simplified(b: Builder, node: Node) -> Node | None:
    op, operands = node.op, tuple(_narrowed(b, operand) for operand in node.inputs)
    if op.commutative and operands[0].op is ops.CONST:
        operands = operands[::-1]
    if operands != node.inputs or all(operand.op is ops.CONST for operand in operands):
        return b.apply(op, *operands)
    if op is ops.NEG:
        return b.mul(operands[0], -1)
    if op is ops.SELECT and operands[0].op is ops.CONST and operands[0].size == 1:
        return operands[1 if operands[0]["value"][0] else 2]
    if len(operands) == 2 and operands[1].op is ops.CONST:
        return _with_constant_second(b, op, *operands)
    if op is ops.SUB and (scaled := with_constant(operands[1], ops.MUL)):
        return b.add(operands[0], b.mul(scaled[0], b.apply(ops.NEG, operands[1].inputs[1])))
    if op is ops.ADD:
        return _blend(b, *operands) or _blend(b, *operands[::-1])
    return None


def simplify_arithmetic(graph: Graph) -> Graph:
    def rule(node: Node, _: Node) -> Node | None:
        b = Builder(node.layer)
        if node.op.elementwise:
            simpler = _simplified(b, node)
            return simpler and b.broadcast(simpler, node.size)
        if is_foldable(node):
            return b.node(node.op, node.inputs, node.size, node.dtype, **node.attrs)
        return None

    return graph.rewrite(rule)
