import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import ndtc
from ndtc.cli import cli
from ndtc.models.checkpoints import load_decoder
from ndtc.models.closed_loop import Population, demo_files, open_task
from ndtc.models.closed_loop.evaluation import evaluate
from ndtc.recordings import Recording, load_recording
from ndtc.support.errors import NdtcError


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    checkpoint, recording = demo_files()
    path = tmp_path_factory.mktemp("loop") / "demo.ndtc"
    ndtc.export(load_decoder(checkpoint), recording).save(path)
    return path


def loop(*arguments):
    result = CliRunner().invoke(cli, ["loop", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(("neurons", "published_s"), [(1, 0.897), (2, 0.870)])
def test_the_authors_checkpoints_take_the_papers_time(data, neurons, published_s):
    name = data / "egru" / f"track1_neuron{neurons}"
    decoder = ndtc.export(load_decoder(f"{name}.pth"), f"{name}_trace.npz")
    task = open_task(data / "ops" / f"gc_neuron{neurons}.csv")
    results = evaluate(decoder, task, 200, target="host").summary()
    assert results["success"] == 1
    assert results["time_to_target_s"] == pytest.approx(published_s, abs=0.02)
    assert results["operations"]["dense"] == pytest.approx(428 * 100 * results["time_to_target_s"], rel=0.02)


def test_every_exact_target_makes_the_same_moves(demo):
    arguments = demo, "--neurons", "demo", "--trials", 5, "--retuned", 0.2, "--json", "--target"
    emulated, host, reference = (json.loads(loop(*arguments, t)) for t in ("cortex-m4", "host", "reference"))
    assert emulated["path_length"] == host["path_length"] == reference["path_length"]
    assert (emulated["success"], host["cycles"]) == (1, None)
    steps = 100 * emulated["time_to_target_s"]
    assert emulated["cycles"]["per_trial"] == pytest.approx(steps * emulated["cycles"]["mean_per_step"])


def test_pictures_and_a_recording_are_written(demo, tmp_path):
    files = "--plot", tmp_path / "p.png", "--heat-map", tmp_path / "h.svg", "--record", tmp_path / "r.npz"
    small = "--trials", 3, "--heat-map-trials", 1, "--jobs", 1, "--target", "host"
    results = json.loads(loop(demo, "--neurons", "demo", *files, *small, "--json"))
    success = np.array(results["heat_map"]["success"])
    assert (success[0, 0], success[-1].max()) == (1, 0)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert "neurons silenced" in (tmp_path / "h.svg").read_text(encoding="utf-8")
    assert len(load_recording(tmp_path / "r.npz")) == round(300 * results["time_to_target_s"])


def test_loop_never_imports_torch(demo):
    script = (
        "import sys; from ndtc.cli import cli; cli(sys.argv[1:], standalone_mode=False); "
        "assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "loop", demo, "--neurons", "demo", "--trials", "2"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "100.00 %" in printed
    assert "Cycles a trial" in printed


@pytest.mark.parametrize(
    ("inputs", "outputs", "bin_s", "message"),
    [(5, 2, 0.01, "5 channels.* 6 neurons"), (6, 3, 0.01, "3 outputs"), (6, 2, 0.05, "50 ms")],
)
def test_a_decoder_for_another_job_is_refused(inputs, outputs, bin_s, message):
    rng = np.random.default_rng(0)
    decoder = ndtc.export(torch.nn.Linear(inputs, outputs), Recording(rng.poisson(1, (400, inputs)), bin_s))
    with pytest.raises(NdtcError, match=message):
        evaluate(decoder, open_task(Population.random(rng, 6)), target="float")
