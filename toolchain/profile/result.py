"""What profiling found."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndtc.profile import phrases
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike, protecting, write_file


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Mapping[str, Any]):
    """Reads as the dictionary that `ndtc profile --json` prints, and prints as its table."""

    figures: dict[str, Any]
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

    def __repr__(self) -> str:
        from ndtc.profile.text import render_text

        return render_text(self)

    def summary(self) -> dict[str, Any]:
        """Ready for JSON, which has no NaN or infinity."""
        return _finite(self.figures)

    def figure(self, path: str) -> Any:
        """A figure by its dotted name, such as `cycles.mean`; None where there is none."""
        return figure_at(self.figures, path)

    @property
    def bit_exact(self) -> bool | None:
        """Whether the target gave the reference interpreter's bits. The float target is not meant to."""
        return self.figures["bit_exact"]

    def raise_if_faulty(self) -> None:
        """Raise if any verdict fails, naming the gravest."""
        target = self["target"]
        _, timing, accuracy, _ = phrases.verdicts(self)
        if self.bit_exact is False:
            first = self["first_difference"]
            raise NdtcError(
                f"{target} and the reference interpreter differ at {first['steps']:,} steps, first at step "
                f"{first['step']}, output {first['output']}: {first['actual']!r} for {first['expected']!r}; "
                "do not use this build"
            )
        if self.figure("memory.fits") is False:
            memory = self["memory"]
            raise NdtcError(
                f"the decoder does not fit {target}: it uses {memory['flash']:,} of {memory['flash_size']:,} "
                f"bytes of flash and {memory['ram']:,} of {memory['ram_size']:,} of RAM; "
                "try export --optimize size"
            )
        if accuracy.good is False:
            remedy = "export with calibration data like it, in the same units"
            if not self["saturations"]["total"]:
                remedy += ", or with a higher --tolerance or a lower --max-loss"
            raise NdtcError(f"the decoder loses accuracy on {self['recording']}: {accuracy.reason}; {remedy}")
        if timing.good is False:
            raise NdtcError(
                f"the decoder can miss its deadline on {target}: {timing.reason}; "
                "it needs a faster target, wider bins or fewer weights (export --max-loss)"
            )

    def save_html(self, path: PathLike) -> None:
        from ndtc.profile.report import render_html

        with protecting(self.made_from):
            write_file(path, render_html(self))


def figure_at(figures: Any, path: str) -> Any:
    for key in path.split("."):
        figures = figures.get(key) if isinstance(figures, Mapping) else None
    return figures


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
