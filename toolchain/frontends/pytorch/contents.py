"""All that a module holds, and putting that back as it was. A copy of a module may be another model."""

import copy
import copyreg
import itertools
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

_REGISTERS = ("_buffers", "_modules", "_parameters")
_MODULE_MACHINERY = frozenset(vars(nn.Module())) - {*_REGISTERS} | {"_flat_weight_refs"}


class Slot(NamedTuple):
    """A place that holds a value."""

    path: str
    holder: Any
    key: Any
    value: Any


class _Attributes(dict[str, Any]):
    """Those of an object that keeps them elsewhere than in a `__dict__`."""

    def __init__(self, owner: Any, names: list[str]) -> None:
        super().__init__((name, getattr(owner, name)) for name in names if hasattr(owner, name))
        self.owner = owner

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(value, nn.Module):
            setattr(self.owner, name, value)


def _holder(value: Any) -> Any:
    if isinstance(value, list | tuple | deque | dict):
        return value
    if isinstance(value, torch.jit.ScriptModule):
        names = torch._C._jit_debug_module_iterators(value._c)["named_attributes"]  # type: ignore[attr-defined]
        return _Attributes(value, [name for name, _ in names])
    if isinstance(value, types.CellType):
        return _Attributes(value, ["cell_contents"])
    if isinstance(value, types.FunctionType):
        return value.__closure__ or ()
    kind = type(value)
    # A class that was defined through exec() claims to be built in.
    is_users = kind.__module__ == "builtins" and kind.__flags__ & copyreg._HEAPTYPE  # type: ignore[attr-defined]
    is_pythons = kind.__module__.partition(".")[0] in sys.stdlib_module_names and not is_users
    if isinstance(value, type | torch.Tensor) or (is_pythons and "Namespace" not in kind.__name__):
        return ()
    return vars(value) if hasattr(value, "__dict__") else _Attributes(value, copyreg._slotnames(kind))  # type: ignore[attr-defined]


def slots(root: Any, path: str = "", seen: set[int] | None = None) -> Iterator[Slot]:
    """All that `root` holds, through attributes, containers and closures."""
    seen = set() if seen is None else seen
    if isinstance(root, int | float | str | torch.Tensor | None) or id(root) in seen:
        return
    holder = _holder(root)
    seen.add(id(root) if holder else 0)
    for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        if key in _REGISTERS:
            yield from slots(value, path, seen)
        elif key not in _MODULE_MACHINERY or holder is root:
            inner = f"{path}.{key}" if path else str(key)
            yield Slot(inner, holder, key, value)
            yield from slots(value, inner, seen)


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, list | tuple | deque | dict):
        members = value.values() if isinstance(value, dict) else value
        return [found for each in members for found in tensors_in(each)]
    return []


def _own(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, itertools.count | itertools.cycle) else value


class Snapshot:
    """Restoring keeps every object and storage, so views, closures and hooks go on working."""

    def __init__(self, root: Any) -> None:
        values = [root, *(slot.value for slot in slots(root))]
        values += [
            vars(each).get(name) for each in values if isinstance(each, nn.Module) for name in _REGISTERS
        ]
        self._holders: list[tuple[Any, Any]] = []
        self._tensors: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        self._arrays: list[tuple[np.ndarray, np.ndarray]] = []
        for value in {id(each): each for each in values}.values():
            if isinstance(value, torch.Tensor):
                if value.layout == torch.strided and not nn.parameter.is_lazy(value):
                    self._tensors.append((value, value.data, value.data.clone()))
            elif isinstance(value, np.ndarray):
                self._arrays += [(value, value.copy())] if value.flags.writeable else []
            elif isinstance(holder := _holder(value), dict):
                self._holders.append((holder, {key: _own(each) for key, each in holder.items()}))
            elif isinstance(holder, list | deque):
                self._holders.append((holder, list(holder)))

    def restore(self) -> None:
        for holder, members in self._holders:
            if isinstance(holder, dict):
                for key in holder.keys() - members.keys():
                    del holder[key]
                for key, member in members.items():
                    if holder.get(key, self) is not member or isinstance(holder, _Attributes):
                        holder[key] = _own(member)
            else:
                holder.clear()
                holder.extend(members)
        for tensor, data, values in self._tensors:
            if not tensor.is_inference():
                tensor.data = data
                if not torch.equal(data, values):
                    data.copy_(values)
        for array, saved in self._arrays:
            array[...] = saved
