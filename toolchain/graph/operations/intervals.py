"""The bounds rules: the interval of a node, from those of what it reads."""

import math

import numpy as np

from ndtc.graph.bounds import ANYTHING, Bounds, hull, product_bounds, span
from ndtc.graph.ir import Interval, Node


def _operands(node: Node, known: Bounds) -> tuple[Interval, Interval]:
    return known[node.inputs[0]], known[node.inputs[-1]]


def from_ends(node: Node, known: Bounds) -> Interval:
    """For a function of one value that turns nowhere but at zero."""
    low, high = known[node.inputs[0]]
    with np.errstate(all="ignore"):
        return span(node.op.meaning(node)(np.array([low, min(max(low, 0), high), high], np.float64)))


def of_inputs(node: Node, known: Bounds) -> Interval:
    return hull(*(end for source in node.inputs for end in known[source]))


def add(node: Node, known: Bounds) -> Interval:
    a, b = _operands(node, known)
    return hull(a.low + b.low, a.high + b.high)


def sub(node: Node, known: Bounds) -> Interval:
    a, b = _operands(node, known)
    return hull(a.low - b.high, a.high - b.low)


def mul(node: Node, known: Bounds) -> Interval:
    a, b = _operands(node, known)
    if node.inputs[0] is node.inputs[1]:
        return Interval(0, a.magnitude * a.magnitude)
    return hull(*(x * y for x in a for y in b))


def mul_high(node: Node, known: Bounds) -> Interval:
    a, b = _operands(node, known)
    return hull(*((int(x) * int(y) + 2**31) >> 32 for x in a for y in b))


def div(node: Node, known: Bounds) -> Interval:
    a, b = _operands(node, known)
    return hull(*(x / y for x in a for y in b)) if b.low > 0 or b.high < 0 else ANYTHING


def maximum(node: Node, known: Bounds) -> Interval:
    a, b = _operands(node, known)
    return hull(*a, *b) if math.isinf(b.magnitude) else Interval(max(a.low, b.low), max(a.high, b.high))


def minimum(node: Node, known: Bounds) -> Interval:
    a, b = _operands(node, known)
    return hull(*a, *b) if math.isinf(b.magnitude) else Interval(min(a.low, b.low), min(a.high, b.high))


def neg(node: Node, known: Bounds) -> Interval:
    low, high = known[node.inputs[0]]
    return Interval(-high, -low)


def absolute(node: Node, known: Bounds) -> Interval:
    x = known[node.inputs[0]]
    return Interval(max(x.low, -x.high, 0), x.magnitude)


def limits(node: Node, known: Bounds) -> Interval:
    return Interval(node["low"], node["high"])


def requantize(node: Node, known: Bounds) -> Interval:
    x = known[node.inputs[0]]
    if math.isinf(x.magnitude):
        return limits(node, known)
    return hull(*(min(max(int(end) >> node["shift"], node["low"]), node["high"]) for end in x))


def product(node: Node, known: Bounds) -> Interval:
    sums = product_bounds(node["weight"], node["bias"], known[node.inputs[0]])
    return hull(*(int(end) >> node["shift"] for end in sums)) if node.dtype == "int32" else sums


def reduce(node: Node, known: Bounds) -> Interval:
    terms = node["shape"][1] if node["kind"] == "sum" else 1
    return hull(*(end * terms for end in known[node.inputs[0]]))


def window_sum(node: Node, known: Bounds) -> Interval:
    return hull(0, *(end * node["steps"] for end in known[node.inputs[0]]))
