"""State that earlier calls left in a module, and that its own reset does not clear."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import nn

from ndtc.frontends.pytorch.contents import Slot, Snapshot, slots, tensors_in
from ndtc.frontends.pytorch.instance import layers, reset
from ndtc.frontends.pytorch.surroundings import is_number
from ndtc.support.errors import NdtcError

ABSENT = object()


def _values(value: Any) -> list[np.ndarray]:
    members = [value, *(slot.value for slot in slots(value))] if not isinstance(value, dict) else []
    return [
        each.detach().to_dense().numpy().copy() if isinstance(each, torch.Tensor) else np.array(each)
        for each in members
        if isinstance(each, torch.Tensor | np.ndarray | bool) or is_number(each)
    ]


def _equal(a: list[np.ndarray], b: list[np.ndarray]) -> bool:
    return len(a) == len(b) and all(np.array_equal(x, y, equal_nan=True) for x, y in zip(a, b, strict=True))


def attributes(module: nn.Module) -> dict[str, Slot]:
    """The named places that hold data, other than weights."""
    return {
        slot.path: slot
        for slot in slots(module)
        if isinstance(slot.holder, dict)
        and not any(isinstance(each, nn.Parameter) for each in tensors_in(slot.value))
        and not (hasattr(slot.value, "__dict__") and not isinstance(slot.value, torch.Tensor))
    }


def _contents(module: nn.Module) -> dict[str, list[np.ndarray]]:
    return {path: _values(slot.value) for path, slot in attributes(module).items()}


def _shapes(values: list[np.ndarray]) -> list[tuple[int, ...]]:
    return [each.shape for each in values]


def drop_batch(module: nn.Module, run: Callable[[list[int]], torch.Tensor]) -> list[str]:
    """Cut state that has a row for each of a batch down to one row. Returns that whose rows differed.

    `run` calls the module on an input of a shape, in which -1 stands for the channels.
    """
    held, start = attributes(module), Snapshot(module)

    def rewritten(form: str, size: int) -> list[str]:
        """The tensors that a batch of this size changes, but for their shape, if it has an answer a row."""
        before, paused, after = _contents(module), Snapshot(module), {}
        with suppress(NdtcError):
            rows = run([{"B": size, "1": 1, "C": -1}[axis] for axis in form]).shape[:-1]
            if rows == (size,) or rows[form.index("B") :][:1] == (size,):
                after = _contents(module)
        paused.restore()
        paths = (path for path in after.keys() & before.keys() if tensors_in(held[path].value))
        return sorted(
            p for p in paths if _shapes(after[p]) == _shapes(before[p]) and not _equal(after[p], before[p])
        )

    sizes = {
        size for slot in held.values() for each in tensors_in(slot.value) for size in each.shape[:-1][:2]
    }
    for size, form in itertools.product(sorted(sizes - {0, 1}), ("BC", "B1C", "1BC", "BC1")):
        paths, uneven = rewritten(form, size), []
        rows = [
            (path, each) for path in paths for each in tensors_in(held[path].value) if size in each.shape[:2]
        ]
        for path, tensor in rows:
            if size in tensor.shape[:2]:  # unless it is held in two places
                row = tensor.narrow(tensor.shape.index(size), 0, 1).clone()
                uneven += [] if (tensor == row).all() else [path]
                tensor.data = row
        if rows and {path for path, _ in rows} <= {*rewritten(form, 1)}:
            return uneven
        start.restore()
    return []


class Leftovers:
    """What `run` changes in a module, is not zero before, and is not put back by the module's own reset."""

    def __init__(self, module: nn.Module, run: Callable[[], np.ndarray]) -> None:
        self.module, start, before = module, Snapshot(module), _contents(module)
        outputs, after = run(), _contents(module)
        self._state = [path for path, values in after.items() if not _equal(values, before.get(path, []))]
        self._resetting, again = tuple(reset(module)), _contents(module)
        start.restore()

        def is_read(path: str, poison: float) -> bool:
            """A layer may keep a result, such as its last spikes, that it writes before it reads."""
            slot = attributes(module)[path]
            if not (isinstance(slot.value, torch.Tensor) and slot.value.is_floating_point()):
                return True
            slot.holder[slot.key] = torch.full_like(slot.value, poison)
            try:
                poisoned, left = run(), _contents(module)
                is_same = all(_equal(left.get(each, []), after[each]) for each in self._state)
                return not (is_same and _equal([poisoned], [outputs]))
            except NdtcError:
                return True
            finally:
                start.restore()

        self.held = {
            path: before[path]
            for path in self._state
            if any(each.any() for each in before.get(path, []))
            and not _equal(again.get(path, []), before[path])
            and (is_read(path, np.nan) or is_read(path, 1e6))
        }
        self.replaced: list[str] = []

    def start_afresh(self, as_made: Mapping[str, Any], is_asked: bool, has_batch: bool) -> None:
        """Give them the values of a fresh construction, where there is one.

        `as_made` has what a checkpoint's values replaced.
        """
        fresh = {path: as_made[path] for path in self.held if path in as_made}
        configurable = []
        for name, layer in layers(self.module).items():
            prefix = f"{name}." if name else ""
            paths = [path for path in self.held if path.startswith(prefix) and path not in fresh]
            if (
                paths
                and not prefix.startswith(self._resetting)
                and (twin := self._twin(layer, prefix)) is not None
            ):
                fresh |= {path: twin[path].value if path in twin else ABSENT for path in paths}
                configurable += paths if signature(type(layer)).parameters else []
        pairs = {path: (_values(value), self.held.pop(path)) for path, value in fresh.items()}
        self.replaced = [path for path, pair in pairs.items() if not _equal(*pair)]
        if self.replaced and not is_asked and all(_shapes(a) == _shapes(b) for a, b in pairs.values()):
            for path in self.replaced:
                # A constructor's argument may have set it; what all of a batch share may be fitted.
                if path in configurable or (has_batch and any(each.ndim == 1 for each in pairs[path][1])):
                    raise NdtcError(
                        f"the model holds other state in '{path}' than a new one does, which may be left "
                        "from earlier calls or put there on purpose; give `--start fresh` or `--start held`"
                    )
        own = attributes(self.module)
        for path in self.replaced:
            if fresh[path] is ABSENT:
                own[path].holder.pop(own[path].key, None)
            else:
                own[path].holder[own[path].key] = fresh[path]

    def _twin(self, layer: nn.Module, prefix: str) -> dict[str, Slot] | None:
        """The attributes of the layer made anew with no arguments, if that gives it the same settings."""

        def settings(owner: nn.Module) -> tuple[list[torch.Size], dict[str, Any]]:
            numbers = {
                prefix + path: each.value for path, each in attributes(owner).items() if is_number(each.value)
            }
            return [each.shape for each in nn.Module.parameters(owner)], numbers | dict.fromkeys(self._state)

        with suppress(Exception), torch.random.fork_rng([]):
            twin = type(layer)().eval()
            if settings(twin) == settings(layer):
                return {prefix + path: slot for path, slot in attributes(twin).items()}
        return None

    def described(self) -> list[str]:
        def shown(values: list[np.ndarray]) -> str:
            flat = np.concatenate([each.ravel() for each in values]).astype(float)
            return f"[{', '.join(f'{each:.4g}' for each in flat[:4])}{', ...' if flat.size > 4 else ''}]"

        held = ", ".join(f"{path} = {shown(values)}" for path, values in self.held.items())
        notes = [f"it starts from the {held} that it holds"] if held else []
        return notes + ([f"it starts from a new model's {', '.join(self.replaced)}"] if self.replaced else [])
