"""Operators with weights or windows: matrix products, convolutions, pools, norms and recurrent layers."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from ndtc.frontends import layers
from ndtc.frontends.onnx.arithmetic import ACTIVATIONS
from ndtc.frontends.onnx.call import MAX_VALUES, Call, Operator, Value, check_repeats, check_shape
from ndtc.frontends.tensor import Tensor, Unsupported, apply, linear, matmul, stack

RECURRENT = ("RNN", "GRU", "LSTM")
USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
TAKE_ALPHA = ("LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu")


def _product(call: Call, a: Value, b: Value) -> Value:
    check_shape([*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:]])
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        check_shape([max(a.size * b.shape[-1], b.size * math.prod(a.shape[-2:-1]))])
    else:
        check_repeats((b if isinstance(b, Tensor) else a).size // a.shape[-1])
    if isinstance(a, Tensor) and not isinstance(b, Tensor) and b.ndim == 2:
        return linear(a, b.T)
    return matmul(call.space.tensor(a), b)


def _gemm(call: Call) -> Value:
    a, b = (
        x.transpose() if call.get(f"trans{side}") else x for x, side in zip(call.inputs, "AB", strict=False)
    )
    alpha, offset = call.get("alpha", 1.0), call.given(2)
    if offset is not None:
        offset = layers.scaled(offset, call.get("beta", 1.0))
    if (
        isinstance(a, Tensor)
        and not isinstance(b, Tensor)
        and isinstance(offset, np.ndarray)
        and offset.ndim < 2
    ):
        check_shape([a.shape[0], b.shape[1]])
        check_repeats(a.shape[0])
        return linear(a, alpha * b.T, offset)
    result = layers.scaled(call.space.tensor(_product(call, a, b)), alpha)
    return result if offset is None else result + offset


def _window(call: Call, kernel: Sequence[int]) -> tuple[list[int], list[list[int]], list[int]]:
    """The strides, padding and dilations."""
    ones, mode, sizes = [1] * len(kernel), call.get("auto_pad", "NOTSET"), np.array(call.x.shape[2:])
    strides, dilations = call.get("strides", ones), call.get("dilations", ones)
    if min(*kernel, *strides, *dilations) < 1:
        raise Unsupported("its kernel, strides and dilations must be positive")
    check_shape([*kernel, max(*strides, *dilations)])
    reach = (np.array(kernel) - 1) * dilations + 1
    padding = np.reshape(call.get("pads", [0, 0] * len(kernel)), (2, -1)).T
    if mode.startswith("SAME"):
        total = np.maximum((sizes - 1) // strides * strides + reach - sizes, 0)
        padding = np.stack([total // 2, total - total // 2], 1)[:, :: 1 if mode == "SAME_UPPER" else -1]
    check_shape([*call.x.shape[:2], *(sizes + padding.sum(1, dtype=float))])
    positions = (sizes + padding.sum(1) - reach) // strides + 1
    if padding.min() < 0 or positions.min() < 1:
        raise Unsupported(
            f"its window reaches over {reach.tolist()} values, but it is given {sizes.tolist()}"
        )
    check_shape([*call.x.shape[:2], *positions, *kernel], 4 * MAX_VALUES)
    return strides, padding.tolist(), dilations


def _conv(call: Call) -> Tensor:
    weight = call.constant(1)
    check_repeats(call.x.shape[0])
    check_shape([call.x.size // call.x.shape[1], len(weight)])
    return layers.conv(
        call.x, weight, call.constant(2), *_window(call, weight.shape[2:]), call.get("group", 1)
    )


def _pool(kind: str) -> Operator:
    def run(call: Call) -> Tensor:
        kernel, flags = call.get("kernel_shape"), (call.get("ceil_mode", 0), call.get("count_include_pad", 0))
        return layers.pool(kind, call.x, kernel, *_window(call, kernel), *map(bool, flags))

    return run


def _batch_norm(call: Call) -> Tensor:
    if call.get("training_mode") or len(call.node.output) > 1:
        raise Unsupported("it uses the statistics of the batch; call model.eval() before exporting")
    weight, bias, mean, variance = map(call.constant, range(1, 5))
    return layers.batch_norm(call.x, weight, bias, mean, variance, call.get("epsilon", 1e-5))


def _trailing_axes(call: Call) -> range:
    return range(call.get("axis", -1) % call.x.ndim, call.x.ndim)


def _layer_norm(call: Call) -> Tensor:
    standard = layers.standardize(call.x, _trailing_axes(call), call.get("epsilon", 1e-5))
    return layers.affine(standard, call.given(1), call.given(2))


def _rms_norm(call: Call) -> Tensor:
    power = (call.x * call.x).mean(_trailing_axes(call), keepdims=True)
    return call.x * (1 / apply("sqrt", power + call.get("epsilon", 1e-5))) * call.inputs[1]


def _group_norm(call: Call) -> Tensor:
    x = call.x
    groups = x.reshape((x.shape[0], call.get("num_groups", x.shape[1]), -1))
    standard = layers.standardize(groups, 2, call.get("epsilon", 1e-5))
    weight, bias = call.constant(1)[:, None], call.constant(2)[:, None]
    return layers.affine(standard.reshape((x.shape[0], len(weight), -1)), weight, bias).reshape(x.shape)


def _recurrent(call: Call) -> list[Tensor]:
    """Runs the cell over the whole sequence. Rolling it back into one step is not this function's job."""
    cell, batch_first = _cell(call), call.get("layout", 0)

    def time_first(x: Tensor) -> Tensor:
        return x.layout(np.swapaxes, 0, 1) if batch_first else x

    sequence, size = time_first(call.x), call.constant(2).shape[-1]
    steps, batch, _ = sequence.shape
    check_shape([steps, batch, size])
    check_repeats(steps * batch)
    if call.given(4) is not None and np.any(call.constant(4) != steps):
        raise Unsupported("sequences of different lengths cannot stream")
    states = [
        call.space.constant(np.zeros((batch, size)))
        if call.given(index) is None
        else time_first(call.space.tensor(call.given(index)))[0]
        for index in ((5, 6) if call.node.op_type == "LSTM" else (5,))
    ]
    outputs = []
    for step in range(steps):
        states = list(cell(sequence[step], *states))
        outputs.append(states[0])
    every = stack(outputs)[:, None]
    return [every.transpose((2, 0, 1, 3)) if batch_first else every, *(time_first(s[None]) for s in states)]


def _curves(call: Call) -> list[layers.Curve]:
    """A recurrent layer's activations. Each takes the next alpha and beta, if it has any."""
    usual = USUAL_ACTIVATIONS[call.node.op_type]
    names = [name.decode() for name in call.get("activations", [])][: len(usual)] or usual
    alphas, betas = (iter(call.get(f"activation_{each}", [])) for each in ("alpha", "beta"))

    def curve(name: str) -> layers.Curve:
        known = next((each for each in ACTIVATIONS if each.lower() == name.lower()), None)
        if known is None or len(names) < len(usual):
            raise Unsupported(f"the activations {names} are not supported")
        alpha = next(alphas, None) if known in TAKE_ALPHA else None
        beta = next(betas, None) if known == "HardSigmoid" else None
        node = onnx.helper.make_node(known, [], [], alpha=alpha, beta=beta)
        return lambda x: ACTIVATIONS[known](Call(node, [x], call.space, call.opset, on_truths=False))

    return list(map(curve, names))


def _cell(call: Call) -> Callable[..., Sequence[Tensor]]:
    kind = call.node.op_type
    if call.get("direction", "forward") != "forward":
        raise Unsupported(f"a {call.get('direction')} layer needs the future, so it cannot stream")
    curves = _curves(call)
    if call.get("clip") is not None or call.get("input_forget") or np.any(call.constant(7, "", 0)):
        raise Unsupported("clip, input_forget and peepholes are not supported")
    after_reset = bool(call.get("linear_before_reset"))
    if (
        kind == "GRU"
        and not after_reset
        and any("aten.gru" in note.value for note in call.node.metadata_props)
    ):
        raise Unsupported(
            "PyTorch's exporter wrote a GRU that nn.GRU does not compute (linear_before_reset=0); "
            "export with a newer PyTorch or dynamo=False, or give ndtc the module itself"
        )
    (weight,), (recurrent,) = call.constant(1), call.constant(2)
    bias, recurrent_bias = np.split(call.constant(3, "", np.zeros((1, 2 * len(weight))))[0], 2)

    def cell(x: Tensor, h: Tensor, *c: Tensor) -> Sequence[Tensor]:
        driven = linear(x, weight, bias)
        if kind == "GRU":
            return [layers.gru_cell(driven, h, recurrent, recurrent_bias, after_reset, *curves)]
        gates = driven + linear(h, recurrent, recurrent_bias)
        return layers.lstm_cell(gates, c[0], *curves) if c else [curves[0](gates)]

    return cell


PRODUCTS: dict[str, Operator] = {
    "MatMul": lambda call: _product(call, *call.inputs),
    "Gemm": _gemm,
    "Conv": _conv,
    "MaxPool": _pool("max"),
    "AveragePool": _pool("mean"),
    "GlobalMaxPool": lambda call: call.x.max(range(2, call.x.ndim), keepdims=True),
    "GlobalAveragePool": lambda call: call.x.mean(range(2, call.x.ndim), keepdims=True),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    **dict.fromkeys(RECURRENT, _recurrent),
}
