"""Convolutions of random geometry, and products of two activations, against the interpreter."""

import numpy as np
import pytest
from integer_layers import halves

from ndtc.backends.mcu.emulated import FirmwareRunner
from ndtc.build import cross
from ndtc.codegen import generate, products
from ndtc.codegen.code_memory import QUICK, CodeMemory
from ndtc.graph import Builder, Interpreter, ops
from ndtc.graph.operations import conv_output_shape
from ndtc.machine.board import load_board


def random_convolution(b, source, rng, shift):
    groups, kernel, dilation = rng.integers(1, 4), rng.integers(1, 5, 2), rng.integers(1, 3, 2)
    channels, beyond = rng.integers(1, 6), rng.integers(0, 7, 2)
    shape = (groups * channels, *(dilation * (kernel - 1) + 1 + beyond))
    padding = rng.integers(0, 3, 4) * rng.integers(2)
    geometry = {"shape": shape, "stride": rng.integers(1, 4, 2), "padding": padding, "dilation": dilation}
    attrs = {name: tuple(map(int, sizes)) for name, sizes in geometry.items()}
    weight = rng.integers(-32767, 32768, (groups * rng.integers(1, 9), channels, *kernel)).astype(np.int16)
    attrs |= {
        "weight": weight,
        "bias": rng.integers(-999, 999, len(weight)).astype(np.int64 if shift else np.int32),
    }
    x, size = b.slice(source, 1, 1 + np.prod(shape)), int(np.prod(conv_output_shape(attrs)))
    if shift:
        x = b.apply("requantize", b.mul(x, rng.choice([-129, 129], x.size)), shift=0, low=-32768, high=32767)
    activity = {"density": 1.0, "ones": 0.0, "compact": False}
    return halves(
        b,
        b.node(
            ops.CONV,
            [x],
            size,
            "int32",
            groups=int(groups),
            shift=shift,
            scale=np.ones(size),
            **attrs,
            **activity,
        ),
    )


@pytest.mark.parametrize(("shift", "flags"), [(0, ()), (7, ()), (0, ("-ffixed-r9", "-mno-unaligned-access"))])
def test_a_convolution_gives_the_interpreters_bits_however_its_values_are_paired(
    shift, flags, monkeypatch, seed=0
):
    rng, b = np.random.default_rng([seed, shift, len(flags)]), Builder()
    source = b.input(2600, "int32")
    graph = b.graph(
        source, b.concat([half for _ in range(9) for half in random_convolution(b, source, rng, shift)])
    )

    def in_turn(site, kernels):
        tiled = [kernel for kernel in kernels if "in tiles" in kernel.detail] or kernels
        return tiled[site.outputs % len(tiled)]

    monkeypatch.setattr(products, "_cheapest", in_turn)
    monkeypatch.setattr(cross, "FLAGS", (*cross.FLAGS, *flags))
    code = CodeMemory(byte_cycles=1, loop_bytes=200) if flags else QUICK  # which makes it loop over channels
    firmware = FirmwareRunner(generate(graph, "cortex-m4", code=code), load_board("cortex-m4"))
    inputs = rng.integers(0, 256, (3, source.size), np.uint8)
    trace = firmware.run(inputs)
    assert all("in tiles" in stage.kernel for stage in firmware.library.stages if stage.method)
    assert trace.outputs.tobytes() == Interpreter(graph).run(inputs).tobytes()
    assert trace.cycles.max() <= firmware.worst_case()


@pytest.mark.parametrize(("rows", "length", "columns"), [(5, 7, 13), (1, 9, 4), (6, 2, 1)])
def test_a_product_of_two_activations_stores_none_of_its_terms(rows, length, columns):
    b, rng = Builder(), np.random.default_rng(0)
    source = b.input((rows + columns) * length)
    row, term, column = np.indices((rows, length, columns))
    left = b.mul(b.gather(source, row * length + term), 0.3)
    keys = [b.gather(source, (rows + column[:, k]) * length + k) for k in range(length)]
    right = b.gather(b.concat(keys), (term * rows + row) * columns + column)
    shape = (rows, length, columns)
    graph = b.graph(
        source, b.node(ops.REDUCE, [b.mul(left, right)], rows * columns, "float32", kind="sum", shape=shape)
    )
    firmware = FirmwareRunner(generate(graph, "cortex-m4"), load_board("cortex-m4"))
    inputs = rng.normal(size=(5, source.size)).astype(np.float32)
    trace = firmware.run(inputs)
    assert trace.outputs.tobytes() == Interpreter(graph).run(inputs).tobytes()
    assert "dots" in [stage.kernel for stage in firmware.library.stages]
    assert (
        trace.cycles.max()
        <= firmware.worst_case()
        <= 100 + 4 * row.size + 12 * (source.size + rows * columns)
    )
