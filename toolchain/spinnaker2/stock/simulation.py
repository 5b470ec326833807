"""The stock `lif` and `lif_curr_exp` models, by their published rules."""

from collections.abc import Collection

import numpy as np

from ndtc.backends.runner import Advance
from ndtc.spinnaker2.stock.network import INPUT, LARGEST_WEIGHT, Network

# Where the stock models depart from the network as it was trained.
RULES = {
    "inputs": "one spike a step",
    "weights": "8-bit weights",
    "threshold": ">= threshold",
    "delay": "a step for each projection",
}


def simulate(
    network: Network, counts: np.ndarray, rules: Collection[str] = RULES, advance: Advance | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The output's spikes, and its voltages in the model's units, as recorded at each step of `counts`."""
    rows = (np.minimum(counts, 1) if "inputs" in rules else counts).astype(np.float32)
    fires = np.greater_equal if "threshold" in rules else np.greater

    def stored(weight: np.ndarray) -> np.ndarray:
        whole = np.clip(np.trunc(weight), -LARGEST_WEIGHT, LARGEST_WEIGHT)
        return (whole if "weights" in rules else weight).astype(np.float32)

    layers = network.layers
    weights = {name: {s: stored(w) for s, w in layer.weights.items()} for name, layer in layers.items()}
    constants = {
        name: np.array([layer.decay, layer.offset, layer.threshold, layer.v_reset], np.float32)
        for name, layer in layers.items()
    }
    voltage, current, spikes = (
        {name: np.zeros(len(layer.offset), np.float32) for name, layer in layers.items()} for _ in range(3)
    )
    spikes[INPUT] = np.zeros(network.inputs, np.float32)
    recorded = np.empty((2, len(rows), len(network.output.offset)), np.float32)
    for step, row in enumerate(np.pad(rows, ((0, 0), (0, int(network.clocked))), constant_values=1)):
        arriving = dict(spikes) if "delay" in rules else spikes
        spikes[INPUT] = row
        for name, layer in layers.items():
            decay, offset, threshold, v_reset = constants[name]
            drive = sum(weight @ arriving[source] for source, weight in weights[name].items())
            if layer.current_decay is not None:
                drive = current[name] = layer.current_decay.astype(np.float32) * current[name] + drive
            charged = decay * voltage[name] + drive + offset
            fired = fires(charged, threshold)
            voltage[name] = np.where(fired, charged - threshold if network.subtracts else v_reset, charged)
            spikes[name] = fired.astype(np.float32)
        recorded[:, step] = spikes[name], voltage[name]
        if advance:
            advance(1)
    return recorded[0], (recorded[1] * network.output.unit + network.output_offset).astype(np.float32)
