"""Every kernel, at awkward sizes, against the interpreter. The cost model is taken out of the choice."""

import re

import capstone
import numpy as np
import pytest
from integer_layers import every_shape
from sweep_samples import sampled

from ndtc.backends.mcu.emulated import FirmwareRunner
from ndtc.build import cross
from ndtc.build.placement import code_memory
from ndtc.codegen import generate, products
from ndtc.codegen.code_memory import CodeMemory
from ndtc.codegen.kernels.thumb2.events import spikes_in_16_bits
from ndtc.graph import Builder, Interpreter
from ndtc.graph.bounds import whole_numbers
from ndtc.graph.spec import check_quantized
from ndtc.machine.board import load_board
from ndtc.quantize.filters import proved_bounds
from ndtc.quantize.lowering import Lowering
from ndtc.quantize.plan import Arithmetic, Plan, Precision
from ndtc.quantize.statistics import measure

BOARDS = ("cortex-m4", "mps2-an505", "stm32f405", "stm32u575")  # each gives the kernels another form
SHAPES = [(1, 1), (2, 3), (3, 6), (7, 2), (33, 5), (31, 9), (64, 16), (97, 17), (163, 4), (18, 77), (9, 139)]
# The largest weight, and the input's range.
LAYERS = {
    "8-bit on counts": (127, (0, 255)),
    "13-bit on counts": (4095, (0, 255)),
    "14-bit on spikes": (8191, (0, 1)),
    "16-bit on counts": (32767, (0, 255)),
    "8-bit on graded": (127, (-256, 255)),
    "16-bit on graded": (32767, (-256, 255)),
    "64-bit sums": (32767, (-32768, 32767)),
}


def tuned_for(name, graph):
    board = load_board(name)
    return FirmwareRunner(generate(graph, board.core, code=CodeMemory.of(code_memory(board))), board)


def check_without_r9(usual, inputs, expected):
    """The kernels have a second form, for builds that reserve a register."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross, "FLAGS", (*cross.FLAGS, "-ffixed-r9", "-O1"))
        firmware = FirmwareRunner(usual.library, usual.board)
    assert firmware.run(inputs).outputs.tobytes() == expected.tobytes()
    disassembler = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    for function in firmware.program.functions:
        if f"NDTC_ASSEMBLY({function.name}," in usual.library.files.get("decoder_kernels.h", ""):
            code = firmware.machine.view(function.start, function.end - function.start).tobytes()
            operands = " ".join(line[3] for line in disassembler.disasm_lite(code, 0))
            assert "pc" in operands and not re.search(r"\b(r9|sb)\b", operands), function.name


@pytest.mark.parametrize("layer", sampled(LAYERS, every=2))
def test_each_kernel_gives_the_interpreters_bits_within_the_worst_case(layer, monkeypatch):
    rng = np.random.default_rng(0)
    graph = every_shape(SHAPES, *LAYERS[layer], rng)
    check_quantized(graph)
    shape = (4, graph.input.size)
    blocks = [rng.random(shape) < density for density in (0, 0.02, 0.1, 0.5, 1)]
    blocks += [rng.poisson(0.2, shape), rng.integers(1, 4, shape), np.full(shape, 255)]
    inputs = np.concatenate(blocks).astype(np.uint8)
    expected = Interpreter(graph).run(inputs)
    used = set()
    for turn in range(9):

        def in_turn(site, kernels, turn=turn):
            kernels = list(kernels)
            return kernels[-1 - (2 * turn + site.inputs % 2) % len(kernels)]

        monkeypatch.setattr(products, "_cheapest", in_turn)
        firmware = tuned_for(BOARDS[turn % len(BOARDS)], graph)
        trace = firmware.run(inputs)
        assert trace.outputs.tobytes() == expected.tobytes(), turn
        assert turn % 4 or trace.cycles.max() <= firmware.worst_case()
        if turn % 3 == 1:
            check_without_r9(firmware, inputs, expected)
        used |= {stage.kernel for stage in firmware.library.stages}
    wanted = ["dense, int", "dense, pruned", "events, int", "events, pruned"]
    wanted += {"8-bit on graded": ["events, int8 in pairs"]}.get(layer, [])
    wanted += ["events, packed", "events, spikes in"] * (LAYERS[layer][0] < 32767 and "graded" not in layer)
    assert [kind for kind in wanted if not any(kernel.startswith(kind) for kernel in used)] == []


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("rest", "packed"), [(3510, 8), (3511, 7), (8191, 4)])
def test_a_pass_packs_as_many_spikes_as_a_rows_largest_weights_allow(sign, rest, packed):
    b = Builder()
    x, weight = b.input(40, "int32"), np.full((16, 40), sign * rest, np.int16)
    weight[:, 0] = sign * 8191
    attrs = {"bias": np.zeros(16, np.int32), "shift": 0, "scale": np.ones(16), "compact": False}
    sums = b.node("linear", [x], 16, "int32", weight=weight, density=0.3, ones=1.0, **attrs)
    graph = b.graph(x, b.apply("to_float", sums))
    firmware = FirmwareRunner(generate(graph, "cortex-m4"), load_board("cortex-m4"))
    inputs = np.tri(40, dtype=np.uint8)
    assert spikes_in_16_bits(weight) == packed
    assert any("packed" in stage.kernel for stage in firmware.library.stages)
    assert firmware.run(inputs).outputs.tobytes() == Interpreter(graph).run(inputs).tobytes()


def float_layers(rng):
    b, shapes = Builder(), [*SHAPES, (4, 23), (5, 24), (9, 46), (130, 1)]
    source, results = b.input(max(inputs for inputs, _ in shapes)), []
    for inputs, outputs in shapes:
        b.layer = f"{inputs} to {outputs}"
        weight, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((outputs, inputs), outputs))
        attrs = {
            "weight": weight,
            "bias": bias,
            "ordered": True,
            "density": 0.2,
            "ones": 0.9,
            "compact": False,
        }
        x = b.slice(source, source.size - inputs, source.size)
        results.append(b.node("linear", [x], outputs, "float32", **attrs))
    return b.graph(source, b.concat(results))


@pytest.mark.parametrize("kind", range(3), ids=["spikes", "events", "dense"])
def test_each_float_kernel_adds_in_the_interpreters_order(kind, monkeypatch):
    rng = np.random.default_rng(0)
    graph = float_layers(rng)
    shape = (4, graph.input.size)
    blocks = [(rng.random(shape) < density) * 1.0 for density in (0, 0.1, 1)]
    blocks += [rng.poisson(0.5, shape), rng.normal(size=shape) * blocks[1], rng.normal(size=shape)]
    inputs = np.concatenate(blocks).astype(np.float32)
    monkeypatch.setattr(products, "_cheapest", lambda site, kernels: list(kernels)[-1 - kind])
    firmware = FirmwareRunner(generate(graph, "cortex-m4"), load_board("cortex-m4"))
    trace = firmware.run(inputs)
    assert "vldmia" in firmware.library.files["decoder_kernels.h"]
    assert trace.outputs.tobytes() == Interpreter(graph).run(inputs).tobytes()
    assert trace.cycles.max() <= firmware.worst_case() <= 1.25 * trace.cycles.max()
    check_without_r9(firmware, inputs, trace.outputs)


CONVOLUTIONS = [
    {"shape": (3, 5, 7), "kernel": (3, 3), "out": 9, "padding": (1, 1, 1, 1)},
    {
        "shape": (2, 6, 5),
        "kernel": (2, 3),
        "out": 1,
        "padding": (3, 0, 0, 4),
        "stride": (2, 3),
        "dilation": (3, 2),
    },
    {"shape": (6, 1, 9), "kernel": (1, 4), "out": 6, "groups": 6},
    {"shape": (4, 3, 3), "kernel": (1, 1), "out": 6, "groups": 2, "padding": (0, 1, 0, 0)},
    {"shape": (6, 1, 5), "kernel": (1, 5), "out": 6, "groups": 2},
    {"shape": (41, 2, 2), "kernel": (2, 2), "out": 5},
]


@pytest.mark.parametrize("precision", [Precision.INT8, Precision.INT16, Precision.WIDE, Precision.FLOAT32])
@pytest.mark.parametrize("counts", [True, False], ids=["counts", "features"])
def test_each_convolution_kernel_gives_the_interpreters_bits(precision, counts, monkeypatch):
    rng, b = np.random.default_rng(0), Builder()
    source, results = b.input(164), []
    for index, geometry in enumerate(map(dict, CONVOLUTIONS)):
        b.layer = "слой" + "!" * index  # nothing of it can start a C name
        channels = geometry["shape"][0] // geometry.get("groups", 1)
        weight = rng.normal(size=(geometry.pop("out"), channels, *geometry.pop("kernel")))
        maps = b.slice(source, 0, int(np.prod(geometry["shape"])))
        results.append(b.conv(maps, weight, rng.normal(size=len(weight)), **geometry))
    graph = b.graph(source, b.concat(results))
    inputs = rng.poisson(0.7, (12, source.size))
    inputs = (
        inputs.astype(np.uint8) if counts else (inputs * rng.normal(size=inputs.shape)).astype(np.float32)
    )
    plan = Plan({node.layer: precision for node in results}, Arithmetic.PRECISE, compact=False)
    known = proved_bounds(graph, counts), whole_numbers(graph, counts)
    graph = Lowering(graph, plan, measure(graph, inputs, lambda _: None), *known).lowered()
    expected, used = Interpreter(graph).run(inputs), set()
    for turn in (0, 1, 2, -1):

        def in_turn(site, kernels, turn=turn):
            return kernels[min(turn, len(kernels) - 1)]

        monkeypatch.setattr(products, "_cheapest", in_turn)
        firmware = FirmwareRunner(generate(graph, "cortex-m4"), load_board("cortex-m4"))
        trace = firmware.run(inputs)
        assert trace.outputs.tobytes() == expected.tobytes(), turn
        assert turn != -1 or trace.cycles.max() <= firmware.worst_case()
        used |= {stage.kernel.partition(", convolution")[0] for stage in firmware.library.stages}
    assert {"dense", "events"} <= used
