"""The check against the source: strict, yet not fooled by rounding."""

import numpy as np
import pytest

from ndtc.frontends.verify import first_difference, verify
from ndtc.graph import Builder, Interpreter
from ndtc.support.errors import NdtcError

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.uniform(0, 0.3, (8, 4)).astype(np.float32)
INPUTS = RANDOM.poisson(0.7, (400, 4)).astype(np.float32)


def spiking(threshold=1.0, compare="gt", weight=WEIGHT):
    """Neurons that never leak, so that one flipped spike shows for good."""
    b = Builder()
    x, stored = b.input(4), b.state(np.zeros(8))
    membrane = b.add(stored, b.linear(x, weight))
    b.update(stored, b.select(b.apply(compare, membrane, threshold), 0, membrane))
    return b.graph(x, membrane)


def outputs(graph):
    return Interpreter(graph).run(INPUTS)


def near_tie():
    """Thresholds that one neuron's first spike only just reaches, and the next floats below them."""
    membrane = outputs(spiking(1e9))[5, 3]
    thresholds = np.full(8, 1.0, np.float32)
    thresholds[3] = membrane
    lower = thresholds.copy()
    lower[3] = np.nextafter(membrane, np.float32(0))
    return thresholds, lower


def test_a_flip_at_a_threshold_is_rounding():
    thresholds, lower = near_tie()
    assert np.abs(outputs(spiking(thresholds)) - outputs(spiking(lower))).max() > 0.1
    verify(spiking(thresholds), INPUTS, outputs(spiking(lower)), "its source")


def test_a_difference_after_such_a_flip_is_still_found():
    thresholds, lower = near_tie()
    expected = outputs(spiking(lower))
    expected[300:, 3] += 0.01
    assert first_difference(spiking(thresholds), INPUTS, expected).step == 300


def test_a_slightly_wrong_threshold_or_weight_is_a_difference():
    assert first_difference(spiking(), INPUTS, outputs(spiking(1.003)))
    with pytest.raises(NdtcError, match=r"differs from its source \(at step"):
        verify(spiking(), INPUTS, outputs(spiking(weight=WEIGHT * 1.0005)), "its source")


def test_exact_ties_tell_greater_from_greater_or_equal():
    quarters = np.round(WEIGHT * 4) / 4
    assert first_difference(spiking(weight=quarters), INPUTS, outputs(spiking(1, "ge", quarters)))


def test_a_small_output_is_not_hidden_by_a_large_one():
    b = Builder()
    x = b.input(4)
    graph = b.graph(x, b.linear(x, [[1e6] * 4, [1e-6] * 4]))
    assert first_difference(graph, INPUTS, outputs(graph) * [1, 1.01]).output == 1


def test_cancellation_and_chaos_are_rounding():
    weight = RANDOM.normal(0, 1, (32, 32)).astype(np.float32)
    b = Builder()
    x, h = b.input(4), b.state(np.full(32, 0.1))
    b.update(h, b.apply("tanh", b.add(b.linear(h, weight), b.reduce("sum", b.mul(x, 0.01)))))
    graph = b.graph(x, h)
    expected = [np.full(32, np.float32(0.1), np.float64)]
    for row in INPUTS[:-1]:
        expected.append(np.tanh(weight @ expected[-1] + 0.01 * row.sum()))
    assert np.abs(outputs(graph) - expected).max() > 1
    assert first_difference(graph, INPUTS, np.array(expected)) is None
    assert first_difference(graph, INPUTS, np.array(expected) * 1.001)


def test_nan_in_the_graph_alone_is_a_difference():
    b = Builder()
    x = b.input(4)
    assert first_difference(b.graph(x, b.div(x, x)), INPUTS, np.ones_like(INPUTS))
