"""A decoder as files for `s2_nir`, and the prediction of what they will give."""

import json
from dataclasses import dataclass, replace

import numpy as np

from ndtc.container import Compiled
from ndtc.graph import Interpreter
from ndtc.interchange.nir import nir_file, to_nir
from ndtc.quantize.closeness import closeness
from ndtc.recordings import RecordingLike
from ndtc.spinnaker2.stock.network import Layer, Network, read_network
from ndtc.spinnaker2.stock.simulation import RULES, simulate
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import firmware_sources
from ndtc.support.progress import progress
from ndtc.support.tables import number, table

# A dense synapse costs 2 bytes and its row 24, in the room that the stock addresses leave beside recordings.
SYNAPSE_BYTES, ROW_BYTES, SYNAPSE_ROOM, MOST_NEURONS = 2, 24, 56_000, 256


def _scaled_network(compiled: Compiled) -> Network:
    try:
        if not compiled.takes_counts:
            raise NdtcError("its input is real-valued, and stock models take only spikes")
        graph = to_nir(compiled.source, compiled.dt)
        resets = {node.metadata["reset"] for node in graph.nodes.values() if "reset" in node.metadata}
        if len(resets) != 1:
            raise NdtcError("its layers reset in different ways" if resets else "it has no spiking layer")
        network = read_network(graph, graph.metadata["dt"], resets.pop(), clock_biases=True)
    except NdtcError as error:
        raise NdtcError(f"the decoder cannot use SpiNNaker2's stock models: {error}") from error
    if network.subtracts:
        network = network.with_layers(lambda layer: replace(layer, v_reset=np.zeros_like(layer.v_reset)))
    return network.with_layers(Layer.resetting_to_zero).with_layers(Layer.at_full_range)


def _rounded(layer: Layer) -> Layer:
    """Whole weights lose nothing when they are truncated."""
    return replace(layer, weights={source: np.rint(weight) for source, weight in layer.weights.items()})


def _neurons_per_core(layer: Layer) -> int:
    rows = sum(int(weight.any(axis=0).sum()) for weight in layer.weights.values())
    return int(np.clip((SYNAPSE_ROOM / max(rows, 1) - ROW_BYTES) // SYNAPSE_BYTES, 1, MOST_NEURONS))


def stock_files(compiled: Compiled) -> dict[str, bytes | str]:
    """The NIR file, its settings and the script that runs them, or an NdtcError that says why not."""
    network = _scaled_network(compiled).with_layers(_rounded)
    settings = {
        "dt": network.dt,
        "reset": "SUBTRACT" if network.subtracts else "ZERO",
        "inputs": compiled.source.input.size,
        "bin_s": compiled.bin_s,
        "channels": compiled.channels,
        "clocked": network.clocked,
        "latency_steps": network.latency,
        "record": "v" if network.output.analogue else "spikes",
        "output_unit": network.output.unit.tolist(),
        "output_offset": np.asarray(network.output_offset).tolist(),
        "neurons_per_core": {name: _neurons_per_core(layer) for name, layer in network.layers.items()},
    }
    files = {"network.nir": nir_file(network.to_nir()), "settings.json": json.dumps(settings, indent=1)}
    return {**files, **firmware_sources("spinnaker2/run_stock.py", "spinnaker2/vendor.py")}  # type: ignore[dict-item]


@dataclass(frozen=True)
class Prediction:
    outputs: np.ndarray  # what `run_stock.py` should give: time by outputs, with the latency taken out
    latency_steps: int
    effects: dict[str, dict[str, float]]  # closeness to the float model, under each rule alone and under all

    def summary(self) -> dict[str, object]:
        return {"latency_steps": self.latency_steps, "effects": self.effects}

    def __str__(self) -> str:
        rows = [
            [RULES.get(rule, "all together"), f"{effect['worst_r2']:.6f}", number(effect["max_error"], 3)]
            for rule, effect in self.effects.items()
        ]
        heading = ["Predicted for the stock models", "Worst output's R² against float", "Largest error"]
        note = f"The output comes {self.latency_steps} steps late; that is taken out above."
        return f"{table([heading, *rows])}\n{note}"


def predict_stock(decoder: Compiled, data: RecordingLike) -> Prediction:
    """What py-spinnaker2's stock models will answer to a recording, and what each of their rules costs."""
    exact, counts = _scaled_network(decoder), decoder.checked_inputs(data)
    expected, effects = Interpreter(decoder.source).run(counts), {}
    with progress("Predicting", (len(RULES) + 1) * len(counts)) as advance:
        for label, rules in [*((rule, [rule]) for rule in RULES), ("all", list(RULES))]:
            network = exact.with_layers(_rounded) if "weights" in rules else exact
            late = network.latency if "delay" in rules else 0
            spikes, voltages = simulate(network, np.pad(counts, ((0, late), (0, 0))), rules, advance)
            outputs = (voltages if network.output.analogue else spikes)[late:]
            effects[label] = closeness(expected, outputs)
    return Prediction(outputs, late, effects)
