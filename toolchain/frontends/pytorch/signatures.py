"""The arguments that a module's method takes beside the input, and values to try for those that it needs."""

import inspect
import itertools
from collections import defaultdict
from contextlib import suppress
from inspect import Parameter
from keyword import iskeyword
from typing import Any

import torch
from torch import nn

from ndtc.frontends.pytorch.instance import INIT_METHOD, layers, method_results

MAX_GUESSES = 150
Signature = tuple[Parameter, ...]


def _declared(function: Any) -> list[Parameter]:
    if schema := getattr(function, "schema", None):  # TorchScript
        return [
            Parameter(
                each.name,
                Parameter.POSITIONAL_OR_KEYWORD,
                default=each.default_value if each.has_default_value() else Parameter.empty,
            )
            for each in schema.arguments[2:]
        ]
    with suppress(ValueError, TypeError):
        own = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
        return own if own and own[0].kind == Parameter.VAR_POSITIONAL else own[1:]
    return []


def signatures(module: nn.Module, method: str) -> list[Signature]:
    """The method's own; and for one with `*args` or `**kwargs`, those of what it may pass them to."""
    function = getattr(module, method)
    own = _declared(function)
    starred = [each for each in own if each.kind == Parameter.VAR_POSITIONAL]
    has_keywords = any(each.kind == Parameter.VAR_KEYWORD for each in own)
    found = [own]
    if starred or has_keywords:
        inner = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
        inner += [
            getattr(each, name, None)
            for each in (*type(module).__mro__, *layers(module).values())
            for name in (method, "step")
        ]
        inner += [each.forward for each in layers(module).values()]
        found += [[*own, *_declared(each)] for each in inner if callable(each) and not isinstance(each, type)]
        # What it takes out of its keywords by itself.
        words = [
            each
            for each in getattr(getattr(function, "__code__", None), "co_consts", ())
            if isinstance(each, str)
        ]
        keywords = [
            Parameter(each, Parameter.KEYWORD_ONLY, default=None)
            for each in words
            if each.isidentifier() and not iskeyword(each)
        ]
        found += [[*own, *keywords]] if has_keywords else []
    passed = []
    for parameters in found:
        named = {
            each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        by_place = starred and not has_keywords
        passed.append(
            tuple(
                each.replace(kind=Parameter.POSITIONAL_ONLY)
                if by_place and each.kind != each.KEYWORD_ONLY
                else each
                for each in named.values()
            )
            + tuple(starred if parameters is own else ())
        )
    return list(
        {tuple((each.name, each.kind) for each in signature): signature for signature in passed}.values()
    )


def own_starts(module: nn.Module, count: int) -> list[tuple[Any, ...]]:
    """What the module's own methods give for so many required arguments."""
    states = [each for layer in layers(module).values() for each in method_results(layer, INIT_METHOD)]
    if count == 1:
        return [(each,) for each in states if each is not None]
    return [tuple(each) for each in states if isinstance(each, tuple | list) and len(each) == count]


def zero_starts(module: nn.Module, count: int, dtype: torch.dtype) -> list[list[tuple[Any, ...]]]:
    """Zeros of the sizes that the module's layers suggest, in families that have the same structure."""
    shapes: list[tuple[int, ...]] = []
    for layer in layers(module).values():
        if isinstance(layer, nn.RNNBase):
            shapes += [(layer.num_layers, 1, layer.hidden_size), (layer.num_layers, layer.hidden_size)]
        elif isinstance(layer, nn.RNNCellBase):
            shapes.append((1, layer.hidden_size))
    sizes = [
        size for each in nn.Module.state_dict(module).values() for size in getattr(each, "shape", ())[:2]
    ]
    rows = list(dict.fromkeys([*shapes, *((1, size) for size in sizes)]))
    every = dict.fromkeys([*rows, *((size,) for size in sizes), *((1, 1, size) for size in sizes)])

    def family(members: int) -> list[tuple[Any, ...]]:
        mixed = itertools.islice(itertools.product(rows, repeat=members), MAX_GUESSES)
        chosen = dict.fromkeys([*((shape,) * members for shape in every), *mixed])
        return [tuple(torch.zeros(shape, dtype=dtype) for shape in each) for each in chosen]

    grouped = [[(each,) for each in family(members)] for members in (2, 1, 3, 4) if count == 1]
    return [[(None,) * count], family(count), *grouped, [(defaultdict(float),) * count]]
