"""The detector that `--from-voltage` puts before a model."""

from dataclasses import replace

import numpy as np

from ndtc.detector import Detector
from ndtc.recordings import Recording, RecordingLike, load_recording
from ndtc.support.errors import NdtcError


def fitted(detector: Detector, calib: RecordingLike, recording: Recording, takes_counts: bool) -> Detector:
    """`recording` is `calib` in the model's form, which the firmware must be able to compute as it is."""
    name, stored = recording.name, load_recording(calib, bin_s=recording.bin_s)
    detector = replace(detector, bin_s=recording.bin_s or detector.bin_s)  # wider bins of counts are sums
    if stored.counts.shape[1] != detector.features or takes_counts == detector.power:
        raise NdtcError(
            f"{name} does not hold what its detector computes in the model's bins; "
            "run ndtc features again, with the model's --bin"
        )
    if not np.array_equal(stored.counts, recording.counts):
        raise NdtcError(
            f"the model takes other channels, another order or other units than {name} holds, "
            "and its detector gives only those; train the model on that file"
        )
    return detector
