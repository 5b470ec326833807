"""Smooth functions as straight pieces, for both float and fixed-point arithmetic."""

import math
from collections.abc import Callable

import numpy as np

Curve = Callable[[np.ndarray], np.ndarray]

# Each function, and how far from zero it still changes.
CURVES: dict[str, tuple[Curve, int]] = {
    "sigmoid": (np.vectorize(lambda x: 1 / (1 + math.exp(-x))), 16),
    "tanh": (np.vectorize(math.tanh), 8),
    "erf": (np.vectorize(math.erf), 4),
    # Only for a softmax, whose largest term is 1: there the tail may be 0, and no argument is positive.
    "softmax_exp": (np.exp, 16),
}


def fit_pieces(curve: Curve, edges: np.ndarray, slope_step: float) -> tuple[np.ndarray, np.ndarray]:
    """The offset and slope of a line between each two edges. Slopes are multiples of `slope_step`.

    The outermost pieces are flat, and those that touch zero are exact there.
    """
    left, right = edges[:-1], edges[1:]
    middle = (left + right) / 2
    slope = np.rint((curve(right) - curve(left)) / (right - left) / slope_step) * slope_step
    slope[[0, -1]] = 0
    # Halfway between the chord and the curve, the error is least.
    offset = ((curve(left) + curve(right)) / 2 + curve(middle)) / 2 - slope * middle
    offset[(left <= 0) & (right >= 0)] = curve(np.zeros(1))
    offset[[0, -1]] = np.rint(offset[[0, -1]])
    return offset, slope
