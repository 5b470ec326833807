import contextlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ndtc
from ndtc.codegen import generate
from ndtc.container import to_bytes

FIXTURES = Path(__file__).parents[1] / "fixtures"


def with_manifest(decoder, change):
    """The file's bytes with a valid archive around a changed description."""
    with (
        zipfile.ZipFile(io.BytesIO(to_bytes(decoder))) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            content = old.read(name)
            if name == "decoder.json":
                change(manifest := json.loads(content))
                content = json.dumps(manifest)
            new.writestr(name, content)
    return file.getvalue()


def test_a_saved_decoder_opens_whole_and_saves_to_the_same_bytes(decoder, counts, tmp_path):
    decoder.save(tmp_path / "d.ndtc")
    loaded = ndtc.load(tmp_path / "d.ndtc")
    assert to_bytes(loaded) == (tmp_path / "d.ndtc").read_bytes()
    assert (loaded.digest, loaded.bin_s, loaded.provenance) == (decoder.digest, 0.01, decoder.provenance)
    assert generate(loaded.quantized, "cortex-m4").files == generate(decoder.quantized, "cortex-m4").files


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format*.ndtc")), ids=lambda path: path.name)
def test_files_of_every_released_format_open_and_give_what_they_gave(path):
    decoder, recorded = ndtc.load(path), np.load(path.with_suffix(".npz"))
    for target in ("reference", "host", "cortex-m4"):
        assert decoder.run(recorded["counts"], target).tobytes() == recorded["quantized"].tobytes()
    np.testing.assert_allclose(decoder.run(recorded["counts"], "float"), recorded["float"], atol=1e-4)
    assert decoder.bin_s == 0.02 and decoder.provenance["settings"]["tolerance"] == 0.999
    assert decoder.profile(recorded["counts"]).bit_exact


def test_a_newer_format_is_refused_as_such(decoder, tmp_path):
    (path := tmp_path / "d.ndtc").write_bytes(with_manifest(decoder, lambda m: m.update(format=3, source=0)))
    with pytest.raises(ndtc.NdtcError, match=r"newer ndtc \(format 3"):
        ndtc.load(path)


def test_an_absurd_size_is_refused_before_anything_is_allocated(decoder, tmp_path):
    def enlarge(manifest):
        manifest["source"]["nodes"][0]["size"] = 10**12

    (path := tmp_path / "d.ndtc").write_bytes(with_manifest(decoder, enlarge))
    with pytest.raises(ndtc.NdtcError, match="oversized"):
        ndtc.load(path)


def test_damaged_bytes_are_refused_or_change_nothing(decoder, tmp_path):
    rng, whole, path = np.random.default_rng(0), to_bytes(decoder), tmp_path / "d.ndtc"
    refused = 0
    for trial in range(300):
        damaged = bytearray(whole if trial % 4 else whole[: rng.integers(1, len(whole))])
        damaged[rng.integers(len(damaged))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert to_bytes(ndtc.load(path)) == whole
        except ndtc.NdtcError as error:
            assert "\n" not in str(error)
            refused += 1
    assert refused > 250


def test_a_forged_description_is_refused_or_is_a_graph_that_runs(decoder, counts, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "d.ndtc"
    values = [
        0,
        1,
        -1,
        7,
        2**31,
        1e300,
        float("nan"),
        None,
        True,
        "add",
        "int32",
        "*/ x",
        [],
        [0],
        [0, 0, 0],
        {},
    ]

    def forge(manifest):
        place = manifest[rng.choice(["source", "quantized", "quantized"])]
        while True:
            keys = list(place) if isinstance(place, dict) else range(len(place))
            key = "nodes" if "nodes" in keys and rng.random() < 0.9 else keys[rng.integers(len(keys))]
            if not isinstance(place[key], dict | list) or not place[key] or rng.random() < 0.05:
                place[key] = values[rng.integers(len(values))]
                return
            place = place[key]

    opened = 0
    for _ in range(500):
        path.write_bytes(with_manifest(decoder, forge))
        with contextlib.suppress(ndtc.NdtcError):
            forged = ndtc.load(path)
            assert (
                forged.run(counts[:3], "reference").shape == forged.run(counts[:3], "float").shape == (3, 2)
            )
            assert "*/ x" not in generate(forged.quantized, "cortex-m4").files["decoder.c"]
            opened += 1
    assert 0 < opened < 250
