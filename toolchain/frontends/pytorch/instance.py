"""Private copies of the user's module, and running them so that the original never changes."""

import copy
import inspect
import re
import sys
import traceback
import types
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from ndtc.support.errors import NdtcError

T = TypeVar("T")
RESET_METHOD = re.compile(r"(reset|clear)(_(all|states?|hidden|hidden_states?|mem|memory|buffers?))?")
INIT_METHOD = re.compile(
    r"_?(get_|make_)?(init|initial|initiali[sz]e|zero|begin|default)_?(hidden|h|carry|mem|states?)(_states?)?"
)
_MODULE_MACHINERY = frozenset(vars(nn.Module())) - {"_buffers", "_modules", "_parameters"} | {
    "_flat_weight_refs"
}
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, torch.Tensor)
_PLAIN = (int, float, str, type(None))


class Slot(NamedTuple):
    """A place in a module that holds a value."""

    path: str
    holder: Any
    key: Any
    value: Any


def slots(root: Any, path: str = "", seen: set[int] | None = None) -> Iterator[Slot]:
    """All that `root` holds, through attributes and containers."""
    seen = set() if seen is None else seen
    if isinstance(root, _PLAIN + _OPAQUE) or id(root) in seen:
        return
    seen.add(id(root))
    holder = root if isinstance(root, list | tuple | deque | dict) else getattr(root, "__dict__", {})
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if key in ("_buffers", "_modules", "_parameters"):
            yield from slots(value, path, seen)
        elif key not in _MODULE_MACHINERY:
            inner = f"{path}.{key}" if path else str(key)
            yield Slot(inner, holder, key, value)
            yield from slots(value, inner, seen)


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, list | tuple | deque | dict):
        return [
            found
            for each in (value.values() if isinstance(value, dict) else value)
            for found in tensors_in(each)
        ]
    return []


@cache
def is_library_file(filename: str) -> bool:
    folders = [Path(torch.__file__).parent, Path(__file__).parents[1]]
    return "snntorch" in Path(filename).parts[-3:-1] or any(map(Path(filename).is_relative_to, folders))


def _neuron_class() -> Any:
    return getattr(sys.modules.get("snntorch"), "SpikingNeuron", None)


def is_spiking(module: nn.Module) -> bool:
    return isinstance(module, _neuron_class() or ())


def run_model(module: nn.Module, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call into a private copy. snnTorch resets neurons through a global list, which must name the copy's."""
    neurons = _neuron_class()
    if neurons is None:
        return function(*args, **kwargs)
    everyone, neurons.instances = neurons.instances, list(filter(is_spiking, module.modules()))
    try:
        return function(*args, **kwargs)
    finally:
        neurons.instances = everyone


def describe(error: BaseException) -> str:
    """An exception from the user's code on one line, with where in that code it arose."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not is_library_file(frame.filename)
    ]
    frames = [frame for frame in frames if not frame.filename.startswith("<frozen")]
    where = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}{where}"


def private_copy(module: nn.Module) -> nn.Module:
    """A copy on the CPU, in eval mode, with its state reset."""
    while isinstance(module, nn.DataParallel) or hasattr(module, "_orig_mod"):
        module = module.module if isinstance(module, nn.DataParallel) else module._orig_mod  # type: ignore[assignment]
    # What an earlier call left behind still hangs on its gradients' graph, which cannot be copied.
    left = (slot.value for slot in slots(module) if isinstance(slot.value, torch.Tensor))
    memo = {
        id(each): each.detach().cpu().clone()
        for each in left
        if not each.is_leaf or not (each.is_cpu or isinstance(each, nn.Parameter))
    }
    try:
        private = copy.deepcopy(module, memo).cpu()
        private.eval()
    except Exception as error:
        raise NdtcError(
            f"cannot copy the model, which export must do to leave it unchanged: {describe(error)}"
        ) from error
    for name, weight in private.named_parameters():
        if nn.parameter.is_lazy(weight):
            raise NdtcError(f"the parameter '{name}' has no values yet; load the trained weights first")
        if weight.dtype in (torch.float16, torch.bfloat16):
            raise NdtcError(
                f"the parameter '{name}' is {weight.dtype}; convert the model with .float() first"
            )
        if not weight.isfinite().all():
            raise NdtcError(
                f"the parameter '{name}' holds NaN or infinity; check the training and the checkpoint"
            )
    return _after_reset(private)


def methods(module: nn.Module, pattern: re.Pattern[str]) -> Iterator[Callable[[], Any]]:
    """The module's methods with such a name, ready to call. One that needs a batch size is given 1."""
    for name in filter(pattern.fullmatch, dir(type(module))):
        method = getattr(module, name)
        if inspect.ismethod(method) and method.__self__ is module and not _is_pytorchs(method):
            needed = [
                each.name
                for each in inspect.signature(method).parameters.values()
                if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            ]
            given = {name: torch.device("cpu") if "dev" in name else 1 for name in needed}
            if sum("dev" not in name for name in needed) <= 1:
                yield lambda method=method, given=given: run_model(module, method, **given)  # type: ignore[misc]


def _is_pytorchs(method: types.MethodType) -> bool:
    return str(method.__module__).startswith("torch.")  # such as ModuleDict.clear


def _after_reset(module: nn.Module) -> nn.Module:
    for neuron in filter(is_spiking, module.modules()):
        if isinstance(getattr(neuron, "reset", None), torch.Tensor) and hasattr(neuron, "reset_mem"):
            neuron.reset_mem()  # type: ignore[operator]  # it has run before
    reset, generator = copy.deepcopy(module), torch.get_rng_state()
    try:
        _reset(reset)
    except Exception:  # a method of that name with another purpose
        return module
    before, after = ([*each.parameters()] for each in (module, reset))
    kept = len(before) == len(after) and all(map(torch.equal, before, after))
    return reset if kept and torch.equal(generator, torch.get_rng_state()) else module


def _reset(module: nn.Module) -> None:
    resets = list(methods(module, RESET_METHOD))
    if not resets:
        for child in module.children():
            if not is_spiking(child):
                _reset(child)
    for method in resets or methods(module, INIT_METHOD):
        method()
