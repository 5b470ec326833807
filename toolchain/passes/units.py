"""The units that a model was trained in, built into its graph so that the firmware takes plain counts."""

import math
from dataclasses import dataclass

from ndtc.graph import Builder, Graph
from ndtc.passes.chain import chain
from ndtc.recordings import Recording
from ndtc.recordings.decoder_form import holds_rates
from ndtc.support.errors import NdtcError

INPUT_UNITS = ("counts", "hz", "binary")


@dataclass(frozen=True)
class ModelUnits:
    input_units: str | None = None
    output_scale: float | None = None  # the behaviour, in the recordings' units, for an output of 1

    def __post_init__(self) -> None:
        if self.input_units not in (None, *INPUT_UNITS):
            raise NdtcError(
                f"--input-units is {self.input_units!r}; expected one of {', '.join(INPUT_UNITS)}"
            )
        if self.output_scale is not None and not 1e-30 < abs(self.output_scale) < 1e30:
            raise NdtcError(f"--output-scale is {self.output_scale}; expected a factor, such as 250 or 0.001")

    def scaled(self, graph: Graph) -> Graph:
        if self.output_scale is None or math.isclose(self.output_scale, 1):
            return graph
        return chain(graph, _step("output scale", graph.output.size, "mul", self.output_scale))

    def conversion(self, recording: Recording) -> Graph | None:
        """The step from counts to the model's own units, if it needs one."""
        if self.input_units is None:
            return None
        # The Miller lab's smoothed rates come as counts too, though not as whole ones.
        if holds_rates(recording) or not (recording.is_counts or recording.layout == "MATLAB binnedData"):
            raise NdtcError(
                f"--input-units converts from spike counts, and {recording.name} holds other values; "
                "give counts, or leave the option out to pass these to the model as they are"
            )
        channels = recording.counts.shape[1]
        if self.input_units != "hz":
            return _step("input units", channels, "minimum", 1) if self.input_units == "binary" else None
        if recording.bin_s is None:
            raise NdtcError(f"--input-units hz needs the bin width, which {recording.name} lacks; give --bin")
        return _step("input units", channels, "mul", 1 / recording.bin_s)


def _step(layer: str, size: int, op: str, operand: float) -> Graph:
    builder = Builder(layer)
    value = builder.input(size)
    return builder.graph(value, builder.apply(op, value, operand))
