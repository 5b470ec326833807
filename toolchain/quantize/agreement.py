"""How well a decoder's output agrees with the float model's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# An output that varies by less than this share of its size is judged against its size.
STEADY = 1e-3
# Other data than the calibration's may lose this many times what export was allowed to.
LEEWAY = 5

# A classifier's choice, from outputs along the last axis.
Decide = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Agreement:
    value: float
    measure: str
    informative: bool  # false if the float output never changed


def agreement(
    expected: np.ndarray, actual: np.ndarray, spikes: bool, decide: Decide | None = None
) -> Agreement:
    """The share of spikes that agree; or else the worst output's R², or the share of decisions if lower."""
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    informative = bool(np.ptp(expected, axis=0).any())
    if spikes:
        either = np.maximum(expected, actual).sum()
        share = np.minimum(expected, actual).sum() / either if either else 1.0
        return Agreement(float(share), "share of spikes", informative)
    worst = float(r2_by_output(expected, actual).min())
    if decide is None or not informative:
        return Agreement(worst, "R²", informative)
    same = float(np.mean(decide(expected) == decide(actual)))
    return Agreement(min(worst, same), "R² and share of decisions", informative)


def spread(expected: np.ndarray) -> np.ndarray:
    """The variance that each output's error is set against."""
    expected = np.asarray(expected, np.float64)
    variance = np.maximum(expected.var(axis=0), STEADY**2 * np.square(expected).mean(axis=0))
    # An output that stays at or near zero is judged against the others.
    return np.maximum(variance, max(STEADY**2 * variance.max(), np.finfo(float).tiny))


def r2_by_output(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    with np.errstate(over="ignore"):
        return np.maximum(1 - np.square(expected - actual).mean(axis=0) / spread(expected), -1e9)
