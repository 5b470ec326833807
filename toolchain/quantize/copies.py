"""Recordings that export has not seen, made from the calibration data."""

import numpy as np

from ndtc.graph.interpreter import MAX_COUNT

KINDS = ("mixed", "quieter", "busier", "lost")
LOWEST_RATE, HIGHEST_RATE = 0.5, 2.0
MIXED_SHARE, LOST_SHARE = 0.25, 0.1  # of the channels
# Stretches keep the signal's slow course. A short recording gets short ones, or they would only repeat it.
LONGEST_STRETCH, FEWEST_STRETCHES = 64, 50


def _reordered(inputs: np.ndarray, steps: int, random: np.random.Generator) -> np.ndarray:
    length = int(np.clip(len(inputs) // FEWEST_STRETCHES, 1, LONGEST_STRETCH))
    starts = random.integers(0, len(inputs) - length + 1, (-(-steps // length), 1))
    return inputs[(starts + np.arange(length)).ravel()[:steps]]


def varied_copies(inputs: np.ndarray, steps: int, lanes: int) -> np.ndarray:
    """Time by lanes by channels. Each lane has its own order, and they take the `KINDS` in turn."""
    random, channels = np.random.default_rng(0), inputs.shape[1]
    low, high = inputs.min(axis=0), inputs.max(axis=0)
    # A feature that is never near zero, such as a band's power, falls only to its own floor.
    rest = np.clip(0, low, high).astype(np.float32)
    copies = np.empty((steps, lanes, channels), inputs.dtype)
    for lane in range(lanes):
        copy, other = (_reordered(inputs, steps, random) - rest for _ in range(2))
        match KINDS[lane % len(KINDS)]:
            case "mixed":
                copy = np.where(random.random(channels) < MIXED_SHARE, other, copy)
            case "quieter":
                copy *= random.uniform(LOWEST_RATE, 1)
            case "busier":
                copy += other * random.uniform(0, HIGHEST_RATE - 1)
            case "lost":
                copy *= random.random(channels) >= LOST_SHARE
        copy += rest
        if inputs.dtype.kind == "u":
            # Storing rounds down, so this keeps the mean. Spikes stay spikes.
            copy = np.minimum(
                copy + random.random(copy.shape, np.float32), MAX_COUNT if high.max() > 1 else 1
            )
        copies[:, lane] = copy
    return copies
