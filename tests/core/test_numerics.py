import ctypes

import numpy as np
import pytest
from random_graphs import random_decoder
from scipy.special import erf, expit

from ndtc import NdtcError
from ndtc.build.native import load_native
from ndtc.graph import Builder, Interpreter
from ndtc.graph.bounds import Interval
from ndtc.graph.spec import check_quantized
from ndtc.metrics import r2
from ndtc.passes import fold
from ndtc.quantize import float_functions, quantize, saturation_points
from ndtc.quantize.filters import proved_bounds
from ndtc.quantize.fixed_point import Fixed, FixedPoint
from ndtc.support.firmware_files import firmware_sources

RNG = np.random.default_rng(1)
CURVES = {"sigmoid": expit, "tanh": np.tanh, "erf": erf}


def applied(function, values):
    b = Builder()
    x = b.input(1)
    return Interpreter(b.graph(x, function(b, x))).run(values[:, None].astype(np.float32))[:, 0]


def quantized(graph, inputs, tolerance=0.999, compact=False):
    return quantize(graph, fold(graph, 0.3), inputs, tolerance, compact)


def perceptron(*sizes):
    b = Builder()
    x = h = b.input(sizes[0])
    for depth, size in enumerate(sizes[1:]):
        b.layer = f"fc{depth}"
        h = b.linear(b.relu(h) if depth else h, RNG.normal(size=(size, h.size)), RNG.normal(size=size))
    return b.graph(x, h)


@pytest.mark.parametrize("name", CURVES)
def test_activations_are_close_to_the_true_curves(name):
    x = np.float32(np.r_[np.linspace(-20, 20, 20001), 1e30, -1e30])
    true = CURVES[name](x.astype(float))
    assert np.abs(applied(float_functions.PRECISE[name], x) - true).max() < 1e-6
    assert np.abs(applied(lambda b, v: float_functions.from_table(b, name, v), x) - true).max() < 3e-4


def test_exp_and_log_keep_their_digits_over_the_whole_range():
    x = np.float32(np.linspace(-86, 87, 5001))
    np.testing.assert_allclose(applied(float_functions.PRECISE["exp"], x), np.exp(x.astype(float)), rtol=1e-6)
    y = np.exp(x)
    np.testing.assert_allclose(applied(float_functions.PRECISE["log"], y), np.log(y.astype(float)), atol=2e-5)


def test_rounding_matches_numpy():
    x = np.float32([-2.5, -1.5, -0.5, -0.2, 0, 0.5, 0.7, 1.5, 2.5, 8388607.5, 1e10, -1e10])
    assert np.array_equal(applied(float_functions.PRECISE["round"], x), np.rint(x))
    assert np.array_equal(applied(float_functions.PRECISE["floor"], x), np.floor(x))


@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
@pytest.mark.parametrize("fraction", [4, 16, 17])
def test_fixed_point_activations(name, fraction):
    def function(b, x):
        whole = b.apply("to_int", b.mul(x, 2.0**fraction), low=-(2**22), high=2**22)
        result = getattr(FixedPoint(b), name)(Fixed(whole, 2.0**-fraction, Interval(-(2**22), 2**22)))
        return b.mul(b.apply("to_float", result.node), result.scale)

    x = np.rint(np.linspace(-30, 30, 9001) * 2**fraction) / 2**fraction
    assert np.abs(applied(function, x) - CURVES[name](x)).max() < 1e-4


def test_the_portable_root_and_rounding_are_exact():
    source = """#include "ndtc_floats.h"
    void roots(float *x, int n) { for (int i = 0; i < n; i++) x[i] = ndtc_sqrt(x[i]); }
    void wholes(const float *x, int32_t *y, int n) { while (n--) y[n] = ndtc_to_int(x[n], -99, 77); }
    """
    headers = firmware_sources("ndtc_math.h", "ndtc_floats.h")
    library = load_native({"a.c": source, **headers}, ["-U__SSE__", "-U__aarch64__"])
    bits = np.r_[RNG.integers(0, 2**32, 200_000), RNG.integers(0, 2**23, 9_999), 0, 2**31, 0x7F800000]
    x = np.r_[bits.astype(np.uint32).view(np.float32), np.float32(np.arange(-220, 220) / 2)]
    roots, wholes = x.copy(), np.empty(len(x), np.int32)
    library.roots(roots.ctypes.data_as(ctypes.c_void_p), len(x))
    library.wholes(x.ctypes.data_as(ctypes.c_void_p), wholes.ctypes.data_as(ctypes.c_void_p), len(x))
    every = np.arange(0x3F800000, 0x40800000, dtype=np.uint32).view(np.float32)  # significand, from 1 to 4
    exact = np.sqrt(every)
    library.roots(every.ctypes.data_as(ctypes.c_void_p), len(every))
    assert np.array_equal(every, exact)
    with np.errstate(invalid="ignore"):
        assert np.array_equal(roots, np.sqrt(x), equal_nan=True)
        assert np.array_equal(wholes, applied(lambda b, v: b.apply("to_int", v, low=-99, high=77), x))


@pytest.mark.parametrize("seed", range(12))
def test_the_tolerance_holds_on_data_that_set_no_scale(seed):
    graph, inputs = random_decoder(seed, steps=600)
    result = quantized(graph, inputs, compact=seed % 3 == 0)
    expected, actual = (Interpreter(each).run(inputs)[400:] for each in (graph, result.graph))
    assert r2(expected, actual) >= 0.999 or np.allclose(expected, actual, rtol=1e-4)


def test_a_tighter_tolerance_widens_the_layers():
    graph, inputs = perceptron(40, 30, 30), RNG.normal(size=(600, 40)).astype(np.float32)
    found = [
        set(quantized(graph, inputs, tolerance).precision.values())
        for tolerance in (0.99, 0.99999, 1 - 1e-10)
    ]
    assert found[0] == {"int8"} and found[2] == {"float32"}
    assert all(precision.startswith("int16") for precision in found[1])


def test_a_tolerance_that_nothing_meets_is_refused():
    with pytest.raises(NdtcError, match="even in float32"):
        quantized(perceptron(40, 30, 2), RNG.normal(size=(99, 40)).astype(np.float32), tolerance=1)


def test_quantizing_does_not_shrink_the_signal():
    graph, inputs = perceptron(30, 200, 200, 200, 2), RNG.normal(size=(900, 30)).astype(np.float32)
    expected, actual = (
        Interpreter(each).run(inputs) for each in (graph, quantized(graph, inputs, 0.99).graph)
    )
    assert np.polyfit(expected[:, 0], actual[:, 0], 1)[0] == pytest.approx(1, abs=0.005)


def test_inputs_get_headroom_and_then_saturate_without_wrapping():
    b = Builder("sum")
    x = b.input(60)
    inputs = RNG.uniform(-1, 1, (300, 60)).astype(np.float32)
    graph = quantized(b.graph(x, b.linear(x, np.ones((2, 60)))), inputs).graph
    outputs = Interpreter(graph).run(np.float32([[1], [3], [100], [1e30]]) * np.ones(60, np.float32))[:, 0]
    np.testing.assert_allclose(outputs[:2], [60, 180], rtol=0.01)
    assert outputs[1] < outputs[2] == outputs[3]
    assert saturation_points(graph)["sum"].op == "to_int"


def test_features_of_very_different_sizes_stay_integer():
    sizes = 10.0 ** RNG.uniform(-4, 4, 50)
    b = Builder("fc")
    x = b.input(50)
    graph = b.graph(x, b.linear(x, RNG.normal(size=(8, 50)) / sizes))
    assert (
        quantized(graph, np.float32((RNG.normal(size=(600, 50)) + 100) * sizes))
        .precision["fc"]
        .startswith("int")
    )


def test_a_sum_that_could_overflow_is_found_from_the_weights():
    b = Builder("big")
    x = b.input(300, "int32")
    attrs = {"weight": np.full((1, 300), 32767, np.int16), "bias": np.zeros(1, np.int32), "scale": np.ones(1)}
    graph = b.graph(x, b.apply("to_float", b.node("linear", [x], 1, "int32", shift=0, **attrs)))
    with pytest.raises(NdtcError, match="'big' holds a sum that could overflow"):
        check_quantized(graph)


@pytest.mark.parametrize(("damping", "bounded"), [(0.6, True), (1.0, False)])
def test_a_two_pole_filter_is_bounded_if_it_is_stable(damping, bounded):
    b = Builder()
    x, level, slope = b.input(1), b.state([0]), b.state([0])
    b.update(slope, faster := b.add(b.mul(slope, damping), b.add(x, b.mul(level, -0.3))))
    b.update(level, moved := b.add(level, faster))
    graph = b.graph(x, moved)
    reach = proved_bounds(graph, counts=True)[level].magnitude
    response = Interpreter(graph).run(np.eye(300, 1))
    assert reach == (pytest.approx(255 * np.abs(response).sum(), rel=0.02) if bounded else np.inf)


def test_an_output_that_blows_up_stays_finite():
    b = Builder()
    x, state = b.input(1), b.state([0])
    b.update(state, grown := b.add(b.mul(state, 1.5), x))
    graph = quantized(b.graph(x, b.div(grown, b.add(x, 1))), RNG.random((30, 1), np.float32)).graph
    assert np.isfinite(Interpreter(graph).run(np.float32([[-1], [np.nan], *[[1]] * 400]))).all()


def test_a_state_that_turns_through_a_matrix_has_a_bound_that_the_worst_input_nears():
    b, turn = Builder(), 0.95 * np.array([[0.8, 0.6], [-0.6, 0.8]])
    x, state = b.input(2), b.state(np.zeros(2))
    b.update(state, total := b.add(b.linear(state, turn), b.sub(x, 127.5)))
    graph = b.graph(x, total)
    worst = np.stack([255 * (np.linalg.matrix_power(turn, age)[0] > 0) for age in reversed(range(300))])
    reached = Interpreter(graph).run(worst)[-1, 0]
    assert reached <= proved_bounds(graph, counts=True)[state].magnitude < 1.05 * reached


def test_a_softmax_from_the_table_is_close_never_negative_and_keeps_its_largest():
    b = Builder()
    x = b.input(4)
    grown = b.apply("exp", b.sub(x, b.reduce("max", x)))
    graph = b.graph(x, b.div(grown, b.reduce("sum", grown)))
    scores = (RNG.normal(size=(4000, 4)) * np.geomspace(1e-2, 50, 4000)[:, None]).astype(np.float32)
    result = quantize(graph, fold(graph, 1), RNG.permutation(scores), 0.999, False)
    actual = Interpreter(result.graph).run(scores)
    assert 1e-5 < np.abs(actual - Interpreter(graph).run(scores)).max() < 2e-3
    assert actual.min() == 0 and np.array_equal(actual.argmax(axis=1), scores.argmax(axis=1))
