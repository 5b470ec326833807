"""A decoder, as a checkpoint or as firmware, run from reset through the recording of each day."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ndtc import metrics
from ndtc.api.decoder import Decoder, load
from ndtc.machine import GENERIC_BOARD
from ndtc.profile.profiler import classes_of, why_unscored
from ndtc.recordings import Recording, RecordingLike, load_recording
from ndtc.recordings.classes import Classes
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.progress import progress

IN_PYTORCH = "PyTorch"


@dataclass(frozen=True)
class Day:
    recording: Recording
    decoded: np.ndarray  # time by outputs, in every bin
    target: str
    activity: dict[str, float] = field(default_factory=dict)
    classes: Classes | None = None  # where a classifier is scored against labels

    def scores(self) -> dict[str, float]:
        if self.classes:
            return {"accuracy": self.classes.scores(self.decoded)["accuracy"]} | self.activity
        scored = self.recording.mask
        return (
            metrics.scores(self.recording.required_behaviour()[scored], self.decoded[scored]) | self.activity
        )

    def summary(self) -> dict[str, Any]:
        scored = self.recording.mask
        row = {
            "recording": self.recording.name,
            "behaviour": self.recording.behaviour_name,
            "target": self.target,
        }
        if self.classes:
            scores = self.classes.scores(self.decoded)
            return row | {
                "behaviour": "labels",
                "scored_bins": scores.pop("bins"),
                **scores,
                "mismatch": None,
            }
        return row | {
            "scored_bins": int(self.recording.mask.sum()),
            **self.scores(),
            "mismatch": metrics.mismatch(self.recording.required_behaviour()[scored], self.decoded[scored]),
        }


def evaluate(
    decoder: Any,
    days: Sequence[RecordingLike],
    behaviour: str | None = None,
    all_bins: bool = False,
    **target: Any,
) -> list[Day]:
    """`decoder` is a `Decoder`, one of our PyTorch decoders, or the path of either.

    `target` holds the arguments of `Decoder.run`. Scores cover each day's scored bins, or `all_bins`.
    """
    target = {name: value for name, value in target.items() if value is not None}
    if isinstance(decoder, str | os.PathLike):
        decoder = _open(decoder)
    compiled = isinstance(decoder, Decoder)
    if target and not compiled:
        raise NdtcError(f"--{next(iter(target))} needs a .ndtc file; export the checkpoint first")
    trained_on = decoder.provenance.get("behaviour") if compiled else getattr(decoder, "behaviour", None)
    rates = getattr(decoder, "rates", None)
    # Every file is read before any is run, so that a bad one is refused at once.
    channels = decoder.channels
    if compiled and decoder.side:
        days, channels, rates = [decoder.recording(day, behaviour) for day in days], None, None
    recordings = [
        scorable(day, behaviour, decoder.bin_s, channels, all_bins, trained_on, rates) for day in days
    ]
    if compiled:
        return [_on_target(decoder, recording, target) for recording in recordings]
    results = []
    with progress("Evaluating", len(recordings)) as advance:
        for recording in recordings:
            results.append(_in_pytorch(decoder, recording))
            advance(1)
    return results


def scorable(
    day: RecordingLike,
    behaviour: str | None,
    bin_s: float | None,
    channels: Sequence[str] | None,
    all_bins: bool = False,
    trained_on: str | None = None,
    rates: bool | None = None,
) -> Recording:
    """A day in a decoder's bins and channels, which has something to score."""
    recording = load_recording(day, behaviour, bin_s, channels, trained_on=trained_on, rates=rates)
    if note := recording.lacking(trained_on):
        raise NdtcError(f"{recording.name}: {note}")
    if all_bins:
        recording = replace(recording, mask=np.array(True))
    if recording.labels is None:
        recording.required_behaviour()
    return recording


def is_compiled(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".ndtc"


def _open(path: PathLike) -> Any:
    if is_compiled(path):
        return load(path)
    from ndtc.models.checkpoints import load_decoder

    return load_decoder(path)


def _on_target(decoder: Decoder, recording: Recording, target: dict[str, Any]) -> Day:
    recording.check_sizes(decoder.source.input.size)
    day = Day(recording, decoder.run(recording, **target), str(target.get("target", GENERIC_BOARD)))
    classes = classes_of(decoder, recording, day.decoded)
    if classes and classes.truth is not None:
        return replace(day, classes=classes)
    if (classes and classes.unscored) or recording.behaviour is None:
        raise NdtcError(f"{recording.name}: {why_unscored(recording, day.decoded.shape[1], classes)}")
    recording.check_sizes(decoder.source.input.size, decoder.source.output.size)
    return day


def _in_pytorch(model: Any, recording: Recording) -> Day:
    import torch

    from ndtc.models.adaptive_egru import AdaptiveEGRU
    from ndtc.models.preprocessing import run_steps
    from ndtc.models.recording_decoder import RecordingDecoder

    recording.check_sizes(model.settings["inputs"], model.settings["outputs"])
    counts, activity = torch.from_numpy(recording.counts.astype(np.float32)), {}
    with torch.no_grad():
        if isinstance(model, AdaptiveEGRU):
            decoded, activity["firing"] = model.whole_with_firing(counts)
        else:
            decoded = model.whole(counts) if isinstance(model, RecordingDecoder) else run_steps(model, counts)
    return Day(recording, decoded.numpy(), IN_PYTORCH, activity)
