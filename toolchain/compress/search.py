"""Reducing every layer by one share of its variance, and finding the largest share that the loss allows."""

import numpy as np

from ndtc.compress.distill import distill
from ndtc.compress.factor_layers import factor_layers
from ndtc.compress.moments import input_moments, with_drift
from ndtc.compress.remove_units import remove_units
from ndtc.graph import Graph, Interpreter
from ndtc.metrics import r2
from ndtc.passes import stack
from ndtc.quantize.agreement import r2_by_output
from ndtc.quantize.search import held_out_start
from ndtc.recordings import Recording
from ndtc.support.json_object import JsonObject
from ndtc.support.progress import progress

SHARES = np.geomspace(2e-4, 0.2, 31)
MOST_FITTING_STEPS, MOST_JUDGING_STEPS = 10_000, 10_000
FEWEST_SCORED_STEPS = 200
# An R² over all outputs hides a small one, so none alone may lose more than this many times the allowance.
MOST_FOR_ONE_OUTPUT = 2
PULL_SHARE, LARGEST_PULL = 0.5, 0.5


def _toward_behaviour(
    wanted: np.ndarray, truth: np.ndarray, scored: np.ndarray, allowed: float
) -> np.ndarray:
    """Outputs for a stretch and its drifted copy, moved toward the truth by part of the allowed loss.

    A pure copy of the original loses about twice as much on the behaviour as it does in agreement.
    """
    misses = np.where(scored[:, None], truth - wanted[: len(truth)], 0)
    if not misses.any():
        return wanted
    missed, spread = np.square(misses[scored]).mean(), wanted[: len(truth)][scored].var(axis=0).mean()
    pull = min(np.sqrt(PULL_SHARE * allowed * spread / missed), LARGEST_PULL)
    return (wanted + pull * np.tile(misses, (2, 1))).astype(np.float32)


def compress(
    graph: Graph, inputs: np.ndarray, recording: Recording, allowed: float
) -> tuple[Graph, JsonObject]:
    """The cheapest reduction found that loses at most `allowed` on held-out data, and a report of it.

    The loss is the larger of 1 - R² against the original and, where there is behaviour, the R² lost on that.
    """
    split = held_out_start(len(inputs))
    fitted = slice(max(0, split - MOST_FITTING_STEPS), split)
    held_out = slice(split, split + MOST_JUDGING_STEPS)
    fitting = with_drift(inputs[fitted])
    wanted, expected = Interpreter(graph).run(fitting), Interpreter(graph).run(inputs[held_out])
    scored, truth = recording.mask[held_out], recording.behaviour
    has_task = (
        truth is not None and truth.shape[1] == graph.output.size and scored.sum() >= FEWEST_SCORED_STEPS
    )
    if has_task:
        wanted = _toward_behaviour(
            wanted, recording.required_behaviour()[fitted], recording.mask[fitted], allowed
        )

    def losses(actual: np.ndarray) -> dict[str, float]:
        found = {"R² against the original": 1 - r2(expected, actual)}
        if has_task:
            behaviour = recording.required_behaviour()[held_out][scored]
            found["R² on the behaviour"] = r2(behaviour, expected[scored]) - r2(behaviour, actual[scored])
        return found

    moments = input_moments(graph, fitting)
    best: tuple[Graph, JsonObject] = stack(graph), {"changes": [], "losses": {}}
    low, high = 0, len(SHARES) if np.ptp(expected, axis=0).any() else 0
    with progress("Reducing", len(SHARES).bit_length()) as advance:
        while low < high:
            middle, changes = (low + high) // 2, list[str]()
            reduced = stack(remove_units(graph, moments, SHARES[middle], changes))
            reduced = factor_layers(reduced, input_moments(reduced, fitting), SHARES[middle], changes)
            reduced = distill(reduced, fitting, wanted) if changes else reduced
            actual = Interpreter(reduced).run(inputs[held_out]) if changes else expected
            found, worst = losses(actual), 1 - r2_by_output(expected, actual).min()
            if all(loss <= allowed for loss in found.values()) and worst <= MOST_FOR_ONE_OUTPUT * allowed:
                low = middle + 1
                if changes:
                    best = reduced, {"changes": changes, "losses": {k: round(v, 6) for k, v in found.items()}}
            else:
                high = middle
            advance(1)
    return best
