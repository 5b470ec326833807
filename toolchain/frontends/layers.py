"""The layers that frameworks share, spelled out in the graph's operations."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtc.frontends.tensor import Axes, Operand, Tensor, Unsupported, apply, linear, stack
from ndtc.graph.operations import Array

Curve = Callable[[Tensor], Tensor]
Pairs = Sequence[Sequence[int]]
LOWEST = float(np.finfo(np.float32).min)


def relu(x: Tensor) -> Tensor:
    return apply("maximum", x, 0)


def sigmoid(x: Tensor) -> Tensor:
    return apply("sigmoid", x)


def tanh(x: Tensor) -> Tensor:
    return apply("tanh", x)


def clip(x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def leaky_relu(x: Tensor, slope: Operand = 0.01) -> Tensor:
    return apply("select", x > 0, x, x * slope)


def elu(x: Tensor, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Tensor:
    """Also SELU and CELU."""
    below = (apply("exp", scaled(clip(x, high=0), input_scale)) - 1) * alpha
    return scaled(apply("select", x > 0, x, below), scale)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + apply("erf", x * 0.5**0.5))


def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


def softplus(x: Tensor) -> Tensor:
    return relu(x) + log1p(apply("exp", -abs(x)))


def log1p(x: Tensor) -> Tensor:
    # The last factor undoes the rounding of 1 + x, which would swamp a small x.
    rounded = 1 + x
    return apply("select", apply("eq", rounded, 1), x, apply("log", rounded) * (x / (rounded - 1)))


def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


def hard_sigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return clip(x * slope + offset, 0, 1)


def sign(x: Tensor) -> Tensor:
    return (x > 0) - (x < 0)


def ceil(x: Tensor) -> Tensor:
    return -apply("floor", -x)


def trunc(x: Tensor) -> Tensor:
    return apply("select", x < 0, ceil(x), apply("floor", x))


def sin(x: Tensor) -> Tensor:
    return _sine(x, 0.0)


def cos(x: Tensor) -> Tensor:
    return _sine(x, 0.5)


def _sine(x: Tensor, half_turns: float) -> Tensor:
    """sin(x + half_turns * pi), by its series within a quarter turn of zero."""
    turns = apply("round", x * (1 / np.pi) + half_turns)
    # Pi in two parts, of which the first has so few bits that its multiples are exact.
    angle = x - (turns - half_turns) * 3.140625 - (turns - half_turns) * (np.pi - 3.140625)
    square = angle * angle
    series = 1 - square * (1 / 110)
    for divisor in (72, 42, 20, 6):
        series = 1 - square * (1 / divisor) * series
    return angle * series * (1 - 2 * abs(turns - 2 * apply("round", turns * 0.5)))


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def power(base: Tensor, exponent: Operand) -> Tensor:
    powers = base.space.tensor(exponent)
    if powers.is_constant and np.unique(powers.value).size == 1:
        value = float(powers.value.flat[0])
        base = base.layout(np.broadcast_to, np.broadcast_shapes(base.shape, powers.shape))
        if value == 0:
            return base.space.constant(np.ones(base.shape))
        if value < 0:
            return 1 / power(base, -value)
        if value == 1:
            return base
        if value == 0.5:
            return apply("sqrt", base)
        if value.is_integer():
            half = power(base, value // 2)
            return half * half * base if value % 2 else half * half
    return apply("exp", apply("log", base) * powers)


def softmax(x: Tensor, axes: Axes) -> Tensor:
    grown = apply("exp", x - x.max(axes, keepdims=True))
    return grown / grown.sum(axes, keepdims=True)


def log_softmax(x: Tensor, axes: Axes) -> Tensor:
    shifted = x - x.max(axes, keepdims=True)
    return shifted - apply("log", apply("exp", shifted).sum(axes, keepdims=True))


def affine(x: Tensor, weight: Operand | None, bias: Operand | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def standardize(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    """The heart of layer, group and instance norms; follow it with `affine`."""
    centred = x - x.mean(axes, keepdims=True)
    return centred * (1 / apply("sqrt", (centred * centred).mean(axes, keepdims=True) + epsilon))


def batch_norm(
    x: Tensor, weight: Array | None, bias: Array | None, mean: Array, variance: Array, epsilon: float
) -> Tensor:
    """With stored statistics, over axis 1."""
    factor = (1 if weight is None else weight) / np.sqrt(variance.astype(np.float64) + epsilon)
    offset = (0 if bias is None else bias) - mean * factor
    shape = (-1,) + (1,) * (x.ndim - 2)
    return affine(x, factor.reshape(shape), offset.reshape(shape))


def conv(
    x: Tensor,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Pairs,
    dilation: Sequence[int],
    groups: int = 1,
) -> Tensor:
    """Over (batch, channels, length) or (batch, channels, height, width). `padding` is a pair an axis."""
    if x.ndim == 3:
        planar = ((1, *stride), ((0, 0), *padding), (1, *dilation))
        return conv(x[:, :, None], weight[:, :, None], bias, *planar, groups)[:, :, 0]
    if x.ndim != 4:
        raise Unsupported("only convolutions over one or two axes are supported")
    if x.shape[1] != weight.shape[1] * groups:
        raise Unsupported(f"it takes {weight.shape[1] * groups} channels but is given {x.shape[1]}")
    (top, bottom), (left, right) = padding
    geometry = {
        "stride": stride,
        "padding": (top, left, bottom, right),
        "dilation": dilation,
        "groups": groups,
    }
    return stack([Tensor(x.space, x.space.conv(image, weight, bias, **geometry)) for image in x.addresses])


def _windows(array: Array, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Array:
    """Each window over the last axes, flattened along a new last axis."""
    reach = [gap * (length - 1) + 1 for length, gap in zip(kernel, dilation, strict=True)]
    axes = tuple(range(-len(kernel), 0))
    windows: Any = np.lib.stride_tricks.sliding_window_view(array, reach, axes)
    windows = windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    return windows.reshape(*windows.shape[: array.ndim], -1)


def pool(
    kind: str,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Pairs,
    dilation: Sequence[int] | None = None,
    ceil_mode: bool = False,
    count_padding: bool = True,
) -> Tensor:
    """`max`, `sum` or `mean` pooling over the last `len(kernel)` axes."""
    gaps = dilation or (1,) * len(kernel)
    sizes = x.shape[-len(kernel) :]
    overhang = []
    for size, length, step, gap, (before, after) in zip(sizes, kernel, stride, gaps, padding, strict=True):
        room = size + before + after - gap * (length - 1) - 1
        extra = -room % step if ceil_mode else 0
        overhang.append((0, extra if room + extra < size + before else 0))
    widths = [(0, 0)] * (x.ndim - len(kernel)) + (np.array(padding) + overhang).tolist()
    windows = x.pad(widths, LOWEST if kind == "max" else 0).layout(_windows, kernel, stride, gaps)
    if kind != "mean":
        return windows.max(-1) if kind == "max" else windows.sum(-1)
    counted = np.pad(np.pad(np.ones(sizes), padding, constant_values=count_padding), overhang)
    return windows.sum(-1) / _windows(counted, kernel, stride, gaps).sum(-1)


def adaptive_pool(kind: str, x: Tensor, sizes: Sequence[int]) -> Tensor:
    """`max` or `mean` pooling of the last axes down to `sizes`."""
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        length = x.shape[axis]
        if length % size == 0:
            x = getattr(x.reshape((*x.shape[:axis], size, -1, *x.shape[axis + 1 :])), kind)(axis + 1)
        else:
            spans = [range(part * length // size, -(-(part + 1) * length // size)) for part in range(size)]
            x = stack([getattr(x.layout(np.take, span, axis), kind)(axis) for span in spans], axis)
    return x


def gru_cell(
    driven: Tensor,
    h: Tensor,
    weight: Array,
    bias: Array,
    linear_before_reset: bool = True,
    gate: Curve = sigmoid,
    squash: Curve = tanh,
) -> Tensor:
    """`driven` is the input's linear layer; `weight` and `bias` are the recurrent one. Gates: z, r, n."""
    x_z, x_r, x_n = driven.split(3)
    gates = 2 * h.shape[-1]
    if linear_before_reset:
        h_z, h_r, h_n = linear(h, weight, bias).split(3)
        recalled = gate(x_r + h_r) * h_n
    else:
        h_z, h_r = linear(h, weight[:gates], bias[:gates]).split(2)
        recalled = linear(gate(x_r + h_r) * h, weight[gates:], bias[gates:])
    new = squash(x_n + recalled)
    return (h - new) * gate(x_z + h_z) + new


def lstm_cell(
    gates: Tensor, c: Tensor, gate: Curve = sigmoid, squash: Curve = tanh, shown: Curve = tanh
) -> tuple[Tensor, Tensor]:
    """The new h and c, from the sum of both linear layers. Gates: i, o, f, g."""
    entry, out, forget, new = gates.split(4)
    c = gate(forget) * c + gate(entry) * squash(new)
    return gate(out) * shown(c), c
