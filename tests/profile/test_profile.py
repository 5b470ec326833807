import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from profiled_decoders import COUNTS, mlp, ndtc_command, recording

import ndtc
from ndtc import metrics
from ndtc.backends.mcu.emulated import EmulatedRunner


def layer(profile, name):
    return next(each for each in profile["firmware_layers"] if each["name"] == name)


def test_the_figures_are_those_of_separate_runs():
    decoder, data = mlp(), recording()
    profile = decoder.profile(data)
    exact, firmware = (decoder.run(data, target) for target in ("float", "cortex-m4"))
    with decoder.stream() as stream:
        cycles = [(stream.step(row), stream.last_cycles)[1] for row in COUNTS]
    assert profile.bit_exact is True
    assert (profile["cycles"]["mean"], profile["cycles"]["max"]) == (np.mean(cycles), max(cycles))
    assert profile["cycles"]["worst_case"] >= max(cycles)
    assert profile["latency"]["share_of_bin"] == pytest.approx(profile["cycles"]["worst_case"] / 1e6)
    assert profile["fidelity"]["max_error"] == pytest.approx(np.abs(exact - firmware).max())
    assert profile["task"]["r2"] == metrics.r2(data.behaviour[::2], firmware[::2])
    assert profile["task"]["float"]["cc"] == metrics.cc(data.behaviour[::2], exact[::2])
    assert 0.7 < sum(each["cycles"] for each in profile["firmware_layers"]) / np.mean(cycles) <= 1.000001
    memory = profile["memory"]
    assert [sum(memory[f"{kind}_map"].values()) for kind in ("flash", "ram")] == [
        memory["flash"],
        memory["ram"],
    ]


def test_executed_work_follows_the_kernel():
    first = layer(mlp().profile(COUNTS), "fc1")
    assert any(kernel.startswith("events") for kernel in first["kernels"])
    assert first["executed"] == pytest.approx(np.count_nonzero(COUNTS) * 16 / len(COUNTS))


@pytest.mark.parametrize("target", ["float", "reference", "host"])
def test_targets_without_cycles(target):
    profile = mlp().profile(COUNTS, target)
    assert (profile["cycles"]["mean"], profile["memory"]["flash"], profile["energy"]) == (None, None, None)
    assert profile.bit_exact is (None if target == "float" else True)
    assert "task" not in profile
    assert "counts no cycles" in str(profile)


@pytest.mark.parametrize("window", [1, 10])
def test_blocks_change_nothing(monkeypatch, window):
    whole = mlp(window=window).profile(COUNTS, "reference")
    monkeypatch.setattr("ndtc.profile.stretches.BLOCK_VALUES", 5000)
    pieces = mlp(window=window).profile(COUNTS, "reference")
    assert pieces["layers"] == whole["layers"]
    np.testing.assert_array_equal(pieces.rasters[1][1], whole.rasters[1][1])
    for name in ("fc1", "fc2"):
        assert layer(pieces, name)["error"] == pytest.approx(layer(whole, name)["error"])
        assert 0 < layer(whole, name)["error"]["relative"] < 0.03


def test_saturation_is_counted_and_blamed_on_its_layer():
    assert mlp().profile(COUNTS, "reference")["saturations"]["total"] == 0
    loud = mlp().profile(COUNTS * np.uint16(50), "reference")
    assert layer(loud, "fc2")["saturations"] == loud["saturations"]["total"] > 0
    assert loud["fidelity"]["error_enters"] == "fc2"
    assert "REDUCED" in str(loud)
    beyond = mlp().profile(COUNTS * np.uint16(300), "reference")
    assert beyond["saturations"]["input"] == np.count_nonzero(COUNTS)


def test_a_behaviour_of_another_size_is_not_scored():
    data = replace(recording(), behaviour=recording().behaviour[:, :2], behaviour_name="vel")
    assert "2 columns" in mlp().profile(data, "reference")["notes"][0]
    with pytest.raises(ndtc.NdtcError, match="2 columns"):
        mlp().profile(data, "reference", behaviour="vel")


def test_the_behaviour_that_it_was_trained_on_is_the_default(files):
    decoder, wanted = replace(mlp(), provenance={"behaviour": "grip"}), recording().behaviour
    assert "task" not in decoder.profile("r.npz", "float")
    np.savez("both.npz", counts=COUNTS, vel=-wanted, grip=wanted)
    assert decoder.profile("both.npz", "float")["task"]["r2"] > 0.8


def test_one_wrong_bit_fails_the_command(files, monkeypatch):
    run = EmulatedRunner.run

    def faulty(*arguments):
        trace = run(*arguments)
        trace.outputs.view(np.uint32)[17, 1] ^= 1
        return trace

    assert ndtc_command("profile", "d.ndtc", "--input", "r.npz").exit_code == 0
    monkeypatch.setattr(EmulatedRunner, "run", faulty)
    result = ndtc_command("profile", "d.ndtc", "--input", "r.npz", "--json")
    assert (result.exit_code, json.loads(result.stdout)["bit_exact"]) == (1, False)
    assert "first at step 17, output 1" in result.stderr


def test_a_board_that_is_too_small_and_too_slow(files):
    (files / "tiny.toml").write_text('base = "cortex-m4"\nclock_hz = 1000\nflash = { size = 512 }\n')
    result = ndtc_command("profile", "d.ndtc", "--input", "r.npz", "--target", "tiny.toml", "--json")
    figures = json.loads(result.stdout)
    assert (result.exit_code, figures["memory"]["fits"], figures["latency"]["on_time"]) == (1, False, False)
    assert f"{figures['memory']['flash']:,} of 512" in result.stderr


def test_measured_cycles_stand_beside_the_emulators(monkeypatch):
    class Board(EmulatedRunner):
        def run(self, *arguments):
            trace = super().run(*arguments)
            return replace(trace, cycles=trace.cycles + 7, details={"port": "here"})

    monkeypatch.setattr(
        "ndtc.backends.mcu.backend.SerialRunner", lambda decoder, board, port: Board(decoder, board)
    )
    profile = mlp().profile(COUNTS, port="here")
    assert profile["cycles"]["measured"]["max"] == profile["cycles"]["max"] + 7
    assert "Cycles, measured" in str(profile)


def test_no_torch_is_imported(files):
    code = "import sys, ndtc; ndtc.load('d.ndtc').profile('r.npz').save_html('r.html'); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_inspect_tells_decoders_from_recordings(files):
    decoder, data = (
        json.loads(ndtc_command("inspect", name, "--json").stdout) for name in ("d.ndtc", "r.npz")
    )
    assert (decoder["decoder"], decoder["layers"]["fc1"]) == (mlp().digest, "linear, 24 to 16")
    assert (data["bins"], data["duration_s"], data["behaviour"]) == (600, 6, "vel")
    assert "fc2" in ndtc_command("inspect", "d.ndtc").stdout
