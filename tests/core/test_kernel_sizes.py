"""One more input or output costs about its share, and a busy step no more than a dense product."""

import numpy as np
import pytest
from integer_layers import every_shape, halves

from ndtc.backends.mcu.emulated import FirmwareRunner
from ndtc.codegen import generate
from ndtc.graph import Builder, Interpreter
from ndtc.machine.board import load_board


def checked(graph, inputs):
    firmware = FirmwareRunner(generate(graph, "cortex-m4"), load_board("cortex-m4"))
    trace = firmware.run(inputs)
    assert trace.outputs.tobytes() == Interpreter(graph).run(inputs).tobytes()
    return firmware, trace


@pytest.mark.parametrize(
    ("shapes", "reach"),
    [([(4095, 16), (4096, 16), (4097, 16)], (0, 255)), ([(40, 512), (40, 513), (40, 515)], (0, 511))],
)
def test_no_size_is_a_cliff(shapes, reach):
    rng = np.random.default_rng(0)
    graph = every_shape(shapes, 127, reach, rng)
    firmware, trace = checked(graph, rng.poisson(0.2, (4, graph.input.size)).astype(np.uint8))
    cycles = [trace.stage_cycles[stage.function] for stage in firmware.library.stages if stage.method]
    assert max(cycles) < 1.15 * min(cycles)


@pytest.mark.parametrize("outputs", [18, 25])
def test_the_worst_case_of_sparse_counts_is_near_a_dense_product(outputs):
    rng = np.random.default_rng(outputs)
    graph = every_shape([(101, outputs)], 4095, (0, 255), rng)
    firing = rng.random((60, 101)) < np.linspace(0, 1, 60)[:, None]
    firmware, trace = checked(
        graph, (firing * rng.integers(1, [[256], [3]] * 30, firing.shape)).astype(np.uint8)
    )
    assert "add_all_columns" in firmware.library.files["decoder_kernels.h"]
    scanning, leaving = 4 * 32 * 20, 30 * outputs
    assert trace.cycles.max() <= firmware.worst_case() < scanning + 2.2 * 101 * outputs + leaving


def test_differences_of_counts_are_listed_a_word_at_a_time():
    b, rng = Builder(), np.random.default_rng(0)
    x, before = b.input(43, "int32"), b.delay(43, 2, "int32")
    b.update(before, x)
    attrs = {"bias": np.zeros(30, np.int32), "shift": 0, "scale": np.ones(30), "density": 0.1, "ones": 0.5}
    weight = rng.integers(-127, 128, (30, 43)).astype(np.int8)
    sums = b.node("linear", [b.sub(x, before)], 30, "int32", weight=weight, compact=False, **attrs)
    firmware, _ = checked(b.graph(x, b.concat(halves(b, sums))), rng.poisson(0.2, (40, 43)).astype(np.uint8))
    assert "ndtc_same_word" in firmware.library.files["decoder.c"]
