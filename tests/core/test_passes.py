"""What the passes find. That they keep a graph's meaning is tested on random graphs."""

from collections import Counter

import numpy as np
import pytest
from random_graphs import window

from ndtc.graph import Builder, Interpreter
from ndtc.passes import fold

RNG = np.random.default_rng(0)


def folded_ops(graph, density=0.1):
    folded = fold(graph, density)
    inputs = RNG.poisson(0.5, (60, graph.input.size))
    np.testing.assert_allclose(Interpreter(folded).run(inputs), Interpreter(graph).run(inputs), atol=1e-4)
    return Counter(node.op for node in folded.nodes), folded


def linear(b, x, size):
    return b.linear(x, RNG.normal(size=(size, x.size)), RNG.normal(size=size))


def test_a_summed_window_becomes_a_sliding_sum():
    b = Builder()
    x = b.input(6)
    ops, _ = folded_ops(b.graph(x, linear(b, b.reduce("sum", window(b, x, 20), (1, 20, 6)), 2)))
    assert ops == {"input": 1, "window_sum": 1, "linear": 1}


def test_a_queue_of_states_that_is_added_up_becomes_a_sliding_sum():
    b = Builder()
    x = total = newest = b.input(3)
    for _ in range(5):
        state = b.state(np.zeros(3))
        b.update(state, newest)
        newest, total = state, b.add(state, total)
    assert folded_ops(b.graph(x, total))[0] == {"input": 1, "window_sum": 1}


@pytest.mark.parametrize("length", [2, 3, 10])
def test_a_wiener_filter_multiplies_the_newest_bin_alone(length):
    b = Builder()
    x = b.input(40)
    shuffled = b.gather(window(b, x, length), np.r_[RNG.permutation(40 * length), 3, 3])
    ops, folded = folded_ops(b.graph(x, linear(b, shuffled, 3)))
    assert [node["weight"].shape for node in folded.nodes if node.op == "linear"] == [(3 * length, 40)]
    assert "delay" not in ops


def test_a_kalman_filters_innovation_is_never_computed():
    b = Builder()
    z, x = b.input(40), b.state(np.ones(3))
    predicted = b.mul(linear(b, x, 3), [0.1, 0.2, 0.1])
    innovation = b.sub(b.sub(z, RNG.random(40)), linear(b, predicted, 40))
    b.update(x, corrected := b.add(predicted, b.mul(linear(b, innovation, 3), 0.01)))
    _, folded = folded_ops(b.graph(z, corrected))
    assert {node["weight"].shape for node in folded.nodes if node.op == "linear"} == {(3, 3), (3, 40)}


def test_a_wide_layer_keeps_its_window():
    b = Builder()
    x = b.input(8)
    assert folded_ops(b.graph(x, linear(b, window(b, x, 5), 30)))[0]["delay"] == 4


def test_a_filter_reads_taps_and_copies_no_window():
    b = Builder()
    x = b.input(4)
    weighted = b.mul(window(b, x, 6), np.repeat(RNG.random(6), 4))
    ops, _ = folded_ops(b.graph(x, b.reduce("sum", weighted, (1, 6, 4))))
    assert ops["delay"] == 5 and not ops.keys() & {"state", "concat", "reduce"}


def test_a_state_that_goes_round_in_a_circle_is_no_delay_line():
    b = Builder()
    x, ring = b.input(3), b.state([0, 1, 0])
    b.update(ring, b.gather(ring, [1, 2, 0]))
    assert folded_ops(b.graph(x, b.mul(x, ring)))[0]["state"] == 1


def test_batch_norms_fold_on_either_side_of_a_relu():
    b = Builder()
    x = b.input(9)
    h = b.relu(b.add(b.mul(linear(b, x, 70), RNG.random(70)), RNG.random(70)))
    ops, _ = folded_ops(b.graph(x, linear(b, b.div(b.sub(h, RNG.random(70)), 1 + RNG.random(70)), 2)))
    assert ops == {"input": 1, "linear": 2, "maximum": 1, "const": 1}


@pytest.mark.parametrize(("outputs", "density", "products"), [(6, 0.15, 1), (6, 1.0, 2), (60, 0.15, 2)])
def test_linear_maps_fold_only_where_that_is_cheaper(outputs, density, products):
    b = Builder()
    x = b.input(96)
    assert folded_ops(b.graph(x, linear(b, linear(b, x, 4), outputs)), density)[0]["linear"] == products


def test_a_late_reset_compares_once_and_multiplies_by_no_spike():
    b = Builder()
    x, membrane = b.input(5), b.state(np.zeros(5))
    kept = b.mul(b.sub(1, b.apply("gt", membrane, 1)), membrane)
    b.update(membrane, voltage := b.add(b.mul(kept, 0.9), x))
    ops, _ = folded_ops(b.graph(x, b.apply("gt", b.sub(voltage, 1), 0)))
    assert (ops["gt"], ops["mul"], ops["sub"]) == (1, 1, 0)


@pytest.mark.parametrize(("threshold", "units"), [(False, 2), (True, 3)])
def test_a_faint_unit_goes_unless_a_threshold_magnifies_it(threshold, units):
    b = Builder()
    x = b.input(3)
    h = b.linear(x, np.diag([1, 1, 1e-9]))
    _, folded = folded_ops(b.graph(x, linear(b, b.apply("gt", h, 0) if threshold else b.relu(h), 1)))
    assert folded.output.inputs[0].size == units


def test_a_grouped_convolution_over_the_last_bins_keeps_sums_instead_of_a_window():
    b = Builder()
    x = b.input(96)
    by_channel = b.gather(window(b, x, 5), np.arange(480).reshape(5, 96).T)
    maps = b.conv(by_channel, RNG.normal(size=(9, 32, 1, 5)), np.ones(9), shape=(96, 1, 5), groups=3)
    ops, folded = folded_ops(b.graph(x, maps))
    assert (ops["conv"], ops["delay"], [memory.size for memory in folded.memories]) == (1, 0, [4 * 9])
