import json
import subprocess
import sys

import joblib
import numpy as np
import pytest
from click.testing import CliRunner
from tuned_populations import CHANNELS, day, save_day

import ndtc
from ndtc import metrics
from ndtc.cli import cli
from ndtc.models.checkpoints import load_decoder
from ndtc.models.evaluation import evaluate
from ndtc.models.evaluation.figures import trial_paths
from ndtc.models.evaluation.studies import study
from ndtc.models.training import EGRURecipe, SSCDLRecipe, fit
from ndtc.recordings import Recording, Trials

NAMES = [f"elec{number}" for number in range(1, CHANNELS + 1)]


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    save_day(folder / "first.npz", day(), channels=NAMES, force=-day().behaviour)
    later = day(1, bins=600, gains=2.0)
    save_day(folder / "later.npz", later, force=-later.behaviour, eval_mask=np.arange(600) % 50 < 40)
    run("train", "sscdl", "--data", folder / "first.npz", "--iterations", 150, "-o", folder / "d.ckpt")
    return folder


def scores(folder, *arguments):
    return json.loads(run("evaluate", *arguments, "--input", folder / "later.npz", "--json"))


def test_scores_cover_the_marked_bins_or_all(folder):
    (marked,), (every,) = (scores(folder, folder / "d.ckpt", *option) for option in ([], ["--all-bins"]))
    assert (marked["scored_bins"], every["scored_bins"]) == (480, 600)
    (result,) = evaluate(folder / "d.ckpt", [folder / "later.npz"])
    assert every["r2"] == pytest.approx(metrics.r2(result.recording.behaviour, result.decoded))
    assert marked["r2"] > 0.7


def test_firmware_scores_as_its_checkpoint_and_needs_no_torch(folder):
    ndtc.export(folder / "d.ckpt", folder / "first.npz").save(folder / "d.ndtc")
    checkpoint, firmware = scores(folder, folder / "d.ckpt", folder / "d.ndtc", "--target", "host")
    assert (checkpoint["target"], firmware["target"]) == ("PyTorch", "host")
    assert firmware["r2"] == pytest.approx(checkpoint["r2"], abs=0.002)
    script = "import sys; sys.modules['torch'] = None; from ndtc.cli import main; main()"
    arguments = ["evaluate", "d.ndtc", "--input", "later.npz", "--target", "host", "--plot", "paths.png"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert f"{firmware['r2']:.3f}" in done.stdout, done.stderr
    assert (folder / "paths.png").read_bytes().startswith(b"\x89PNG")


def test_the_egru_exports_with_its_preprocessing():
    model, later = fit(day(), EGRURecipe(iterations=40, units=16)).model, [day(1, bins=600, gains=2.0)]
    (firmware,) = evaluate(ndtc.export(model, day(bins=600)), later, target="host")
    assert firmware.scores()["r2"] == pytest.approx(evaluate(model, later)[0].scores()["r2"], abs=0.01)


def test_the_offline_preprocessing_is_scored_but_not_exported(folder, tmp_path):
    first, checkpoint = folder / "first.npz", tmp_path / "o.ckpt"
    run("train", "sscdl", "--data", first, "--offline", "--iterations", 100, "-o", checkpoint)
    assert scores(folder, checkpoint)[0]["r2"] > 0.7
    assert "without --offline" in run(
        "export", checkpoint, "--calib", first, "-o", tmp_path / "o.ndtc", status=1
    )
    assert not (tmp_path / "o.ndtc").exists()


def test_a_checkpoint_is_scored_on_the_behaviour_that_it_was_trained_for(folder, tmp_path):
    options = "--behaviour", "force", "--iterations", 100, "--width", 16, "--branch", "velocity"
    run("train", "sscdl", "--data", folder / "first.npz", *options, "-o", tmp_path / "f.ckpt")
    (row,) = scores(folder, tmp_path / "f.ckpt")
    assert row["behaviour"] == "force" and row["r2"] > 0.7


def test_channels_are_matched_by_name(folder):
    plain = day(1, bins=200, channels=NAMES)
    reversed_ = day(1, bins=200, counts=plain.counts[:, ::-1], channels=NAMES[::-1])
    first, second = evaluate(folder / "d.ckpt", [plain, reversed_])
    np.testing.assert_array_equal(first.decoded, second.decoded)


@pytest.mark.parametrize(
    ("recording", "target", "message"),
    [
        (day(outputs=3), None, "3 dimensions, and the decoder gives 2"),
        (day(counts=day().counts[:, :5]), None, "has 5 channels"),
        (day(behaviour=None), None, "has no behaviour"),
        (day(mask=np.zeros(1500)), None, "no scored bin"),
        (day(), "host", "export the checkpoint first"),
    ],
)
def test_what_cannot_be_scored_is_refused(folder, recording, target, message):
    with pytest.raises(ndtc.NdtcError, match=message):
        evaluate(folder / "d.ckpt", [recording], target=target)


def test_paths_integrate_each_trial_from_the_origin():
    trials = Trials(start_s=np.array([0.0, 1.0]), end_s=np.array([1.0, 3.0]))
    mask = np.array([1, 1, 0, 1, 1, 1])
    recording = Recording(np.zeros((6, 1)), 0.5, None, np.tile([2.0, -4.0], (6, 1)), mask, trials)
    assert [path[-1].tolist() for path in trial_paths(recording, recording.behaviour)] == [[2, -4], [3, -6]]


def test_a_files_name_is_drawn_as_text(folder, tmp_path):
    odd = save_day(tmp_path / r"$\nonsense{$.npz", day(bins=100))
    run("evaluate", folder / "d.ckpt", "--input", odd, "--plot", tmp_path / "p.svg")
    assert "nonsense" in (tmp_path / "p.svg").read_text()


def test_the_ablation_has_every_row_of_the_papers(tmp_path):
    first = save_day(tmp_path / "first.npz", day(bins=250))
    options = "--seeds", 1, "--jobs", 1, "--iterations", 2, "--keep", tmp_path, "--plot", tmp_path / "a.pdf"
    lines = run("study", "ablation", "--data", first, "--input", first, *options).splitlines()
    assert len(lines) == 1 + 13
    assert len({path.read_bytes() for path in tmp_path.glob("*-0.ckpt")}) == 7
    assert load_decoder(tmp_path / "cnd-0.ckpt").branches == ("velocity",)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_a_study_goes_to_joblibs_back_end_and_gives_each_seeds_own_result():
    first, later = day(bins=250), day(1, bins=100)
    with joblib.parallel_config("loky", n_jobs=2):
        rows = study("masking", first, [later], seeds=2, iterations=3)
    assert [row["method"] for row in rows] == [f"{count} masked" for count in (0, 2, 4, 6, 8, 12, 16)]
    alone = [fit(first, SSCDLRecipe(iterations=3, masked=4), seed).model for seed in (0, 1)]
    expected = [evaluate(model, [later])[0].scores()["r2"] for model in alone]
    assert rows[2]["seeds"]["r2"] == pytest.approx(expected)
    assert rows[2]["mean"]["r2"] == pytest.approx(np.mean(expected))


def test_a_study_on_a_target_scores_the_quantized_decoders():
    first, later = day(bins=250), day(1, bins=100)
    in_float, quantized = (
        study("decoders", first, [later], seeds=1, iterations=5, target=target)
        for target in (None, "reference")
    )
    baselines = [f"{kind}{more}" for kind in ("Wiener", "Kalman") for more in ("", " + running z-score")]
    assert [row["method"] for row in quantized] == [*baselines, "Plain MLP", "SSCDL", "EGRU"]
    assert quantized != in_float
    for before, after in zip(in_float, quantized, strict=True):
        assert after["mean"].keys() == before["mean"].keys()
        assert after["mean"]["r2"] == pytest.approx(before["mean"]["r2"], abs=0.01)


def test_training_on_the_nwb_sample_says_that_it_has_no_behaviour(data, tmp_path):
    (sample,) = (data / "nwb").glob("*.nwb")
    assert "has no behaviour" in run("train", "egru", "--data", sample, "-o", tmp_path / "d.ckpt", status=1)


def test_sscdl_firmware_decodes_a_real_day_two_weeks_later(data):
    first, later = (
        ndtc.load_recording(data / "jango" / f"jango_2016{date}.npz") for date in ("0626", "0711")
    )
    model = fit(first, SSCDLRecipe(iterations=1000)).model
    in_float = evaluate(model, [later])[0].scores()["r2"]
    (firmware,) = evaluate(ndtc.export(model, first.counts[:4000]), [later], target="host")
    assert in_float >= 0.66
    assert firmware.scores()["r2"] == pytest.approx(in_float, abs=0.002)


def test_a_default_behaviour_is_remembered_too(folder, tmp_path):
    first, later = day(), day(1, bins=300)
    np.savez(tmp_path / "force.npz", counts=first.counts, bin_s=first.bin_s, force=-first.behaviour)
    options = "--iterations", 100, "--width", 16, "--branch", "velocity"
    run("train", "sscdl", "--data", tmp_path / "force.npz", *options, "-o", tmp_path / "f.ckpt")
    (row,) = scores(folder, tmp_path / "f.ckpt")
    assert row["behaviour"] == "force" and row["r2"] > 0.7
    refusal = run("evaluate", folder / "d.ckpt", "--input", tmp_path / "force.npz", status=1)
    assert "trained on 'vel'" in refusal and refusal.count("\n") == 1
    (renamed,) = evaluate(folder / "d.ckpt", [{"counts": later.counts, "handVel": later.behaviour}])
    assert renamed.recording.behaviour_name == "handVel"
