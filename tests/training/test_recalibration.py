import json

import numpy as np
import pytest
from click.testing import CliRunner
from tuned_populations import CHANNELS, day, save_day

from ndtc import NdtcError
from ndtc.cli import cli
from ndtc.models.checkpoints import load_decoder
from ndtc.models.evaluation import evaluate
from ndtc.models.training import train_on_recording

NAMES = tuple(f"elec{number}" for number in range(CHANNELS))
# Half of the electrodes now record other neurons.
MOVED = np.r_[np.roll(np.arange(12), 3), 12:CHANNELS]


def later(seed, bins=1500, **fields):
    return day(seed, bins=bins, **{"counts": day(seed, bins=bins).counts[:, MOVED]} | fields)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, first = tmp_path_factory.mktemp("earlier"), day(channels=NAMES)
    train_on_recording("sscdl", first, folder / "sscdl.ckpt", iterations=150)
    train_on_recording("egru", first, folder / "egru.ckpt", iterations=60, units=16)
    return folder


@pytest.mark.parametrize("kind", ["sscdl", "egru"])
def test_it_learns_the_new_day_keeps_the_old_and_has_the_same_architecture(kind, folder, tmp_path):
    new = later(1)
    # The file lists its channels in another order.
    data = save_day(tmp_path / "new.npz", new, counts=new.counts[:, ::-1], channels=NAMES[::-1])
    words = ["train", kind, "--from", folder / f"{kind}.ckpt", "--data", data, "-o", tmp_path / "new.ckpt"]
    result = CliRunner().invoke(cli, list(map(str, words)))
    assert result.exit_code == 0 and "earlier r2" in result.stdout, result.output
    old, tuned = load_decoder(folder / f"{kind}.ckpt"), load_decoder(tmp_path / "new.ckpt")
    assert (tuned.settings | {"behaviour": None}, tuned.channels) == (old.settings, NAMES)
    (before, _), (after, kept) = (
        [each.scores()["r2"] for each in evaluate(model, [later(2, 600), day(2, bins=600)])]
        for model in (old, tuned)
    )
    assert after > max(before + 0.1, 0.75) and kept > 0.6


@pytest.mark.parametrize(
    ("kind", "data", "settings", "message"),
    [
        ("egru", later(1), {}, "holds an sscdl, not the egru"),
        ("sscdl", later(1), {"widths": (8,)}, "keeps the architecture"),
        ("sscdl", later(1), {"bin_s": 0.1}, "leave out --bin"),
        ("sscdl", day(outputs=3), {}, "3 dimensions, and the decoder gives 2"),
        ("sscdl", later(1, behaviour=day(1).behaviour / 100), {}, "varies 0.00975 times as much"),
        ("sscdl", later(1, 40), {}, "has 40 scored bins"),
    ],
)
def test_what_cannot_carry_on_is_refused(kind, data, settings, message, folder, tmp_path):
    with pytest.raises(NdtcError, match=message):
        train_on_recording(kind, data, tmp_path / "new.ckpt", earlier=folder / "sscdl.ckpt", **settings)
    assert not list(tmp_path.iterdir())


def test_the_earlier_checkpoint_is_never_replaced(folder):
    path = folder / "sscdl.ckpt"
    before = path.read_bytes()
    with pytest.raises(NdtcError, match="input"):
        train_on_recording("sscdl", later(1), path, earlier=path)
    assert path.read_bytes() == before


def test_the_study_gives_accuracy_against_the_seconds_of_labels_that_the_day_has(folder, tmp_path):
    words = [
        "study",
        "recalibration",
        "--from",
        folder / "sscdl.ckpt",
        "--jobs",
        1,
        "--plot",
        tmp_path / "c.svg",
    ]
    words += ["--input", save_day(tmp_path / "new.npz", later(1, 1800))]
    rows = json.loads(CliRunner().invoke(cli, [*map(str, words), "--json"], catch_exceptions=False).stdout)
    assert [row["labelled_s"] for row in rows] == [0, 30, 60]
    assert rows[0]["mean"]["r2"] + 0.1 < rows[2]["mean"]["r2"]
    assert "must end in 500 s" in CliRunner().invoke(cli, [*map(str, words), "--seconds", "500"]).stderr
