from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ndtc.container.encoding import graph_digest
from ndtc.detector import Detector
from ndtc.graph import Graph
from ndtc.graph.interpreter import saturate_counts
from ndtc.graph.parameters import is_updatable
from ndtc.recordings import Recording, RecordingLike, load_recording
from ndtc.recordings.side import SideInputs
from ndtc.support.errors import NdtcError
from ndtc.support.json_object import JsonObject


@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    """All that a `.ndtc` file holds."""

    source: Graph  # the float model, as it was written
    folded: Graph  # the float model, as it was quantized
    quantized: Graph
    bin_s: float | None = None
    channels: tuple[str, ...] | None = None
    provenance: JsonObject = field(default_factory=dict)
    detector: Detector | None = None  # makes the graph's input of raw voltage
    side: SideInputs | None = None  # the last values of the graph's input

    # What this object was read from, which nothing that it writes may replace.
    made_from = frozenset[str]()
    loaded_from = frozenset[str]()

    @cached_property
    def digest(self) -> str:
        """Names what the firmware computes: the SHA-256 of the quantized graph, and of any detector."""
        return graph_digest(self.quantized, self.detector)

    @property
    def updatable(self) -> bool:
        """Whether its weights are data, which others made `like` it can replace."""
        return is_updatable(self.quantized)

    @property
    def takes_counts(self) -> bool:
        return self.quantized.input.dtype == "int32"

    @property
    def rates(self) -> bool | None:
        """Whether it takes rates in Hz and not counts, where its calibration data showed that."""
        return self.provenance.get("rates")

    @property
    def dt(self) -> float | None:
        """The step in seconds by which a NIR file states time constants."""
        return self.provenance.get("settings", {}).get("dt") or self.bin_s

    def recording(self, data: RecordingLike, behaviour: str | None = None) -> Recording:
        """`data` in this decoder's bins and channels, with its side inputs as the last columns."""
        trained_on, side = self.provenance.get("behaviour"), self.side
        rows = data.counts if isinstance(data, Recording) else data
        if side and tuple(getattr(rows, "shape", ()))[1:] == (side.width,):
            return load_recording(data, behaviour, self.bin_s)
        recording = load_recording(
            data, behaviour, self.bin_s, self.channels, trained_on=trained_on, rates=self.rates
        )
        return side.appended(data, recording) if side else recording

    def checked_inputs(self, data: RecordingLike, saturate: bool = True) -> np.ndarray:
        """A recording in this decoder's bins and channels, as uint8 counts or float32 features."""
        recording = self.recording(data)
        values, expected = recording.counts, self.source.input.size
        if values.shape[1] != expected:
            hint = "; it should be time by channels" if len(values) == expected else ""
            raise NdtcError(
                f"{recording.name} has {values.shape[1]} channels, and the decoder takes {expected}{hint}"
            )
        if not self.takes_counts:
            return values.astype(np.float32, copy=False)
        if not recording.is_counts:
            if not len(faults := np.argwhere((values < 0) | (values % 1 != 0))):
                return saturate_counts(values)
            step, channel = faults[0]
            kind = "negative" if values[step, channel] < 0 else "fractional"
            raise NdtcError(
                f"{recording.name} has the {kind} value {values[step, channel]:g} at bin {step}, "
                f"channel {channel}, and the decoder takes spike counts; "
                "for real-valued features, export with such calibration data"
            )
        return saturate_counts(values) if saturate else values

    def __repr__(self) -> str:
        graph = self.quantized
        return f"<decoder {self.digest[:8]}: {graph.input.size} inputs, {graph.output.size} outputs>"
