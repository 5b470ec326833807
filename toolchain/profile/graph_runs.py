"""One pass of the float, folded and quantized graphs over a recording, a block at a time."""

import numpy as np

from ndtc.backends.runner import Advance
from ndtc.container import Compiled
from ndtc.graph import Interpreter
from ndtc.graph.interpreter import BLOCK_VALUES, Values
from ndtc.profile.layers import LayerComparison
from ndtc.profile.operations import OperationCounter

RASTER_STEPS, RASTER_UNITS, RASTER_LAYERS = 500, 256, 6


class Interpreted:
    def __init__(self, compiled: Compiled, counts: np.ndarray, advance: Advance) -> None:
        """The float graphs see `counts` as they are; the quantized one saturates them."""
        self.counter, self.layers = OperationCounter(compiled.source), LayerComparison(compiled)
        shape = (len(counts), compiled.source.output.size)
        self.float_outputs, self.reference_outputs = np.empty(shape, np.float32), np.empty(shape, np.float32)
        shown = [compiled.source.input, *compiled.source.activations[:RASTER_LAYERS]]
        rasters: list[list[np.ndarray]] = [[] for _ in shown]

        graphs = (compiled.source, compiled.folded, compiled.quantized)
        interpreters = [Interpreter(graph) for graph in graphs]
        steps = max(1, BLOCK_VALUES // max(sum(node.size for node in graph.nodes) for graph in graphs))
        for start in range(0, len(counts), steps):
            block = slice(start, start + steps)
            source, folded, quantized = (_only(each, counts[block]) for each in interpreters)
            self.counter.add(source)
            self.layers.add(folded, quantized)
            self.float_outputs[block] = source[compiled.source.output]
            self.reference_outputs[block] = quantized[compiled.quantized.output]
            if start < RASTER_STEPS:
                for parts, node in zip(rasters, shown, strict=True):
                    parts.append(source[node][: RASTER_STEPS - start, :RASTER_UNITS] != 0)
            advance(len(counts[block]))
        names = ["input", *(node.layer for node in shown[1:])]
        self.rasters = [(name, np.concatenate(parts)) for name, parts in zip(names, rasters, strict=True)]


def _only(interpreter: Interpreter, block: np.ndarray) -> Values:
    (values,) = interpreter.blocks(block)
    return values
