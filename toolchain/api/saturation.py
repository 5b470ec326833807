"""Running a decoder, and finding the steps in which a layer's input left its calibrated range."""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ndtc.container import Compiled
from ndtc.graph import Builder, Graph
from ndtc.quantize import saturation_points
from ndtc.support.files import PathLike
from ndtc.support.progress import progress
from ndtc.targets import open_runner

# Up to this many steps, interpreting is quicker than compiling.
MOST_INTERPRETED_STEPS = 2000
_watched: WeakKeyDictionary[Graph, Graph] = WeakKeyDictionary()


@dataclass(frozen=True)
class Run:
    outputs: np.ndarray
    saturated_steps: dict[str, int]  # by layer, for those that have any


def run_watched(compiled: Compiled, inputs: np.ndarray, target: PathLike, **options: Any) -> Run:
    """Every target gives the same bits, so those that cannot be watched are followed on this machine."""

    def run(decoder: Compiled, where: PathLike, **how: Any) -> np.ndarray:
        with open_runner(decoder, where, **how) as runner, progress("Running", len(inputs)) as advance:
            return runner.run(inputs, advance).outputs

    graph, clamps = compiled.quantized, saturation_points(compiled.quantized)
    if target == "float" or not clamps:
        return Run(run(compiled, target, **options), {})
    if graph not in _watched:
        _watched[graph] = _with_peaks(graph)
    watched = replace(compiled, quantized=_watched[graph])
    if target in ("reference", "host"):
        values = run(watched, target, **options)
        outputs = np.ascontiguousarray(values[:, : graph.output.size])
    else:
        outputs = run(compiled, target, **options)
        values = run(watched, "host" if len(inputs) > MOST_INTERPRETED_STEPS else "reference")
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
