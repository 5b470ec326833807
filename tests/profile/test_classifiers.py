import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import ndtc
from ndtc.cli import cli
from ndtc.recordings import Recording, load_recording
from ndtc.recordings.classes import Classes, find_classes
from ndtc.regression import check

RATES = np.random.default_rng(0).uniform(1, 3, (4, 16))


def gestures(seed, bins=1000):
    random = np.random.default_rng(seed)
    labels = random.integers(4, size=bins // 10).repeat(10)
    return random.poisson(RATES[labels]), labels


def bayes(counts):
    return (counts @ np.log(RATES).T - RATES.sum(axis=1)).argmax(axis=1)


@pytest.fixture(scope="module")
def decoder():
    model = torch.nn.Linear(16, 4)
    model.load_state_dict({"weight": torch.tensor(np.log(RATES)), "bias": -torch.tensor(RATES.sum(axis=1))})
    counts, labels = gestures(1)
    return ndtc.export(model, {"counts": counts, "labels": labels, "bin_s": 0.05})


@pytest.mark.parametrize(
    "named",
    [
        lambda labels: {"labels": labels},
        lambda labels: {"labels": labels + 1.0, "vel": np.ones((len(labels), 2))},
        lambda labels: {"labels": np.eye(4)[labels]},
        lambda labels: {"behaviour": np.eye(4)[labels]},
        lambda labels: {"y": labels},
    ],
    ids=["labels", "from 1", "one-hot", "one-hot behaviour", "y"],
)
def test_a_profile_gives_accuracy_and_no_r2(decoder, named):
    counts, labels = gestures(2, 300)
    found = decoder.profile({"counts": counts, **named(labels)}, "reference")
    assert found["task"]["accuracy"] == np.mean(bayes(counts) == labels) > 0.6
    assert found["task"]["confusion"][2][0] == np.sum((labels == 2) & (bayes(counts) == 0)) > 0
    assert found["fidelity"]["decisions_agreeing"] == 1
    assert not {"r2", "angle_error"} & found["task"].keys()


def test_each_command_shows_the_confusion_matrix(decoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts, labels = gestures(2, 300)
    np.savez("day.npz", counts=counts, labels=np.where(np.arange(300) < 20, -1, labels))
    decoder.save("d.ndtc")
    accuracy = np.mean((bayes(counts) == labels)[20:])

    def run(words):
        result = CliRunner().invoke(cli, f"{words} d.ndtc --input day.npz --target reference")
        assert result.exit_code == 0, result.output
        return result.stdout

    for words in ("profile --html r.html", "evaluate --plot c.png", "check --record"):
        assert "Label \\ decision" in run(words)
    assert f"task accuracy {100 * accuracy:.2f} %" in (page := (tmp_path / "r.html").read_text())
    assert "Label \\ decision" in page
    (row,) = json.loads(run("evaluate --json"))
    assert (row["accuracy"], row["scored_bins"]) == (accuracy, 280)
    shuffled = {"counts": counts, "labels": labels[::-1]}
    (failure,) = check(decoder, shuffled, "d.baseline.json", "reference").failures
    assert failure.startswith("task.accuracy")


def test_a_label_that_the_decoder_lacks_is_named(decoder):
    counts, labels = gestures(2, 100)
    found = decoder.profile({"counts": counts, "labels": np.r_[labels[1:], 9]}, "reference")
    assert "task" not in found and "label 9 is none of the decoder's classes" in found["notes"][0]


@pytest.mark.parametrize(
    ("outputs", "labels", "stated"),
    [
        ([[0.2], [0.7], [0.4]], [0, 1, 0], None),
        ([[-2.5], [0.3], [-0.1]], [-1, 1, -1], None),
        ([[2.0], [5.0], [3.0]], [2, 5, 3], None),
        ([[1.0], [2.0], [1.0]], [1, 2, 1], None),
        ([[0, 3, 1], [0, 1, 2]], [4, 7], Classes((2, 4, 7))),
        ([[0, 3, 1], [0, 1, 2]], [1, 2], Classes(("close", "open", "rest"))),
        ([[0.3], [0.1]], [7, 7], Classes((4, 7), (0.0,))),
    ],
)
def test_outputs_choose_their_labels(outputs, labels, stated):
    outputs = np.array(outputs, np.float32)
    classes = find_classes(Recording(np.ones((len(labels), 2)), labels=labels), outputs, stated)
    assert classes.scores(outputs)["accuracy"] == 1


def test_a_velocity_decoder_is_no_classifier_for_the_labels_beside_it():
    velocity = np.random.default_rng(0).normal(size=(4, 2))
    assert find_classes(Recording(np.ones((4, 2)), behaviour=velocity, labels=[0, 1, 0, 1]), velocity) is None


def test_a_bin_that_spans_two_classes_has_none(tmp_path):
    rows = "".join(f"1,2,{label}\n" for label in (0, 0, 0, 2, 2, 2))
    (tmp_path / "day.csv").write_text(f"ch1,ch2,labels\n{rows}")
    fine = load_recording(tmp_path / "day.csv", bin_s=0.01)
    assert fine.channels == ("ch1", "ch2")
    np.testing.assert_array_equal(load_recording(fine, bin_s=0.02).labels, [0, np.nan, 2])
    spikes = {
        "spike_times": [0.01, 0.11],
        "spike_units": [1, 1],
        "time": np.arange(6) / 50,
        "labels": fine.labels,
    }
    np.testing.assert_array_equal(load_recording(spikes, bin_s=0.04).labels, [0, np.nan, 2])
