"""Calling a module step after step, handing back whatever state it returns."""

import copy
import itertools
from collections.abc import Iterator, Mapping
from inspect import Parameter
from typing import Any

import torch
from torch import nn

from ndtc.frontends.convention import ModelFails, Wiring
from ndtc.frontends.pytorch.contents import Slot, slots
from ndtc.frontends.pytorch.instance import describe, run_model
from ndtc.support.errors import NdtcError


def parts(value: Any, path: str = "") -> dict[str, Any]:
    """A value and all that it holds, by path."""
    return {path: value} | {slot.path: slot.value for slot in slots(value, path)}


class _Members(dict[str, Any]):
    """Serves where a module expects a dict, and where it expects an object."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def assembled(members: Mapping[str, Any]) -> Any:
    """The opposite of `parts`, for leaves: numbered members make a tuple, and named ones a dict."""
    if "" in members:
        return members[""]
    heads = dict.fromkeys(path.partition(".")[0] for path in members)
    built = {
        head: assembled(
            {path[len(head) + 1 :]: each for path, each in members.items() if path.partition(".")[0] == head}
        )
        for head in heads
    }
    return (
        tuple(built[head] for head in sorted(built, key=int))
        if all(map(str.isdigit, built))
        else _Members(built)
    )


class Stepper:
    """A module, with the arguments for its next call."""

    def __init__(
        self, module: nn.Module, method: str, wiring: Wiring, side: Mapping[str, range] | None = None
    ) -> None:
        self.module, self.method, self.wiring, self.side = module, method, wiring, side or {}
        self.arguments = copy.deepcopy(dict(wiring.initial))

    def slots(self) -> Iterator[Slot]:
        return itertools.chain(slots(self.module), slots(self.arguments))

    def call(self, x: torch.Tensor) -> Any:
        placed: list[Any] = []
        skipped: list[Any] = []
        named = dict(self.arguments)
        if self.side:
            x, side = _split(x, self.side)
            named |= side
        for each in self.wiring.parameters:
            if each.kind not in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
                continue
            if each.name in named:
                value = named.pop(each.name)
                placed += [*skipped, *(value if each.kind == Parameter.VAR_POSITIONAL else [value])]
                skipped = []
            else:
                skipped.append(each.default)
        function = self.module if self.method == "forward" else getattr(self.module, self.method)
        try:
            return run_model(function, x, *placed, **named)
        except NdtcError:
            raise
        except Exception as error:
            raise ModelFails(
                f"the model fails on an input of shape {tuple(x.shape)}: {describe(error)}"
            ) from error

    def __call__(self, x: torch.Tensor) -> dict[str, list[torch.Tensor] | torch.Tensor]:
        """The outputs, less any that is None."""
        results = parts(self.call(x))
        if self.wiring.restarts:
            self.arguments = copy.deepcopy(dict(self.wiring.initial))
        elif missing := [key for key in self.wiring.state.values() if key not in results]:
            raise ModelFails(
                f"the model has no result {missing[0]!r} to pass back; it has {list(results)[1:9]}"
            )
        elif self.wiring.state:
            self.arguments |= assembled({path: results[key] for path, key in self.wiring.state.items()})
        outputs = {key: results[key] for key in self.wiring.outputs if results.get(key) is not None}
        return {key: value if is_output(value) else first_tensor(value) for key, value in outputs.items()}


def _split(x: torch.Tensor, side: Mapping[str, range]) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """The bins and the side inputs, each in the same layout."""
    channels, width = min(each.start for each in side.values()), max(each.stop for each in side.values())
    if width not in x.shape:
        raise ModelFails("side inputs need an axis for the channels")
    axis = max(axis for axis, size in enumerate(x.shape) if size == width)
    values = {name: x.narrow(axis, each.start, len(each)).contiguous() for name, each in side.items()}
    return x.narrow(axis, 0, channels).contiguous(), values


def is_output(value: Any) -> bool:
    """A tensor, or a list of like tensors, which is stacked."""
    members = value if isinstance(value, list) else [value]
    return (
        all(isinstance(each, torch.Tensor) for each in members) and len({each.shape for each in members}) == 1
    )


def first_tensor(value: Any) -> torch.Tensor:
    for each in parts(value).values():
        if isinstance(each, torch.Tensor):
            return each
    raise NdtcError(f"the model returns {type(value).__name__}; expected a tensor")
