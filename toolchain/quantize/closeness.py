"""How near one run's outputs are to another's."""

import numpy as np

from ndtc import metrics
from ndtc.quantize.agreement import r2_by_output


def closeness(expected: np.ndarray, actual: np.ndarray) -> dict[str, float]:
    """With the output that agrees worst, since an R² over all of them hides a small one."""
    with np.errstate(all="ignore"):
        scores = r2_by_output(expected, actual)
        worst = {"worst_r2": float(scores.min()), "worst_output": int(scores.argmin())}
        return {**metrics.closeness(expected, actual), **worst}
