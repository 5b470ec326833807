"""Making graphs. An operation is given as its entry of the table, or by its name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ndtc.graph.bounds import span
from ndtc.graph.ir import DType, Graph, Interval, Node
from ndtc.graph.operations import conv_output_shape
from ndtc.graph.operations import table as ops
from ndtc.graph.parameters import LARGEST, varies

Operand = Node | ArrayLike
DTYPES: dict[str, DType] = {"f": "float32", "i": "int32"}


class Builder:
    """Makes nodes, naming each after `layer`. Operations on constants fold at once."""

    def __init__(self, layer: str = "") -> None:
        self.layer = layer
        self.updates: dict[Node, Node] = {}
        self.activations: list[Node] = []

    def node(self, op: str, inputs: Sequence[Node], size: int, dtype: DType, /, **attrs: object) -> Node:
        node = Node(ops.OPERATIONS[op], tuple(inputs), int(size), dtype, attrs, self.layer)
        if is_foldable(node):
            with np.errstate(all="ignore"):
                folded = self.const(node.op.meaning(node)(*(source["value"] for source in inputs)), dtype)
            return _with_room(folded, node) if any(map(varies, inputs)) else folded
        return node

    def graph(self, input: Node, output: Node) -> Graph:
        return Graph(input, output, dict(self.updates), tuple(self.activations))

    def input(self, size: int, dtype: DType = "float32") -> Node:
        return self.node(ops.INPUT, (), size, dtype)

    def const(self, value: ArrayLike, dtype: DType = "float32") -> Node:
        flat = np.array(value, dtype=dtype).ravel()
        return self.node(ops.CONST, (), flat.size, dtype, value=flat)

    def state(self, initial: ArrayLike, dtype: DType = "float32") -> Node:
        """What `update` was given in the step before; `initial` in the first."""
        flat = np.array(initial, dtype=dtype).ravel()
        return self.node(ops.STATE, (), flat.size, dtype, initial=flat)

    def delay(self, size: int, steps: int, dtype: DType = "float32") -> Node:
        """What `update` was given `steps` steps before; zero until then."""
        return self.node(ops.DELAY, (), size, dtype, steps=int(steps))

    def update(self, memory: Node, value: Operand) -> None:
        self.updates[memory] = self.broadcast(self._as_node(value, memory.dtype), memory.size)

    def delayed(self, x: Node, steps: int) -> Node:
        if steps == 0:
            return x
        line = self.delay(x.size, steps, x.dtype)
        self.update(line, x)
        return line

    def apply(self, op: str, *operands: Operand, **attrs: object) -> Node:
        """An element-wise operation. Numbers and arrays become constants, and size 1 broadcasts."""
        op = ops.OPERATIONS[op]
        values = operands[op.conditions :]
        dtype: DType = next((value.dtype for value in values if isinstance(value, Node)), "float32")
        inputs = [self._as_node(operand, dtype) for operand in operands]
        result = DTYPES.get(op.types[-1], dtype)
        return self.node(op, inputs, max(source.size for source in inputs), result, **attrs)

    def add(self, a: Operand, b: Operand) -> Node:
        return self.apply(ops.ADD, a, b)

    def sub(self, a: Operand, b: Operand) -> Node:
        return self.apply(ops.SUB, a, b)

    def mul(self, a: Operand, b: Operand) -> Node:
        return self.apply(ops.MUL, a, b)

    def div(self, a: Operand, b: Operand) -> Node:
        return self.apply(ops.DIV, a, b)

    def select(self, condition: Node, chosen: Operand, otherwise: Operand) -> Node:
        return self.apply(ops.SELECT, condition, chosen, otherwise)

    def relu(self, x: Node) -> Node:
        return self.apply(ops.MAXIMUM, x, 0)

    def lookup(self, index: Node, table: np.ndarray, first: int) -> Node:
        """`table[index - first]`, of the table's type."""
        dtype: DType = "int32" if table.dtype == np.int32 else "float32"
        return self.node(ops.LOOKUP, [index], index.size, dtype, table=table, first=int(first))

    def clip(self, x: Node, low: Operand, high: Operand) -> Node:
        return self.apply(ops.MINIMUM, self.apply(ops.MAXIMUM, x, low), high)

    def linear(self, x: Node, weight: ArrayLike, bias: ArrayLike | None = None) -> Node:
        """`weight @ x + bias`, with a row of `weight` for each output."""
        matrix = np.array(weight, dtype=np.float32, order="C")
        return self.node(
            ops.LINEAR, [x], len(matrix), "float32", weight=matrix, bias=_bias(bias, len(matrix))
        )

    def conv(
        self,
        x: Node,
        weight: ArrayLike,
        bias: ArrayLike | None,
        *,
        shape: Sequence[int],
        stride: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0, 0, 0),
        dilation: Sequence[int] = (1, 1),
        groups: int = 1,
    ) -> Node:
        """PyTorch's `conv2d` on `x` seen as `shape` (channels, height, width).

        `padding` is the zeros at the top, left, bottom and right.
        """
        kernel = np.array(weight, dtype=np.float32, order="C")
        geometry = {"shape": shape, "stride": stride, "padding": padding, "dilation": dilation}
        attrs: dict[str, object] = {name: tuple(map(int, value)) for name, value in geometry.items()}
        attrs.update(weight=kernel, bias=_bias(bias, len(kernel)), groups=int(groups))
        return self.node(ops.CONV, [x], int(np.prod(conv_output_shape(attrs))), "float32", **attrs)

    def reduce(self, kind: str, x: Node, shape: Sequence[int] | None = None) -> Node:
        """The `sum` or `max` over the middle axis of `x` seen as `shape`; by default over all of it."""
        outer, length, inner = map(int, shape or (1, x.size, 1))
        if length == 1:
            return x
        return self.node(ops.REDUCE, [x], outer * inner, x.dtype, kind=kind, shape=(outer, length, inner))

    def gather(self, x: Node, index: ArrayLike) -> Node:
        """`x[index]`: any slice, transposition or repetition."""
        flat = np.array(index, dtype=np.int32).ravel()
        if x.op is ops.GATHER:
            x, flat = x.inputs[0], x["index"][flat]
        if flat.size == x.size and np.array_equal(flat, np.arange(x.size)):
            return x
        return self.node(ops.GATHER, [x], flat.size, x.dtype, index=flat)

    def slice(self, x: Node, start: int, stop: int) -> Node:
        return self.gather(x, np.arange(start, stop))

    def broadcast(self, x: Node, size: int) -> Node:
        return self.gather(x, np.zeros(size)) if x.size == 1 else x

    def concat(self, parts: Sequence[Node]) -> Node:
        if len(parts) == 1:
            return parts[0]
        return self.node(ops.CONCAT, parts, sum(part.size for part in parts), parts[0].dtype)

    def _as_node(self, operand: Operand, dtype: DType) -> Node:
        return operand if isinstance(operand, Node) else self.const(operand, dtype)


def is_foldable(node: Node) -> bool:
    """Whether it has the same value at every step, which its constant inputs give."""
    constant = bool(node.inputs) and all(source.op is ops.CONST for source in node.inputs)
    return constant and node.op is not ops.WINDOW_SUM


def _with_room(folded: Node, node: Node) -> Node:
    """What follows from a value that an update may change is one too."""
    rooms = {x: Interval(*x["room"]) if x.attrs.get("room") else span(x["value"]) for x in node.inputs}
    is_marked_only = any(x.attrs.get("room") == () for x in node.inputs)
    room = (
        ()
        if is_marked_only
        else tuple(float(np.clip(end, -LARGEST, LARGEST)) for end in node.op.bounds(node, rooms))
    )
    return replace(folded, attrs={**folded.attrs, "room": room})


def _bias(bias: ArrayLike | None, size: int) -> np.ndarray:
    # Adding zero turns -0.0 into 0.0, so that skipping a zero input never changes a sum's bits.
    return np.zeros(size, np.float32) + np.asarray(0 if bias is None else bias, dtype=np.float32).ravel()
