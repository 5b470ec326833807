"""Side inputs: from a recording's named arrays, through every target, to a call of their own in C."""

import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from onnx_files import exported
from torch import nn

import ndtc
from ndtc.cli import cli

RANDOM = np.random.default_rng(0)
DAY = {"counts": RANDOM.poisson(0.8, (200, 6)), "pos": RANDOM.normal(size=(200, 2)), "bin_s": 0.02}
DAY["vel"] = DAY["counts"][:, :2] - DAY["pos"]
X, CURSOR = (torch.tensor(DAY[name]).float()[None] for name in ("counts", "pos"))
PROGRAM = """#include <stdio.h>
#include "decoder_selftest.h"
int main(void) {
    static decoder_state state;
    const uint8_t counts[DECODER_INPUTS] = {1, 0, 2, 0, 3, 1};
    const float cursor[2] = {0.5f, -1.0f};
    float y[3][DECODER_OUTPUTS];
    if (decoder_selftest(&state)) return 1;
    decoder_step(&state, counts, y[0]);
    decoder_set_cursor(&state, cursor);
    decoder_step(&state, counts, y[1]);
    decoder_step(&state, counts, y[2]);
    return fwrite(y, sizeof y, 1, stdout) != 1;
}"""


class Refit(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.out = nn.GRU(8, 5, batch_first=True), nn.Linear(5, 2)

    def forward(self, x, cursor):
        return self.out(self.gru(torch.cat([x, cursor.tanh()], -1))[0])


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    path = tmp_path_factory.mktemp("side") / "d.ndtc"
    ndtc.export(Refit(), DAY, side={"cursor": "pos"}).save(path)
    return ndtc.load(path)


def test_a_module_and_its_onnx_file_take_the_array(decoder, tmp_path):
    wanted = Refit()(X, CURSOR)[0].detach()
    np.testing.assert_allclose(decoder.run(DAY, "float"), wanted, atol=1e-5)
    assert "cursor=<a side input of 2>), where x of shape (1, T, 6)" in decoder.provenance["call"]
    file = exported(tmp_path / "m.onnx", Refit(), X[:, :12], CURSOR[:, :12], input_names=["x", "pos"])
    np.testing.assert_allclose(ndtc.export(file, DAY, side=["pos"]).run(DAY, "float"), wanted, atol=1e-5)


def test_the_commands_read_it_from_the_file(decoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("day", **DAY)
    decoder.save("d.ndtc")
    profile = decoder.profile("day.npz")
    assert profile["bit_exact"] and profile["task"]["behaviour"] == "vel"
    assert profile.step_cycles.max() < profile["cycles"]["worst_case"]
    for command in (
        "evaluate d.ndtc --input day.npz",
        "check d.ndtc --input day.npz --record",
        "inspect d.ndtc",
    ):
        result = CliRunner().invoke(cli, command.split())
        assert result.exit_code == 0, result.output


def test_it_holds_until_it_is_set_again_in_python_and_in_c(decoder, tmp_path):
    gaps = np.array([[np.nan, np.nan], [0.5, -1], [np.nan, np.nan]])
    wanted = decoder.run({"counts": [[1, 0, 2, 0, 3, 1]] * 3, "pos": gaps, "bin_s": 0.02}, "reference")
    with decoder.stream("host") as stream:
        first = stream.step([1, 0, 2, 0, 3, 1])
        stream.set(cursor=[0.5, -1])
        assert np.array_equal([first, *(stream.step([1, 0, 2, 0, 3, 1]) for _ in range(2))], wanted)
        with pytest.raises(ndtc.NdtcError, match="takes 2 for cursor"):
            stream.set(cursor=[1])
    decoder.deploy(tmp_path, "host")
    (tmp_path / "main.c").write_text(PROGRAM)
    sources = ["main.c", *tmp_path.glob("library/*.c")]
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Ilibrary"]
    subprocess.run(["gcc", *flags, *sources], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == wanted.tobytes()


def test_what_lacks_it_is_refused(decoder):
    with pytest.raises(ndtc.NdtcError, match="side input 'pos' is needed"):
        decoder.run(DAY["counts"], "host")
    with pytest.raises(ndtc.NdtcError, match="'pos' has 1 columns"):
        decoder.run(DAY | {"pos": DAY["pos"][:, :1]}, "host")
    with pytest.raises(ndtc.NdtcError, match="SpiNNaker2 takes no side inputs"):
        decoder.run(DAY, "spinnaker2")


def test_the_adapting_readout_beats_its_frozen_self_on_jangos_second_day(data):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/adapting_readout.py")
    days = (ndtc.load_recording(data / f"jango/jango_2016{day}.npz", "pos") for day in ("0626", "0711"))
    frozen, adapted = example["compare"](*days)
    assert adapted > frozen + 0.02
