"""Loops, as Keras and TorchScript write them; other activations in recurrent layers; the newest opset."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_files import CHANNELS, COUNTS, streamed, written

from ndtc import NdtcError


def weights(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}


CELL = "a = MatMul(row, W)  b = MatMul(h, R)  c = Add(a, b)  next = Tanh(c)  shown = Identity(next)"
LOOP = f"""
    shape = Shape(x)  zero = Constant<value = int64 {{0}}>()  steps = Gather(shape, zero)
    yes = Constant<value = bool {{1}}>()
    last, every = Loop(steps, yes, h0) <body = body (int64 turn, bool go, float[1, 3] h)
        => (bool on, float[1, 3] next, float[1, 3] shown) {{ row = Gather(x, turn)  {CELL}  GOING }}>"""
SCAN = f"""last, every = Scan(h0, x) <num_scan_inputs = 1, body = body (float[1, 3] h, float[1, 5] row)
        => (float[1, 3] next, float[1, 3] shown) {{ {CELL} }}>"""


def looping(path, text, result="every", going="on = Identity(go)"):
    shape = "T, 1, 3" if result == "every" else "1, 3"
    graph = f"(float[T, 1, 5] x) => (float[{shape}] {result}) {{ {text.replace('GOING', going)} }}"
    return written(path / "loop.onnx", graph, **weights(W=(CHANNELS, 3), R=(3, 3), h0=(1, 3)))


def in_onnxruntime(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": COUNTS[:, None]})[0].reshape(len(COUNTS), -1)


@pytest.mark.parametrize("text", [LOOP, SCAN], ids=["Loop", "Scan"])
def test_a_loop_over_time_streams_from_all_its_states_or_its_last(tmp_path, text):
    wanted = in_onnxruntime(path := looping(tmp_path, text))
    np.testing.assert_allclose(streamed(path), wanted, atol=1e-5)
    np.testing.assert_allclose(streamed(looping(tmp_path, text, "last"), window="all"), wanted, atol=1e-5)


def test_a_loop_that_the_input_steers_is_refused(tmp_path):
    going = (
        "top = ReduceMax<keepdims = 0>(next)  low = Constant<value = float {-2}>()  on = Greater(top, low)"
    )
    with pytest.raises(NdtcError, match="follows the input"):
        streamed(looping(tmp_path, LOOP.replace("Loop(steps", 'Loop(""'), going=going))


@pytest.mark.parametrize(
    ("kind", "gates", "settings"),
    [
        ("LSTM", 4, 'activations = ["Sigmoid", "Relu", "Softsign"]'),
        ("LSTM", 4, 'activations = ["HardSigmoid", "Tanh", "Tanh"]'),
        ("GRU", 3, 'activations = ["Sigmoid", "LeakyRelu"], activation_alpha = [0.1]'),
        ("RNN", 1, 'activations = ["Elu"], activation_alpha = [0.5]'),
    ],
)
def test_a_recurrent_layer_may_have_other_activations(tmp_path, kind, gates, settings):
    graph = (
        f"(float[T, 1, 5] x) => (float[T, 1, 1, 3] y) {{ y = {kind}<hidden_size = 3, {settings}>(x, W, R) }}"
    )
    path = written(tmp_path / "m.onnx", graph, **weights(W=(1, 3 * gates, CHANNELS), R=(1, 3 * gates, 3)))
    np.testing.assert_allclose(streamed(path), in_onnxruntime(path), atol=1e-4)


def test_the_default_opset_of_the_installed_onnx_is_read(tmp_path):
    stored = weights(W=(CHANNELS, 2))
    graph = "(float[1, 5] x) => (float[1, 2] y) { a = MatMul(x, W)  y = Relu(a) }"
    model = onnx.load(written(tmp_path / "m.onnx", graph, **stored))
    onnx.save(onnx.helper.make_model(model.graph), tmp_path / "m.onnx")
    np.testing.assert_allclose(streamed(tmp_path / "m.onnx"), np.maximum(COUNTS @ stored["W"], 0), atol=1e-5)
