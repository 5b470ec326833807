"""What a legal graph is. A graph that passes can be run and turned into C without leaving any array."""

import math
from typing import Any

import numpy as np

from ndtc.graph.bounds import COMPARISONS, INT32, bounds, product_bounds
from ndtc.graph.ir import Graph, Node
from ndtc.graph.operations import conv_output_shape
from ndtc.support.errors import NdtcError

MAX_NODES = 50_000
MAX_VALUES = 1 << 24  # in one vector, or in one delay line
MAX_TOTAL_VALUES = 1 << 27

FLOAT_GRAPH_ONLY = {"floor", "round", "exp", "log", "sigmoid", "tanh", "erf", "window_sum"}
# The types that an element-wise operation takes and gives. T is either type, the same throughout.
SIGNATURES = {
    **dict.fromkeys(("add", "sub", "mul", "maximum", "minimum"), "TT>T"),
    **dict.fromkeys(COMPARISONS, "TT>f"),
    **dict.fromkeys(("neg", "abs"), "T>T"),
    **dict.fromkeys(("sqrt", *FLOAT_GRAPH_ONLY), "f>f"),
    **{"div": "ff>f", "select": "fTT>T", "to_int": "f>i", "to_float": "i>f"},
    **{"requantize": "i>i", "mul_high": "ii>i", "lookup": "i>T"},
}
INTEGER_ATTRIBUTES = {
    "to_int": {"low", "high"},
    "requantize": {"shift", "low", "high"},
    "lookup": {"first"},
    "window_sum": {"steps"},
}


def _is_array(value: Any, shape: tuple[int, ...], *dtypes: str) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape and value.dtype.name in dtypes


def _are_integers(values: Any, least: int, most: int = MAX_VALUES) -> bool:
    return all(type(value) is int and least <= value <= most for value in values)


def _legal_elementwise(node: Node) -> bool:
    letters = SIGNATURES[node.op].replace(">", "")
    types = "".join(value.dtype[0] for value in (*node.inputs, node))
    names = INTEGER_ATTRIBUTES.get(node.op, set())
    table = node.attrs.get("table", np.zeros(1, node.dtype))
    return (
        types in (letters.replace("T", "f"), letters.replace("T", "i"))
        and {source.size for source in node.inputs} in ({node.size}, {1, node.size})
        and set(node.attrs) == names | ({"table"} if node.op == "lookup" else set())
        and _are_integers((node[name] for name in names), -(2**31), 2**31 - 1)
        and 0 <= node.attrs.get("shift", 0) < 32
        and 0 < node.attrs.get("steps", 1) <= MAX_VALUES // node.size
        and (node.op != "to_int" or -(2**22) <= node["low"] <= 0 <= node["high"] <= 2**22)
        and _is_array(table, (table.size,), node.dtype)
    )


def _legal_product(node: Node) -> bool:
    (x,), weight = node.inputs, node["weight"]
    if node.op == "conv":
        sizes = (*node["shape"], *node["stride"], *node["dilation"], node["groups"])
        geometry = (
            [len(node[name]) for name in ("shape", "stride", "dilation", "padding")] == [3, 2, 2, 4]
            and _are_integers(sizes, 1)
            and _are_integers(node["padding"], 0, 1024)
            and (weight.ndim, weight.shape[1] * node["groups"]) == (4, node["shape"][0])
            and len(weight) % node["groups"] == 0
            and min(conv_output_shape(node.attrs)) > 0
            and (math.prod(node["shape"]), math.prod(conv_output_shape(node.attrs))) == (x.size, node.size)
        )
    else:
        geometry = weight.shape == (node.size, x.size)
    integer = node.dtype == "int32"
    return (
        geometry
        and x.dtype == node.dtype
        and weight.dtype.name in (("int8", "int16") if integer else ("float32",))
        and _is_array(node["bias"], (len(weight),), *(("int32", "int64") if integer else ("float32",)))
        and all(0 <= node.attrs.get(share, 0) <= 1 for share in ("density", "ones"))
        and (
            not integer
            or (_are_integers([node["shift"]], 0, 31) and _is_array(node["scale"], (node.size,), "float64"))
        )
    )


def _legal(node: Node, graph: Graph) -> bool:
    if node.dtype not in ("float32", "int32") or not _are_integers([node.size], 1):
        return False
    if len(node.scale) > 2 or not all(type(scale) is float and 0 < scale < math.inf for scale in node.scale):
        return False
    if node.op in SIGNATURES:
        return _legal_elementwise(node)
    if node.op in ("linear", "conv"):
        return _legal_product(node)
    sources = graph.sources(node)
    sizes = [source.size for source in sources]
    if any(source.dtype != node.dtype for source in sources) or (node in graph.updates and node.inputs):
        return False
    if (node in graph.updates) != (node.op in ("state", "delay")):
        return False
    match node.op:
        case "input":
            return node is graph.input and not sources
        case "const":
            return not sources and _is_array(node["value"], (node.size,), node.dtype)
        case "state":
            return sizes == [node.size] and _is_array(node["initial"], (node.size,), node.dtype)
        case "delay":
            return sizes == [node.size] and _are_integers([node["steps"]], 1, MAX_VALUES // node.size)
        case "gather":
            index, (size,) = node["index"], sizes
            return _is_array(index, (node.size,), "int32") and index.min() >= 0 and index.max() < size
        case "concat":
            return sum(sizes) == node.size
        case "reduce":
            outer, length, inner = node["shape"]
            shapes = ([outer * length * inner], outer * inner) == (sizes, node.size)
            return shapes and _are_integers(node["shape"], 1) and node["kind"] in ("sum", "max")
    return False


def check(graph: Graph) -> None:
    """Raise NdtcError unless the graph is legal."""
    if len(graph.nodes) > MAX_NODES:
        raise NdtcError(f"the step has {len(graph.nodes):,} operations, and the limit is {MAX_NODES:,}")
    for node in graph.nodes:
        try:
            legal = _legal(node, graph)
        except KeyError, TypeError, ValueError, AttributeError, IndexError:
            legal = False
        if not legal:
            raise NdtcError(f"layer {node.layer!r} holds a malformed or oversized {node.op!r} operation")
    values = sum(node.size * node.attrs.get("steps", 1) for node in graph.nodes)
    if values > MAX_TOTAL_VALUES:
        raise NdtcError(f"the step holds {values:,} values, and the limit is {MAX_TOTAL_VALUES:,}")
    if graph.input.op != "input" or graph.output.dtype != "float32":
        raise NdtcError("the step must lead from an input to a float output")


def check_quantized(graph: Graph) -> None:
    """As `check`, and prove from the weights that no sum overflows and no look-up leaves its table."""
    check(graph)
    known = bounds(graph)
    for node in graph.nodes:
        fault = None
        if node.op in FLOAT_GRAPH_ONLY:
            fault = f"{node.op!r}, which firmware does not have"
        elif node.op == "lookup":
            if not known[node.inputs[0]].within(node["first"], node["first"] + node["table"].size - 1):
                fault = "a look-up that could leave its table"
        elif node.op in ("linear", "conv") and node.dtype == "int32":
            x = known[node.inputs[0]]
            sums = product_bounds(node["weight"], node["bias"], x)
            if not x.within(-(2**15), 2**15 - 1) or sums.magnitude > INT32.high * 2 ** node["shift"]:
                fault = "a sum that could overflow"
        if fault:
            raise NdtcError(f"layer {node.layer!r} holds {fault}")
