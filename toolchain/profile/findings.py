"""What profiling found."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndtc.support.json_object import JsonObject


@dataclass(frozen=True, eq=False, repr=False)
class Findings(Mapping[str, Any]):
    figures: JsonObject
    outputs: np.ndarray  # the target's, time by outputs
    float_outputs: np.ndarray
    behaviour: np.ndarray | None
    step_cycles: np.ndarray | None
    rasters: list[tuple[str, np.ndarray]]  # for the input and each activation: what was non-zero early on
    made_from: frozenset[str] = frozenset()  # the files that were read, which the report may not replace

    def __getitem__(self, key: str) -> Any:
        return self.figures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def summary(self) -> JsonObject:
        """Ready for JSON, which has no NaN or infinity."""
        return _finite(self.figures)

    def figure(self, path: str) -> Any:
        """A figure by its dotted name, such as `cycles.mean`; None where there is none."""
        return figure_at(self.figures, path)

    @property
    def bit_exact(self) -> bool | None:
        """Whether the target gave the reference interpreter's bits. The float target is not meant to."""
        return self.figures["bit_exact"]


def figure_at(figures: Any, path: str) -> Any:
    for key in path.split("."):
        figures = figures.get(key) if isinstance(figures, Mapping) else None
    return figures


def _finite(value: object) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
