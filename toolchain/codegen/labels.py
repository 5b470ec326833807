"""What the C calls a value, and what it says of the value's scale."""

import math
from collections import deque

import numpy as np

from ndtc.codegen.operations import COPY, LIST
from ndtc.graph import Graph, Node, ops
from ndtc.graph.parameters import varies


def scale_of(node: Node) -> tuple[float, ...]:
    """As `Node.scale`, with what can be told where a file has none."""
    if node.scale or node.dtype != "int32":
        return node.scale
    if node.op in (COPY, LIST, ops.GATHER):
        return scale_of(node.inputs[0])
    if node.op.product and not varies(node) and np.ptp(node["scale"]) == 0 < node["scale"][0]:
        return (float(node["scale"][0]),)
    return (1.0,) if node.op is ops.INPUT else ()


def _number(scale: float) -> str:
    mantissa, exponent = math.frexp(scale)
    return f"2^{exponent - 1}" if mantissa == 0.5 and scale != 1 else f"{scale:.6g}"


def scale_text(node: Node) -> str:
    numbers = [_number(scale) for scale in scale_of(node)]
    if len(numbers) > 1:
        return f"a scale for each, from {numbers[0]} to {numbers[1]}"
    return f"scale {numbers[0]}" if numbers else ""


def meaning_of(constant: Node, user: Node) -> str:
    """The real number that an integer stands for. Equal constants share a node, so its use decides."""
    other = next(source for source in reversed(user.inputs) if source is not constant)
    result, operand = scale_of(user), scale_of(other)
    scale = operand if user.op.comparison else result
    if user.op in (ops.MUL, ops.MUL_HIGH):
        known = len(result) == len(operand) == 1
        scale = (result[0] / operand[0] / (2**32 if user.op is ops.MUL_HIGH else 1),) if known else ()
    if constant.dtype != "int32" or len(scale) != 1:
        return ""
    return f"{int(constant['value'][0]) * scale[0]:.7g} at scale {_number(scale[0])}"


class Labels:
    """A value's label is a layer of the model, and a noun."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def layer(self, node: Node) -> str:
        """What the model's top level computes has no layer, and takes the nearest that feeds it directly."""
        waiting, seen = deque([node]), {node}
        while waiting and not waiting[0].layer:
            nearest = waiting.popleft()
            feeding = () if nearest.op.product else self._graph.sources(nearest)
            sources = [each for each in feeding if each not in seen]
            seen.update(sources)
            waiting += (source for source in sources if source.op is not ops.CONST)
        return waiting[0].layer if waiting else "model"

    def of(self, node: Node) -> tuple[str, str]:
        user = self._graph.only_user(node)
        if user and user.op.product and node.op is not LIST and not node.op.product:
            return self.layer(user), "input"
        return self.layer(node), node.op.noun

    def of_constant(self, user: Node) -> tuple[str, str]:
        role, reader = user.op.role, self._graph.only_user(user)
        if user.op is ops.MUL and user.inputs[0].op is ops.TO_FLOAT:
            role = "scale"
        elif user.op is ops.MUL and reader and reader.op is ops.TO_INT:
            role = "gain"
        elif user.op is ops.DIV and user.inputs[0].op is ops.CONST:
            role = "dividend"
        return self.layer(user), role
