import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from ndtc.models import checkpoints
from ndtc.models.checkpoints import load_decoder, save_decoder
from ndtc.models.egru import EGRUDecoder
from ndtc.models.lstm import LSTMDecoder
from ndtc.support.errors import NdtcError

# Written by version 1 of the format. Never write it again: every later version must open this very file.
FIXTURE = Path(__file__).parents[1] / "fixtures" / "egru-v1.safetensors"


def outputs(model):
    with torch.no_grad():
        return torch.cat([model(row[None]) for row in torch.arange(20.0).reshape(4, 5) % 3])


def rewritten(path, **changes):
    """The fixture with other entries in its record, and a checksum to match."""
    tensors = safetensors.torch.load_file(FIXTURE)
    with safetensors.safe_open(FIXTURE, "pt") as file:
        record = json.loads(file.metadata()["ndtc"]) | changes
    del record["sha256"]
    record["sha256"] = checkpoints._digest(record, tensors)
    safetensors.torch.save_file(tensors, path, {"ndtc": json.dumps(record)})
    return path


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors", "no suffix"])
@pytest.mark.parametrize("make", [lambda: EGRUDecoder(5, None, 3, 4), lambda: LSTMDecoder(5, 2, 3)])
def test_a_checkpoint_keeps_its_decoder_whatever_it_is_named(tmp_path, name, make):
    model = make()
    model.bin_s, model.channels = 0.02, ("a", 'b"', "*/", "é", "5")
    save_decoder(model, tmp_path / name)
    loaded = load_decoder(tmp_path / name)
    assert (type(loaded), loaded.bin_s, loaded.channels) == (type(model), 0.02, model.channels)
    assert torch.equal(outputs(loaded), outputs(model))
    save_decoder(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / name).read_bytes()


def test_version_1_still_opens():
    model = load_decoder(FIXTURE)
    assert (model.bin_s, model.channels) == (0.01, ("e1", "e2", "e3", "e4", "e5"))
    np.testing.assert_allclose(outputs(model)[-1], [-0.291964, -0.584028], atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": checkpoints.VERSION + 1}, "newer ndtc"),
        ({"kind": "os:system"}, "of kind 'os:system'"),
        ({"bin_s": -1}, "damaged"),
        ({"settings": {"units": 10**9}}, "limit"),
        ({"settings": {"units": 60_000, "inputs": 60_000, "features": None}}, "expected"),
        ({"settings": {"colour": 3}}, "make no egru"),
    ],
)
def test_a_record_that_we_cannot_honour_is_refused(tmp_path, changes, message):
    with pytest.raises(NdtcError, match=message):
        load_decoder(rewritten(tmp_path / "c", **changes))


def test_damage_is_never_read_as_another_decoder(tmp_path):
    whole, expected = FIXTURE.read_bytes(), outputs(load_decoder(FIXTURE))
    rng, refused = np.random.default_rng(0), 0
    for trial in range(300):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] ^= 1 << rng.integers(8)
        (tmp_path / "c").write_bytes(whole[: rng.integers(len(whole))] if trial % 5 == 0 else damaged)
        try:
            assert torch.equal(outputs(load_decoder(tmp_path / "c")), expected)
        except NdtcError as error:
            assert "\n" not in str(error)
            refused += 1
    assert refused > 290


def test_bare_weights_are_sent_to_the_weights_option(tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "w.pt")
    with pytest.raises(NdtcError, match="--weights"):
        load_decoder(tmp_path / "w.pt")


def test_the_papers_layout_is_read_at_any_size_and_checked(tmp_path):
    model = EGRUDecoder(5, 3, 7, 2)
    layers = {"projection": "egru.0", "cell": "egru.1", "head": "head"}
    saved = {f"{layers[key.split('.')[0]]}.{key.split('.')[1]}": x for key, x in model.state_dict().items()}
    torch.save({"model_state_dict": saved}, tmp_path / "p.pth")
    assert torch.equal(outputs(load_decoder(tmp_path / "p.pth")), outputs(model))
    torch.save(saved | {"egru.1.thr": torch.full((7,), torch.nan)}, tmp_path / "p.pth")
    with pytest.raises(NdtcError, match="NaN"):
        load_decoder(tmp_path / "p.pth")
    del saved["egru.1.kernel"]
    torch.save(saved, tmp_path / "p.pth")
    with pytest.raises(NdtcError, match=r"cell\.kernel"):
        load_decoder(tmp_path / "p.pth")
