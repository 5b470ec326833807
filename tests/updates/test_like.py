"""`--updatable` and `--like`: other weights give the same code, or a refusal that names the layer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from updatable_decoders import CHANNELS, counts_of, decoder_of, model_of

import ndtc
from ndtc.cli import cli
from ndtc.codegen import generate
from ndtc.graph.spec import check_quantized
from ndtc.metrics import r2
from ndtc.passes.patterns import with_attributes

pytestmark = pytest.mark.filterwarnings("ignore:layer .* silent in the calibration")


@pytest.mark.parametrize("kind", ["gru", "window", "egru"])
def test_another_day_changes_only_the_weights_and_agrees_with_its_model(kind):
    old, new = decoder_of(kind, 0), decoder_of(kind, 1)
    for core in ("cortex-m4", "cortex-m0"):
        before, after = (generate(each.quantized, core) for each in (old, new))
        assert [name for name in before.files if before.files[name] != after.files[name]] == [
            "decoder_weights.h"
        ]
        assert len(before.block) == len(after.block)
    counts = counts_of(1, 900)
    assert r2(new.run(counts, "float"), new.run(counts, "reference")) > 0.99
    assert new.provenance["settings"]["tolerance"] == 0.99


def test_a_dead_channel_that_a_z_score_magnifies_is_reported():
    with pytest.warns(UserWarning, match="'cell.weight_ih' has weights up to .* inputs that are silent"):
        ndtc.export(model_of("gru", 1), counts_of(1), like=decoder_of("gru", 0))


def test_what_does_not_fit_is_refused_by_its_layer():
    old, counts = decoder_of("window", 0), counts_of(0)
    large, wider, unstable = (model_of("window", 0) for _ in range(3))
    with torch.no_grad():
        large.layers[2].weight.mul_(1000)
        unstable.decay.fill_(1.001)
    wider.layers[0], wider.layers[2] = nn.Linear(CHANNELS, 10), nn.Linear(10, 2)
    for model, reason in [
        (large, "room for"),
        (unstable, "no bound holds|decay outside"),
        (wider, "'layers.0' has a linear of 21 to 10 values where the code has a linear of 21 to 9"),
    ]:
        with pytest.raises(ndtc.NdtcError, match=f"does not fit the code of the old decoder: .*({reason})"):
            ndtc.export(model, counts, like=old)
    with pytest.raises(ndtc.NdtcError, match=r"to 0.9999999999, layer 'layers.\d' needs"):
        ndtc.export(model_of("window", 0), counts, like=old, tolerance=1 - 1e-10)


def test_options_that_contradict_the_old_decoder_are_refused():
    old, model, counts = decoder_of("window", 0), model_of("window", 0), counts_of(0)
    fixed = replace(old, quantized=old.folded)
    for options, message in [
        ({"like": fixed}, "has its weights in its code"),
        ({"updatable": True, "max_loss": 0.01}, "--max-loss shapes the code"),
        ({"like": old, "optimize": "size"}, "is for --optimize speed"),
        ({"like": replace(old, bin_s=0.02), "bin_s": 0.05}, "bins of 0.05 s"),
    ]:
        with pytest.raises(ndtc.NdtcError, match=message):
            ndtc.export(model, counts, **options)
    with pytest.raises(ndtc.NdtcError, match="takes spike counts"):
        ndtc.export(model, counts + 0.5, like=old)


def test_the_command_takes_another_kind_of_model_file(tmp_path):
    from onnx import TensorProto, helper, numpy_helper, save

    np.save(tmp_path / "day.npy", counts_of(0))
    for day, options in enumerate([["--updatable"], ["--like", tmp_path / "0.ndtc"]]):
        weight = np.random.default_rng(day).normal(size=(CHANNELS, 2)).astype(np.float32)
        x, y = (
            helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, s])
            for n, s in [("x", CHANNELS), ("y", 2)]
        )
        node = helper.make_node("MatMul", ["x", "w"], ["y"], name=f"MatMul_{day}")
        graph = helper.make_graph([node], "day", [x], [y], [numpy_helper.from_array(weight, "w")])
        save(
            helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]),
            tmp_path / "m.onnx",
        )
        arguments = [
            tmp_path / "m.onnx",
            "--calib",
            tmp_path / "day.npy",
            "-o",
            tmp_path / f"{day}.ndtc",
            *options,
        ]
        assert "ndtc update can replace" in CliRunner().invoke(cli, ["export", *map(str, arguments)]).output
    old, new = (generate(ndtc.load(tmp_path / f"{day}.ndtc").quantized, "host") for day in range(2))
    assert old.files["decoder.c"] == new.files["decoder.c"]
    assert old.block != new.block


def test_a_file_whose_weights_outgrow_their_room_is_refused():
    graph = decoder_of("gru", 0).quantized
    narrowed = graph.rewrite(lambda node, _: with_attributes(node, room=(-1, 1)) if node.op.product else None)
    with pytest.raises(ndtc.NdtcError, match="beyond the room"):
        check_quantized(narrowed)
