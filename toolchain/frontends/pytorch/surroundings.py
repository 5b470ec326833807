"""What a module's code can read beyond its tensors: constants, globals and random generators."""

import inspect
import math
import pickle
import random
import types
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from ndtc.frontends.pytorch.contents import slots
from ndtc.frontends.pytorch.instance import is_library_file, layers
from ndtc.frontends.pytorch.stepper import Stepper
from ndtc.support.errors import NdtcError

SMALL = 16  # values in a tensor or list that may be a counter


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def _functions(module: nn.Module) -> dict[types.FunctionType, dict[str, Any]]:
    """The user's own functions that the module can reach, each with the outside values that it names."""
    classes = {kind for each in layers(module).values() for kind in type(each).__mro__}
    held = [slot.value for slot in slots(module)]
    classes |= {
        type(each) for each in held if hasattr(each, "__dict__") and not isinstance(each, torch.Tensor)
    }
    pending, found = [*classes, *held], {}
    while pending:
        each = pending.pop()
        if isinstance(each, type):
            if not each.__module__.startswith(("torch.", "snntorch.", "builtins")):
                pending += [value for name, value in vars(each).items() if name != "__init__"]
        elif isinstance(each, types.MethodType | staticmethod | classmethod):
            pending.append(each.__func__)
        elif isinstance(each, property):
            pending.append(each.fget)
        elif inspect.isfunction(each) and each not in found:
            each = inspect.unwrap(each)
            if inspect.isfunction(each) and not is_library_file(each.__code__.co_filename):
                found[each] = _named_by(each)
                pending += filter(inspect.isfunction, found[each].values())
    return found


def _named_by(function: types.FunctionType) -> dict[str, Any]:
    code = function.__code__
    named = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not set yet
            named[name] = cell.cell_contents
    return named


def outside_state(module: nn.Module) -> dict[str, Hashable]:
    """The numbers that the module's code reads outside it: globals and class attributes."""
    found = {
        name: value
        for named in _functions(module).values()
        for name, value in named.items()
        if value is not None
    }
    for kind in {type(each) for each in layers(module).values()}:
        found |= {f"{kind.__name__}.{name}": value for name, value in vars(kind).items()}
    found |= {
        f"{name}[{key}]": each
        for name, value in found.items()
        if isinstance(value, list | dict) and len(value) <= SMALL
        for key, each in (value.items() if isinstance(value, dict) else enumerate(value))
    }
    return {name: value for name, value in found.items() if is_number(value) and math.isfinite(value)}


def _generator_states(stepper: Stepper) -> bytes:
    """Python's and NumPy's random generators; PyTorch's draws are seen as operators."""
    held = [slot.value for slot in stepper.slots()]
    states: list[Any] = [each.bit_generator.state for each in held if isinstance(each, np.random.Generator)]
    states += [random.getstate(), *(each.getstate() for each in held if isinstance(each, random.Random))]
    states += [
        np.random.get_state(),
        *(each.get_state() for each in held if isinstance(each, np.random.RandomState)),
    ]
    return pickle.dumps(states)


@contextmanager
def without_randomness(stepper: Stepper) -> Iterator[None]:
    before = _generator_states(stepper)
    yield
    if _generator_states(stepper) != before:
        raise NdtcError(
            "cannot export the model: it draws random numbers from Python or NumPy even in eval mode"
        )


def milestones(module: nn.Module, only_named: bool = False) -> set[float]:
    """The numbers that a counter might be compared with."""
    codes = [function.__code__ for function in _functions(module)]
    codes += [inner for code in codes for inner in code.co_consts if inspect.iscode(inner)]
    names = {name for code in codes for name in code.co_names}
    values = [value for code in codes for value in code.co_consts] + list(outside_state(module).values())
    for _, holder, key, value in slots(module):
        if key in names or not (only_named or isinstance(holder, dict)):
            small = (
                isinstance(value, torch.Tensor) and value.numel() == 1 and not isinstance(value, nn.Parameter)
            )
            values.append(value.item() if small else value)
        if isinstance(value, deque):
            values.append(value.maxlen)
    values += [each for value in values if isinstance(value, tuple | frozenset) for each in value]
    return {abs(float(value)) for value in values if is_number(value) and math.isfinite(value)}
