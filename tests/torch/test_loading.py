"""Models from files, and checkpoints as people save them."""

import argparse
import pickle
import sys
import zipfile

import numpy as np
import pytest
import snntorch as snn
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune
from torch_checks import UNSEEN, stepped

import ndtc
from ndtc.frontends import checkpoint_file
from ndtc.frontends.pytorch.loading import load_module, load_weights
from ndtc.frontends.weights import read_weights
from ndtc.support.errors import NdtcError


def network(hidden=3):
    return nn.Sequential(nn.Linear(4, hidden), nn.BatchNorm1d(hidden), nn.Linear(hidden, 2))


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def from_a_gpu(state, path):
    torch.save(state, path, _use_new_zipfile_serialization=False)
    saved = path.read_bytes()
    assert b"X\x03\x00\x00\x00cpu" in saved
    path.write_bytes(saved.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0"))


def after_training(state, path):
    optimizer = {"state": {0: {"exp_avg": torch.ones(3)}}, "param_groups": []}
    extras = {
        "loss": torch.ones(()),
        "r2": np.float64(0.7),
        "mean": np.ones(3),
        "args": argparse.Namespace(lr=1),
    }
    torch.save({"optimizer": optimizer, "decoder": state, **extras}, path)


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        from_a_gpu,
        after_training,
        lambda state, path: save_file(state, path),
        lambda state, path: torch.save(prefixed("module.", state), path),
        lambda state, path: torch.save({"state_dict": prefixed("model._orig_mod.", state), "epoch": 3}, path),
        lambda state, path: torch.save({"encoder": nn.GRU(2, 2).state_dict(), "readout": state}, path),
    ],
)
def test_checkpoints(save, tmp_path):
    trained, fresh = network(), network()
    save(trained.state_dict(), tmp_path / "saved.ckpt")
    load_weights(fresh, tmp_path / "saved.ckpt")
    assert all(map(torch.equal, trained.parameters(), fresh.parameters(), strict=True))


def test_pruning_masks_are_applied(tmp_path):
    trained, fresh = network(), network()
    prune.l1_unstructured(trained[0], "weight", 0.5)
    torch.save(trained.state_dict(), tmp_path / "pruned.pt")
    load_weights(fresh, tmp_path / "pruned.pt")
    assert torch.equal(fresh[0].weight, trained[0].weight)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (network(5).state_dict(), r"'0.weight' of shape \(5, 4\), and the model's is \(3, 4\)"),
        (network()[:2].state_dict(), "has no '2.bias', '2.weight'"),
        ({**network().state_dict(), "gain": torch.ones(1)}, "'gain', which the model lacks"),
        ({"student": network().state_dict(), "teacher": network().state_dict()}, "several sets"),
        ({"epoch": 3}, "holds no weights"),
        (network(), "pickled object"),
    ],
)
def test_the_wrong_weights(saved, message, tmp_path):
    torch.save(saved, tmp_path / "saved.pt")
    with pytest.raises(NdtcError, match=message):
        load_weights(network(), tmp_path / "saved.pt")


def test_a_checkpoint_with_another_reset_mode(tmp_path):
    torch.save(snn.Leaky(0.9, reset_mechanism="zero").state_dict(), tmp_path / "lif.pt")
    with pytest.raises(NdtcError, match="another reset_mechanism"):
        load_weights(snn.Leaky(0.9), tmp_path / "lif.pt")


@pytest.mark.parametrize("save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))])
def test_pickled_code_never_runs(save, tmp_path):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    save({"state_dict": network().state_dict(), "extra": Touching()}, tmp_path / "saved.pt")
    with pytest.raises(NdtcError):
        read_weights(tmp_path / "saved.pt")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_truncated_and_wrong_files(save, tmp_path):
    path = tmp_path / "saved.pt"
    with pytest.raises(NdtcError, match="no such file"):
        read_weights(path)
    save(network().state_dict(), path)
    whole = path.read_bytes()
    for content in (b"", b"a,b\n1,2\n", *(whole[:size] for size in range(1, len(whole), 97))):
        path.write_bytes(content)
        with pytest.raises(NdtcError, match=r"saved\.pt[^\n]*$"):
            read_weights(path)


def test_a_flipped_bit_in_the_weights(tmp_path):
    path, weight = tmp_path / "saved.pt", torch.rand(16)
    torch.save({"weight": weight}, path)
    damaged = bytearray(path.read_bytes())
    damaged[damaged.index(weight.numpy().tobytes()) + 2] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(NdtcError, match="damaged"):
        read_weights(path)


def test_absurd_sizes(tmp_path, monkeypatch):
    torch.save({"weight": torch.ones(1).expand(10**6, 10**6)}, tmp_path / "wide.pt")
    with pytest.raises(NdtcError, match="limit"):
        read_weights(tmp_path / "wide.pt")
    monkeypatch.setattr(checkpoint_file, "MAX_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "packed.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(2 << 20))
    with pytest.raises(NdtcError, match="limit"):
        read_weights(tmp_path / "packed.pt")


def test_an_absurd_storage_is_refused_without_pytorch(tmp_path):
    torch.save({"weight": torch.ones(70_000)[:3]}, tmp_path / "true.pt")
    with zipfile.ZipFile(tmp_path / "true.pt") as true, zipfile.ZipFile(tmp_path / "false.pt", "w") as false:
        pickled = true.read("true/data.pkl")
        false.writestr("false/data.pkl", pickled.replace((70_000).to_bytes(4, "little"), b"\xff\xff\xff\x7f"))
    checkpoint_file.check_checkpoint(tmp_path / "true.pt")
    with pytest.raises(NdtcError, match="limit"):
        checkpoint_file.check_checkpoint(tmp_path / "false.pt")


SOURCE = """
import argparse
from dataclasses import dataclass
from torch import nn
from decoder_sizes import HIDDEN

options = argparse.ArgumentParser().parse_args()

@dataclass
class Settings:
    hidden: "int" = HIDDEN

class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, Settings().hidden)

def build():
    return Net()

ready = Net()

if __name__ == "__main__":
    raise SystemExit("training")
"""


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "decoder_sizes.py").write_text("HIDDEN = 3\n")
    (tmp_path / "my model.py").write_text(SOURCE)
    return tmp_path / "my model.py"


@pytest.mark.parametrize("name", ["Net", "build", "ready"])
def test_a_class_a_function_or_a_module(model_file, name):
    path, trained = list(sys.path), nn.Linear(4, 3)
    torch.save(trained.state_dict(), model_file.with_suffix(".pt"))
    assert torch.equal(
        load_module(f"{model_file}:{name}", model_file.with_suffix(".pt")).module.weight, trained.weight
    )
    assert sys.path == path


@pytest.mark.parametrize("name", ["Net", "build", "ready"])
def test_weights_that_nobody_loaded(model_file, name):
    with pytest.raises(NdtcError, match=r"another 'weight' each time.*--untrained"):
        load_module(f"{model_file}:{name}")
    assert load_module(f"{model_file}:{name}", untrained=True).module.weight.shape == (3, 4)


STATEFUL = """
import torch
class Net(torch.nn.Linear):
    def __init__(self, mixing=lambda: torch.eye(2)):
        super().__init__(6, 2)
        self.register_buffer("mem", torch.zeros(1, 2))
        self.register_buffer("mean", torch.zeros(6), persistent=False)
        self.mixing = mixing()
    def forward(self, x):
        self.mem = 0.9 * self.mem + super().forward(x - self.mean) @ self.mixing
        return self.mem
def reservoir():
    return Net(lambda: torch.randn(2, 2))
"""


@pytest.mark.parametrize("batch", [1, 32])
def test_a_checkpoints_membranes_are_dropped_and_its_statistics_kept(tmp_path, batch):
    (tmp_path / "m.py").write_text(STATEFUL)
    trained = load_module(f"{tmp_path}/m.py:Net", untrained=True).module
    trained.mean += 1
    expected = stepped(trained)
    trained(torch.rand(batch, 6))
    torch.save({**trained.state_dict(), "mean": trained.mean}, tmp_path / "w.pt")
    decoder = ndtc.export(f"{tmp_path}/m.py:Net", UNSEEN, weights=tmp_path / "w.pt")
    np.testing.assert_allclose(decoder.run(UNSEEN, target="float"), expected, atol=1e-5)
    with pytest.raises(NdtcError, match=r"another 'mixing' each time.*w\.pt does not have it"):
        load_module(f"{tmp_path}/m.py:reservoir", tmp_path / "w.pt")


def test_mistakes_in_naming_a_model(model_file):
    model_file.with_name("broken.py").write_text("x = 1\ny = undefined\n")
    for reference, message in {
        f"{model_file}:Nett": "has no 'Nett'; it has Net, ready",
        f"{model_file}:HIDDEN": "expected a torch.nn.Module",
        f"{model_file.with_name('absent.py')}:Net": "no such file",
        f"{model_file.with_name('broken.py')}:Net": r"NameError.*\(broken.py:2\)",
        "torch.nn:Linear": "without arguments",
        "no_such_package.model:Net": "No module named",
    }.items():
        with pytest.raises(NdtcError, match=message):
            load_module(reference)
