"""What a reviewer reads in the generated C is there, and true."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from board_decoders import case
from torch import nn

import ndtc
from ndtc.backends.host import HostRunner
from ndtc.codegen import generate
from ndtc.graph import Builder, Interpreter
from ndtc.graph.bounds import Interval
from ndtc.quantize import float_functions
from ndtc.quantize.curves import CURVES
from ndtc.quantize.fixed_point import Fixed, FixedPoint

MANUAL = Path(__file__).parents[2] / "docs" / "c-library.md"
MOST_FINDINGS = 36


def check_call(graph, function, inputs):
    text = generate(graph, "host").files["decoder.c"]
    assert f"{function}(" in text and "curve" not in text
    expected = Interpreter(graph).run(inputs)
    actual = HostRunner(graph).run(inputs).outputs
    assert np.array_equal(actual.view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("name", [*float_functions.PRECISE, *(f"{name}_table" for name in CURVES), "finite"])
def test_each_float_activation_is_a_call_with_the_graphs_bits(name):
    b, rng = Builder(), np.random.default_rng(0)
    source = b.input(4)
    x = float_functions.finite(b, source)
    if name.endswith("_table"):
        x = float_functions.from_table(b, name.removesuffix("_table"), x)
    elif name != "finite":
        x = float_functions.PRECISE[name](b, x)
    any_bits = rng.integers(0, 2**32, 40_000).astype(np.uint32).view(np.float32)
    values = np.r_[any_bits, np.float32([*rng.normal(0, 4, 40_000), *np.arange(-400, 399) / 4, -0.0])]
    check_call(b.graph(source, x), f"ndtc_{name}", values.reshape(-1, 4))


@pytest.mark.parametrize("fraction", [2, 6, 20])
@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
def test_each_fixed_point_activation_is_a_call_with_the_graphs_bits(name, fraction):
    b = Builder()
    source = b.input(4)
    whole = b.apply("to_int", b.mul(source, 2.0**fraction), low=-(2**22), high=2**22)
    result = getattr(FixedPoint(b), name)(Fixed(whole, 2.0**-fraction, Interval(-(2**22), 2**22)))
    inputs = np.linspace(-20, 20, 40_000, dtype=np.float32).reshape(-1, 4)
    check_call(b.graph(source, b.apply("to_float", result.node)), f"ndtc_{name}_fixed", inputs)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(12, 9), nn.Linear(9, 2)
        self.register_buffer("hidden", torch.zeros(1, 9))

    def forward(self, x):
        self.hidden = self.cell(x, self.hidden)
        return self.head(self.hidden * (self.hidden > 0.25))


@torch.no_grad()
def test_values_have_the_models_names_and_their_true_scales(counts, tmp_path):
    torch.manual_seed(0)
    model = Gated()
    ndtc.export(model, counts, tolerance=0.99).save(tmp_path / "d.ndtc")
    graph = ndtc.load(tmp_path / "d.ndtc").quantized
    files = generate(graph, "cortex-m4").files
    assert re.search(r"cell_sigmoid =\s+ndtc_sigmoid_fixed\(.*; /\* scale 2\^-30 \*/", files["decoder.c"])
    assert re.search(r"cell_threshold = \d+; /\* 0.25 at scale", files["decoder.c"])
    assert not re.search(r"\w [-+*] \d{4}", files["decoder.c"]), "a constant has no name"

    for row in torch.from_numpy(counts[:20]).float().split(1):
        model(row)
    stated = re.search(r"int32_t cell_state\[9\]; /\* scale 2\^(-\d+) \*/", files["decoder.h"])
    (values,), hidden = Interpreter(graph).blocks(counts[:21]), model.hidden.numpy()[0]
    (state,) = graph.memories
    assert np.abs(values[state][-1] * 2.0 ** int(stated[1]) - hidden).max() < 0.05 < np.abs(hidden).max()


def test_the_manual_lists_each_misra_rule_that_the_demo_departs_from(tmp_path):
    case("demo").decoder.deploy(tmp_path, "cortex-m4")
    command = ["cppcheck", "--addon=misra", "--quiet", "-DNDTC_PLAIN_C", "--template={id}", "."]
    findings = subprocess.run(
        command, cwd=tmp_path / "library", capture_output=True, text=True
    ).stderr.split()
    listed = re.findall(r"^\| (\d+\.\d+) \|", MANUAL.read_text(), re.MULTILINE)
    assert set(findings) == {f"misra-c2012-{rule}" for rule in listed}
    assert len(findings) <= MOST_FINDINGS
