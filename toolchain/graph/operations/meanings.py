"""What each stateless operation computes. Values lie along the last axis; any axis before it is time."""

from functools import partial

import numpy as np

from ndtc.graph.ir import Attributes, Evaluator, Node

Array = np.ndarray
ONE = np.float32(1)
PATCH_VALUES = 100_000  # a convolution gathers about this many inputs at a time


def erf(x: Array) -> Array:
    from scipy import special

    return special.erf(x)


def to_int(x: Array, low: int, high: int) -> Array:
    """The one rounding from float to integer: to nearest, ties to even. NaN becomes zero."""
    return np.rint(np.minimum(np.maximum(np.where(x == x, x, 0), low), high)).astype(np.int32)


def requantize(x: Array, shift: int, low: int, high: int) -> Array:
    return np.minimum(np.maximum(x >> shift, low), high)


def maximum(a: Array, b: Array) -> Array:
    """A comparison and a choice, as in C, which fixes what NaN and -0.0 do."""
    return np.where(a > b, a, b)


def minimum(a: Array, b: Array) -> Array:
    return np.where(a < b, a, b)


def sigmoid(x: Array) -> Array:
    return ONE / (ONE + np.exp(-x))


def mul_high(a: Array, b: Array) -> Array:
    return ((a.astype(np.int64) * b + 2**31) >> 32).astype(np.int32)


def conv_output_shape(attrs: Attributes) -> tuple[int, int, int]:
    channels, _, *kernel = attrs["weight"].shape
    height, width = (
        (
            attrs["shape"][1 + axis]
            + sum(attrs["padding"][axis::2])
            - attrs["dilation"][axis] * (kernel[axis] - 1)
            - 1
        )
        // attrs["stride"][axis]
        + 1
        for axis in (0, 1)
    )
    return channels, height, width


def conv_patches(attrs: Attributes) -> Array:
    """Which input each weight meets, as (group, output pixel, weight). Padding is the input's size."""
    channels, height, width = attrs["shape"]
    top, left, bottom, right = attrs["padding"]
    size = channels * height * width
    image = np.arange(size).reshape(attrs["shape"])
    padded = np.pad(image, ((0, 0), (top, bottom), (left, right)), constant_values=size)
    (step_y, step_x), (gap_y, gap_x) = attrs["stride"], attrs["dilation"]
    kernel_y, kernel_x = attrs["weight"].shape[2:]
    reach = (gap_y * (kernel_y - 1) + 1, gap_x * (kernel_x - 1) + 1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(1, 2))
    windows = windows[:, ::step_y, ::step_x, ::gap_y, ::gap_x]
    grouped = windows.reshape(attrs["groups"], channels // attrs["groups"], -1, kernel_y * kernel_x)
    return grouped.transpose(0, 2, 1, 3).reshape(attrs["groups"], grouped.shape[2], -1)


def _product(node: Node, weight: Array, bias: Array) -> Evaluator:
    if node.dtype == "int32":
        # Every partial sum is an integer far below 2**53, so float64 is exact in any order.
        columns, offset, shift = weight.T.astype(np.float64), bias.astype(np.float64), node["shift"]
        if shift:
            return lambda x: ((x @ columns + offset).astype(np.int64) >> shift).astype(np.int32)
        return lambda x: (x @ columns + offset).astype(np.int32)
    if not node.attrs.get("ordered"):
        columns = weight.T.astype(np.float64)
        return lambda x: (x @ columns + bias).astype(np.float32)
    columns = np.ascontiguousarray(weight.T)

    def in_input_order(x: Array) -> Array:
        if x.ndim == 1:
            return np.add.accumulate(np.vstack([bias, x[:, None] * columns]))[-1]
        total = np.broadcast_to(bias, (*x.shape[:-1], bias.size)).copy()
        for index, column in enumerate(columns):
            total += x[..., index, None] * column
        return total

    return in_input_order


def linear(node: Node) -> Evaluator:
    return _product(node, node["weight"], node["bias"])


def conv(node: Node) -> Evaluator:
    patches = conv_patches(node.attrs)
    weights = node["weight"].reshape(len(patches), -1, patches.shape[2])
    products = [
        _product(node, *pair) for pair in zip(weights, np.split(node["bias"], len(patches)), strict=True)
    ]

    def of_rows(x: Array) -> Array:
        padded = np.pad(x, ((0, 0), (0, 1)))
        maps = [product(padded[:, patch]) for product, patch in zip(products, patches, strict=True)]
        return np.concatenate(maps, axis=2).transpose(0, 2, 1).reshape(len(x), -1)

    def convolved(x: Array) -> Array:
        rows, most = x.reshape(-1, x.shape[-1]), max(1, PATCH_VALUES // patches.size)
        results = [of_rows(rows[start : start + most]) for start in range(0, len(rows), most)]
        return np.concatenate(results).reshape(*x.shape[:-1], -1)

    return convolved


def reduce(node: Node) -> Evaluator:
    def reduced(x: Array) -> Array:
        terms = x.reshape(*x.shape[:-1], *node["shape"])
        if node["kind"] == "sum":
            total = np.add.accumulate(terms, axis=-2, dtype=x.dtype)[..., -1, :]
        else:
            total = terms[..., 0, :]
            for index in range(1, terms.shape[-2]):
                total = maximum(total, terms[..., index, :])
        return total.reshape(*x.shape[:-1], node.size)

    return reduced


def concat(*parts: Array) -> Array:
    steps = max(part.shape[:-1] for part in parts)
    if steps:
        parts = tuple(np.broadcast_to(part, (*steps, part.shape[-1])) for part in parts)
    return np.concatenate(parts, axis=-1)


def gather(node: Node) -> Evaluator:
    return partial(np.ndarray.take, indices=node["index"].astype(np.intp), axis=-1)
