"""The two places where PyTorch lets us watch a module run: its operators, and its Python functions."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ndtc.frontends.pytorch.contents import tensors_in

LEAVING_PYTORCH = frozenset(["numpy", "tolist", "__array__", "__dlpack__", "data_ptr"])
VALUE_BY_VALUE = frozenset(["add", "sub", "rsub", "mul", "div", "rdiv", "neg", "pow", "abs", "clamp", "exp"])


class Operators(TorchDispatchMode):
    """Hands each operator to a function."""

    def __init__(self, handle: Callable[..., Any]) -> None:
        super().__init__()
        self.handle = handle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes longer than most captures

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self.handle(func, args, kwargs or {})


class Functions(TorchFunctionMode):
    """Sees the ways out of PyTorch that pass through no operator, and spells out `v[mask] -= 1`.

    What a mask picks has a size that depends on the input. It is given all the values instead, and may
    then only go through arithmetic and back under a mask.
    """

    def __init__(self, leave: Callable[[Any, str], None], depends: Callable[[Any], bool]) -> None:
        super().__init__()
        self.leave, self.depends = leave, depends
        self._picked: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # with its mask

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if self._picked and any(id(each) in self._picked for each in tensors_in([args, kwargs])):
            return self._on_picked(func, name, args, kwargs)
        if (
            name == "__getitem__"
            and is_mask(args[1])
            and args[1].shape == args[0].shape
            and self.depends(args[1])
        ):
            return self._pick(args[0].clone(), args[1])
        if name in LEAVING_PYTORCH:
            self.leave(args[0], f"it takes values out of PyTorch with {name}(); compute them with tensors")
        elif name in ("tensor", "as_tensor", "new_tensor") and args and isinstance(args[-1], list | tuple):
            self.leave(args[-1], "it copies values through Python numbers; join tensors with torch.stack")
        return func(*args, **kwargs)

    def check_not_picked(self, value: Any) -> None:
        masks = [self._picked[id(each)][1] for each in tensors_in(value) if id(each) in self._picked]
        self.leave(masks, "the size of what its mask picks depends on the input; write it with torch.where")

    def _pick(self, values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        self._picked[id(values)] = values, mask
        return values

    def _on_picked(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        given = tensors_in([args, kwargs])
        if name == "__setitem__" and id(args[0]) not in self._picked and is_mask(args[1]):
            args[0].copy_(torch.where(args[1], args[2], args[0]))
            return None
        if name.strip("_") not in VALUE_BY_VALUE or any(
            id(x) not in self._picked and x.numel() > 1 for x in given
        ):
            self.check_not_picked(given)
        mask = next(self._picked[id(each)][1] for each in given if id(each) in self._picked)
        return self._pick(func(*args, **kwargs), mask)


def is_mask(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.bool
