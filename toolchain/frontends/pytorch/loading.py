"""Making a module from `file.py:name` or `package.module:name`, and giving it a checkpoint's weights."""

import copy
import hashlib
import importlib
import importlib.util
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import nn

from ndtc.frontends.pytorch.contents import slots
from ndtc.frontends.pytorch.instance import describe, is_spiking, layers
from ndtc.frontends.pytorch.leftovers import attributes
from ndtc.frontends.weights import USUAL_KEYS, Weights, read_state_dicts
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

# Older releases of snnTorch and PyTorch did not save these, and their defaults are what was trained.
OPTIONAL = ("num_batches_tracked", "graded_spikes_factor")


class Loaded(NamedTuple):
    module: nn.Module
    as_made: dict[str, Any]  # what the checkpoint replaced, other than weights


def load_module(reference: str, weights: PathLike | None = None, untrained: bool = False) -> Loaded:
    """`name` is a module, or a class or function that makes one when called without arguments."""
    module, make_again = _make(reference)
    loaded = load_weights(module, weights) if weights is not None else {}
    # Old-style weight norm and pruning work their weight out again before each call.
    derived = tuple(
        f"{name}.weight".lstrip(".") for name, each in layers(module).items() if each._forward_pre_hooks
    )
    known = {
        id(each) for each in nn.Module.state_dict(module, keep_vars=True).values() if weights is not None
    }
    unloaded = {
        path: value
        for path, value in _arrays(module).items()
        if id(value) not in known
        and path not in loaded
        and not path.endswith(derived)
        and value.shape
        and value.any()
    }
    if unloaded and not untrained:
        again = make_again()
        if weights is not None:
            load_weights(again, weights)
        others = _arrays(again)
        for path, value in unloaded.items():
            if value.shape != getattr(others.get(path), "shape", None) or (value != others[path]).any():
                source = f"{weights} does not have it" if weights else "no --weights were given"
                raise NdtcError(
                    f"{reference} has another '{path}' each time that it is made, and {source}; "
                    "load the trained weights, or give --untrained to export random ones"
                )
    return Loaded(module, loaded)


def _arrays(module: nn.Module) -> dict[str, Any]:
    tensors = {slot.path: slot.value for slot in slots(module) if isinstance(slot.value, torch.Tensor)}
    return {path: each.to_dense() for path, each in tensors.items() if not nn.parameter.is_lazy(each)}


def _make(reference: str, afresh: bool = False) -> tuple[nn.Module, Callable[[], nn.Module]]:
    """The module, and a way to construct it again."""
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise NdtcError(f"cannot read the model {reference}: expected file.py:name or package.module:name")
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise NdtcError(f"cannot read the model {place}: no such file")
    folder = Path(place).resolve().parent if is_file else Path.cwd()
    with _as_if_run_from(folder, reference):
        source = _run_file(Path(place).resolve()) if is_file else importlib.import_module(place)
        if afresh and not is_file:
            source = SimpleNamespace(**runpy.run_module(place))  # type: ignore[assignment]
        found = _named(source, name, place)
        is_made = isinstance(found, nn.Module) or not callable(found)
        module = found if is_made else found()
    if not isinstance(module, nn.Module):
        raise NdtcError(f"{reference} gives a {type(module).__name__}; expected a torch.nn.Module")

    def make_again() -> nn.Module:
        with _as_if_run_from(folder, reference):
            again = module if is_made else found()
        return _make(reference, afresh=True)[0] if again is module else again

    return module, make_again


@contextmanager
def _as_if_run_from(folder: Path, reference: str) -> Iterator[None]:
    """So that the file finds its neighbours, and does not read our command line as its own."""
    added, arguments = [str(folder), str(Path.cwd())], sys.argv
    sys.path[:0], sys.argv = added, arguments[:1]
    try:
        yield
    except NdtcError:
        raise
    except (Exception, SystemExit) as error:
        needs = isinstance(error, TypeError) and "required" in str(error)
        hint = "; name a function that builds the model without arguments" if needs else ""
        raise NdtcError(f"cannot make the model {reference}: {describe(error)}{hint}") from error
    finally:
        sys.argv = arguments
        for entry in added:
            sys.path.remove(entry)


def _run_file(path: Path) -> ModuleType:
    name = f"ndtc_model_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if (path.parent / "__init__.py").is_file():
        # A package of the file's folder, for its relative imports.
        package = sys.modules[name] = ModuleType(name)
        package.__path__ = [str(path.parent)]
        name = f"{name}.{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    source = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode can be stale for a file that was edited within the second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(source))
    return source


def _named(source: ModuleType, name: str, place: str) -> Any:
    try:
        return reduce(getattr, name.split("."), source)
    except AttributeError:
        models = [
            key
            for key, value in vars(source).items()
            if isinstance(value, nn.Module) or (isinstance(value, type) and issubclass(value, nn.Module))
        ]
        raise NdtcError(
            f"{place} has no '{name}'" + (f"; it has {', '.join(models)}" if models else "")
        ) from None


def load_weights(module: nn.Module, path: PathLike) -> dict[str, Any]:
    """Load a checkpoint in place. Every weight must be there, with its shape, and nothing else.

    It may also hold state, of any shape. Returns what it replaced other than weights, by path.
    """
    own, held = module.state_dict(), attributes(module)
    found = {key: _adapted(weights, own) for key, weights in read_state_dicts(path).items()}
    fitting = [key for key, weights in found.items() if weights.keys() >= {*own} - _optional(own)]
    usual = [key for key in USUAL_KEYS if key in (fitting or found)]
    if len(fitting) > 1 and not usual:
        raise NdtcError(
            f"{path} holds several sets of weights ({', '.join(fitting)}); save the one to export alone"
        )
    weights = found[(usual or fitting or list(found))[0]]
    if missing := sorted(own.keys() - weights.keys() - _optional(own)):
        raise NdtcError(
            f"{path} has no {_some(missing)}, which the model needs; it has {_some(list(weights))}"
        )
    if surplus := sorted(weights.keys() - own.keys() - held.keys()):
        raise NdtcError(
            f"{path} has {_some(surplus)}, which the model lacks; is it another model's checkpoint?"
        )
    as_made = {name: copy.deepcopy(held[name].value) for name in weights.keys() & held.keys()}
    for name, tensor in list(weights.items()):
        owner, _, attribute = name.rpartition(".")
        if (
            attribute == "reset_mechanism_val"
            and is_spiking(module.get_submodule(owner))
            and tensor != own[name]
        ):
            raise NdtcError(
                f"{path} was trained with another reset_mechanism in '{owner}' than the model has"
            )
        if name in own and (nn.parameter.is_lazy(own[name]) or tensor.shape == own[name].shape):
            continue
        if name in own and tensor.numel() == own[name].numel() == 1:
            weights[name] = tensor.reshape(own[name].shape)
        elif name in held and (
            name not in own or own[name].numel() <= 1 or tensor.shape[-1:] == own[name].shape[-1:]
        ):
            held[name].holder[held[name].key] = weights.pop(name)  # state, with a row for each of a batch
        else:
            raise NdtcError(
                f"{path} has '{name}' of shape {tuple(tensor.shape)}, "
                f"and the model's is {tuple(own[name].shape)}"
            )
    try:
        module.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise NdtcError(f"cannot load {path} into the model: {describe(error)}") from error
    return as_made


def _optional(own: Weights) -> set[str]:
    return {
        name
        for name in own
        if name.endswith(OPTIONAL) or (not nn.parameter.is_lazy(own[name]) and not own[name].numel())
    }


def _adapted(weights: Weights, own: Weights) -> Weights:
    """Undo what training wraps around a model: a common prefix, and pruning's masks."""
    weights = dict(weights)
    for name in [
        name.removesuffix("_orig") for name in weights if name.endswith("_orig") and name not in own
    ]:
        if f"{name}_mask" in weights:
            weights[name] = torch.mul(weights.pop(f"{name}_orig"), weights.pop(f"{name}_mask"))
    if own and not own.keys() & weights.keys():
        first = next(iter(own))
        prefixes = [name.removesuffix(first) for name in weights if name.endswith(f".{first}")]
        if len(prefixes) == 1:
            return {
                name.removeprefix(prefixes[0]): each
                for name, each in weights.items()
                if name.startswith(prefixes[0])
            }
        if first.startswith("module."):
            return {f"module.{name}": each for name, each in weights.items()}
    return weights


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
