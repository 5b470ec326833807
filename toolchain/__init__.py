"""The Neural Decoder Toolchain: `ndtc.export(model, calib)` and `ndtc.load(path)` give a `Decoder`."""

import importlib
from typing import TYPE_CHECKING, Any

from ndtc.support.errors import NdtcError

if TYPE_CHECKING:
    from ndtc.api.decoder import Decoder, load
    from ndtc.api.export import export
    from ndtc.recordings import Recording, load_recording

__version__ = "0.1.0"
__all__ = ["Decoder", "NdtcError", "Recording", "export", "load", "load_recording"]

# Imported at first use, so that `ndtc --help` loads no NumPy.
_HOMES = {
    "Decoder": "api.decoder",
    "load": "api.decoder",
    "export": "api.export",
    "Recording": "recordings",
    "load_recording": "recordings",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ndtc' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ndtc.{_HOMES[name]}"), name)
