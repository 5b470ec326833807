"""The `.npz` that `ndtc features` writes: a recording, with the detector that made it."""

import json
import os
from dataclasses import replace
from typing import IO

import numpy as np

from ndtc.detector import Detector
from ndtc.features.extraction import Features
from ndtc.recordings.assembly import assemble
from ndtc.recordings.behaviours import choose_behaviour, is_labels
from ndtc.recordings.recording import Recording
from ndtc.recordings.sources import file_kind
from ndtc.recordings.voltage import Voltage
from ndtc.support.archives import Archive
from ndtc.support.errors import NdtcError

DETECTOR = "detector"


def carried_over(detector: Detector, voltage: Voltage) -> tuple[dict[str, np.ndarray], list[str]]:
    """The file's behaviours, trials and mask in the detector's bins, by their names in an NPZ; and notes."""
    bins = detector.whole_bins(voltage.frames)
    bin_s = float(detector.bin_frames) / voltage.rate_hz  # on the file's clock
    contents = replace(
        voltage.stream.beside(bins, bin_s),
        counts=np.zeros((bins, 1), np.uint8),
        channels=None,
        bin_s=bin_s,
        start_s=voltage.start_s,
    )

    def read(behaviour: str | None) -> Recording:
        return assemble(contents, voltage.name, behaviour, None)

    usual, arrays, notes = read(None), {}, []
    for name in usual.behaviours:
        try:
            each = usual if name == usual.behaviour_name else read(name)
        except NdtcError as error:
            notes.append(f"{name!r} is left out: {error}")
            continue
        values = each.labels if is_labels(name) and each.labels is not None else each.behaviour
        assert values is not None
        arrays[name] = values if each.valid is None else np.where(each.valid, values.T, np.nan).T
    if usual.behaviour_name not in (None, choose_behaviour(list(arrays), (), None, None, voltage.name)):
        arrays["behaviour"] = arrays[usual.behaviour_name]
    if not usual.mask.all():
        arrays["eval_mask"] = usual.mask
    if (trials := usual.trials) is not None:
        columns = {"start_s": trials.start_s, "end_s": trials.end_s, "go_s": trials.go_s}
        columns |= {"rewarded": trials.rewarded, "target_xy": trials.target}
        arrays |= {f"trial_{key}": values for key, values in columns.items() if values is not None}
    return arrays, [*dict.fromkeys([*usual.notes, *notes])]


def save_features(
    file: IO[bytes], features: Features, voltage: Voltage, others: dict[str, np.ndarray]
) -> None:
    detector = features.detector
    arrays = others | {"counts": features.values, "bin_s": np.array(detector.bin_s)}
    arrays[DETECTOR] = np.array(json.dumps(detector.encoded()).encode())
    if (names := voltage.channels) is not None:
        arrays["channels"] = np.array([*names, *(f"{name} power" for name in names if detector.power)])
    np.savez(file, allow_pickle=False, **arrays)


def detector_of(source: object) -> Detector:
    """The one that made a file of features."""
    refusal = "was not written by ndtc features, so it names no detector"
    if not isinstance(source, str | os.PathLike):
        raise NdtcError(f"data that is not a file {refusal}; give the path of one that was")
    name = os.fspath(source)
    if file_kind(name) != ".npz":
        raise NdtcError(f"{name} {refusal}")
    with Archive(name, "an .npz file") as archive:
        if f"{DETECTOR}.npy" not in archive.names:
            raise NdtcError(f"{name} {refusal}")
        text = archive.array(f"{DETECTOR}.npy")
    try:
        return Detector.decoded(json.loads(text.item()))
    except (NdtcError, ValueError, TypeError, RecursionError) as error:
        raise NdtcError(f"{name} is damaged: {error}") from error
