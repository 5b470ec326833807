"""Reading checkpoints without running any code that they hold."""

import argparse
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from safetensors.torch import load_file

from ndtc.frontends.checkpoint_file import MAX_BYTES, SAVE_HINT, blaming, check_checkpoint
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "weights")
WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")
Weights = dict[str, torch.Tensor]


def read_weights(path: PathLike) -> Weights:
    """The model's tensors by name, wherever in the checkpoint they are nested."""
    found = read_state_dicts(path)
    usual = [key for key in USUAL_KEYS if key in found]
    if len(found) > 1 and not usual:
        raise NdtcError(
            f"{path} holds several sets of weights ({', '.join(found)}); save the one to export alone"
        )
    return found[usual[0]] if usual else next(iter(found.values()))


def read_state_dicts(path: PathLike) -> dict[str, Weights]:
    """Every set of weights in a checkpoint, by the key that it is nested under."""
    found = _state_dicts(_load(Path(path)), "", set(), depth=4)
    if not found:
        raise NdtcError(f"{path} holds no weights; {SAVE_HINT}")
    for weights in found.values():
        if sum(tensor.numel() * tensor.element_size() for tensor in weights.values()) > MAX_BYTES:
            raise NdtcError(f"{path} declares weights past the limit of {MAX_BYTES >> 20} MiB")
    return found


def _state_dicts(saved: Any, key: str, seen: set[int], depth: int) -> dict[str, Weights]:
    if not isinstance(saved, Mapping) or not depth or id(saved) in seen:
        return {}
    seen.add(id(saved))
    found: dict[str, Weights] = {}
    for name, value in saved.items():
        if isinstance(value, Mapping) and "param_groups" not in value:  # which marks an optimizer
            found |= _state_dicts(value, f"{key}.{name}" if key else str(name), seen, depth - 1)
    tensors = {
        WRAPPER_PREFIX.sub("", name): value.detach()
        for name, value in saved.items()
        if isinstance(name, str) and isinstance(value, torch.Tensor)
    }
    # Beside a nested set of weights, loose tensors are things such as the last loss.
    return found if found or not tensors else {key: tensors}


def _load(path: Path) -> Any:
    with blaming(path):
        if check_checkpoint(path):
            return load_file(path)
        with (
            warnings.catch_warnings(),
            torch.serialization.safe_globals(_plain_data()),
            path.open("rb") as file,
        ):
            warnings.simplefilter("ignore")
            _check_sums(file)
            try:
                return torch.load(file, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError as error:
                if not (pickled := re.search(r"GLOBAL ([\w.]+)", str(error))):
                    raise
                raise NdtcError(
                    f"{path} holds a pickled object ({pickled[1]}), and loading that could run code; "
                    f"{SAVE_HINT}"
                ) from error


def _check_sums(file: IO[bytes]) -> None:
    """PyTorch does not check them itself, and can be told to write zeros in their place."""
    if file.read(2) == b"PK":
        with zipfile.ZipFile(file) as archive:
            if any(entry.CRC for entry in archive.infolist()) and archive.testzip():
                raise zipfile.BadZipFile
    file.seek(0)


def _plain_data() -> list[Any]:
    """What training scripts save beside the weights and is safe to rebuild: NumPy numbers and settings."""
    scalar, array = np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
    before_numpy_2 = [(scalar, "numpy.core.multiarray.scalar"), (array, "numpy.core.multiarray._reconstruct")]
    dtypes = [type(np.dtype(code)) for code in "?bBhHiIlLefdU"]
    return [scalar, array, *before_numpy_2, np.ndarray, np.dtype, *dtypes, argparse.Namespace]
