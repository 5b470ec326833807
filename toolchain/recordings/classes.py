"""Whether a decoder is a classifier, which class its outputs choose, and how that meets the labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndtc.recordings.behaviours import is_labels
from ndtc.recordings.recording import Recording, are_whole

MOST_CLASSES = 1024


@dataclass(frozen=True, eq=False)
class Classes:
    names: tuple[int | str, ...]
    thresholds: tuple[float, ...] = ()  # between the classes, where one output chooses among them
    truth: np.ndarray | None = None  # each bin's place in `names`; -1 where it has no label or is not scored
    unscored: str | None = None  # why labels that there are cannot be used

    def facts(self) -> dict[str, Any]:
        """For a decoder's provenance."""
        return {"classes": list(self.names), "class_thresholds": list(self.thresholds)}

    @staticmethod
    def from_facts(facts: Mapping[str, Any]) -> Classes | None:
        names = facts.get("classes")
        return Classes(tuple(names), tuple(facts.get("class_thresholds", ()))) if names else None

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """Places in `names`, from outputs along the last axis."""
        return np.searchsorted(self.thresholds, outputs[..., 0]) if self.thresholds else outputs.argmax(-1)

    def scores(self, outputs: np.ndarray) -> dict[str, Any]:
        """The confusion matrix has a row for each label, and a column for each decision."""
        assert self.truth is not None
        scored, count = self.truth >= 0, len(self.names)
        pairs = self.truth[scored] * count + self.decide(outputs[scored])
        confusion = np.bincount(pairs, minlength=count**2).reshape(count, count)
        return {
            "bins": int(scored.sum()),
            "accuracy": float(confusion.trace() / scored.sum()),
            "classes": list(self.names),
            "confusion": confusion.tolist(),
        }


def find_classes(recording: Recording, outputs: np.ndarray, stated: Classes | None = None) -> Classes | None:
    """None unless the labels, the classes that a model `stated`, or probabilities show a classifier.

    `outputs` are the decoder's in the recording's first bins, which alone are scored.
    """
    width = outputs.shape[1]
    is_known = stated is not None or _are_probabilities(outputs)
    labels, by_place = _labels(recording, width, is_known)
    seen = [] if labels is None else [int(each) for each in np.unique(labels[np.isfinite(labels)])]
    if max(width, len(seen)) > MOST_CLASSES or not (seen or is_known):
        return None
    names, thresholds = _one_output(outputs, seen) if width == 1 else (_in_order(width, seen), ())
    if stated and len(stated.names) == (len(stated.thresholds) + 1 if width == 1 else width):
        thresholds = stated.thresholds if width == 1 else ()
        # Places are all that export records where it saw no other names.
        is_numbered = stated.names == tuple(range(len(stated.names)))
        names = _in_order(len(stated.names), seen) if is_numbered else list(stated.names)
    if labels is None:
        return Classes(tuple(names), thresholds)
    by_place = by_place or isinstance(names[0], str)
    places = {place if by_place else name: place for place, name in enumerate(names)}
    if strangers := [label for label in seen if label >= 0 and label not in places]:
        listed = ", ".join(map(str, list(places)[:12]))
        why = f"the label {strangers[0]} is none of the decoder's classes ({listed}), so it is not scored"
        return Classes(tuple(names), thresholds, None, why) if is_known else None
    truth = np.full(len(outputs), -1)
    for label in places.keys() & set(seen):
        truth[((labels == label) & recording.mask)[: len(outputs)]] = places[label]
    if truth.max() < 0:
        return Classes(tuple(names), thresholds, None, "no scored bin has a label")
    return Classes(tuple(names), thresholds, truth)


def _are_probabilities(outputs: np.ndarray) -> bool:
    """Or their logarithms."""
    shares = np.exp(outputs) if (outputs <= 0).all() else outputs
    return outputs.shape[1] > 1 and bool((shares >= 0).all() and np.allclose(shares.sum(axis=1), 1, 0, 1e-3))


def _labels(recording: Recording, width: int, is_known: bool) -> tuple[np.ndarray | None, bool]:
    """What the decoder is to be scored against, if that is classes; and whether they are outputs' places."""
    behaviour = recording.behaviour
    if behaviour is None or (is_labels(recording.behaviour_name or "") and recording.labels is not None):
        return recording.labels, False
    measured = behaviour[recording.labelled]
    if behaviour.shape[1] == width > 1 and len(measured) and (measured >= 0).all():
        # Joining bins blurs one-hot rows at each change of class.
        is_hot = recording.labelled & (behaviour.max(axis=1) == 1)
        if np.allclose(measured.sum(axis=1), 1) and is_hot.sum() > len(measured) / 2:
            return np.where(is_hot, behaviour.argmax(axis=1), np.nan), True
    if behaviour.shape[1] == 1 and (width > 1 or is_known) and are_whole(behaviour):
        return behaviour[:, 0], False
    return recording.labels if is_known or behaviour.shape[1] != width else None, False


def _in_order(count: int, seen: list[int]) -> list[int | str]:
    """Labels are outputs' places. Failing that they are in rising order, if there is one for each output."""
    for names in ([label for label in seen if label >= 0], seen):
        if len(names) == count:
            return [*names]
    return [*range(count)]


def _one_output(outputs: np.ndarray, seen: list[int]) -> tuple[list[int | str], tuple[float, ...]]:
    """It is the label itself, or else the second class's probability or score."""
    if are_whole(outputs) and np.ptp(outputs) < MOST_CLASSES and len(seen) > 2:
        names = sorted({label for label in seen if label >= 0} | {int(each) for each in np.unique(outputs)})
        return [*names], tuple(np.convolve(names, [0.5, 0.5], "valid").tolist())
    low, high = outputs.min(), outputs.max()
    if are_whole(outputs) and len(seen) == 2 and {low, high} <= {*seen}:
        return [*seen], (sum(seen) / 2,)
    return _in_order(2, seen), (0.5 if 0 <= low <= high <= 1 else 0.0,)
