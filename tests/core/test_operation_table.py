"""Each entry of the operation table, from its meaning through to C and ONNX."""

import pickle
import re
from pathlib import Path

import numpy as np
from onnx_stepping import run_onnx_steps

import ndtc
from ndtc.backends.host import HostRunner
from ndtc.graph import Builder, Interpreter, ops
from ndtc.graph.bounds import bounds
from ndtc.graph.spec import check_quantized
from ndtc.interchange import onnx_bytes
from ndtc.quantize import quantize

ROOT = Path(__file__).parents[2]
ON_FLOATS = [op for op in ops.OPERATIONS.values() if op.elementwise and "i" not in op.types]


def test_every_element_wise_entry_keeps_its_meaning_and_bounds_in_every_form():
    b = Builder()
    x = b.input(3)
    operands = [b.clip(b.slice(x, index, index + 1), 0.25, 3) for index in range(3)]
    results = [b.apply(op, *operands[: op.types.index(">")]) for op in ON_FLOATS]
    graph = b.graph(x, b.concat(results))
    inputs = np.random.default_rng(0).uniform(0, 3.2, (300, 3)).astype(np.float32)
    expected, known = Interpreter(graph).run(inputs), bounds(graph)
    for result, values in zip(results, expected.T, strict=True):
        assert known[result].low - 1e-5 <= values.min() <= values.max() <= known[result].high + 1e-5, result
    np.testing.assert_allclose(run_onnx_steps(onnx_bytes(graph), inputs), expected, atol=1e-5)

    quantized = quantize(graph, graph, inputs, 0.999, compact=False).graph
    check_quantized(quantized)
    reference = Interpreter(quantized).run(inputs)
    np.testing.assert_allclose(reference, expected, atol=3e-4)
    assert HostRunner(quantized).run(inputs).outputs.tobytes() == reference.tobytes()


def test_the_formula_for_asinh_keeps_its_digits_over_the_whole_range():
    b = Builder()
    x = b.input(1)
    sizes = np.r_[0, np.geomspace(1e-30, 1e30, 20001)]
    inputs = np.float32(np.r_[sizes, -sizes])[:, None]
    outputs = Interpreter(b.graph(x, ops.ASINH.formula(b.apply, x))).run(inputs)
    np.testing.assert_allclose(outputs, np.arcsinh(inputs.astype(float)), rtol=3e-6)


def test_a_model_with_asinh_reaches_firmware(tmp_path):
    from torch import manual_seed, nn
    from torch_checks import CALIB, UNSEEN, Model, stepped

    manual_seed(0)
    model = Model(
        lambda self, x: self.out(self.hidden((x / 2).asinh()).asinh()),
        hidden=nn.Linear(6, 16),
        out=nn.Linear(16, 2),
    )
    ndtc.export(model, CALIB).save(tmp_path / "model.ndtc")
    decoder = ndtc.load(tmp_path / "model.ndtc")
    reference = decoder.run(UNSEEN, target="reference")
    np.testing.assert_allclose(reference, stepped(model), atol=0.01)
    assert decoder.run(UNSEEN, target="cortex-m4").tobytes() == reference.tobytes()


def test_entries_survive_pickling():
    assert all(pickle.loads(pickle.dumps(op)) is op for op in ops.OPERATIONS.values())


def test_the_manual_shows_the_real_diff():
    section = (ROOT / "docs/contributing.md").read_text().split("## An operation\n")[1].split("\n## ")[0]
    files = re.findall(r"^\+\+\+ b/(.*)\n((?:[+ ].*\n)*)", section, re.MULTILINE)
    assert files
    for name, lines in files:
        assert {line[1:] for line in lines.splitlines()} <= set((ROOT / name).read_text().splitlines())
