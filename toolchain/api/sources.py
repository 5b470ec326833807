"""What `export` was given as a model, and the front end that reads it."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ndtc.frontends.capture import Captured
from ndtc.frontends.checkpoint_file import check_checkpoint
from ndtc.frontends.convention import Options
from ndtc.frontends.expected import Expected
from ndtc.recordings.classes import Classes
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike


@dataclass(frozen=True)
class Source:
    kind: str
    read: Callable[[np.ndarray, Expected | None], Captured]  # given the calibration data, and checked on it
    facts: dict[str, Any]  # for the decoder's provenance
    bin_s: float | None = None
    channels: tuple[str, ...] | None = None
    behaviour: str | None = None  # what it was trained to decode
    rates: bool | None = None  # whether it was trained on rates in Hz, where that is known
    classes: Classes | None = None  # of its outputs, where the model states them

    def with_side(self, columns: Mapping[str, range]) -> Source:
        """For data whose last columns go to these arguments."""
        if not isinstance(self.read, partial):
            raise NdtcError(f"--side does not apply to a {self.kind} file")
        model, options, *rest = self.read.args
        return replace(self, read=partial(self.read.func, model, replace(options, side=columns), *rest))


def _fingerprint(path: PathLike) -> dict[str, str]:
    with Path(path).open("rb") as file:
        return {"file": Path(path).name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _refuse(kind: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise NdtcError(
                f"--{name.replace('_', '-').replace('arguments', 'arg')} does not apply to {kind}"
            )


def _from_module(module: Any, options: Options, origin: dict[str, Any], as_made: Mapping[str, Any]) -> Source:
    import torch

    from ndtc.frontends.pytorch import read_module

    if not isinstance(module, torch.nn.Module):
        raise NdtcError(
            f"the model is a {type(module).__name__}; expected a torch.nn.Module or a file's name"
        )
    tensors = [*torch.nn.Module.parameters(module), *torch.nn.Module.buffers(module)]
    digest = hashlib.sha256()
    for tensor in tensors:
        wide = torch.promote_types(tensor.dtype, torch.float64)
        digest.update(tensor.detach().cpu().to_dense().to(wide).numpy().tobytes())
    facts = {
        "source": {"class": type(module).__name__, "sha256": digest.hexdigest(), **origin},
        "footprint": sum(tensor.numel() * tensor.element_size() for tensor in tensors),
    }
    # A stranger's module may use these names for something else.
    ours = type(module).__module__.startswith("ndtc.models")
    bin_s, channels, behaviour, rates = (
        getattr(module, name, None) if ours else None for name in ("bin_s", "channels", "behaviour", "rates")
    )
    read = partial(read_module, module, options, as_made)
    return Source("PyTorch", read, facts, bin_s, channels, behaviour, rates)


def open_source(
    model: Any,
    weights: PathLike | None,
    untrained: bool,
    dt: float | None,
    reset: str | None,
    options: Options,
) -> Source:
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    suffix = Path(name).suffix.lower() if name else None
    if suffix == ".nir":
        from ndtc.frontends.nir import NirModel

        _refuse("a NIR file", weights=weights, **vars(options))
        network = NirModel(model, dt, reset)
        return Source("NIR", network.read, {"source": _fingerprint(model)}, network.bin_s)
    _refuse("a model that is not a NIR file", reset=reset)
    if suffix == ".onnx":
        from ndtc.frontends.onnx import read_onnx, stated_classes
        from ndtc.frontends.onnx.file import recorded_binning

        _refuse("an ONNX file", weights=weights, step=options.step, start=options.start)
        (bin_s, channels), names = recorded_binning(model), stated_classes(model)
        # Where two classes have one output, it is a signed distance.
        classes = Classes(tuple(names), (0.0,)) if names else None
        read, facts = partial(read_onnx, model, options), {"source": _fingerprint(model)}
        return Source("ONNX", read, facts, bin_s, channels, classes=classes)
    if name is None:
        _refuse("a module; load its weights first", weights=weights)
        return _from_module(model, options, {}, {})
    if suffix in (".py", ".ndtc"):
        advice = f"name the model in it, as {name}:Model" if suffix == ".py" else "it is exported already"
        raise NdtcError(f"cannot export {name}: {advice}")
    if ":" in Path(name).name and not Path(name).exists():
        if weights is not None:
            check_checkpoint(weights)
        from ndtc.frontends.pytorch.loading import load_module

        module, as_made = load_module(name, weights, untrained)
        return _from_module(module, options, {"file": Path(name).name}, as_made)
    _refuse("a checkpoint; give the model as file.py:name", weights=weights)
    check_checkpoint(name)
    from ndtc.models.checkpoints import load_decoder

    return _from_module(load_decoder(name), options, _fingerprint(name), {})
