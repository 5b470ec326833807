"""What was found, and which channels look faulty."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtc.detector.detector import MOST_EVENTS
from ndtc.features.extraction import Features
from ndtc.support.tables import printable

# Against the median RMS of the channels that are not flat.
DEAD_BELOW, NOISY_ABOVE = 0.2, 3.0
FLAT_COUNTS = 0.25
CLIPPED_ABOVE = 0.01
MOST_LISTED = 24
_FAULTS = {
    "dead": f"flat, or under {DEAD_BELOW:g} of the median RMS",
    "noisy": f"over {NOISY_ABOVE:g} times the median RMS",
    "clipped": f"over {CLIPPED_ABOVE * 100:g} % of the samples on a rail",
}


def summary(features: Features) -> dict[str, Any]:
    """Lists have a value for each channel, or the numbers of the faulty ones."""
    detector, rms = features.detector, features.rms
    live = rms > FLAT_COUNTS
    usual = np.median(rms[live]) if live.any() else np.inf
    return {
        "bins": len(features.values),
        "bin_s": detector.bin_s,
        "rms": rms.tolist(),
        "thresholds": detector.threshold_counts.tolist(),
        "events_hz": (features.crossings.mean(axis=0, dtype=np.float64) / detector.bin_s).tolist(),
        "dead": np.flatnonzero(~live | (rms < usual * DEAD_BELOW)).tolist(),
        "noisy": np.flatnonzero(rms > usual * NOISY_ABOVE).tolist(),
        "clipped": np.flatnonzero(features.clipped > CLIPPED_ABOVE).tolist(),
        "full_bins": int(np.count_nonzero(features.crossings == MOST_EVENTS)),
    }


def summary_lines(found: dict[str, Any], names: Sequence[str] | None) -> list[str]:
    def spread(key: str, unit: str) -> str:
        values = np.array(found[key])
        return f"median {np.median(values):.4g} {unit}, from {values.min():.4g} to {values.max():.4g}"

    lines = [f"thresholds: {spread('thresholds', 'counts')}", f"events: {spread('events_hz', 'Hz')}"]
    for fault, meaning in _FAULTS.items():
        channels = [f"{at} ({printable(names[at])})" if names else str(at) for at in found[fault]]
        more = f" and {len(channels) - MOST_LISTED} more" if len(channels) > MOST_LISTED else ""
        if channels:
            lines.append(f"{fault} channels ({meaning}): {', '.join(channels[:MOST_LISTED])}{more}")
    if found["full_bins"]:
        lines.append(
            f"{found['full_bins']:,} counts reached the firmware's cap of {MOST_EVENTS}; use a shorter --bin"
        )
    return lines
