"""Stages that rest in some steps change no output, whatever the graph."""

import numpy as np
import pytest
from random_graphs import LAYERS, linear, random_inputs, window, with_extremes

from ndtc.backends.host import HostRunner
from ndtc.backends.mcu.emulated import FirmwareRunner
from ndtc.codegen import generate
from ndtc.graph import Builder, Interpreter
from ndtc.graph.rates import held, rates
from ndtc.machine.board import load_board
from ndtc.passes import fold
from ndtc.quantize import quantize


def strided(seed):
    """Random layers, between which every `stride`th value passes through windows that start anywhere."""
    rng = np.random.default_rng(seed)
    b = Builder("input")
    x, stride = (source := b.input(9)), 1
    for depth in range(rng.integers(1, 4)):
        b.layer = f"layer{depth}"
        x = LAYERS[rng.integers(len(LAYERS))](b, rng, x, int(rng.choice([3, 8, 13])))
        past = b.state(rng.normal(size=2 * stride * x.size) * rng.integers(2))
        b.update(past, b.slice(whole := b.concat([past, x]), x.size, whole.size))
        taps = np.arange(whole.size).reshape(-1, x.size)[::stride]
        x = b.apply("tanh", linear(b, rng, b.gather(whole, taps), 10))
        stride *= int(rng.choice([3, 4]))
    graph = b.graph(source, linear(b, rng, window(b, x, 2), 2))
    inputs = random_inputs(rng, 120, 9, rng.choice(["counts", "features"]))
    return held(graph, 2 * stride, int(rng.integers(9))), inputs, rng


@pytest.mark.parametrize("seed", range(4))
def test_the_firmware_gives_the_interpreters_bits_within_its_worst_case(seed):
    graph, inputs, rng = strided(seed)
    quantized = quantize(graph, fold(graph, 0.3), inputs, 0.9, compact=False).graph
    turns, inputs = rates(quantized), with_extremes(rng, inputs)
    assert any(turns.rests(node) for node in quantized.nodes if node.op.product)
    wanted, board = Interpreter(quantized).run(inputs), load_board(["cortex-m4", "rp2040"][seed % 2])
    assert HostRunner(quantized).run(inputs).outputs.tobytes() == wanted.tobytes()
    firmware = FirmwareRunner(generate(quantized, board.core), board)
    trace = firmware.run(inputs)
    assert trace.outputs.tobytes() == wanted.tobytes() and trace.cycles.max() <= firmware.worst_case()
