"""Every operation that a graph may hold. `Operation` says what each field means."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ndtc.graph.bounds import Bounds, hull, span
from ndtc.graph.ir import Interval, Node, Operation
from ndtc.graph.operations import intervals, meanings, shapes


def _sum_bounds(node: Node, known: Bounds) -> Interval:
    """`a + z * (b - a)` with z between 0 and 1 stays between a and b, which is what bounds a GRU."""
    for start, step in (node.inputs, node.inputs[::-1]):
        for gate, gap in (step.inputs, step.inputs[::-1]) if step.op is MUL else ():
            if gap.op is SUB and gap.inputs[1] is start and known[gate].within(0, 1):
                return hull(*known[start], *known[gap.inputs[0]])
    return intervals.add(node, known)


def _is_difference(node: Node, left: Node, right: Node) -> bool:
    if node.op is ADD and node.inputs[0] is left and node.inputs[1].op is right.op is CONST:
        return np.array_equal(node.inputs[1]["value"], -right["value"])
    return node.op is SUB and node.inputs == (left, right)


def _choice_bounds(node: Node, known: Bounds) -> Interval:
    condition, chosen, otherwise = node.inputs
    taken = known[chosen]
    # What is left of a value after subtracting a threshold that it passed is not negative.
    if condition.op in (GT, GE) and _is_difference(chosen, *condition.inputs):
        taken = Interval(0, max(taken.high, 0))
    elif condition.op in (GT, GE) and condition.inputs[0] is chosen:
        taken = hull(min(max(taken.low, known[condition.inputs[1]].low), taken.high), taken.high)
    elif condition.op is GE and condition.inputs[1].op is ABS and condition.inputs[1].inputs == (chosen,):
        limit = known[condition.inputs[0]].high
        taken = Interval(-limit, limit)
    return hull(*taken, *known[otherwise])


def _asinh(f: Callable[..., Node], x: Node) -> Node:
    size, square = f(ABS, x), f(MUL, x, x)
    root = f(SELECT, f(GT, size, 4096), size, f(SQRT, f(ADD, square, 1)))  # the square may overflow
    far = f(LOG, f(ADD, size, root))
    near = f(MUL, x, f(SUB, 1, f(MUL, square, 1 / 6)))  # where the logarithm would lose digits
    return f(SELECT, f(GT, 1 / 16, size), near, f(SELECT, f(GT, x, 0), far, f(NEG, far)))


def _each(function: Callable[..., np.ndarray]) -> Callable[[Node], Callable[..., np.ndarray]]:
    """The meaning of an element-wise operation, whose function takes the attributes by name."""
    return lambda node: partial(function, **node.attrs) if node.attrs else function


_elementwise = partial(Operation, elementwise=True, legal=shapes.elementwise)
_arithmetic = partial(_elementwise, types="TT>T", keeps_whole=True)
_extreme = partial(_arithmetic, commutative=True, exact=True, gentle=True, keeps_scale=True)
_comparison = partial(
    _elementwise,
    types="TT>f",
    bounds=lambda *_: Interval(0, 1),
    comparison=True,
    whole=True,
    exact=True,
    noun="test",
    role="threshold",
)
_function = partial(_elementwise, types="f>f", bounds=intervals.from_ends, float_only=True)
_memory = partial(Operation, types="T>T", memory=True, keeps_whole=True)
_view = partial(Operation, bounds=intervals.of_inputs, view=True, exact=True, keeps_whole=True)
_product = partial(
    Operation, types="T>T", bounds=intervals.product, product=True, reads_whole=True, noun="sums"
)

# fmt: off
INPUT = Operation("input", legal=shapes.source)
CONST = Operation(
    "const", attributes=("value",), legal=shapes.const, bounds=lambda node, _: span(node["value"]),
    whole=True,
)

STATE = _memory("state", attributes=("initial",), legal=shapes.state, noun="state")
DELAY = _memory("delay", attributes=("steps",), legal=shapes.history)
# The interpreter gives its meaning, as it does a memory's.
WINDOW_SUM = Operation(
    "window_sum", types="f>f", attributes=("steps",), legal=shapes.history, bounds=intervals.window_sum,
    float_only=True, keeps_whole=True,
)

LINEAR = _product("linear", meanings.linear, attributes=("weight", "bias"), legal=shapes.linear)
CONV = _product(
    "conv", meanings.conv, legal=shapes.conv,
    attributes=("weight", "bias", "shape", "stride", "padding", "dilation", "groups"),
)
REDUCE = Operation(
    "reduce", meanings.reduce, types="T>T", attributes=("kind", "shape"), legal=shapes.reduce,
    bounds=intervals.reduce, reads_whole=True, keeps_whole=True, noun="reduced",
)
GATHER = _view(
    "gather", meanings.gather, types="T>T", attributes=("index",), legal=shapes.gather, keeps_scale=True,
)
CONCAT = _view("concat", lambda _: meanings.concat, legal=shapes.concat, noun="joined")

ADD = _arithmetic(
    "add", _each(np.add), bounds=_sum_bounds, c="({} + {})", onnx="Add",
    commutative=True, identity=0, keeps_scale=True, noun="sum", role="offset",
)
SUB = _arithmetic(
    "sub", _each(np.subtract), bounds=intervals.sub, c="({} - {})", onnx="Sub",
    identity=0, keeps_scale=True, noun="difference", role="offset",
)
MUL = _arithmetic(
    "mul", _each(np.multiply), bounds=intervals.mul, c="({} * {})", onnx="Mul",
    commutative=True, identity=1, noun="product", role="factor",
)
DIV = _elementwise(
    "div", _each(np.divide), types="ff>f", bounds=intervals.div, c="({} / {})", onnx="Div",
    identity=1, noun="quotient", role="divisor",
)
MAXIMUM = _extreme(
    "maximum", _each(meanings.maximum), bounds=intervals.maximum,
    c="ndtc_maxf({}, {})", c_int="ndtc_max({}, {})", onnx="Max", noun="larger", role="lower_limit",
)
MINIMUM = _extreme(
    "minimum", _each(meanings.minimum), bounds=intervals.minimum,
    c="ndtc_minf({}, {})", c_int="ndtc_min({}, {})", onnx="Min", noun="smaller", role="upper_limit",
)
NEG = _arithmetic(
    "neg", _each(np.negative), types="T>T", bounds=intervals.neg, c="(- {})", onnx="Neg",
    exact=True, noun="negated",
)
ABS = _arithmetic(
    "abs", _each(np.abs), types="T>T", bounds=intervals.absolute,
    c="ndtc_absf({})", c_int="ndtc_abs({})", onnx="Abs", exact=True, noun="magnitude",
)
SELECT = _arithmetic(
    "select", _each(np.where), types="fTT>T", bounds=_choice_bounds, conditions=1, exact=True, noun="choice",
)

# Compilers warn of an integer comparison that a narrow type decides, unless it is a call.
GT = _comparison(
    "gt", _each(lambda a, b: (a > b).astype(np.float32)),
    c="({} > {})", c_int="ndtc_gt({}, {})", onnx="Greater", jumps=True,
)
GE = _comparison(
    "ge", _each(lambda a, b: (a >= b).astype(np.float32)),
    c="({} >= {})", c_int="ndtc_ge({}, {})", onnx="GreaterOrEqual", jumps=True,
)
EQ = _comparison(
    "eq", _each(lambda a, b: (a == b).astype(np.float32)),
    c="({} == {})", c_int="ndtc_eq({}, {})", onnx="Equal", commutative=True,
)

SQRT = _function("sqrt", _each(np.sqrt), float_only=False, c="ndtc_sqrt({})", onnx="Sqrt", noun="root")
# The firmware has a routine for each of these, which `quantize/float_functions.py` defines.
FLOOR = _function("floor", _each(np.floor), onnx="Floor", whole=True, exact=True, jumps=True)
ROUND = _function("round", _each(np.rint), onnx="Round", whole=True, exact=True, jumps=True)
EXP = _function("exp", _each(np.exp), onnx="Exp")
LOG = _function("log", _each(np.log), onnx="Log")
SIGMOID = _function("sigmoid", _each(meanings.sigmoid), onnx="Sigmoid", saturates=True, gentle=True)
TANH = _function("tanh", _each(np.tanh), onnx="Tanh", saturates=True, gentle=True)
ERF = _function("erf", _each(meanings.erf), onnx="Erf", saturates=True)

ASINH = _function("asinh", _each(np.arcsinh), formula=_asinh, onnx="Asinh")

# Only quantizing makes these.
TO_INT = _elementwise(
    "to_int", _each(meanings.to_int), types="f>i", attributes=("low", "high"), legal=shapes.to_int,
    bounds=intervals.limits, noun="rounded",
)
TO_FLOAT = _elementwise(
    "to_float", _each(lambda x: x.astype(np.float32)), types="i>f", bounds=intervals.of_inputs,
    c="((float){})", noun="as_float",
)
REQUANTIZE = _elementwise(
    "requantize", _each(meanings.requantize), types="i>i", attributes=("shift", "low", "high"),
    legal=shapes.requantize, bounds=intervals.requantize, noun="rescaled",
)
MUL_HIGH = _elementwise(
    "mul_high", _each(meanings.mul_high), types="ii>i", bounds=intervals.mul_high, c="ndtc_mul_high({}, {})",
    noun="product", role="factor",
)
LOOKUP = _elementwise(
    "lookup", _each(lambda index, table, first: table[index - first]), types="i>T",
    attributes=("table", "first"), bounds=lambda node, _: span(node["table"]), noun="entry",
)
# fmt: on

OPERATIONS = {entry.name: entry for entry in list(globals().values()) if isinstance(entry, Operation)}
