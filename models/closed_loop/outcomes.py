"""How trials went."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np

from ndtc.models.closed_loop.neurons import BIN_S
from ndtc.models.closed_loop.task import MOST_STEPS, TARGET_RADIUS, Trials

# From spikes (trials, decoders, neurons) and which trials are still going, to (trials, decoders, 2).
Decode = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class Outcomes:
    """Trials lie along the first axis of each array."""

    steps: np.ndarray
    succeeded: np.ndarray
    peak_speed: np.ndarray  # in units a second
    path_length: np.ndarray
    held: np.ndarray  # at the end: steps spent inside the target without a break
    gap: np.ndarray  # at the end: the distance to the target's edge, or 0 inside it

    @classmethod
    def joined(cls, parts: Sequence[Outcomes]) -> Outcomes:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def summary(self) -> dict[str, float]:
        """Means over the trials. The time includes the hold, and all the steps of a failure."""
        return {
            "success": float(self.succeeded.mean()),
            "time_to_target_s": float(self.steps.mean(dtype=np.float64) * BIN_S),
            "peak_speed": float(self.peak_speed.mean()),
            "path_length": float(self.path_length.mean()),
        }


def play(trials: Trials, decode: Decode, most_steps: int = MOST_STEPS) -> Outcomes:
    """Run a batch to its end."""
    cursor = trials.cursor
    going = np.ones(cursor.offset.shape, bool)
    steps, peak, path = np.zeros((3, *going.shape), np.float32)
    while going.any() and cursor.steps < most_steps:
        trials.step(decode(trials.spikes(), going))
        moved = abs(cursor.move) * going
        steps += going
        path += moved
        np.maximum(peak, moved, out=peak)
        going &= ~cursor.succeeded
    gap = np.maximum(cursor.distance - TARGET_RADIUS, 0) * going
    return Outcomes(steps, ~going, peak / BIN_S, path, cursor.held, gap)
