"""Updating a running decoder, and saving its state, give the same bits on every target."""

import json

import numpy as np
import pytest
from board_decoders import same_bits
from click.testing import CliRunner
from updatable_decoders import counts_of, decoder_of, stepped

import ndtc
from ndtc.cli import cli
from ndtc.spinnaker2.emulation import EmulatedChip

pytestmark = pytest.mark.filterwarnings("ignore:layer .* silent in the calibration")
COUNTS = np.concatenate(
    [counts_of(0, 15), np.full((3, counts_of(0).shape[1]), 255, np.uint8), counts_of(1, 7)]
)


def updated(kind, target, **options):
    """The outputs across an update that keeps the state, and then one that does not."""
    old, new = decoder_of(kind, 0), decoder_of(kind, 1)
    with old.stream(target, **options) as stream:
        outputs = [stepped(stream, COUNTS)]
        stream.update(new, keep_state=True)
        outputs.append(stepped(stream, COUNTS))
        stream.update(old)
        return np.stack([*outputs, stepped(stream, COUNTS)])


@pytest.mark.parametrize(
    ("kind", "target", "options"),
    [
        ("window", "host", {}),
        ("window", "cortex-m4", {}),
        ("gru", "microbit", {}),
        ("gru", "spinnaker2", {"pes": 2}),
    ],
)
def test_an_update_gives_the_references_bits(kind, target, options):
    assert same_bits(updated(kind, target, **options), updated(kind, "reference"))


@pytest.mark.parametrize("kind", ["gru", "window", "egru"])
def test_a_kept_state_means_the_same_under_the_new_weights(kind):
    first, kept, again = updated(kind, "reference")
    assert same_bits(first, again)
    assert not same_bits(kept, decoder_of(kind, 1).run(COUNTS, "reference"))
    with decoder_of(kind, 0).stream("float") as floats, decoder_of(kind, 0).stream("reference") as stream:
        for each in (floats, stream):
            stepped(each, counts_of(0, 30))
            each.update(decoder_of(kind, 1), keep_state=True)
        # A state may be stored already decayed, by the old factor, which the first steps show.
        expected, actual = (stepped(each, counts_of(1, 10))[3:] for each in (floats, stream))
        assert np.abs(actual - expected).max() < 0.03 * np.abs(expected).max()


def test_an_update_leaves_other_streams_alone_and_a_wrong_one_changes_nothing():
    old = decoder_of("window", 0)
    with old.stream("host") as one, old.stream("host") as other:
        one.update(decoder_of("window", 1))
        with pytest.raises(ndtc.NdtcError, match="other code"):
            other.update(decoder_of("gru", 0))
        assert same_bits(stepped(other, COUNTS), old.run(COUNTS, "reference"))


@pytest.mark.parametrize("target", ["reference", "host", "cortex-m4"])
def test_a_saved_state_outlasts_a_restart_and_new_weights(target):
    old, new = decoder_of("window", 0), decoder_of("window", 1)
    with old.stream(target) as stream:
        stepped(stream, COUNTS)
        saved, expected = stream.save_state(), stepped(stream, COUNTS)
    with old.stream(target) as stream:
        for damaged in (saved[:-1], saved[:-1] + bytes([saved[-1] ^ 1]), b"", bytes(8) + saved[8:]):
            with pytest.raises(ndtc.NdtcError, match="saved state"):
                stream.restore_state(damaged)
        stream.restore_state(saved)
        assert same_bits(stepped(stream, COUNTS), expected)
        stream.update(new)
        stream.restore_state(saved)
        assert same_bits(stepped(stream, COUNTS), updated("window", "reference")[1])


def test_on_spinnaker2_the_command_rewrites_only_the_weight_regions(tmp_path):
    new = decoder_of("gru", 1)
    new.save(tmp_path / "new.ndtc")
    decoder_of("gru", 0).deploy(tmp_path / "out", "spinnaker2", pes=2)
    chip = tmp_path / "out" / "chip"
    before = {path.name: path.read_bytes() for path in chip.iterdir()}
    command = ["update", str(tmp_path / "new.ndtc"), "--target", "spinnaker2", "--folder", str(chip.parent)]
    assert "other code" in CliRunner().invoke(cli, [*command, "--pes", "1"]).output
    assert new.digest in CliRunner().invoke(cli, [*command, "--pes", "2"]).output
    changed = {name for name, data in before.items() if (chip / name).read_bytes() != data}
    assert changed == {"manifest.json", "pe000.weights.bin", "pe001.weights.bin"}
    assert json.loads((chip / "manifest.json").read_text())["decoder"] == new.digest
    outputs = EmulatedChip(lambda name: (chip / name).read_bytes()).run(COUNTS).outputs
    assert same_bits(outputs, new.run(COUNTS, "reference"))
