"""Borrowing the user's module: running it from its reset state, and giving it back as it was."""

import inspect
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.attention
from torch import nn

from ndtc.frontends.pytorch.contents import Snapshot, slots
from ndtc.support.errors import NdtcError

RESET_METHOD = re.compile(r"(reset|clear)(_(all|states?|hidden|hidden_states?|mem|memory|buffers?))?")
INIT_METHOD = re.compile(
    r"_?(get_|make_)?(init|initial|initiali[sz]e|zero|begin|default)_?(hidden|h|carry|mem|states?)(_states?)?"
)


@cache
def is_library_file(filename: str) -> bool:
    folders = [Path(torch.__file__).parent, Path(__file__).parents[1]]
    return "snntorch" in Path(filename).parts[-3:-1] or any(map(Path(filename).is_relative_to, folders))


def layers(module: nn.Module) -> dict[str, nn.Module]:
    return dict(nn.Module.named_modules(module))  # some libraries give modules() another meaning


def _neuron_class() -> Any:
    return getattr(sys.modules.get("snntorch"), "SpikingNeuron", None)


def is_spiking(module: nn.Module) -> bool:
    return isinstance(module, _neuron_class() or ())


def run_model[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """The frame at which the user's code begins."""
    return function(*args, **kwargs)


def describe(error: BaseException) -> str:
    """An exception from the user's code on one line, with the layer and the line where it arose."""
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [
        each
        for each in frames
        if not is_library_file(name := each[0].f_code.co_filename) and "<frozen" not in name
    ]
    owners = [owner for frame, _ in frames if isinstance(owner := frame.f_locals.get("self"), nn.Module)]
    names = {id(layer): name for name, layer in layers(owners[0]).items()} if owners else {}
    places = [f"layer '{names[id(owner)]}'" for owner in owners if names.get(id(owner))][-1:]
    places += [f"{Path(frame.f_code.co_filename).name}:{line}" for frame, line in own[-1:]]
    # TorchScript puts its own traceback before the reason.
    reason = str(error).strip().splitlines()[-1:] if "TorchScript" in str(error) else [str(error)]
    return f"{type(error).__name__}: {' '.join(' '.join(reason).split())[:600]}" + (
        f" ({', '.join(places)})" if places else ""
    )


@contextmanager
def borrowed(module: nn.Module) -> Iterator[nn.Module]:
    """The module itself on the CPU, in float32 or wider, in eval mode and reset."""
    while isinstance(module, nn.DataParallel) or hasattr(module, "_orig_mod"):
        module = module.module if isinstance(module, nn.DataParallel) else module._orig_mod  # type: ignore[assignment]
    for name, weight in nn.Module.named_parameters(module):
        if nn.parameter.is_lazy(weight):
            raise NdtcError(f"the parameter '{name}' has no values yet; load the trained weights first")
        if not weight.isfinite().all():
            raise NdtcError(
                f"the parameter '{name}' holds NaN or infinity; check the training and the checkpoint"
            )
    with _plain_pytorch(module):
        as_given = Snapshot(module)
        try:
            for _, holder, key, value in slots(module):
                if isinstance(value, torch.Tensor) and not isinstance(holder, tuple):
                    is_half = value.dtype in (torch.float16, torch.bfloat16)
                    plain = value.data.to("cpu", torch.float32 if is_half else None)
                    if value.is_inference() or not value.is_leaf:
                        holder[key] = plain.clone()  # a reset may write to it, or cut it from its gradients
                    elif is_half or not value.is_cpu:
                        value.data = plain
            module.eval()
            reset(module)
            yield module
        finally:
            as_given.restore()


@contextmanager
def _plain_pytorch(module: nn.Module) -> Iterator[None]:
    """Without gradients or fused kernels, so that recurrent layers and attention show their parts."""
    fused, fast = torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    torch.backends.mha.set_fastpath_enabled(False)
    # snnTorch resets neurons through a global list, which must name no other model's.
    neurons = _neuron_class() or SimpleNamespace(instances=[])
    everyone, neurons.instances = neurons.instances, list(filter(is_spiking, layers(module).values()))
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.random.fork_rng([]),
            torch.jit.optimized_execution(False),
            torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        neurons.instances = everyone
        torch.backends.mkldnn.enabled = fused
        torch.backends.mha.set_fastpath_enabled(fast)


def method_results(module: nn.Module, pattern: re.Pattern[str]) -> list[Any]:
    """Call each method with such a name, for a batch of one. Undo any that draws or changes weights."""
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    results = []
    for name in filter(pattern.fullmatch, module._c._method_names() if is_scripted else dir(type(module))):  # type: ignore[operator, union-attr]
        method, cpu = getattr(module, name), torch.device("cpu")
        if not (is_scripted or inspect.ismethod(method)) or (
            not is_scripted and method.__module__.startswith("torch.")
        ):
            continue  # such as ModuleDict.clear
        before, generator = Snapshot(module), torch.get_rng_state()
        weights = [each.clone() for each in nn.Module.parameters(module)]
        for call in (
            method,
            partial(method, 1),
            partial(method, 1, cpu),
            partial(method, cpu),
            partial(method, cpu, 1),
        ):
            with suppress(Exception):  # other arguments, or a method of that name with another purpose
                result, now = call(), list(nn.Module.parameters(module))
                kept = len(now) == len(weights) and all(map(torch.equal, weights, now, strict=False))
                if kept and torch.equal(generator, torch.get_rng_state()):
                    results.append(result)
                    break
            before.restore()
    return results


def reset(module: nn.Module, name: str = "") -> list[str]:
    """Have the module reset itself, or else its layers. Returns the names of those that could."""
    for neuron in filter(is_spiking, () if name else layers(module).values()):
        if isinstance(getattr(neuron, "reset", None), torch.Tensor) and hasattr(neuron, "reset_mem"):
            neuron.reset_mem()  # type: ignore[operator]  # it has run before
    if is_spiking(module) or method_results(module, RESET_METHOD):
        return [name]
    done = [each for key, child in nn.Module.named_children(module) for each in reset(child, f"{name}{key}.")]
    method_results(module, INIT_METHOD)
    return done
