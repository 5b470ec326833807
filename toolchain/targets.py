"""The places where a decoder can run."""

import os
from typing import TYPE_CHECKING

from ndtc.backends.runner import Runner
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

if TYPE_CHECKING:
    from ndtc.container import Compiled

DEFAULT_TARGET = "cortex-m4"


def open_runner(
    compiled: "Compiled",
    target: PathLike = DEFAULT_TARGET,
    port: str | None = None,
    pes: int | None = None,
    cc: str | None = None,
) -> Runner:
    """The decoder on `target`, reset. With `port`, that is the real board at the other end."""
    name = os.fspath(target)
    on_this_machine = name in ("float", "reference", "host")
    if pes is not None and name != "spinnaker2":
        raise NdtcError(f"--pes is for --target spinnaker2, not {name}")
    if port is not None and (on_this_machine or name == "spinnaker2"):
        raise NdtcError(
            f"--port is for a board with ndtc's serial firmware, which {name} is not; see ndtc targets"
        )
    if cc is not None and on_this_machine:
        raise NdtcError(f"--cc chooses a cross compiler, which --target {name} does not use")
    if name == "host":
        from ndtc.backends.host import HostRunner

        return HostRunner(compiled.quantized)
    if on_this_machine:
        from ndtc.backends.interpreted import InterpretedRunner

        return InterpretedRunner(compiled.source if name == "float" else compiled.quantized)
    if name == "spinnaker2":
        from ndtc.spinnaker2 import open_chip

        return open_chip(compiled, pes=pes, cc=cc)
    if port is not None:
        from ndtc.backends.mcu.serial_runner import SerialRunner

        return SerialRunner(compiled, target, port)
    from ndtc.backends.mcu.emulated import EmulatedRunner

    return EmulatedRunner(compiled, target, cc)
