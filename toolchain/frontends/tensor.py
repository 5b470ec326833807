"""Shaped tensors over the graph's flat nodes.

A tensor is an array of addresses, each naming one value of one node or spelling out a constant.
Reshaping, slicing, padding and joining only move addresses; nodes are made when arithmetic needs them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Union

import numpy as np

from ndtc.graph import Builder, Node, ops
from ndtc.graph.operations import Array, conv_output_shape
from ndtc.support.errors import NdtcError

# An address is a source's number above this many bits of position. Constants are negative.
POSITION_BITS = 24
POSITION_MASK = (1 << POSITION_BITS) - 1
Operand = Union["Tensor", Array, float]
Axes = int | Sequence[int] | None


class Unsupported(NdtcError):
    """Something that the graph cannot express. The front end adds where in the model it is."""


def constant_addresses(values: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(-1 - np.asarray(values, dtype=np.float32).view(np.uint32).astype(np.int64))


def constant_values(addresses: Array) -> Array:
    return np.asarray(-1 - addresses).astype(np.uint32).view(np.float32)


def source_addresses(source: int, size: int) -> Array:
    if size > POSITION_MASK:
        raise Unsupported(f"a tensor of {size:,} values is past the limit of {POSITION_MASK:,}")
    return (source << POSITION_BITS) + np.arange(size)


class Space:
    """Gives addresses to nodes, and makes the nodes that arithmetic on addresses calls for."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}

    def constant(self, values: Any) -> Tensor:
        return Tensor(self, constant_addresses(values))

    def tensor(self, operand: Operand) -> Tensor:
        return operand if isinstance(operand, Tensor) else self.constant(operand)

    def wrap(self, node: Node, shape: Sequence[int] = (-1,)) -> Tensor:
        if node.op is ops.CONST:
            return self.constant(node["value"]).reshape(shape)
        if node not in self._numbers:
            self._numbers[node] = len(self._nodes)
            self._nodes.append(node)
        return Tensor(self, source_addresses(self._numbers[node], node.size).reshape(shape))

    def node(self, addresses: Array) -> Node:
        """A node that holds the addressed values, flattened."""
        flat = addresses.ravel()
        sources = np.maximum(flat >> POSITION_BITS, -1)
        order = np.argsort(sources, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(sources[order])) + 1)
        groups.sort(key=lambda places: places[0])
        parts = [
            self.builder.const(constant_values(flat[places]))
            if flat[places[0]] < 0
            else self.builder.gather(self._nodes[sources[places[0]]], flat[places] & POSITION_MASK)
            for places in groups
        ]
        return self.builder.gather(self.builder.concat(parts), np.argsort(np.concatenate(groups)))

    def elementwise(self, op: str, operands: Sequence[Array], per_unit: Sequence[int] = ()) -> Array:
        """`op` on operands of one shape. Those at `per_unit` were vectors before any broadcasting."""
        flat = [operand.ravel() for operand in operands]
        nodes = [self.node(each[:1] if (each == each[0]).all() else each) for each in flat]
        for place in per_unit:
            if (node := nodes[place]).op is ops.CONST and node.size == 1:
                nodes[place] = replace(node, attrs={**node.attrs, "per_unit": True})
        result = self.wrap(self.builder.apply(op, *nodes)).addresses
        return np.broadcast_to(result, flat[0].shape).reshape(operands[0].shape)

    def linear(self, rows: Array, weight: Array, bias: Array | None) -> Array:
        return np.stack(
            [self.wrap(self.builder.linear(self.node(row), weight, bias)).addresses for row in rows]
        )

    def conv(self, image: Array, weight: Array, bias: Array | None, **geometry: Any) -> Array:
        node = self.builder.conv(self.node(image), weight, bias, shape=image.shape, **geometry)
        shape = conv_output_shape({"weight": weight, "shape": image.shape, **geometry})
        return self.wrap(node, shape).addresses

    def reduce(self, kind: str, terms: Array) -> Array:
        """The sum or maximum over the first axis."""
        columns = terms.reshape(len(terms), -1)
        if len(columns) > 1 and np.array_equal(np.diff(columns.T.ravel()), np.ones(columns.size - 1)):
            node = self.builder.reduce(kind, self.node(columns.T), (columns.shape[1], len(columns), 1))
        else:
            node = self.builder.reduce(kind, self.node(columns), (1, *columns.shape))
        return self.wrap(node, terms.shape[1:]).addresses


def _operator(op: str, swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda a, b: apply(op, b, a) if swapped else apply(op, a, b)


class Tensor:
    """Follows NumPy's rules for shapes. Comparisons give 0 or 1."""

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, space: Space, addresses: Array) -> None:
        self.space = space
        self.addresses = np.asarray(addresses)
        self.shape: tuple[int, ...] = self.addresses.shape
        self.ndim, self.size = self.addresses.ndim, self.addresses.size

    @property
    def node(self) -> Node:
        return self.space.node(self.addresses)

    @property
    def is_constant(self) -> bool:
        return bool((self.addresses < 0).all())

    @property
    def value(self) -> Array:
        if not self.is_constant:
            raise Unsupported("its weights or settings depend on the input; they must be constant")
        return constant_values(self.addresses)

    def layout(self, move: Callable[..., Array], *args: Any, **kwargs: Any) -> Tensor:
        """Any NumPy function that only moves values, as in `x.layout(np.roll, 1, axis=0)`."""
        return Tensor(self.space, move(self.addresses, *args, **kwargs))

    def __getitem__(self, index: Any) -> Tensor:
        return Tensor(self.space, self.addresses[index])

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return self.layout(np.reshape, tuple(shape))

    def transpose(self, axes: Sequence[int] | None = None) -> Tensor:
        return self.layout(np.transpose, axes)

    def split(self, sections: int | Sequence[int], axis: int = -1) -> list[Tensor]:
        return [Tensor(self.space, part) for part in np.split(self.addresses, sections, axis)]

    def pad(self, widths: Sequence[Sequence[int]], value: float = 0.0) -> Tensor:
        return self.layout(np.pad, widths, constant_values=constant_addresses(value))

    def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("sum", axes, keepdims)

    def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("max", axes, keepdims)

    def min(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return -(-self).max(axes, keepdims)

    def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        total = self.sum(axes, keepdims)
        return total / (self.size // max(total.size, 1))

    def _reduce(self, kind: str, axes: Axes, keepdims: bool) -> Tensor:
        every = range(self.ndim) if axes is None or not self.ndim else np.atleast_1d(axes)
        reduced = sorted(int(axis) % self.ndim for axis in every)
        kept = [length for axis, length in enumerate(self.shape) if axis not in reduced]
        if self.size:
            terms = np.moveaxis(self.addresses, reduced, range(len(reduced))).reshape(-1, *kept)
            result = Tensor(self.space, self.space.reduce(kind, terms))
        else:
            result = self.space.constant(np.zeros(kept))
        return result.layout(np.expand_dims, tuple(reduced)) if keepdims else result

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __gt__, __lt__ = _operator("gt"), _operator("gt", swapped=True)
    __ge__, __le__ = _operator("ge"), _operator("ge", swapped=True)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __abs__(self) -> Tensor:
        return apply("abs", self)


def _tensors(operands: Sequence[Operand]) -> list[Tensor]:
    space = next(operand.space for operand in operands if isinstance(operand, Tensor))
    return [space.tensor(operand) for operand in operands]


def apply(op: str, *operands: Operand) -> Tensor:
    """One of the graph's element-wise operations, with broadcasting. One operand must be a tensor."""
    tensors = _tensors(operands)
    addresses = np.broadcast_arrays(*(tensor.addresses for tensor in tensors))
    space = tensors[0].space
    per_unit = [place for place, tensor in enumerate(tensors) if tensor.size > 1]
    return Tensor(space, space.elementwise(op, addresses, per_unit) if addresses[0].size else addresses[0])


def concat(parts: Sequence[Operand], axis: int = 0) -> Tensor:
    tensors = _tensors(parts)
    return Tensor(tensors[0].space, np.concatenate([tensor.addresses for tensor in tensors], axis))


def stack(parts: Sequence[Operand], axis: int = 0) -> Tensor:
    return concat([tensor.layout(np.expand_dims, axis) for tensor in _tensors(parts)], axis)


def linear(x: Tensor, weight: Array, bias: Array | None = None) -> Tensor:
    """`x @ weight.T + bias` over the last axis."""
    if x.shape[-1] != weight.shape[1]:
        raise Unsupported(f"it takes {weight.shape[1]} values but is given {x.shape[-1]}")
    shape = (*x.shape[:-1], len(weight))
    if not x.size or not weight.size:
        return x.space.constant(np.zeros(shape) + (0 if bias is None else bias))
    return Tensor(x.space, x.space.linear(x.addresses.reshape(-1, x.shape[-1]), weight, bias)).reshape(shape)


def matmul(left: Operand, right: Operand) -> Tensor:
    """NumPy's `matmul`. It is a linear layer where one side is constant, else products and sums."""
    a, b = _tensors([left, right])
    if b.ndim == 1:
        # One short filter along many rows would otherwise be a linear layer for each.
        return (a * b).sum(-1) if a.size > b.size and not a.is_constant else matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    if not b.is_constant and (not a.is_constant or a.shape[-2] == 1 < b.shape[-1]):
        return (a[..., None] * b[..., None, :, :]).sum(-2)
    if not b.is_constant:
        return matmul(b.layout(np.swapaxes, -1, -2), a.layout(np.swapaxes, -1, -2)).layout(
            np.swapaxes, -1, -2
        )
    if b.ndim == 2:
        return linear(a, b.value.T)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (side.layout(np.broadcast_to, (*batch, *side.shape[-2:])) for side in (a, b))
    return stack([matmul(a[index], b[index]) for index in range(batch[0])])
