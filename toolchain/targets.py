"""The table from a target's name to its back end. Nothing else chooses by target."""

import os
import pkgutil
from typing import TYPE_CHECKING, NamedTuple, Unpack

if TYPE_CHECKING:
    from ndtc.backends.backend import Backend, Options
    from ndtc.support.files import PathLike


class Target(NamedTuple):
    backend: str  # imported only when it is used, since some bring in an emulator
    description: str


TARGETS = {
    "float": Target("ndtc.backends.interpreted:Float", "The float graph, in NumPy"),
    "reference": Target(
        "ndtc.backends.interpreted:Reference",
        "The quantized graph, in NumPy: the bits that every target below must give",
    ),
    "host": Target("ndtc.backends.host:Host", "The generated C, on this machine"),
    "spinnaker2": Target(
        "ndtc.spinnaker2.backend:Spinnaker2",
        "Up to 148 Cortex-M4F cores of a SpiNNaker2 chip at 300 MHz, emulated (docs/spinnaker2.md)",
    ),
}
# Any other name is a shipped board's, or a board file's.
BOARD = Target("ndtc.backends.mcu.backend:Mcu", "A board of your own (docs/boards.md)")


def backend_type(target: PathLike) -> type[Backend]:
    return pkgutil.resolve_name(TARGETS.get(os.fspath(target).lower(), BOARD).backend)


def open_backend(target: PathLike, **options: Unpack[Options]) -> Backend:
    name = os.fspath(target)
    return backend_type(name)(name.lower() if name.lower() in TARGETS else name, **options)
