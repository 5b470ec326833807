"""The shape rules: whether a node's sizes, types and attributes fit its operation and what it reads."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ndtc.graph.ir import Node
from ndtc.graph.operations.meanings import conv_output_shape

MAX_VALUES = 1 << 24  # in one vector, or in one delay line


def _is_array(value: object, shape: tuple[int, ...], *dtypes: str) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape and value.dtype.name in dtypes


def are_integers(values: Iterable[object], least: int, most: int = MAX_VALUES) -> bool:
    return all(type(value) is int and least <= value <= most for value in values)


def elementwise(node: Node, sources: Sequence[Node]) -> bool:
    """Size 1 broadcasts. Attributes are 32-bit integers, but for a look-up's table."""
    table = node.attrs.get("table", np.zeros(1, node.dtype))
    return (
        {source.size for source in sources} in ({node.size}, {1, node.size})
        and set(node.attrs) == set(node.op.attributes)
        and are_integers((node[name] for name in node.attrs if name != "table"), -(2**31), 2**31 - 1)
        and _is_array(table, (table.size,), node.dtype)
    )


def to_int(node: Node, sources: Sequence[Node]) -> bool:
    return elementwise(node, sources) and -(2**22) <= node["low"] <= 0 <= node["high"] <= 2**22


def requantize(node: Node, sources: Sequence[Node]) -> bool:
    return elementwise(node, sources) and 0 <= node["shift"] < 32


def source(node: Node, sources: Sequence[Node]) -> bool:
    """Any size, from nothing else."""
    return not sources


def const(node: Node, sources: Sequence[Node]) -> bool:
    return not sources and _is_array(node["value"], (node.size,), node.dtype)


def state(node: Node, sources: Sequence[Node]) -> bool:
    return sources[0].size == node.size and _is_array(node["initial"], (node.size,), node.dtype)


def history(node: Node, sources: Sequence[Node]) -> bool:
    return sources[0].size == node.size and are_integers([node["steps"]], 1, MAX_VALUES // node.size)


def gather(node: Node, sources: Sequence[Node]) -> bool:
    index = node["index"]
    return _is_array(index, (node.size,), "int32") and index.min() >= 0 and index.max() < sources[0].size


def concat(node: Node, sources: Sequence[Node]) -> bool:
    return sum(part.size for part in sources) == node.size and all(p.dtype == node.dtype for p in sources)


def reduce(node: Node, sources: Sequence[Node]) -> bool:
    outer, length, inner = node["shape"]
    sizes = (outer * length * inner, outer * inner) == (sources[0].size, node.size)
    return sizes and are_integers(node["shape"], 1) and node["kind"] in ("sum", "max")


def _product(node: Node) -> bool:
    weight, integer = node["weight"], node.dtype == "int32"
    return (
        weight.dtype.name in (("int8", "int16") if integer else ("float32",))
        and _is_array(node["bias"], (len(weight),), *(("int32", "int64") if integer else ("float32",)))
        and all(0 <= node.attrs.get(share, 0) <= 1 for share in ("density", "ones"))
        and (
            not integer
            or (are_integers([node["shift"]], 0, 31) and _is_array(node["scale"], (node.size,), "float64"))
        )
    )


def linear(node: Node, sources: Sequence[Node]) -> bool:
    return node["weight"].shape == (node.size, sources[0].size) and _product(node)


def conv(node: Node, sources: Sequence[Node]) -> bool:
    weight = node["weight"]
    return (
        [len(node[name]) for name in ("shape", "stride", "dilation", "padding")] == [3, 2, 2, 4]
        and are_integers((*node["shape"], *node["stride"], *node["dilation"], node["groups"]), 1)
        and are_integers(node["padding"], 0, 1024)
        and (weight.ndim, weight.shape[1] * node["groups"]) == (4, node["shape"][0])
        and len(weight) % node["groups"] == 0
        and min(conv_output_shape(node.attrs)) > 0
        and math.prod(node["shape"]) == sources[0].size
        and math.prod(conv_output_shape(node.attrs)) == node.size
        and _product(node)
    )
