"""Generated C, and what is known about it."""

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from ndtc.detector import Detector
from ndtc.recordings.side import SideInputs


class Method(Enum):
    """Which weights a product's kernel applies."""

    DENSE = "dense"
    EVENTS = "events"
    PRUNED_DENSE = "dense, pruned"
    PRUNED_EVENTS = "events, pruned"

    @property
    def skips_zero_inputs(self) -> bool:
        return self in (Method.EVENTS, Method.PRUNED_EVENTS)

    @property
    def skips_zero_weights(self) -> bool:
        return self in (Method.PRUNED_DENSE, Method.PRUNED_EVENTS)


@dataclass(frozen=True)
class Stage:
    """A part of the step: a static function of the generated C, which the compiler may inline."""

    function: str
    layer: str  # the layer of the source model
    kernel: str  # in words, such as "events, int16"
    method: Method | None = None  # of a product


@dataclass(frozen=True)
class Library:
    """Self-contained C99: `<name>.h` declares `<name>_state`, `<name>_reset` and `<name>_step`."""

    name: str
    files: dict[str, str]  # file name to text
    inputs: int
    outputs: int
    input_dtype: type[np.uint8] | type[np.float32]
    stages: tuple[Stage, ...] = ()
    loaded: bytes = b""  # constants that are not in the C, and belong at the symbol `ndtc_loaded`
    heat: dict[str, float] = field(default_factory=dict)  # by table: how often a step reads each byte
    detector: Detector | None = None  # with one, `<name>_voltage.h` declares `<name>_feed`
    reserved: int = 0  # bytes of RAM that its caller needs, so that no weights go there
    state_layout: bytes = b""  # what a saved state starts with
    # If it is updatable: its weights, for the build that its core gets; and for builds without its kernels.
    block: bytes = b""
    other_blocks: dict[str, bytes] = field(default_factory=dict)
    side: SideInputs | None = None

    @property
    def row_step(self) -> str:
        """The function that takes all of `inputs`."""
        return f"{self.name}_step_row" if self.side else f"{self.name}_step"
