"""Checkpoints: ours, which say what they hold, and those in the EGRU paper's layout.

Ours are safetensors files, whatever they are named, with one JSON record among their metadata.
"""

import hashlib
import json
import math
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike, write_file

VERSION = 1
RECORD = "ndtc"
LARGEST_SETTING = 65_536

# A kind is a step module whose `settings` attribute holds its constructor's arguments, ready for JSON.
KINDS = {
    "egru": "ndtc.models.egru:EGRUDecoder",
    "lstm": "ndtc.models.lstm:LSTMDecoder",
    "sscdl": "ndtc.models.sscdl:SSCDL",
    "adaptive-egru": "ndtc.models.adaptive_egru:AdaptiveEGRU",
    "wiener": "ndtc.models.linear_decoders:Wiener",
    "kalman": "ndtc.models.linear_decoders:Kalman",
}

PAPER_LAYERS = {"egru.0": "projection", "egru.1": "cell", "head": "head"}
PAPER_TRAINING_CONSTANTS = ("_max_norm", "dampening_factor", "pseudo_derivative_support")


def save_decoder(model: nn.Module, path: PathLike) -> None:
    """Write a decoder of one of `KINDS`, with its `bin_s` and `channels` where it has them."""
    write_file(path, checkpoint_bytes(model))


def checkpoint_bytes(model: nn.Module) -> bytes:
    name = f"{type(model).__module__}:{type(model).__qualname__}"
    kind = next((kind for kind, constructor in KINDS.items() if constructor == name), None)
    if kind is None:
        raise NdtcError(f"a checkpoint holds one of {', '.join(KINDS)}, not {name}")
    bin_s, channels = getattr(model, "bin_s", None), getattr(model, "channels", None)
    record = {
        "version": VERSION,
        "kind": kind,
        "settings": model.settings,
        "bin_s": None if bin_s is None else float(bin_s),
        "channels": None if channels is None else [str(channel) for channel in channels],
        "rates": getattr(model, "rates", None),
    }
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in model.state_dict().items()}
    record["sha256"] = _digest(record, tensors)
    # One key only: safetensors writes several in an order that changes from run to run.
    return safetensors.torch.save(tensors, {RECORD: json.dumps(record, sort_keys=True)})


def load_decoder(path: PathLike) -> nn.Module:
    """The decoder in a checkpoint, reset and in evaluation mode. Unknown `bin_s` or `channels` are None."""
    from ndtc.frontends.weights import read_weights

    tensors = read_weights(path)
    record = _read_record(path, tensors)
    if record is None:
        record, tensors = _from_paper_layout(path, tensors)
    model = _build(path, record, tensors)
    model.load_state_dict(tensors)
    model.bin_s = record.get("bin_s")  # type: ignore[assignment]
    model.channels = record.get("channels") and tuple(record["channels"])  # type: ignore[assignment]
    model.rates = record.get("rates")  # type: ignore[assignment]
    return model.eval()


def _digest(record: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].to(torch.float64).numpy().tobytes())
    return digest.hexdigest()


def _read_record(path: PathLike, tensors: Mapping[str, Tensor]) -> dict[str, Any] | None:
    try:
        with safetensors.safe_open(Path(path), "pt") as file:
            text = (file.metadata() or {})[RECORD]
    except safetensors.SafetensorError, KeyError:
        return None
    damaged = NdtcError(f"{path} is damaged: it is not as ndtc wrote it; copy it again or train again")
    try:
        record = json.loads(text)
        if record["version"] > VERSION:
            raise NdtcError(
                f"{path} is a checkpoint of version {record['version']}, from a newer ndtc; "
                f"this one reads up to version {VERSION}, so upgrade ndtc"
            )
        intact = record.pop("sha256") == _digest(record, tensors)
        known = record["kind"] in KINDS
        timed = record["bin_s"] is None or 0 < record["bin_s"] < math.inf
        named = all(isinstance(channel, str) for channel in record["channels"] or ())
    except ValueError, TypeError, KeyError, RecursionError:
        raise damaged from None
    if not (intact and timed and named):
        raise damaged
    if not known:
        raise NdtcError(f"{path} holds a decoder of kind {record['kind']!r}, from a newer ndtc; upgrade ndtc")
    return record


def _from_paper_layout(
    path: PathLike, saved: Mapping[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    tensors = {}
    for key, tensor in saved.items():
        layer, _, name = key.rpartition(".")
        if name not in PAPER_TRAINING_CONSTANTS:
            tensors[f"{PAPER_LAYERS[layer]}.{name}" if layer in PAPER_LAYERS else key] = tensor
    try:
        features, inputs = saved["egru.0.weight"].shape
        outputs, units = saved["head.weight"].shape
    except KeyError, ValueError:
        raise NdtcError(
            f"{path} holds weights, but neither from `ndtc train` nor in the EGRU paper's layout; "
            f"name the model that they belong to, as in `ndtc export file.py:Model --weights {path}`"
        ) from None
    settings = {"inputs": inputs, "features": features, "units": units, "outputs": outputs}
    return {"kind": "egru", "settings": settings}, tensors


def _within_limits(setting: Any) -> bool:
    if isinstance(setting, dict):
        return _within_limits(list(setting.values()))
    if isinstance(setting, list):
        return len(setting) <= 256 and all(map(_within_limits, setting))
    return not isinstance(setting, int) or 0 <= setting <= LARGEST_SETTING


def _build(path: PathLike, record: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> nn.Module:
    kind, settings = record["kind"], record.get("settings", {})
    constructor = pkgutil.resolve_name(KINDS[kind])
    if not _within_limits(settings):
        raise NdtcError(f"{path} declares a size outside 0 to {LARGEST_SETTING:,}, which is ndtc's limit")
    try:
        # Without memory at first, so that a small file cannot ask for a huge model.
        with torch.device("meta"):
            wanted = constructor(**settings).state_dict()
    except (TypeError, ValueError, ArithmeticError, RuntimeError) as error:
        raise NdtcError(
            f"{path} has settings that make no {kind} decoder ({error}); train it again"
        ) from None
    for name in sorted(wanted.keys() | tensors.keys()):
        found, expected = (tuple(side[name].shape) if name in side else "none" for side in (tensors, wanted))
        if found != expected:
            raise NdtcError(f"{path}: expected {expected} for {name} of this {kind} decoder, found {found}")
        if not tensors[name].isfinite().all():
            raise NdtcError(f"{path}: {name} holds NaN or infinity; train the decoder again")
    # Loading must leave the caller's random numbers as they were.
    with torch.random.fork_rng(devices=[]):
        return constructor(**settings)
