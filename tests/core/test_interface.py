"""Export, run and stream, from Python and from the command line."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import loadmat
from torch import nn

import ndtc
from ndtc.container import to_bytes
from ndtc.metrics import r2
from ndtc.models.checkpoints import save_decoder

TARGETS = ("float", "reference", "host", "cortex-m4")


@pytest.fixture
def files(command, decoder, model, counts):
    decoder.save("d.ndtc")
    save_decoder(model, "model.ckpt")
    np.savez("day.npz", counts=counts, bin_s=0.01)


@pytest.mark.parametrize("target", TARGETS)
def test_a_stream_gives_what_a_run_gives_and_resets(decoder, counts, target):
    expected = decoder.run(counts[:20], target=target)
    forms = [np.asarray, np.ndarray.tolist, np.float64, lambda row: torch.tensor(row)[None]]
    with decoder.stream(target=target) as stream:
        for form in forms:
            np.testing.assert_allclose([stream.step(form(row)) for row in counts[:20]], expected, atol=1e-6)
            stream.reset()


def test_counts_above_255_saturate_and_never_wrap(decoder):
    high, capped = np.full((3, 12), 256), np.full((3, 12), 255)
    assert np.array_equal(decoder.run(high, "host"), expected := decoder.run(capped, "reference"))
    assert np.array_equal(decoder.stream("host").step(high[0]), expected[0])


@pytest.mark.parametrize(
    ("row", "cause"),
    [([1] * 11, "11 channels"), ([-1] * 12, "negative"), ([np.nan] * 12, "NaN"), ([0.5] * 12, "fractional")],
)
def test_a_bad_bin_is_refused_and_leaves_the_state_alone(decoder, counts, row, cause):
    stream = decoder.stream("host")
    with pytest.raises(ndtc.NdtcError, match=cause):
        stream.step(row)
    assert np.array_equal(stream.step(counts[0]), decoder.run(counts[:1], "host")[0])


def test_the_kind_of_input_comes_from_the_calibration_data(counts):
    module = nn.Linear(12, 9)
    kinds = [ndtc.export(module, data).takes_counts for data in (counts * 1.0, counts - 0.5, counts * 200.0)]
    assert kinds == [True, False, False]


def test_data_that_moves_nothing_is_said_to_show_nothing(counts):
    with pytest.warns(UserWarning, match="constant output"):
        decoder = ndtc.export(nn.Linear(12, 9), 0 * counts)
    assert r2(decoder.run(counts, "float"), decoder.run(counts, "host")) > 0.999999


def test_any_model_can_be_given_the_preprocessing(counts):
    torch.manual_seed(0)
    decoder = ndtc.export(nn.Linear(12, 9), ndtc.Recording(counts, bin_s=0.05), preprocess=True)
    quiet, loud = (decoder.run(np.tile(gain * counts, (9, 1)), "host")[-600:] for gain in (1, 3))
    assert r2(quiet, loud) > 0.95


def test_max_loss_finds_a_cheaper_decoder_and_says_what_it_cost():
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Linear(40, 3), nn.Linear(3, 90), nn.ReLU(), nn.Linear(90, 60), nn.ReLU(), nn.Linear(60, 2)
    )
    inputs = np.random.default_rng(0).normal(size=(3000, 40)).astype(np.float32)
    whole, reduced = (ndtc.export(module, inputs[:2400], max_loss=loss) for loss in (None, 0.01))
    assert whole.provenance["reduction"] is None and reduced.provenance["reduction"]["changes"]
    before, after = (decoder.profile(inputs[2400:]) for decoder in (whole, reduced))
    assert after["fidelity"]["r2"] >= 0.99 and after["cycles"]["mean"] < before["cycles"]["mean"] / 2


@pytest.mark.parametrize("unit", [1, 30], ids=["the model's units", "other units"])
def test_max_loss_holds_on_behaviour_with_gaps(unit):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 90), nn.Tanh(), nn.Linear(90, 2))
    random = np.random.default_rng(0)
    inputs = random.normal(size=(3000, 6)).astype(np.float32)
    outputs = module(torch.from_numpy(inputs)).detach().numpy()
    behaviour = unit * (outputs + 0.4 * outputs.std() * random.normal(size=outputs.shape))
    behaviour[::7] = np.nan
    reduced = ndtc.export(module, ndtc.Recording(inputs[:2400], behaviour=behaviour[:2400]), max_loss=0.01)
    assert reduced.provenance["reduction"]["changes"]
    assert "R² on the behaviour" in reduced.provenance["reduction"]["losses"]
    assert r2(outputs[2400:], reduced.run(inputs[2400:], "reference")) >= 0.99


def test_a_layers_name_stays_text_in_the_c(counts, tmp_path):
    names = ['a"*/ #error x /*', "<script>\\", "слой 1??/", "int", "ndtc_clamp"]
    module = nn.Sequential()
    for index, name in enumerate(names):
        module.add_module(name, nn.Linear(12, 12))
        module.add_module(f"tanh{index}", nn.Tanh())
    decoder = ndtc.export(module, counts)
    assert list(decoder.provenance["precision"]).count(names[2]) == 1
    assert np.array_equal(decoder.run(counts, "cortex-m4"), decoder.run(counts, "reference"))


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_library_states_its_bin_width_and_channels_as_text(counts, tmp_path):
    names = ['a"; */ \\', "слой??/", *(f"elec{number}" for number in range(10))]
    decoder = ndtc.export(nn.Linear(12, 9), ndtc.Recording(counts, bin_s=0.02, channels=names))
    decoder.deploy(tmp_path, "host")
    (tmp_path / "a.c").write_text("""#include <stdio.h>
    #include "library/decoder_recording.h"
    const char *names[] = {DECODER_CHANNEL_NAMES};
    int main(void) { for (int i = 0; i < 12; i++) puts(names[i]); printf("%d", DECODER_BIN_US); }
    """)
    subprocess.run(["gcc", "-std=c99", "-pedantic", "-Werror", "a.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out").decode().splitlines() == [*names, "20000"]


def test_the_same_inputs_give_the_same_bytes_in_another_process(files):
    export = "export model.ckpt --calib day.npz -o again.ndtc"
    subprocess.run([sys.executable, "-m", "ndtc", *export.split()], check=True, capture_output=True)
    assert Path("again.ndtc").read_bytes() == to_bytes(ndtc.export("model.ckpt", "day.npz"))


def test_commands_on_a_decoder_file_never_import_torch(files):
    script = """
import sys
from ndtc.cli import cli
for line in ("run d.ndtc --input day.npz -o y.npy", "profile d.ndtc --input day.npz", "deploy d.ndtc -o out"):
    cli(line.split(), standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert np.load("y.npy").shape == (600, 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run missing.ndtc --input day.npz", "missing.ndtc"),
        ("run day.npz --input day.npz", "not a .ndtc file"),
        ("run d.ndtc --input d.ndtc", "not a recording"),
        ("run d.ndtc --input narrow.npy", "has 5 channels, and the decoder takes 12"),
        ("run d.ndtc --input negative.npy", "negative"),
        ("run d.ndtc --input nan.npy", "NaN"),
        ("run d.ndtc --input day.npz --target m7", "m7"),
        ("run d.ndtc --input day.npz --target host --pes 2", "--pes"),
        ("export missing.ckpt --calib day.npz", "missing.ckpt"),
        ("export missing.onnx --calib day.npz", "missing.onnx"),
        ("export missing.nir --calib day.npz", "missing.nir"),
        ("export d.ndtc --calib day.npz", "exported already"),
        ("export day.npz --calib narrow.npy", "day.npz"),
        ("export model.ckpt --calib narrow.npy", "takes 12 channels, and the data has 5"),
        ("export model.ckpt --calib nan.npy", "NaN"),
        ("export model.ckpt --calib day.npz --tolerance 99.9", "--tolerance"),
        ("export model.ckpt --calib day.npz --nir m.nir", "use --onnx"),
        ("export model.ckpt --calib day.npz --onnx out", "a name of their own"),
        ("export model.ckpt --calib day.npz --onnx model.ckpt", "also an input"),
    ],
)
def test_bad_input_gets_one_line_and_damages_nothing(files, command, counts, line, cause):
    for name, values in (("narrow", counts[:, :5]), ("negative", counts - 0.5), ("nan", counts * np.nan)):
        np.save(name, values)
    Path("out").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = command(*line.split(), "-o", "out")
    assert result.exit_code == 1 and cause in result.stderr and result.stderr.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interruption_leaves_every_earlier_output(files, command, monkeypatch, fault):
    Path("m.onnx").write_text("earlier")
    before, write = {path: path.read_bytes() for path in Path().iterdir()}, Path.write_bytes

    def failing(path, data):
        write(path, data[:10] if path.suffix == ".onnx" else data)
        if path.suffix == ".onnx":
            raise fault

    monkeypatch.setattr(Path, "write_bytes", failing)
    result = command("export", "model.ckpt", "--calib", "day.npz", "-o", "d.ndtc", "--onnx", "m.onnx")
    assert result.exit_code == 1 and len(result.stderr.strip().splitlines()) == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("y.MAT", lambda name: loadmat(name)["outputs"]),
        ("y.csv", lambda name: np.loadtxt(name, np.float32, delimiter=",")),
        ("y.npz", lambda name: dict(np.load(name))["outputs"]),
    ],
)
def test_outputs_are_written_in_the_format_that_their_name_promises(files, command, decoder, name, read):
    assert command("run", "d.ndtc", "--input", "day.npz", "--target", "reference", "-o", name).exit_code == 0
    assert np.array_equal(read(name), decoder.run("day.npz", "reference"))


def test_named_arrays_in_memory_are_a_recording(files, decoder, counts):
    expected = decoder.run(counts, "reference")
    with np.load("day.npz") as arrays:
        assert np.array_equal(decoder.run(arrays, "reference"), expected)
    given = {"Spikes": torch.tensor(counts), "vel": expected, "monkey": "J", "settings": {"a": 1}}
    assert decoder.profile(given, "reference")["task"]["r2"] == 1
    with pytest.raises(ndtc.NdtcError, match="a name in a file"):
        decoder.profile(counts, "reference", behaviour=expected)
    with pytest.raises(ndtc.NdtcError, match="not DataLoader"):
        decoder.run(torch.utils.data.DataLoader(counts))


def test_trials_in_a_third_axis_are_blamed_on_the_neural_data(counts):
    with pytest.raises(ndtc.NdtcError, match=r"'spikes' has shape .* trials end to end"):
        ndtc.load_recording({"spikes": counts.reshape(6, 100, 12), "vel": np.zeros((6, 100, 2))})


def test_export_bins_the_data_as_the_model_needs(files, counts):
    decoder = ndtc.export(nn.Linear(12, 2), "day.npz", bin_s=0.03)
    assert (decoder.bin_s, decoder.provenance["calibration"]["steps"]) == (0.03, len(counts) // 3)
    decoder.save("wide.ndtc", onnx="wide.onnx")
    with pytest.raises(ndtc.NdtcError, match=r"made for bins of 0\.03 s"):
        ndtc.export("wide.onnx", "day.npz", bin_s=0.02)


@pytest.mark.parametrize("option", ["dt", "bin_s"])
def test_a_bin_width_in_milliseconds_is_refused(counts, option):
    with pytest.raises(ndtc.NdtcError, match=r"in seconds, as 0\.05"):
        ndtc.export(nn.Linear(12, 2), counts, **{option: 50})


def test_a_class_without_weights_needs_untrained(tmp_path, counts):
    source = "from torch import nn\nclass Net(nn.Linear):\n    def __init__(self): super().__init__(12, 2)"
    (tmp_path / "net.py").write_text(source)
    with pytest.raises(ndtc.NdtcError, match="--untrained"):
        ndtc.export(f"{tmp_path}/net.py:Net", counts)
    assert ndtc.export(f"{tmp_path}/net.py:Net", counts, untrained=True).source.output.size == 2


def test_absurd_files_are_refused_before_pytorch_is_imported(files):
    with Path("large.pt").open("wb") as file:
        file.truncate(2 << 30)
    header = b'{"w":{"dtype":"F32","shape":[1000000,1000000],"data_offsets":[0,4000000000000]}}'
    Path("wide.ckpt").write_bytes(len(header).to_bytes(8, "little") + header)
    with Path("long.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**10, 12)}
        )
    torch.save({"w": torch.ones(1).expand(10**6, 10**6)}, "view.pt")
    script = """
import sys, ndtc
for model, weights, calib in [
    ("large.pt", None, "day.npz"),
    ("wide.ckpt", None, "day.npz"),
    ("view.pt", None, "day.npz"),
    ("net.py:Net", "large.pt", "day.npz"),
    ("model.ckpt", None, "long.npy"),
]:
    try:
        ndtc.export(model, calib, weights=weights)
    except ndtc.NdtcError as error:
        print(str(error).split()[0], "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        f"{name} False" for name in ("large.pt", "wide.ckpt", "view.pt", "large.pt", "long.npy")
    ]


def test_a_name_that_the_terminal_cannot_show_is_escaped(files, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    arguments = ["run", "d.ndtc", "--input", "day.npz", "--target", "reference", "-o", "\u5c64.npy"]
    done = subprocess.run([sys.executable, "-m", "ndtc", *arguments], capture_output=True, check=True)
    assert rb"\u5c64.npy" in done.stdout
