"""Element-wise operators, activations and reductions."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import helper
from scipy.special import logsumexp

from ndtc.frontends import layers
from ndtc.frontends.onnx.call import Call, Operator, Value, check_repeats, check_shape
from ndtc.frontends.tensor import Tensor, Unsupported, apply, stack
from ndtc.graph.operations import Array


def _elementwise(on_arrays: Callable, on_tensors: Callable | str | None = None) -> Operator:
    """Shape arithmetic has to stay in integers, so constants alone go through NumPy."""
    function = partial(apply, on_tensors) if isinstance(on_tensors, str) else on_tensors or on_arrays

    def run(call: Call) -> Value:
        check_shape(np.broadcast_shapes(*(value.shape for value in call.inputs)))
        if any(isinstance(value, Tensor) for value in call.inputs):
            return function(*map(call.space.tensor, call.inputs))
        return on_arrays(*call.inputs)

    return run


def _folding(on_arrays: Callable, op: str) -> Operator:
    return _elementwise(lambda *all_: reduce(on_arrays, all_), lambda *all_: reduce(partial(apply, op), all_))


def _divide(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _mod(call: Call) -> Value:
    rounding = layers.trunc if call.get("fmod") else partial(apply, "floor")
    return _elementwise(np.fmod if call.get("fmod") else np.mod, lambda a, b: a - b * rounding(a / b))(call)


def _clip(call: Call) -> Value:
    bounds = [
        call.get(name) if call.given(at) is None else call.given(at) for at, name in ((1, "min"), (2, "max"))
    ]
    if any(isinstance(value, Tensor) for value in call.inputs):
        return layers.clip(call.x, *bounds)
    return np.clip(call.inputs[0], *bounds)


def _softmax(function: Callable[[Tensor, Any], Tensor]) -> Operator:
    def run(call: Call) -> Tensor:
        if call.opset >= 13:
            return function(call.x, call.get("axis", -1))
        return function(call.x, range(call.get("axis", 1) % call.x.ndim, call.x.ndim))

    return run


def _reduction(function: Callable[..., Any]) -> Operator:
    def run(call: Call) -> Value:
        axes = call.integers(1, "axes")
        if not axes and call.get("noop_with_empty_axes"):
            axes = []
        elif not axes:
            axes = range(call.inputs[0].ndim)
        return function(call.inputs[0], tuple(axes), keepdims=bool(call.get("keepdims", 1)))

    return run


def _root(x: Value) -> Value:
    return apply("sqrt", x) if isinstance(x, Tensor) else np.sqrt(x)


def _log_sum_exp(x: Value, axes: tuple[int, ...], keepdims: bool) -> Value:
    if not isinstance(x, Tensor):
        return np.asarray(logsumexp(x, axis=axes, keepdims=keepdims))
    total = apply("exp", x - x.max(axes, keepdims=True)).sum(axes, keepdims=keepdims)
    return apply("log", total) + x.max(axes, keepdims=keepdims)


def _product(x: Value, axes: tuple[int, ...], keepdims: bool) -> Array:
    if isinstance(x, Tensor):
        raise Unsupported("only shapes can be multiplied out")
    return np.asarray(x.prod(axes, keepdims=True) if keepdims else x.prod(axes))


def _cumulative_sum(call: Call) -> Tensor:
    axis, order = call.integers(1)[0], -1 if call.get("reverse") else 1
    terms = call.x.layout(np.moveaxis, axis, 0)[::order]
    check_repeats(terms.shape[0])
    totals = [terms[0]]
    for index in range(1, terms.shape[0]):
        totals.append(totals[-1] + terms[index])
    if call.get("exclusive"):
        totals = [call.space.constant(np.zeros(terms.shape[1:])), *totals[:-1]]
    return stack(totals[::order], axis)


def _along_axis(call: Call, index: int) -> Array:
    """A scale or zero point, which is one number or one for each entry of an axis."""
    value, axis = np.asarray(call.constant(index, "", 0), np.float32), call.get("axis", 1)
    return (
        value.reshape(-1, *[1] * (call.inputs[0].ndim - 1 - axis % call.inputs[0].ndim))
        if value.size > 1
        else value
    )


def _quantize(call: Call) -> Tensor:
    declared = helper.tensor_dtype_to_np_dtype(call.get("output_dtype") or 2)
    limits = np.iinfo(getattr(call.constant(2), "dtype", declared))
    steps = apply("round", call.x / _along_axis(call, 1)) + _along_axis(call, 2)
    return layers.clip(steps, limits.min, limits.max)


ACTIVATIONS: dict[str, Operator] = {
    "Relu": lambda call: layers.relu(call.x),
    "LeakyRelu": lambda call: layers.leaky_relu(call.x, call.get("alpha", 0.01)),
    "PRelu": lambda call: layers.leaky_relu(call.x, call.inputs[1]),
    "ThresholdedRelu": lambda call: apply("select", call.x > call.get("alpha", 1.0), call.x, 0),
    "Elu": lambda call: layers.elu(call.x, call.get("alpha", 1.0)),
    "Selu": lambda call: layers.elu(call.x, call.get("alpha", 1.6732632), call.get("gamma", 1.050701)),
    "Celu": lambda call: layers.elu(call.x, call.get("alpha", 1.0), 1, 1 / call.get("alpha", 1.0)),
    "Gelu": lambda call: layers.gelu(call.x, call.get("approximate", "none")),
    "Sigmoid": lambda call: layers.sigmoid(call.x),
    "Tanh": lambda call: layers.tanh(call.x),
    "HardSigmoid": lambda call: layers.hard_sigmoid(call.x, call.get("alpha", 0.2), call.get("beta", 0.5)),
    "HardSwish": lambda call: call.x * layers.hard_sigmoid(call.x),
    "Swish": lambda call: call.x * layers.sigmoid(layers.scaled(call.x, call.get("alpha", 1.0))),
    "Softplus": lambda call: layers.softplus(call.x),
    "Softsign": lambda call: call.x / (1 + abs(call.x)),
    "Mish": lambda call: layers.mish(call.x),
    "Softmax": _softmax(layers.softmax),
    "LogSoftmax": _softmax(layers.log_softmax),
}

ARITHMETIC: dict[str, Operator] = {
    "Add": _elementwise(operator.add),
    "Sub": _elementwise(operator.sub),
    "Mul": _elementwise(operator.mul),
    "Div": _elementwise(_divide, "div"),
    "Mod": _mod,
    "Pow": _elementwise(lambda a, b: np.power(a, b).astype(a.dtype), layers.power),
    "Neg": _elementwise(operator.neg),
    "Abs": _elementwise(abs),
    "Sign": _elementwise(np.sign, layers.sign),
    "Reciprocal": _elementwise(lambda x: 1 / x),
    "Sqrt": _elementwise(np.sqrt, "sqrt"),
    "Exp": _elementwise(np.exp, "exp"),
    "Log": _elementwise(np.log, "log"),
    "Erf": lambda call: apply("erf", call.x),
    "Sin": _elementwise(np.sin, layers.sin),
    "Cos": _elementwise(np.cos, layers.cos),
    "Asinh": _elementwise(np.arcsinh, "asinh"),
    "Floor": _elementwise(np.floor, "floor"),
    "Ceil": _elementwise(np.ceil, layers.ceil),
    "Round": _elementwise(np.rint, "round"),
    "Clip": _clip,
    "Sum": _folding(np.add, "add"),
    "Mean": lambda call: _folding(np.add, "add")(call) / np.float32(len(call.inputs)),
    "Max": _folding(np.maximum, "maximum"),
    "Min": _folding(np.minimum, "minimum"),
    "Greater": _elementwise(operator.gt),
    "GreaterOrEqual": _elementwise(operator.ge),
    "Less": _elementwise(operator.lt),
    "LessOrEqual": _elementwise(operator.le),
    "Equal": _elementwise(np.equal, "eq"),
    "Not": _elementwise(np.logical_not, lambda x: 1 - x),
    "And": _elementwise(np.logical_and, "mul"),
    "Or": _elementwise(np.logical_or, "maximum"),
    "Xor": _elementwise(np.logical_xor, lambda a, b: abs(a - b)),
    "IsNaN": _elementwise(np.isnan, lambda x: 1 - apply("eq", x, x)),
    "Where": _elementwise(np.where, "select"),
    "ReduceSum": _reduction(lambda x, axes, keepdims: x.sum(axes, keepdims=keepdims)),
    "ReduceMean": _reduction(lambda x, axes, keepdims: x.mean(axes, keepdims=keepdims)),
    "ReduceMax": _reduction(lambda x, axes, keepdims: x.max(axes, keepdims=keepdims)),
    "ReduceMin": _reduction(lambda x, axes, keepdims: x.min(axes, keepdims=keepdims)),
    "ReduceL1": _reduction(lambda x, axes, keepdims: abs(x).sum(axes, keepdims=keepdims)),
    "ReduceL2": _reduction(lambda x, axes, keepdims: _root((x * x).sum(axes, keepdims=keepdims))),
    "ReduceSumSquare": _reduction(lambda x, axes, keepdims: (x * x).sum(axes, keepdims=keepdims)),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceProd": _reduction(_product),
    "CumSum": _cumulative_sum,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": lambda call: (call.x - _along_axis(call, 2)) * _along_axis(call, 1),
}
