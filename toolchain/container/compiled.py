from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ndtc.container.encoding import graph_digest
from ndtc.graph import Graph


@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    """All that a `.ndtc` file holds."""

    source: Graph  # the float model, as it was written
    folded: Graph  # the float model, as it was quantized
    quantized: Graph
    bin_s: float | None = None
    channels: tuple[str, ...] | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """Names what the firmware computes: the SHA-256 of the quantized graph."""
        return graph_digest(self.quantized)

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

    def __repr__(self) -> str:
        graph = self.quantized
        return f"<decoder {self.digest[:8]}: {graph.input.size} inputs, {graph.output.size} outputs>"
