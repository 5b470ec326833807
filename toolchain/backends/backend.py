"""What every back end offers. `ndtc.targets` says which one a target's name stands for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple, TypedDict

import numpy as np

from ndtc.backends.runner import Runner, Trace
from ndtc.codegen.library import Stage
from ndtc.container import Compiled
from ndtc.machine.core import Core
from ndtc.machine.memory import Region
from ndtc.recordings.voltage import Voltage
from ndtc.support.errors import NdtcError
from ndtc.support.progress import progress

_REFUSALS = {
    "pes": "--pes only applies to --target spinnaker2, not {}",
    "port": "--port is for a board with ndtc's serial firmware, which {} is not; see ndtc targets",
    "cc": "--cc chooses a cross compiler, which --target {} does not use",
    "folder": "--folder only applies to --target spinnaker2, not {}",
    "flash": "--flash needs a microcontroller board, not --target {}",
}


class Options(TypedDict, total=False):
    """Those of the command line that only some back ends take."""

    port: str | None
    pes: int | None
    cc: str | None


@dataclass
class Measurement:
    """What a target did on a recording. Figures that it cannot give stay None."""

    target: str
    trace: Trace
    stages: tuple[Stage, ...] = ()
    clock_hz: float | None = None
    worst_case: int | None = None
    estimated_worst_case: int | None = None  # where there is no proof
    memory: dict[str, object] = field(default_factory=dict)
    memory_timing: bool = False  # whether the cycles count wait states
    untimed: str = ""  # why the cycles say nothing of time
    joules_per_step: float | None = None  # while it steps
    sleep_watts: float | None = None
    energy_source: str | None = None
    on_board: Trace | None = None  # the same steps through a port, where `trace` is the emulator's
    voltage: dict[str, int] = field(default_factory=dict)  # the blocks and buffer that a detector needs


@dataclass(frozen=True)
class Deployment:
    """What a deploy wrote. It prints as a report."""

    target: str
    folder: Path
    files: list[Path]

    def summary(self) -> dict[str, object]:
        """Ready for JSON."""
        return {"target": self.target, "files": [str(path) for path in self.files]}

    def __str__(self) -> str:
        blocks = (
            f"\nblock       {path}"
            for path in self.files
            if path.parent.name == "library" and path.name.endswith("_weights.bin")
        )
        return "".join([f"library     {self.folder / 'library'}", *blocks])


@dataclass(frozen=True)
class Order:
    """What to deploy a decoder as. Nothing is written for one that can miss its bin, unless `allow_late`."""

    folder: Path
    name: str
    allow_late: bool
    flash: bool
    probe: str | None


class Platform(NamedTuple):
    """What any firmware for a target can be emulated on."""

    core: Core
    regions: list[Region]
    clock_hz: int | None


class Backend(ABC):
    """A target, with the user's options for it. Only `open` has to be written."""

    takes: ClassVar[tuple[str, ...]] = ()  # the options that it has a use for
    quantized: ClassVar[bool] = True  # it must give the reference's bits, and its counts saturate
    local: ClassVar[bool] = False  # it runs any graph on this machine, with no limit on memory
    defines: ClassVar[bool] = False  # its detector is the NumPy definition, and not the C

    def __init__(
        self, target: str, port: str | None = None, pes: int | None = None, cc: str | None = None
    ) -> None:
        self.name, self.port, self.pes, self.cc = target, port, pes, cc
        for option, value in {"pes": pes, "port": port, "cc": cc}.items():
            if value is not None:
                self.require(option)

    def require(self, option: str) -> None:
        if option not in self.takes:
            raise NdtcError(_REFUSALS[option].format(self.name))

    @abstractmethod
    def open(self, compiled: Compiled) -> Runner:
        """Build the decoder, and reset it for streaming."""

    def run(self, compiled: Compiled, inputs: np.ndarray) -> Trace:
        with self.open(compiled) as runner:
            return trace_of(runner, inputs, self.name)

    def measure(self, compiled: Compiled, inputs: np.ndarray) -> Measurement:
        return Measurement(self.name, self.run(compiled, inputs))

    def run_voltage(self, compiled: Compiled, voltage: Voltage, features: np.ndarray) -> Trace:
        """`features` are what the decoder's detector made of `voltage` on this machine."""
        return self.run(compiled, features)

    def measure_voltage(self, compiled: Compiled, voltage: Voltage, features: np.ndarray) -> Measurement:
        return self.measure(compiled, features)

    def deploy(self, compiled: Compiled, order: Order) -> Deployment:
        raise NdtcError(f"the target {self.name} runs in Python and has no C; deploy to host or to a board")

    def update(self, compiled: Compiled, keep_state: bool, folder: Path | None) -> str:
        """Replace the weights of what was deployed, and report it."""
        raise NdtcError(f"the target {self.name} keeps no decoder running; update a stream of it from Python")

    def platform(self) -> Platform:
        raise NdtcError(
            f"the target {self.name} has no core to emulate; give a board that ndtc targets lists"
        )


def trace_of(runner: Runner, inputs: np.ndarray, where: str) -> Trace:
    with progress(f"Running on {where}", len(inputs)) as advance:
        return runner.run(inputs, advance)
