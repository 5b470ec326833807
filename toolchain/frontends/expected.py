"""The outputs of the user's own loop, which a decoder must reproduce."""

import os
from typing import Any

import numpy as np

from ndtc.frontends.verify import first_difference
from ndtc.graph import Graph, Interpreter
from ndtc.graph.operations import Array
from ndtc.recordings.recording import as_numbers
from ndtc.support.errors import NdtcError

# As 1 − R²: only rounding is left; another device or precision may be why; it is another model.
EXACT, NEAR, FAR = 1e-9, 1e-3, 0.5
TELLING_STEPS = 400


class Expected:
    """`outputs` for `inputs`, both time first. A NaN stands for an output that the loop did not give."""

    def __init__(self, given: Any, inputs: Array) -> None:
        if isinstance(given, str | os.PathLike):
            try:
                given = np.lib.format.open_memmap(given, mode="r")
            except (OSError, ValueError) as error:
                raise NdtcError(f"cannot read --expect {given}: {error}; save it with numpy.save") from error
        outputs = np.atleast_1d(as_numbers(given, "--expect"))
        outputs = outputs[0] if outputs.ndim > 2 and len(outputs) == 1 else outputs
        if not outputs.size or len(outputs) > len(inputs):
            raise NdtcError(
                f"--expect has shape {outputs.shape}; expected a row for each of the calibration data's "
                f"{len(inputs):,} bins, or for its first bins"
            )
        self.outputs = np.ma.masked_invalid(outputs.reshape(len(outputs), -1).astype(float))
        self.inputs = inputs[: len(outputs)].reshape(len(outputs), -1).astype(np.float32)
        changes = np.flatnonzero((self.outputs != self.outputs.min(axis=0)).filled(False).any(axis=1))
        if not changes.size:
            raise NdtcError("--expect never changes, so it shows nothing; give the outputs for more bins")
        self._variance = np.maximum(self.outputs.var(axis=0), 1e-6 * self.outputs.var(axis=0).max())
        self.first_steps, self.telling_steps = changes[0] + 24, min(len(outputs), changes[0] + TELLING_STEPS)

    def error(self, outputs: Array) -> float:
        """1 − R² of the worst output, over as many bins as are given."""
        if outputs.shape[1] != self.outputs.shape[1]:
            return np.inf
        squares = np.ma.masked_invalid(outputs - self.outputs[: len(outputs)]) ** 2
        return float(np.ma.filled((squares.mean(axis=0) / self._variance).max(), np.inf))

    def check(self, graph: Graph, delay: int = 0) -> None:
        """Raise unless the graph gives these outputs, so many bins late, but for what rounding explains."""
        if delay:
            late = np.pad(self.outputs.filled(np.nan), ((delay, 0), (0, 0)), constant_values=np.nan)
            return Expected(late[: len(self.inputs)], self.inputs).check(graph)
        error = self.error(np.nan_to_num(Interpreter(graph).run(self.inputs)))
        if error > NEAR and (
            error == np.inf or first_difference(graph, self.inputs, self.outputs.filled(np.nan))
        ):
            raise NdtcError(self.missed("no reading of the model", error, {graph.output.size}))

    def missed(self, what: str, error: float, sizes: set[int]) -> str:
        width = self.outputs.shape[1]
        cause = f"the closest agrees to R² {1 - error:.4f}"
        if error == np.inf:
            cause = (
                f"it has {width} outputs a bin, and the model gives {' or '.join(map(str, sorted(sizes)))}"
            )
        return (
            f"{what} reproduces --expect: {cause}. Row t must be the output for calibration bin t, "
            "from one run that starts at reset, in eval mode"
        )
