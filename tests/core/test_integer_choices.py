"""Which values export holds as integers. Without an FPU, each float operation costs as much as 15 others."""

import numpy as np
import pytest

from ndtc.graph import Builder, Interpreter, ops
from ndtc.metrics import r2
from ndtc.passes import fold
from ndtc.passes.compute_before_delaying import compute_before_delaying
from ndtc.quantize import quantize, saturation_points

CHANNELS = 12


def features(steps=900, seed=0):
    return np.random.default_rng(seed).normal(size=(steps, CHANNELS)).astype(np.float32)


def dense(b, x, outputs):
    b.layer = f"{x.size} to {outputs}"
    return b.linear(x, np.random.default_rng(0).normal(size=(outputs, x.size)) / x.size**0.5)


def leaky(b, x, decay, first=0.0):
    state = b.state(np.full(x.size, first))
    b.update(state, level := b.add(b.mul(state, decay), b.mul(x, 1 - decay)))
    return level


def exported(graph, inputs):
    return quantize(graph, fold(graph, 1.0), inputs, 0.999, compact=False).graph


@pytest.mark.parametrize(("outputs", "dtype"), [(1, "float32"), (2, "int32"), (4, "int32")])
def test_only_a_single_output_of_floats_is_not_worth_converting_them(outputs, dtype):
    b = Builder()
    x = b.input(CHANNELS)
    quantized = exported(b.graph(x, dense(b, x, outputs)), features())
    assert [node.dtype for node in quantized.nodes if node.op.product] == [dtype]


def test_membranes_on_features_are_integers_and_hold_whatever_the_layer_can_give():
    b = Builder()
    x = b.input(CHANNELS)
    graph = b.graph(x, leaky(b, layer := dense(b, x, 5), 0.9))
    quantized = exported(graph, features())
    assert {memory.dtype for memory in quantized.memories} == {"int32"}
    strongest = np.tile(3.9 * np.abs(features()[:600]).max() * np.sign(layer["weight"][0]), (99, 1))
    expected, actual = (Interpreter(each).run(np.float32(strongest)) for each in (graph, quantized))
    assert np.abs(actual - expected).max() < 0.02 * expected.max()


def test_a_variance_of_counts_stays_float_and_takes_no_other_state_with_it():
    b = Builder()
    x = b.input(CHANNELS)
    smoothed = leaky(b, x, 0.8)
    deviation = b.sub(smoothed, leaky(b, smoothed, 0.99, 0.7))
    spread = b.apply("sqrt", b.add(leaky(b, b.mul(deviation, deviation), 0.99, 0.1), 1e-3))
    graph = b.graph(x, leaky(b, dense(b, b.apply("div", deviation, spread), 5), 0.9))
    counts = np.random.default_rng(0).poisson(0.7, (1800, CHANNELS)).astype(np.uint8)
    quantized = exported(graph, counts[:900])
    assert sorted(memory.dtype for memory in quantized.memories) == ["float32", "int32", "int32", "int32"]
    assert r2(*(Interpreter(each).run(counts[900:]) for each in (graph, quantized))) > 0.999


def test_a_window_of_features_is_converted_once_and_waits_as_integers():
    b = Builder()
    x = b.input(CHANNELS)
    window = b.concat([b.delayed(x, lag) for lag in (3, 2, 1, 0)])
    quantized = exported(b.graph(x, b.relu(dense(b, window, 20))), features())
    assert {memory.dtype for memory in quantized.memories} == {"int32"}
    (conversion,) = (node for node in quantized.nodes if node.op is ops.TO_INT)
    assert conversion.size == CHANNELS and list(saturation_points(quantized).values()) == [conversion]


@pytest.mark.parametrize(("offset", "moved"), [(0.0, True), (1.0, False)])
def test_computing_before_delaying_keeps_every_bit_even_in_a_loop(offset, moved):
    b = Builder()
    x, lines = b.input(CHANNELS), [b.delay(CHANNELS, lag) for lag in (1, 2, 4)]
    window = b.gather(b.concat(lines), np.random.default_rng(0).permutation(3 * CHANNELS))
    result = b.add(x, dense(b, b.relu(b.add(b.mul(window, 0.3), offset)), CHANNELS))
    for line in lines:
        b.update(line, result)
    graph = b.graph(x, result)
    rewritten = compute_before_delaying(graph)
    assert all(node.size == CHANNELS for node in rewritten.nodes if node.op is ops.MAXIMUM) == moved
    assert Interpreter(rewritten).run(features()).tobytes() == Interpreter(graph).run(features()).tobytes()
