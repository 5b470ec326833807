"""One pass of the float, folded and quantized graphs over a recording, a block at a time."""

from collections.abc import Iterable

import numpy as np

from ndtc.backends.runner import Advance
from ndtc.container import Compiled
from ndtc.profile.layers import LayerComparison
from ndtc.profile.operations import OperationCounter
from ndtc.profile.stretches import Block, Stretches, in_order

RASTER_STEPS, RASTER_UNITS, RASTER_LAYERS = 500, 256, 6
# The shares of a stretch that a decoder is given to forget a reset in, tried in turn.
SETTLING = (0.2, 1.0)


class Interpreted:
    def __init__(self, compiled: Compiled, counts: np.ndarray, advance: Advance) -> None:
        """The float graphs see `counts` as they are; the quantized one saturates them."""
        self._compiled, self._advance, self._steps = compiled, advance, len(counts)
        self._shown_steps = 0
        floats = (compiled.source, compiled.folded)
        stretches = Stretches(floats, compiled.quantized, counts)
        # The error of a product over a sliding sum is followed from the first step on.
        if stretches.pays and not any(node.attrs.get("incremental") for node in compiled.quantized.nodes):
            for share in SETTLING:
                self._gather(stretches.blocks(share))
                if stretches.joined:
                    return
        self._gather(in_order([*floats, compiled.quantized], counts))

    def _gather(self, blocks: Iterable[Block]) -> None:
        compiled, done = self._compiled, 0
        self.counter, self.layers = OperationCounter(compiled.source), LayerComparison(compiled)
        shape = (self._steps, compiled.source.output.size)
        self.float_outputs, self.reference_outputs = np.empty(shape, np.float32), np.empty(shape, np.float32)
        shown = [compiled.source.input, *compiled.source.activations[:RASTER_LAYERS]]
        rasters: list[list[np.ndarray]] = [[] for _ in shown]
        for steps, (source, folded, quantized) in blocks:
            self.counter.add(source, steps)
            self.layers.add(folded, quantized)
            self.float_outputs[steps] = source[compiled.source.output]
            self.reference_outputs[steps] = quantized[compiled.quantized.output]
            for parts, node in zip(rasters, shown, strict=True):
                parts.append(source[node][steps < RASTER_STEPS, :RASTER_UNITS] != 0)
            done += len(steps)
            self._advance(max(done - self._shown_steps, 0))
            self._shown_steps = max(done, self._shown_steps)
        names = ["input", *(node.layer for node in shown[1:])]
        self.rasters = [(name, np.concatenate(parts)) for name, parts in zip(names, rasters, strict=True)]
