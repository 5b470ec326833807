"""Every kernel for the Cortex-M0, at awkward sizes and at the ends of its sums, against the interpreter."""

import numpy as np
import pytest
from integer_layers import every_shape

from ndtc.backends.mcu.emulated import FirmwareRunner
from ndtc.codegen import generate, products
from ndtc.codegen.kernels.thumb1.packings import QUADS
from ndtc.codegen.tables import WITH_THUMB
from ndtc.graph import Builder, Interpreter
from ndtc.machine.board import load_board

SHAPES = [(1, 1), (2, 3), (3, 6), (7, 2), (33, 5), (31, 9), (64, 16), (47, 19), (259, 13)]
# The largest weight, and the input's range.
LAYERS = {
    "8-bit on counts": (127, (0, 255)),
    "8-bit on graded": (127, (-255, 254)),
    "14-bit on spikes": (8191, (0, 1)),
    "16-bit on graded": (4095, (0, 2000)),
    "64-bit sums": (32767, (-32768, 32767)),
}
TURNS = 2  # each gives every shape another kernel


def built(graph, turn, monkeypatch):
    """With the cost model taken out of the choice."""

    def in_turn(site, kernels):
        kernels = list(kernels)
        tuned = [kernel for kernel in kernels if kernel.condition == WITH_THUMB] or kernels[:1]
        if turn == 0 and site.outputs in (13, 19):
            tuned = [kernel for kernel in tuned if "packed" in kernel.detail] or tuned
        return tuned[(turn * len(tuned) // TURNS + SHAPES.index((site.inputs, site.outputs))) % len(tuned)]

    monkeypatch.setattr(products, "_cheapest", in_turn)
    return FirmwareRunner(generate(graph, "cortex-m0"), load_board("microbit"))


@pytest.mark.parametrize("layer", LAYERS)
def test_each_kernel_gives_the_interpreters_bits_within_the_worst_case(layer, monkeypatch):
    rng = np.random.default_rng(0)
    graph = every_shape(SHAPES, *LAYERS[layer], rng)
    shape = (4, graph.input.size)
    blocks = [rng.random(shape) < density for density in (0, 0.02, 0.1, 0.5, 1)]
    blocks += [rng.poisson(0.2, shape), rng.integers(0, 256, shape), np.full(shape, 255)]
    inputs = np.concatenate(blocks).astype(np.uint8)
    expected, used = Interpreter(graph).run(inputs), set()
    for turn in range(TURNS):
        firmware = built(graph, turn, monkeypatch)
        trace = firmware.run(inputs)
        assert trace.outputs.tobytes() == expected.tobytes(), turn
        assert turn or trace.cycles.max() <= firmware.worst_case() <= 1.3 * trace.cycles.max()
        used |= {stage.kernel for stage in firmware.library.stages}
    detail = QUADS.detail if "8-bit" in layer else "int16, 64-bit sums" if "64" in layer else "int16 in pairs"
    assert {f"dense, {detail}", f"events, {detail}"} <= used
    assert ("events, packed spikes, int16" in used) == ("graded" not in layer and "64" not in layer)


def awkward_floats(rng, shape):
    """Ordinary ones; short ones, whose sums tie and cancel; those that round up; those far apart in size."""
    kinds = [
        rng.normal(size=shape),
        rng.integers(-3, 4, shape) * 2.0 ** rng.choice([-24, -23, -1, 0, 0, 0], shape),
        rng.choice([-1, 1], shape) * (1 + rng.integers(-3, 4, shape) * 2.0 ** rng.choice([-12, -23], shape)),
        rng.choice([-1, 1], shape) * 2.0 ** rng.uniform(-50, 39.9, shape),
    ]
    return np.choose(np.arange(shape[0])[:, None] % len(kinds), kinds).astype(np.float32)


@pytest.mark.parametrize("spikes", [False, True])
def test_the_float_kernel_rounds_as_the_interpreter_does(spikes, monkeypatch):
    rng, b = np.random.default_rng(0), Builder()
    source, results = b.input(261), []
    for inputs, outputs in [(1, 8), (2, 40), (9, 40), (261, 4)]:
        b.layer, table = f"{inputs} to {outputs}", awkward_floats(rng, (outputs, inputs + 1))
        attrs = {"weight": table[:, 1:], "bias": table[:, 0] + 0, "ordered": True, "compact": False}
        x = b.slice(source, 0, inputs)
        results.append(b.node("linear", [x], outputs, "float32", density=0.5, ones=0.5, **attrs))
    graph, shape = b.graph(source, b.concat(results)), (60, source.size)
    blocks = [awkward_floats(rng, shape), awkward_floats(rng, shape) * (rng.random(shape) < 0.5)]
    blocks += [rng.poisson(0.7, shape), np.zeros((1, source.size))]
    blocks += [np.eye(source.size)[[0, -1]] * extreme + blocks[1][:2] for extreme in (1e-40, 1e-20, 1e20)]
    inputs = np.concatenate(blocks).astype(np.float32)
    inputs[-6:-2, 0] = 1e-40, 0, 1e-20, 0

    def chosen(site, kernels):
        return ([kernel for kernel in kernels if kernel.condition == WITH_THUMB] or kernels)[spikes]

    monkeypatch.setattr(products, "_cheapest", chosen)
    firmware = FirmwareRunner(generate(graph, "cortex-m0"), load_board("microbit"))
    trace = firmware.run(inputs)
    assert "float_row_9" in firmware.library.files["decoder_kernels.h"]
    assert trace.outputs.tobytes() == Interpreter(graph).run(inputs).tobytes()
    assert trace.cycles.max() <= firmware.worst_case()
