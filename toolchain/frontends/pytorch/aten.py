"""What PyTorch's operators compute, in terms of tensors over the graph.

Views need no entry, since the tracer follows storage. A function here takes an operator's own arguments.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ndtc.frontends import layers
from ndtc.frontends.tensor import Axes, Operand, Tensor, Unsupported, apply, linear, matmul, stack

Lowering = Callable[..., Any]

# Operators that only move values, and which of their arguments hold those. They are run on addresses.
MOVES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["cat", "stack"], ("tensors",)),
    **dict.fromkeys(["clone", "roll", "flip", "rot90", "repeat", "tril", "triu", "diag_embed"], ("self",)),
    **dict.fromkeys(["index", "index_select", "gather", "take", "im2col", "pixel_shuffle"], ("self",)),
    **{
        f"{name}{axes}d": ("self",)
        for name in ("reflection_pad", "replication_pad", "upsample_nearest")
        for axes in "12"
    },
    **dict.fromkeys(["slice_scatter", "select_scatter"], ("self", "src")),
    "index_copy": ("self", "source"),
    "index_put": ("self", "values"),
    "index_fill": ("self", "value"),
    "constant_pad_nd": ("self", "value"),
}
PRODUCTS = frozenset(["mm", "mv", "bmm", "dot", "addmm", "addmv", "baddbmm", "_sparse_addmm"])
RECURRENT_FORM = "; if this is a recurrence in its parallel form, export the recurrent form, a bin a call"
THROUGH_ONNX = "; for torch.ao's fake quantization, write the model as ONNX and export that file"
HINTS = {
    **dict.fromkeys(
        ["_fft_r2c", "_fft_c2c", "_fft_c2r", "cumprod", "logcumsumexp", "_logcumsumexp"], RECURRENT_FORM
    ),
    **dict.fromkeys(
        [
            "fake_quantize_per_channel_affine_cachemask",
            "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
            "_fused_moving_avg_obs_fq_helper",
        ],
        THROUGH_ONNX,
    ),
}
# Operators that use only the shape of their argument.
FACTORIES = {
    form.format(name) for form in ("{}_like", "new_{}") for name in ("zeros", "ones", "full", "empty")
}


def truth(x: Tensor) -> Tensor:
    return abs(x) > 0


def _is_false(x: Tensor) -> Tensor:
    return apply("eq", x, 0)


def _times(x: Operand, factor: float) -> Operand:
    return x if factor == 1 else x * factor


def _axes(dim: Axes) -> Axes:
    return None if isinstance(dim, Sequence) and not dim else dim


def _add(a: Tensor, b: Operand, alpha: float = 1) -> Tensor:
    # Python's sum() starts with 0 + x, which arrives as x + 0. In its order it matches the sum's later terms.
    return b + a if isinstance(b, int) and b == 0 else a + _times(b, alpha)


def _div(a: Tensor, b: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return a / b
    return apply("floor", a / b) if rounding_mode == "floor" else layers.trunc(a / b)


def _pow(base: Operand, exponent: Operand) -> Tensor:
    space = base.space if isinstance(base, Tensor) else exponent.space  # type: ignore[union-attr]
    return layers.power(space.tensor(base), exponent)


def _round(x: Tensor, decimals: int = 0) -> Tensor:
    return apply("round", x * 10.0**decimals) / 10.0**decimals if decimals else apply("round", x)


def _nan_to_num(
    x: Tensor, nan: float | None = None, high: float | None = None, low: float | None = None
) -> Tensor:
    x = apply("select", apply("eq", x, x), x, nan or 0)
    x = apply("select", x > -layers.LOWEST, -layers.LOWEST if high is None else high, x)
    return apply("select", x < layers.LOWEST, layers.LOWEST if low is None else low, x)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    steep = layers.scaled(x, beta)
    soft = layers.scaled(layers.softplus(steep), 1 / beta)
    # From PyTorch's default threshold on, the two sides are equal in float32.
    return soft if threshold >= 20 else apply("select", steep > threshold, x, soft)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.split(2, dim)
    return value * layers.sigmoid(gate)


def _variance(x: Tensor, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    centred = x - x.mean(_axes(dim), keepdims=True)
    squares = (centred * centred).sum(_axes(dim), keepdim)
    return squares / max(x.size // squares.size - (1 if correction is None else correction), 0)


def _deviation(*args: Any, **kwargs: Any) -> Tensor:
    return apply("sqrt", _variance(*args, **kwargs))


def _with_mean(spread: Lowering) -> Lowering:
    def both(x: Tensor, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Any:
        return spread(x, dim, correction, keepdim), x.mean(_axes(dim), keepdim)

    return both


def _norm(x: Tensor, order: float = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    if np.isinf(order):
        return (Tensor.max if order > 0 else Tensor.min)(abs(x), _axes(dim), keepdim)
    if order == 0:
        return truth(x).sum(_axes(dim), keepdim)
    return layers.power(layers.power(x if order == 2 else abs(x), order).sum(_axes(dim), keepdim), 1 / order)


def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None:
        return _argmax(x.reshape((-1,)), 0)
    countdown = np.arange(x.shape[dim], 0, -1).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
    return x.shape[dim] - ((x >= x.max(dim, keepdims=True)) * countdown).max(dim, keepdim)


def _max(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    return x.max() if dim is None else (x.max(dim, keepdim), _argmax(x, dim, keepdim))


def _min(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    return x.min() if dim is None else (x.min(dim, keepdim), _argmax(-x, dim, keepdim))


def _running(op: str, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    totals = [x.space.constant(op == "mul")]
    for index in range(x.shape[dim]):
        totals.append(apply(op, totals[-1], x.layout(np.take, index, dim)))
    return stack(totals[1:], dim)


def _logsumexp(x: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    peak = x.max(dim, keepdims=True)
    total = apply("log", apply("exp", x - peak).sum(dim, keepdim))
    return total + peak.reshape(total.shape)


def _addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    if (
        beta == alpha == 1
        and b.ndim == 2
        and b.is_constant
        and bias.is_constant
        and bias.shape == b.shape[1:]
    ):
        return linear(a, b.value.T, bias.value)
    return _times(matmul(a, b), alpha) + _times(bias, beta)  # type: ignore[return-value]


def _value(x: Tensor | None) -> Any:
    return None if x is None else x.value


def _pairs(values: Sequence[int], axes: int) -> list[int]:
    return list(values) * axes if len(values) == 1 else list(values)


def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, *rest: Any
) -> Tensor:
    transposed, _, groups = rest
    if transposed:
        raise Unsupported("transposed convolutions are not supported")
    stride, padding, dilation = (_pairs(values, x.ndim - 2) for values in (stride, padding, dilation))
    return layers.conv(
        x, weight.value, _value(bias), stride, [(side, side) for side in padding], dilation, groups
    )


def _geometry(kernel: Any, stride: Any, padding: Any) -> tuple[Any, Any, Any]:
    return _pairs(kernel, 2), _pairs(stride or kernel, 2), [(side, side) for side in _pairs(padding, 2)]


def _max_pool(
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    return layers.pool("max", x, *_geometry(kernel, stride, padding), _pairs(dilation, 2), ceil_mode)


def _avg_pool(x: Tensor, kernel: Any, stride: Any = (), padding: Any = (0,), *rest: Any) -> Tensor:
    defaults: tuple[Any, ...] = (False, True, None)
    ceil_mode, count_padding, divisor = rest + defaults[len(rest) :]
    windows = _geometry(kernel, stride, padding)
    pooled = layers.pool(
        "sum" if divisor else "mean", x, *windows, None, bool(ceil_mode), bool(count_padding)
    )
    return pooled / divisor if divisor else pooled


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Tensor:
    training, _, epsilon = rest
    if not training:
        return layers.batch_norm(x, _value(weight), _value(bias), mean.value, variance.value, epsilon)
    if mean is not None:
        raise Unsupported("it updates its running statistics even in eval mode")
    return _per_channel(layers.standardize(x, [0, *range(2, x.ndim)], epsilon), weight, bias)


def _per_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    shape = (-1, *[1] * (x.ndim - 2))
    return layers.affine(x, *(None if each is None else each.reshape(shape) for each in (weight, bias)))


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, epsilon: float) -> Tensor:
    return layers.affine(layers.standardize(x, range(-len(shape), 0), epsilon), weight, bias)


def _group_norm(x: Tensor, weight: Any, bias: Any, batch: int, *rest: Any) -> Tensor:
    *_, groups, epsilon = rest
    return _per_channel(
        layers.standardize(x.reshape((batch, groups, -1)), -1, epsilon).reshape(x.shape), weight, bias
    )


def _index_put(x: Tensor, indices: Sequence[Any], value: Tensor, *_: Any) -> Tensor:
    """Assigning one value through a mask."""
    mask = indices[-1]
    return apply(
        "select", mask.reshape((*mask.shape, *[1] * (x.ndim + 1 - len(indices) - mask.ndim))), value, x
    )


def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Operand]:
    """Packing a batch of one sequence."""
    (length,) = lengths.value.astype(int)
    return (x[0] if batch_first else x[:, 0])[:length], np.ones(length)


def _fake_quantize(x: Tensor, scale: Operand, zero: Operand, low: int, high: int) -> Tensor:
    return (layers.clip(apply("round", x * (1 / scale)) + zero, low, high) - zero) * scale


LOWERINGS: dict[str, Lowering] = {
    **{
        name: partial(apply, name)
        for name in (
            "mul",
            "maximum",
            "minimum",
            "gt",
            "ge",
            "eq",
            "neg",
            "abs",
            "sqrt",
            "floor",
            "exp",
            "log",
        )
    },
    **{name: partial(apply, name) for name in ("sigmoid", "tanh", "erf")},
    **{
        name: getattr(layers, name) for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "mish", "log1p")
    },
    **{name: getattr(layers, name) for name in ("sign", "ceil", "trunc", "sin", "cos")},
    **dict.fromkeys(["mm", "mv", "bmm", "dot"], matmul),
    **dict.fromkeys(["addmm", "addmv", "baddbmm", "_sparse_addmm"], _addmm),
    **dict.fromkeys(["_softmax", "_safe_softmax"], lambda x, dim, *_: layers.softmax(x, dim)),
    **dict.fromkeys(["copy", "fill"], lambda _, source, *__: source),
    "_to_copy": lambda x, **_: x,
    "zero": lambda x: 0.0,
    "add": _add,
    "sub": lambda a, b, alpha=1: a - _times(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _times(a, alpha),
    "div": _div,
    "floor_divide": partial(_div, rounding_mode="floor"),
    "remainder": lambda a, b: a - _div(a, b, "floor") * b,
    "fmod": lambda a, b: a - _div(a, b, "trunc") * b,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "pow": _pow,
    "round": _round,
    "sgn": layers.sign,
    "asinh": partial(apply, "asinh"),
    "expm1": lambda x: layers.tanh(x * 0.5) * (apply("exp", x) + 1),
    "exp2": partial(_pow, 2.0),
    "log2": lambda x: apply("log", x) / np.log(2),
    "log10": lambda x: apply("log", x) / np.log(10),
    "hypot": lambda a, b: apply("sqrt", a * a + b * b),
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "addcmul": lambda x, a, b, value=1: x + _times(a, value) * b,
    "addcdiv": lambda x, a, b, value=1: x + _times(a, value) / b,
    "clamp": layers.clip,
    "clamp_min": layers.clip,
    "clamp_max": lambda x, high: layers.clip(x, high=high),
    "hardtanh": lambda x, low=-1, high=1: layers.clip(x, low, high),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "ne": lambda a, b: _is_false(apply("eq", a, b)),
    "isnan": lambda x: _is_false(apply("eq", x, x)),
    "isinf": lambda x: abs(x) > -layers.LOWEST,
    "nan_to_num": _nan_to_num,
    "logical_not": _is_false,
    "logical_and": lambda a, b: truth(a) * truth(b),
    "logical_or": lambda a, b: apply("maximum", truth(a), truth(b)),
    "logical_xor": lambda a, b: abs(truth(a) - truth(b)),
    "where": partial(apply, "select"),
    "masked_fill": lambda x, mask, value: apply("select", mask, value, x),
    "index_put": _index_put,
    "heaviside": lambda x, at_zero: apply("select", _is_false(x), at_zero, x > 0),
    "threshold": lambda x, threshold, value: apply("select", x > threshold, x, value),
    "celu": lambda x, alpha=1.0: layers.elu(x, alpha, 1, 1 / alpha),
    "_prelu_kernel": layers.leaky_relu,
    "rrelu_with_noise": lambda x, _, low=1 / 8, high=1 / 3, *__: layers.leaky_relu(x, (low + high) / 2),
    "softplus": _softplus,
    "log_sigmoid_forward": lambda x: -layers.softplus(-x),
    "hardsigmoid": layers.hard_sigmoid,
    "hardswish": lambda x: x * layers.hard_sigmoid(x),
    "hardshrink": lambda x, edge=0.5: apply("select", abs(x) > edge, x, 0),
    "softshrink": lambda x, edge=0.5: x - layers.clip(x, -edge, edge),
    "glu": _glu,
    "_log_softmax": lambda x, dim, *_: layers.log_softmax(x, dim),
    "fake_quantize_per_tensor_affine_cachemask": _fake_quantize,
    "sum": lambda x, dim=None, keepdim=False, dtype=None: x.sum(_axes(dim), keepdim),
    "mean": lambda x, dim=None, keepdim=False, dtype=None: x.mean(_axes(dim), keepdim),
    "amax": lambda x, dim=None, keepdim=False: x.max(_axes(dim), keepdim),
    "amin": lambda x, dim=None, keepdim=False: x.min(_axes(dim), keepdim),
    "any": lambda x, dim=None, keepdim=False: truth(x).max(dim, keepdim),
    "all": lambda x, dim=None, keepdim=False: truth(x).min(dim, keepdim),
    "max": _max,
    "min": _min,
    "argmax": _argmax,
    "argmin": lambda x, *rest: _argmax(-x, *rest),
    "var": _variance,
    "std": _deviation,
    "var_mean": _with_mean(_variance),
    "std_mean": _with_mean(_deviation),
    "linalg_vector_norm": _norm,
    "norm": _norm,
    "logsumexp": _logsumexp,
    "cumsum": partial(_running, "add"),
    "cumprod": partial(_running, "mul"),
    "_pack_padded_sequence": _pack,
    "convolution": _convolution,
    "max_pool2d_with_indices": _max_pool,
    "avg_pool2d": _avg_pool,
    "_adaptive_avg_pool2d": partial(layers.adaptive_pool, "mean"),
    "adaptive_max_pool2d": partial(layers.adaptive_pool, "max"),
    "native_batch_norm": _batch_norm,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
}
# On truth values only; the tracer refuses them on integers.
LOWERINGS |= {f"bitwise_{name}": LOWERINGS[f"logical_{name}"] for name in ("not", "and", "or", "xor")}
