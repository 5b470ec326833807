"""Running a decoder, and finding the steps in which a layer's input left its calibrated range."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from ndtc.backends.backend import Backend
from ndtc.container import Compiled
from ndtc.graph import Builder, Graph
from ndtc.quantize import saturation_points
from ndtc.recordings.voltage import Voltage
from ndtc.targets import open_backend

# Up to this many steps, interpreting is quicker than compiling.
MOST_INTERPRETED_STEPS = 2000
_watched: WeakKeyDictionary[Graph, Graph] = WeakKeyDictionary()


@dataclass(frozen=True)
class Run:
    outputs: np.ndarray
    saturated_steps: dict[str, int]  # by layer, for those that have any


def run_watched(
    compiled: Compiled, inputs: np.ndarray, backend: Backend, voltage: Voltage | None = None
) -> Run:
    """Every target gives the same bits, so those that cannot be watched are followed on this machine."""
    graph, clamps = compiled.quantized, saturation_points(compiled.quantized)

    def on_target() -> np.ndarray:
        trace = backend.run_voltage(compiled, voltage, inputs) if voltage else backend.run(compiled, inputs)
        return trace.outputs

    if not backend.quantized or not clamps:
        return Run(on_target(), {})
    if graph not in _watched:
        _watched[graph] = _with_peaks(graph)
    watched = replace(compiled, quantized=_watched[graph])
    if backend.local:
        values = backend.run(watched, inputs).outputs
        outputs = np.ascontiguousarray(values[:, : graph.output.size])
    else:
        outputs = on_target()
        follower = open_backend("host" if len(inputs) > MOST_INTERPRETED_STEPS else "reference")
        values = follower.run(watched, inputs).outputs
    steps = {
        layer: int(np.count_nonzero(values[:, column] >= clamp["high"]))
        for column, (layer, clamp) in enumerate(clamps.items(), graph.output.size)
    }
    return Run(outputs, {layer: count for layer, count in steps.items() if count})


def _with_peaks(graph: Graph) -> Graph:
    """After the outputs comes a value for each clamp, which reaches its upper limit if it saturates."""
    b, peaks = Builder("saturation"), []
    for clamp in saturation_points(graph).values():
        # The lower limit is mirrored onto the upper. A floor of zero is a ReLU doing its job.
        mirrored = b.sub(clamp["low"] + clamp["high"], clamp)
        folded = b.apply("maximum", clamp, mirrored) if clamp["low"] else clamp
        peaks.append(b.apply("to_float", b.reduce("max", folded)))
    return replace(graph, output=b.concat([graph.output, *peaks]))
