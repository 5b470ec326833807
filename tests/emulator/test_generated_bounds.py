"""No step of a generated decoder exceeds its worst case, whatever the model, input, build and memories."""

import itertools
import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from random_memories import retimed

from ndtc.backends.mcu.emulated import FirmwareRunner
from ndtc.build.image import STATE_SYMBOL
from ndtc.codegen import generate
from ndtc.emulator import Machine, worst_case
from ndtc.graph import Builder
from ndtc.machine.board import load_board
from ndtc.machine.core import cores, load_core
from ndtc.passes import fold
from ndtc.quantize import quantize

GCC = "arm-none-eabi-gcc"
KINDS = ("relu", "spiking", "gated", "pruned", "convolution", "window")
BUILDS = [(core, cc) for cc in (None, GCC) for core in cores()]


def random_graph(kind, inputs, random):
    b = Builder("hidden")
    x, units = b.input(inputs), int(random.integers(3, 40))

    def linear(source, outputs, kept=1.0):
        weight = random.normal(0.1, 1, (outputs, source.size)) * (
            random.random((outputs, source.size)) < kept
        )
        return b.linear(source, weight / source.size**0.5, random.normal(0, 0.1, outputs))

    match kind:
        case "relu":
            hidden = b.relu(linear(b.relu(linear(x, units)), units + 5))
        case "pruned":
            hidden = b.relu(linear(x, units + 30, kept=0.1))
        case "convolution":
            shape = (1, 4, inputs // 4)
            weight = random.normal(0, 0.5, (3, 1, 3, 3))
            hidden = b.relu(
                b.conv(b.slice(x, 0, 4 * shape[2]), weight, None, shape=shape, padding=(1, 1, 1, 1))
            )
        case "window":
            hidden = b.relu(linear(b.add(b.add(x, b.delayed(x, 1)), b.delayed(x, 2)), units))
        case "spiking":
            membrane = b.state(np.zeros(units))
            level = b.add(b.mul(membrane, 0.8), linear(x, units))
            hidden = b.apply("gt", level, 1)
            b.update(membrane, b.mul(level, b.sub(1, hidden)))
        case "gated":
            sent = b.state(np.zeros(units))
            value = b.mul(b.apply("sigmoid", linear(sent, units)), b.apply("tanh", linear(x, units)))
            hidden = b.mul(b.apply("gt", value, 0.2), value)
            b.update(sent, hidden)
    b.layer = "head"
    return b.graph(x, linear(hidden, 2))


def built(seed):
    random = np.random.default_rng(seed)
    core, cc = BUILDS[seed % len(BUILDS)]
    if cc and not shutil.which(cc):
        pytest.skip(f"needs {cc}")
    inputs, density = int(random.integers(16, 70)), random.choice([0.05, 0.2, 0.8])
    graph = random_graph(KINDS[(seed + seed // len(BUILDS)) % len(KINDS)], inputs, random)
    calibration = random.poisson(density, (400, inputs)).astype(np.uint8)
    quantized = quantize(graph, fold(graph, density), calibration, 0.99, compact=random.random() < 0.3).graph
    board = replace(load_board("cortex-m4"), core=load_core(core))
    active = random.random((60, inputs)) < np.linspace(0, 1.3, 60)[:, None]
    counts = np.concatenate([active * random.integers(1, top + 1, active.shape) for top in (1, 3, 255)])
    return FirmwareRunner(generate(quantized, board.core), board, cc=cc), counts.astype(np.uint8)


def longest_and_bound(runner, counts, regions):
    """The busiest steps run from empty caches too."""
    machine = Machine(runner.program, runner.board.core, regions)
    state, row, outputs = machine.address(STATE_SYMBOL), machine.allocate(256), machine.allocate(256)
    machine.call("decoder_reset", state)
    longest = 0
    for cold, step in itertools.product((True, False), counts):
        if cold and step.all():
            machine.empty_caches()
        machine.write(row, step.astype(runner.library.input_dtype).tobytes())
        longest = max(longest, machine.call("decoder_step", state, row, outputs))
    return longest, worst_case(runner.program, "decoder_step", runner.board.core, regions)


@pytest.mark.parametrize("seed", range(16))
def test_no_step_exceeds_the_worst_case(seed):
    runner, counts = built(seed)
    longest, bound = runner.run(counts).cycles.max(), runner.worst_case()
    assert longest <= bound <= 3 * longest
    random = np.random.default_rng(seed)
    for _ in range(2):
        longest, bound = longest_and_bound(runner, counts, retimed(runner.board.regions, random))
        assert longest <= bound
