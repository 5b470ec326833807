"""What every target offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ndtc.container import Compiled
from ndtc.support.errors import NdtcError
from ndtc.support.json_object import JsonObject

Advance = Callable[[float], None]
_NO_STATE = "a state cannot be saved or restored through a port, or on SpiNNaker2; the C library can"


@dataclass
class Trace:
    """What a target did on a recording."""

    outputs: np.ndarray  # float32, time by outputs
    cycles: np.ndarray | None = None  # for each step, where the target counts them
    stage_cycles: dict[str, int] = field(default_factory=dict)  # totals, by function of the generated C
    details: JsonObject = field(default_factory=dict)  # what else the target knows, ready for JSON


class Runner(ABC):
    """A decoder on a target, with its state. Inputs arrive checked, as uint8 counts or float32 features."""

    last_cycles: int | None = None  # what the last `step` took, where the target counts cycles

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def run(self, inputs: np.ndarray, advance: Advance | None = None) -> Trace:
        """Step through `inputs` from the present state, reporting the steps done to `advance`."""

    def step(self, row: np.ndarray) -> np.ndarray:
        trace = self.run(row[None])
        self.last_cycles = None if trace.cycles is None else int(trace.cycles[0])
        return trace.outputs[0]

    def feed(self, samples: np.ndarray) -> Trace | None:
        """The bins that these int16 frames complete. None where the target leaves detecting to us."""
        return None

    def update(self, compiled: Compiled, keep_state: bool) -> None:
        """Switch to the weights of a decoder that has the same code."""
        raise NdtcError("this target takes no updates")

    def save_state(self) -> bytes:
        raise NdtcError(_NO_STATE)

    def restore_state(self, saved: bytes) -> None:
        raise NdtcError(_NO_STATE)

    def close(self) -> None:  # noqa: B027 - only some targets hold anything
        """Let go of a port or a process."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
