"""How close a prediction is to the truth. Both are time by outputs."""

import numpy as np
from numpy.typing import ArrayLike

from ndtc.support.errors import NdtcError

# Fewer bins, or a lower R² after the best rescaling, do not show that two shapes match.
FEWEST_BINS, LEAST_SHAPE = 50, 0.2


def _pair(truth: ArrayLike, prediction: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    first, second = (np.asarray(values, dtype=np.float64) for values in (truth, prediction))
    first, second = (values[:, None] if values.ndim == 1 else values for values in (first, second))
    if first.shape != second.shape or not first.size:
        raise NdtcError(f"cannot score a prediction of shape {second.shape} against values of {first.shape}")
    return first, second


def _centred(values: np.ndarray) -> np.ndarray:
    # Taking the first row off first leaves a constant column exactly zero.
    shifted = values - values[0]
    return shifted - shifted.mean(axis=0)


def r2_from_sums(squared_error: float, squared_deviation: float) -> float:
    """R² from its two sums. A constant truth scores 1 if it is met exactly, else 0."""
    if squared_deviation <= 0:
        return float(squared_error == 0)
    return float(1 - squared_error / squared_deviation)


def r2(truth: ArrayLike, prediction: ArrayLike) -> float:
    """The coefficient of determination, with each output weighted by its variance."""
    truth, prediction = _pair(truth, prediction)
    return r2_from_sums(np.square(truth - prediction).sum(), np.square(_centred(truth)).sum())


def cc(truth: ArrayLike, prediction: ArrayLike) -> float:
    """Pearson's correlation, averaged over outputs. A constant output counts as 0."""
    truth, prediction = map(_centred, _pair(truth, prediction))
    spread = np.linalg.norm(truth, axis=0) * np.linalg.norm(prediction, axis=0)
    return float(np.mean((truth * prediction).sum(axis=0) / np.where(spread > 0, spread, 1)))


def speed_error(truth: ArrayLike, prediction: ArrayLike) -> float:
    """The mean squared difference between the vectors' lengths."""
    truth, prediction = _pair(truth, prediction)
    return float(np.mean(np.square(np.linalg.norm(truth, axis=1) - np.linalg.norm(prediction, axis=1))))


def angle_error(truth: ArrayLike, prediction: ArrayLike) -> float:
    """The mean angle between the vectors, in degrees, over the steps where the truth has a direction.

    A prediction of zero counts as 90 degrees, which is what guessing gives.
    """
    truth, prediction = _pair(truth, prediction)
    moving = truth.any(axis=1)
    if not moving.any():
        return 0.0
    truth, prediction = truth[moving], prediction[moving]
    lengths = np.linalg.norm(truth, axis=1) * np.linalg.norm(prediction, axis=1)
    cosines = (truth * prediction).sum(axis=1) / np.where(lengths > 0, lengths, 1)
    return float(np.degrees(np.arccos(np.clip(cosines, -1, 1))).mean())


def scores(truth: ArrayLike, prediction: ArrayLike) -> dict[str, float]:
    """All four, by name."""
    return {metric.__name__: metric(truth, prediction) for metric in (r2, cc, speed_error, angle_error)}


def mismatch(truth: ArrayLike, prediction: ArrayLike) -> str | None:
    """What to say where a low R² comes from the outputs' units or order, and not from their shape."""
    truth, prediction = _pair(truth, prediction)
    if len(truth) < FEWEST_BINS or not np.isfinite(prediction).all():
        return None
    wanted, given = _centred(truth), _centred(prediction)
    power, total = np.square(given).sum(axis=0), np.square(wanted).sum()
    products = wanted.T @ given
    gains = products / np.where(power > 0, power, 1)
    explained = gains * products / (total or 1)  # of each column of the truth, by each output
    in_order, best = float(np.trace(explained)), explained.argmax(axis=1)
    reordered = float(explained.max(axis=1).sum()) if len(set(best)) == len(best) else 0
    if reordered > max(2 * in_order, LEAST_SHAPE):
        order = ", ".join(str(output + 1) for output in best)
        return f"the outputs match the behaviour in another order, {order}: rescaled, R² is {reordered:.2f}"
    if in_order < LEAST_SHAPE or in_order - r2(truth, prediction) < max(0.1, in_order / 5):
        return None
    gain = np.trace(products) / power.sum()
    residual = r2(truth, gain * prediction)
    found = f"the outputs match the behaviour in shape but not in scale: rescaled, R² is {in_order:.2f}"
    if in_order - residual > 0.1:
        return f"{found} with a gain and an offset for each; check --input-units and any z-scoring"
    return (
        f"{found}, and the behaviour is {gain:.3g} times as large; "
        "if the model was trained in other units, export it with --input-units or --output-scale"
    )


def closeness(expected: ArrayLike, actual: ArrayLike) -> dict[str, float]:
    """How near two runs of a decoder are: R² and the largest difference."""
    expected, actual = _pair(expected, actual)
    return {"r2": r2(expected, actual), "max_error": float(np.abs(expected - actual).max())}
