"""Whether a target's outputs are near enough to the float model's."""

import numpy as np

from ndtc.container import Compiled
from ndtc.quantize.agreement import LEEWAY, agreement
from ndtc.quantize.closeness import closeness
from ndtc.recordings.classes import Classes
from ndtc.support.json_object import JsonObject

DEFAULT_TOLERANCE = 0.999


def fidelity(
    compiled: Compiled, expected: np.ndarray, actual: np.ndarray, classes: Classes | None
) -> JsonObject:
    """`actual` against the float model's outputs, by export's own measure."""
    found = closeness(expected, actual)
    if (
        all(((values == 0) | (values == 1)).all() for values in (expected, actual))
        and (expected + actual).any()
    ):
        found["spikes_agreeing"] = agreement(expected, actual, spikes=True).value
    settings = compiled.provenance.get("settings", {})
    allowed = max(1 - settings.get("tolerance", DEFAULT_TOLERANCE), settings.get("max_loss") or 0)
    least = round(1 - LEEWAY * allowed, 12)
    kept = found.get("spikes_agreeing", found["worst_r2"]) >= least
    if classes:
        changed = int(np.count_nonzero(classes.decide(expected) != classes.decide(actual)))
        found["decisions_agreeing"] = 1 - changed / len(expected)
        # In a short recording one near tie is no evidence.
        kept = kept and (found["decisions_agreeing"] >= least or changed == 1)
    return found | {"least": least, "kept": kept}
