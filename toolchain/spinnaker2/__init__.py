"""SpiNNaker2: placing a decoder on the chip's PEs, emulating them, and handing over to py-spinnaker2.

`populations` finds what can be divided, `costs` measures it, `plans` deals it out, `parts` cuts the graph,
`image` builds each PE and `manifest` describes the result, which `emulation` loads.
"""

from pathlib import Path

from ndtc.container import Compiled
from ndtc.spinnaker2.emulation import EmulatedChip
from ndtc.spinnaker2.runner import ChipRunner
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike


def open_chip(compiled: Compiled, pes: int | None = None, cc: str | None = None) -> ChipRunner:
    """The decoder, placed and running on emulated PEs."""
    return ChipRunner(compiled, pes, cc)


def load_chip(folder: PathLike) -> EmulatedChip:
    """Emulated PEs, loaded only from the `chip` folder that `deploy` wrote under `folder`."""
    chip = Path(folder, "chip")
    try:
        return EmulatedChip(lambda name: (chip / Path(name).name).read_bytes())
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise NdtcError(f"{chip} is missing or damaged ({error}); deploy the decoder again") from error
