"""The mean and covariance of each linear layer's input, on real and on drifted data."""

from dataclasses import dataclass

import numpy as np

from ndtc.graph import Graph, Interpreter, Node, ops

# Layers with more inputs are left as they are, since the work grows with the cube.
MOST_INPUTS = 1024
DRIFT_STEPS, DRIFTED_SHARE = 400, 0.25


@dataclass(frozen=True)
class Moments:
    mean: np.ndarray
    covariance: np.ndarray
    density: float


def with_drift(inputs: np.ndarray) -> np.ndarray:
    """The inputs, then a copy in which some channels carry another moment's signal.

    A reduction fitted to one day alone would drop what the model needs when channels change.
    """
    random, drifted = np.random.default_rng(0), inputs.copy()
    for start in range(0, len(inputs), DRIFT_STEPS):
        steps = np.arange(start, min(start + DRIFT_STEPS, len(inputs)))
        for channel in np.flatnonzero(random.random(inputs.shape[1]) < DRIFTED_SHARE):
            drifted[steps, channel] = inputs[(steps + random.integers(len(inputs))) % len(inputs), channel]
    return np.concatenate([inputs, drifted])


def input_moments(graph: Graph, inputs: np.ndarray) -> dict[Node, Moments]:
    """By linear node."""
    layers = [node for node in graph.nodes if node.op is ops.LINEAR and node.inputs[0].size <= MOST_INPUTS]
    sums: dict[Node, list] = {layer.inputs[0]: [0, 0, 0] for layer in layers}
    for values in Interpreter(graph).blocks(inputs):
        for source, totals in sums.items():
            x = values[source].astype(np.float64)
            totals[:] = totals[0] + x.sum(axis=0), totals[1] + x.T @ x, totals[2] + np.count_nonzero(x)
    moments = {}
    for source, totals in sums.items():
        mean, square, active = (total / len(inputs) for total in totals)
        moments[source] = Moments(mean, square - np.outer(mean, mean), active / source.size)
    return {layer: moments[layer.inputs[0]] for layer in layers}
