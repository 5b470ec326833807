"""Calling a module step after step, handing back whatever state it returns."""

import ast
import copy
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from ndtc.frontends.pytorch.instance import (
    INIT_METHOD,
    Slot,
    methods,
    run_model,
    slots,
    tensors_in,
)
from ndtc.support.errors import NdtcError

STATE_NAME = re.compile(
    r"(.*_)?(h|c|s|v|u|z|hx|cx|hc|hidden|states?|mem|memory|syn|spk|carry|cache)s?(_.*|\d*)"
)
OTHER_NAME = re.compile(r".*(mask|len|target|label|weight|session|subject|day|noise|device|dtype).*|y|t|dt")
# Where the only result is also the state, as in nn.GRUCell, nothing but the name says so.
PLAINLY_STATE = re.compile(r"h\d?|hx|v|(.*_)?(hidden|state|mem|membrane|carry|prev|last)(_.*)?")
REST = "*"  # state that goes into *args
MAX_GUESSES = 150
# From what a call returns to its output, and the next call's state arguments.
Split = Callable[[Any], tuple[Any, Any]]


@dataclass(frozen=True)
class Convention:
    """Which method makes a step, and how state goes into it and comes out."""

    method: str
    names: tuple[str, ...] = ()
    initial: tuple[Any, ...] = ()
    split: Split = lambda result: (result, ())

    def on_a_window(self, time_axis: int | None) -> "Convention":
        """Each call starts from the initial state, and only the output for the last bin counts."""

        def split(result: Any) -> tuple[Any, Any]:
            output = _output_tensor(self.split(result)[0])
            if output is not None and time_axis is not None:
                output = output.select(time_axis, -1)
            return output, copy.deepcopy(self.initial)

        return replace(self, split=split)


def _output_tensor(output: Any) -> torch.Tensor | None:
    """A list of like tensors is stacked; of other collections, the first tensor is the output."""
    found = tensors_in(output)
    if isinstance(output, list) and len({each.shape for each in found}) == 1:
        return torch.stack(found)
    if output is not None and not found:
        raise NdtcError(f"the model returns {type(output).__name__}; expected a tensor")
    return found[0] if found else None


class Stepper:
    """A fresh copy of a module, with the state between its calls."""

    def __init__(self, module: nn.Module, convention: Convention) -> None:
        self.module, self.state = copy.deepcopy((module, list(convention.initial)))
        self.convention = convention

    def slots(self) -> Iterator[Slot]:
        return itertools.chain(slots(self.module), slots(self.state, "state"))

    def __call__(self, x: torch.Tensor) -> torch.Tensor | None:
        name = self.convention.method
        function = self.module if name == "forward" else getattr(self.module, name)
        given = dict(zip(self.convention.names, self.state, strict=True))
        result = run_model(self.module, function, x, *given.pop(REST, ()), **given)
        output, state = self.convention.split(result)
        self.state = list(state)
        return _output_tensor(output)


def step_method(module: nn.Module, step: str | None) -> str:
    if step is None and getattr(module.forward, "__func__", None) is nn.Module.forward:
        step = "step" if hasattr(module, "step") else None
        if step is None:
            raise NdtcError("the model has no forward(); name the method that takes one bin with --step")
    if not callable(getattr(module, step or "forward", None)):
        raise NdtcError(f"--step is {step!r}, and {type(module).__name__} has no such method")
    return step or "forward"


def find_convention(module: nn.Module, method: str, x: torch.Tensor) -> Convention:
    """The first way of calling that runs on `x`. Failing that, raises what the likeliest way raised."""
    errors = []
    unplaced: list[str] = []
    for convention in _conventions(module, method):
        try:
            stepper = Stepper(module, convention)
            stepper(x.clone())
        except NdtcError:
            raise
        except Exception as error:
            errors.append(error)
            continue
        if not convention.names:
            if unplaced:
                raise NdtcError(
                    f"cannot tell which of {method}()'s results to pass back as {', '.join(unplaced)}; "
                    "return the output first, then the state under the arguments' names"
                )
            return convention
        if isinstance(stepper.state[0], tuple | list | dict):
            unplaced = [name for name in convention.names if STATE_NAME.fullmatch(name)]
        for split in _splits(getattr(module, method), convention.names, stepper.state[0]):
            carrying = replace(convention, split=split)
            try:
                if _carries(Stepper(module, carrying), x):
                    return carrying
            except Exception as error:
                errors.append(error)
    if errors:
        raise errors[0]
    raise TypeError(f"{method}() takes more than the input, but what it returns does not fit those arguments")


def _carries(stepper: Stepper, x: torch.Tensor) -> bool:
    given = [each.shape for each in tensors_in(stepper.state)]
    outputs = [stepper(x.clone())]
    returned = [each.shape for each in tensors_in(stepper.state)]
    outputs += [stepper(x.clone()), stepper(x.clone())]
    grows = any(0 in shape for shape in given)
    return (not given or grows or given == returned) and len(
        {getattr(y, "shape", None) for y in outputs}
    ) == 1


def _conventions(module: nn.Module, method: str) -> Iterator[Convention]:
    """Ways to make the first call. Each keeps the whole result as its state, to be split later."""
    try:
        parameters = list(inspect.signature(getattr(module, method)).parameters.values())[1:]
    except ValueError:  # TorchScript
        parameters = []
    function = getattr(module, method)
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    required = [each.name for each in named if each.default is each.empty]
    defaults = {
        each.name: each.default
        for each in named
        if each.default is None
        or (
            each.name not in required
            and (tensors_in(each.default) or _returned_places(function, (each.name,)))
        )
    }
    for each in parameters:
        if each.kind == each.VAR_POSITIONAL and STATE_NAME.fullmatch(each.name) and not named:
            yield Convention(method, (REST,), ((),), _keep_whole)
    likely = [name for name in defaults if not OTHER_NAME.fullmatch(name)]
    for optional in dict.fromkeys(map(tuple, (defaults, likely, filter(STATE_NAME.fullmatch, likely)))):
        names = (*required, *optional)
        if names and (len(optional) <= len(likely) or _returned_places(function, names)):
            if not required:
                yield Convention(method, names, tuple(defaults[name] for name in names), _keep_whole)
            for initial in _initial_states(module, len(names), bool(required)):
                yield Convention(method, names, initial, _keep_whole)
    if not required:
        yield Convention(method)


def _keep_whole(result: Any) -> tuple[Any, Any]:
    return None, [result]


def _initial_states(module: nn.Module, count: int, required: bool) -> Iterator[tuple[Any, ...]]:
    for method in methods(copy.deepcopy(module), INIT_METHOD):
        state = method()
        if count == 1 or (isinstance(state, tuple | list) and len(state) == count):
            yield (state,) if count == 1 else tuple(state)
    if required:
        yield (None,) * count
        yield from itertools.islice(_zero_states(module, count), MAX_GUESSES)


def _zero_states(module: nn.Module, count: int) -> Iterator[tuple[Any, ...]]:
    """Zeros of the shapes that the module's layers suggest."""
    dtype = input_type(module)
    shapes: list[tuple[int, ...]] = []
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            shapes += [(layer.num_layers, 1, layer.hidden_size), (layer.num_layers, layer.hidden_size)]
        elif isinstance(layer, nn.RNNCellBase):
            shapes.append((1, layer.hidden_size))
    sizes = [size for each in (*module.parameters(), *module.buffers()) for size in each.shape[:2]]
    shapes = list(dict.fromkeys([*shapes, *((1, size) for size in sizes), *((size,) for size in sizes)]))
    alike = [(shape,) * count for shape in shapes]
    for chosen in itertools.chain(alike, itertools.product([s for s in shapes if len(s) > 1], repeat=count)):
        yield tuple(torch.zeros(shape, dtype=dtype) for shape in chosen)
        if count == 1:
            yield ((torch.zeros(chosen[0], dtype=dtype), torch.zeros(chosen[0], dtype=dtype)),)


def input_type(module: nn.Module) -> torch.dtype:
    """The type of the first weight matrix; failing that, of any parameter or buffer."""
    weights = [each for each in (*module.parameters(), *module.buffers()) if each.is_floating_point()]
    return min(weights, key=lambda each: each.ndim < 2).dtype if weights else torch.float32


def _returned_places(function: Callable[..., Any], names: tuple[str, ...]) -> list[int]:
    """Where the function's `return a, b, c` names each of these arguments, if it names them all."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return []
    returns = [each.value for each in ast.walk(tree) if isinstance(each, ast.Return)]
    tuples = [each for each in returns if isinstance(each, ast.Tuple)]
    if not tuples:
        return []

    def bare(text: str) -> str:
        return re.sub(
            r"^(new|next|prev|last)_|_(new|next|prev|last|out|in|t)$|\.(detach|clone)\(\)$", "", text
        )

    places = {bare(ast.unparse(each)): place for place, each in enumerate(tuples[0].elts)}
    found = [places[bare(name)] for name in names if bare(name) in places]
    return found if len(found) == len(names) else []


def _splits(function: Callable[..., Any], names: tuple[str, ...], result: Any) -> Iterator[Split]:
    """Ways to take the next state out of a result, likeliest first."""
    count = len(names)
    if names == (REST,):
        yield lambda r: (r[0], [r[1:]]) if isinstance(r, tuple) else (r, [(r,)])
    elif isinstance(result, dict):
        keys = list(names) if set(names) <= set(result) else list(result)[-count:]
        first = next((key for key in result if key not in keys), keys[0])
        yield lambda r: (r[first], [r[key] for key in keys])
    elif not isinstance(result, tuple | list):
        if count == 1 and PLAINLY_STATE.fullmatch(names[0]):
            yield lambda r: (r, [r])
    else:
        if (places := _returned_places(function, names)) and max(places) < len(result):
            others = [place for place in range(len(result)) if place not in places]
            hidden_first = 0 in places and re.match(r"h|state|mem|carry", names[places.index(0)])
            output = others[0] if others and hidden_first else 0
            yield lambda r: (r[output], [r[place] for place in places])
        if len(result) == count + 1:
            yield lambda r: (r[0], r[1:])
        if len(result) == 2 and count > 1:
            yield lambda r: (r[0], r[1])
        if len(result) == count:
            yield lambda r: (r[0], r)
        if count == 1:
            yield lambda r: (r[0], [r[1:]])
            yield lambda r: (r[0], [r])
        if len(result) == count + 1:
            yield lambda r: (r[-1], r[:-1])
