"""Whatever the graph and whatever precision is forced on it, all targets agree bit for bit."""

import numpy as np
import pytest
from random_graphs import random_decoder, with_extremes
from sweep_samples import sampled

from ndtc.backends.host import HostRunner
from ndtc.backends.mcu.emulated import FirmwareRunner
from ndtc.codegen import generate
from ndtc.graph import Interpreter
from ndtc.graph.bounds import bounds, whole_numbers
from ndtc.graph.spec import check, check_quantized
from ndtc.machine.board import load_board
from ndtc.passes import fold
from ndtc.quantize.filters import proved_bounds
from ndtc.quantize.lowering import Lowering
from ndtc.quantize.plan import Arithmetic, Plan, Precision
from ndtc.quantize.statistics import measure


def lowered_at_random(seed):
    graph, inputs = random_decoder(seed)
    rng = np.random.default_rng(seed)
    folded = fold(graph, 0.3)
    layers = [node.layer for node in folded.nodes if "weight" in node.attrs]
    plan = Plan(
        {layer: Precision(rng.choice(6, p=[0.3, 0.15, 0.1, 0.2, 0.15, 0.1])) for layer in layers},
        list(Arithmetic)[rng.choice(3, p=[0.6, 0.2, 0.2])],
        compact=rng.random() < 0.3,
    )
    counts = inputs.dtype == np.uint8
    seen = measure(folded, inputs, lambda _: None)
    quantized = Lowering(
        folded, plan, seen, proved_bounds(folded, counts), whole_numbers(folded, counts)
    ).lowered()
    return quantized, with_extremes(rng, inputs)


@pytest.mark.parametrize("seed", range(60))
def test_passes_keep_the_meaning(seed):
    graph, inputs = random_decoder(seed)
    folded = fold(graph, 0.3)
    check(folded)
    expected, actual = (Interpreter(each).run(inputs) for each in (graph, folded))
    close = np.abs(actual - expected) <= 1e-3 * (1 + np.abs(expected).max())
    assert close.mean() > 0.99  # rounding can move a value across a threshold


@pytest.mark.parametrize("seed", range(60))
def test_bounds_hold_every_value(seed):
    quantized, inputs = lowered_at_random(seed)
    known = bounds(quantized)
    for values in Interpreter(quantized).blocks(inputs):
        for node, (low, high) in known.items():
            if np.isfinite([low, high]).all():
                slack = 1e-5 * max(-low, high) if node.dtype == "float32" else 0
                assert low - slack <= values[node].min() and values[node].max() <= high + slack, node


@pytest.mark.parametrize("seed", sampled(range(40), every=2))
def test_every_target_gives_the_same_finite_bits(seed):
    quantized, inputs = lowered_at_random(seed)
    check_quantized(quantized)
    expected = Interpreter(quantized).run(inputs)
    assert np.isfinite(expected).all()
    assert HostRunner(quantized).run(inputs).outputs.tobytes() == expected.tobytes()
    firmware = FirmwareRunner(generate(quantized, "cortex-m4"), load_board("cortex-m4"))
    assert firmware.run(inputs).outputs.tobytes() == expected.tobytes()


@pytest.mark.parametrize("seed", range(20))
def test_steps_and_blocks_equal_one_run(seed):
    quantized, inputs = lowered_at_random(seed)
    expected = Interpreter(quantized).run(inputs)
    interpreter = Interpreter(quantized)
    pieces = [*(interpreter.step(row)[None] for row in inputs[:9]), interpreter.run(inputs[9:50])]
    assert np.concatenate([*pieces, interpreter.run(inputs[50:])]).tobytes() == expected.tobytes()


@pytest.mark.parametrize("seed", range(20))
def test_lanes_give_the_bits_of_separate_runs(seed):
    quantized, inputs = lowered_at_random(seed)
    recordings = [inputs, inputs[::-1], np.roll(inputs, 7, axis=0)]
    interpreter, halves = Interpreter(quantized, 3), np.array_split(np.stack(recordings, axis=1), 2)
    together = np.concatenate([interpreter.run(half) for half in halves])
    for lane, recording in enumerate(recordings):
        assert together[:, lane].tobytes() == Interpreter(quantized).run(recording).tobytes()
