"""The scripts for py-spinnaker2, against our stand-in for it. Nothing here opens a connection."""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace

import h5py
import nir
import numpy as np
import pytest
import stand_in_spinnaker2
from board_decoders import case, same_bits
from chip_decoders import braille, small_snn, spikes
from click.testing import CliRunner

import ndtc
from ndtc.cli import cli
from ndtc.spinnaker2.stock import predict_stock, read_network, simulate
from ndtc.support.errors import NdtcError

ADDRESS = "stand-in"


@pytest.fixture
def script(monkeypatch, tmp_path):
    """Runs a deployed script as its user would, and returns what it wrote."""

    def run(path, inputs, *options):
        np.save(tmp_path / "x.npy", inputs)
        monkeypatch.syspath_prepend((tmp_path / path).parent)
        files = ["--input", str(tmp_path / "x.npy"), "-o", str(tmp_path / "y.npy")]
        monkeypatch.setattr(sys, "argv", [path, *files, *options])
        runpy.run_path(str(tmp_path / path), run_name="__main__")
        return np.load(tmp_path / "y.npy")

    yield run
    sys.modules.pop("vendor", None)


def test_the_prediction_reproduces_the_published_trace(data):
    """The NIR paper scaled weight and threshold by 102.02, and dropped the first, late step."""
    counts, voltages, fired = np.loadtxt(data / "nir" / "lif_spinnaker2.csv", delimiter=",").T
    network = read_network(nir.read(data / "nir" / "lif_norse.nir"), 1e-4, "zero")
    network = network.with_layers(lambda layer: layer.scaled(102.02))
    predicted_spikes, predicted = simulate(network, np.r_[counts, 0][:, None])
    assert np.array_equal(predicted_spikes[1:, 0], fired)
    assert np.abs(predicted[1:, 0] / network.output.unit / 102.02 - voltages).max() < 1e-5


def test_stock_weights_truncate_and_clip_and_a_threshold_that_is_met_fires():
    ones = np.ones(3)
    nodes = {"weights": nir.Linear(np.array([[2.9], [-2.9], [300.0]]))}
    nodes["lif"] = nir.LIF(tau=ones, r=ones, v_leak=0 * ones, v_threshold=np.array([2.0, 9, 999]))
    network = read_network(nir.NIRGraph.from_list(*nodes.values()), 1.0, "zero")
    fired, voltages = simulate(network, np.array([[1], [0]]))
    assert fired.tolist() == [[0, 0, 0], [1, 0, 0]]
    assert voltages[1].tolist() == [0, -2, 127]


@pytest.mark.parametrize("name", ["small", "snn2", "braille"])
def test_the_stock_script_gives_what_was_predicted(name, data, script, tmp_path, monkeypatch):
    example = small_snn() if name == "small" else braille(data) if name == "braille" else case(name, data)
    example.decoder.deploy(tmp_path, "spinnaker2")
    prediction = predict_stock(example.decoder, example.inputs)
    assert prediction.effects["threshold"]["r2"] > 0.9999  # so the conversion itself loses nothing
    assert prediction.latency_steps == 2
    addresses = stand_in_spinnaker2.install(monkeypatch)
    outputs = script("stock/run_stock.py", example.inputs, "--brian2")
    assert outputs.any() and not addresses
    np.testing.assert_allclose(outputs, prediction.outputs, atol=1e-4)


def test_a_stock_run_may_outlast_a_pes_sram(script, tmp_path, monkeypatch):
    small_snn().decoder.deploy(tmp_path, "spinnaker2")
    inputs = spikes(17_000, 23, 0.2)
    stand_in_spinnaker2.install(monkeypatch)
    assert script("stock/run_stock.py", inputs, "--address", ADDRESS)[-100:].any()
    with pytest.raises(SystemExit, match="17002 steps do not fit"):
        script("stock/run_stock.py", np.ones_like(inputs), "--address", ADDRESS)


def test_the_stock_file_has_only_what_nir_1_0_4_reads_even_for_another_reset_level(tmp_path):
    ones = np.ones(8)
    lif = nir.LIF(tau=4e-3 * ones, r=4 * ones, v_leak=0 * ones, v_threshold=ones, v_reset=0.5 * ones)
    weights = np.random.default_rng(0).uniform(0, 0.2, (8, 23))
    nir.write(tmp_path / "m.nir", nir.NIRGraph.from_list(nir.Linear(weights), lif))
    inputs = spikes(400, 23, 0.2)
    decoder = ndtc.export(tmp_path / "m.nir", inputs, dt=1e-3, reset="zero")
    decoder.deploy(tmp_path, "spinnaker2")
    with h5py.File(tmp_path / "stock" / "network.nir") as file:
        fields = {field for node in file["node/nodes"].values() for field in node}
    assert fields <= {"type", "shape", "weight", "bias", "tau", "r", "v_leak", "v_threshold"}
    assert predict_stock(decoder, inputs).effects["threshold"]["worst_r2"] > 0.9


@pytest.mark.parametrize("path", ["custom_model/run_decoder.py", "stock/run_stock.py"])
def test_the_scripts_open_a_48_chip_board_and_spare_their_input(path, script, tmp_path, monkeypatch):
    decoder, inputs = replace(small_snn().decoder, bin_s=0.004), small_snn().inputs[:20]
    decoder.deploy(tmp_path, "spinnaker2")
    opened = stand_in_spinnaker2.install(monkeypatch)
    script(path, inputs, "--machine", "frame", "--chips", "48", "--board-id", "0")
    np.savez(tmp_path / "wide.npz", counts=inputs, bin_s=0.05)
    (tmp_path / "y.npy").chmod(0o444)
    for options, message in [
        (["-o", tmp_path / "x"], "also an input"),
        ([], "read-only"),
        (["--input", tmp_path / "wide.npz"], "bins of 0.05 s"),
        (["-o", tmp_path / "z.npy", "--board-id", 1], "needs --machine"),
    ]:
        with pytest.raises(SystemExit, match=message):
            script(path, inputs, "--address", ADDRESS, *map(str, options))
    assert opened == [(48, "frame", 0)]


def test_the_command_prints_each_effect_and_other_decoders_are_told_why_not(tmp_path):
    example = small_snn()
    example.decoder.save(tmp_path / "d.ndtc")
    np.save(tmp_path / "x.npy", example.inputs)
    result = CliRunner().invoke(
        cli, ["stock", str(tmp_path / "d.ndtc"), "--input", str(tmp_path / "x.npy"), "--json"]
    )
    assert list(json.loads(result.stdout)["effects"]) == ["inputs", "weights", "threshold", "delay", "all"]
    with pytest.raises(NdtcError, match="cannot use SpiNNaker2's stock models: its input is real-valued"):
        predict_stock(case("features").decoder, case("features").inputs)


def test_the_custom_model_carries_its_state_across_chunks(script, tmp_path, monkeypatch):
    decoder = small_snn().decoder
    decoder.deploy(tmp_path, "spinnaker2")
    inputs = spikes(2 * json.loads((tmp_path / "chip" / "manifest.json").read_text())["rows"] + 5, 23, 0.2)
    addresses = stand_in_spinnaker2.install(monkeypatch)
    outputs = script("custom_model/run_decoder.py", inputs, "--address", ADDRESS)
    assert same_bits(outputs, decoder.run(inputs, target="reference"))
    assert addresses == [ADDRESS] * 3


@pytest.mark.skipif(
    not all(map(shutil.which, ["cmake", "arm-none-eabi-gcc"])), reason="needs CMake and Arm GCC"
)
def test_the_c_folder_builds_with_gcc_to_the_same_bits(script, tmp_path, monkeypatch):
    example, build = small_snn(), tmp_path / "build"
    example.decoder.deploy(tmp_path, "spinnaker2")
    subprocess.run(["cmake", "-S", tmp_path / "custom_model" / "ndtc_decoder", "-B", build], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    stand_in_spinnaker2.install(monkeypatch)
    options = ["--address", ADDRESS, "--mem", str(build / "s2app.mem")]
    assert same_bits(script("custom_model/run_decoder.py", example.inputs, *options), example.expected)
    program = tmp_path / "custom_model" / "ndtc_decoder" / "pe.c"
    program.write_text(program.read_text().replace("NDTC_UNMASK_START();", ""))
    subprocess.run(["cmake", "--build", build, "--clean-first"], check=True)
    with pytest.raises(NdtcError, match="leaves the start interrupt masked"):
        script("custom_model/run_decoder.py", example.inputs, *options)


@pytest.mark.parametrize("path", ["custom_model/run_decoder.py", "stock/run_stock.py"])
def test_no_board_is_opened_without_an_address(path, script, tmp_path, monkeypatch):
    example = small_snn()
    example.decoder.deploy(tmp_path, "spinnaker2")
    addresses = stand_in_spinnaker2.install(monkeypatch)
    for options in ([], ["--address", " "]):
        with pytest.raises(SystemExit):
            script(path, example.inputs, *options)
    assert not addresses


def test_without_the_package_the_error_says_how_to_install_it(script, tmp_path, monkeypatch):
    example = small_snn()
    example.decoder.deploy(tmp_path, "spinnaker2")
    monkeypatch.setitem(sys.modules, "spinnaker2", None)
    with pytest.raises(SystemExit, match=r"pip install git\+"):
        script("stock/run_stock.py", example.inputs, "--brian2")
