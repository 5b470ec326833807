"""Following values through calls of a module, a tensor at a time."""

from collections.abc import Mapping
from typing import Any

import torch

from ndtc.frontends.pytorch.aten import FACTORIES, MOVES, PRODUCTS
from ndtc.frontends.pytorch.contents import tensors_in
from ndtc.frontends.pytorch.modes import VALUE_BY_VALUE, Operators
from ndtc.frontends.states import ARITHMETIC, CURVE, INPUT, PRODUCT

CARRYING = {
    *MOVES,
    *VALUE_BY_VALUE,
    "copy",
    "_to_copy",
    "where",
    "lerp",
    "addcmul",
    "masked_fill",
    "clamp_min",
}


class Flow(Operators):
    """While active, keeps each tensor's distance from each of `sources`."""

    def __init__(self, sources: Mapping[str, torch.Tensor]) -> None:
        super().__init__(self._follow)
        self._distances = {tensor.untyped_storage(): {name: 0.0} for name, tensor in sources.items()}
        self._input = sources[INPUT]
        self.stretched = 0
        self.crossings: set[int] = set()  # the sizes of held vectors that lay across the input
        self.has_reduced = False
        self.shapes: set[tuple[int, ...]] = set()

    def distances(self, tensor: torch.Tensor) -> dict[str, float]:
        return self._distances.get(tensor.untyped_storage(), {}) if tensor.layout == torch.strided else {}

    def _follow(self, func: Any, args: Any, kwargs: Any) -> Any:
        result, name = func(*args, **kwargs), func._opname.removesuffix("_")
        if func.is_view or name in FACTORIES or name == "_unsafe_view":
            return result
        given = tensors_in([args, kwargs])
        reached: dict[str, float] = {}
        step = (
            PRODUCT
            if name in PRODUCTS or name == "convolution"
            else ARITHMETIC
            if name in CARRYING
            else CURVE
        )
        for source, distance in (pair for tensor in given for pair in self.distances(tensor).items()):
            reached[source] = min(distance + step, reached.get(source, distance + step))
        for made in (each for each in tensors_in(result) if reached and each.layout == torch.strided):
            self._distances[made.untyped_storage()] = reached | self.distances(made)
            self.shapes.add(tuple(made.shape))
            self.has_reduced |= torch.Tag.reduction in func.tags
            fed = [each.numel() for each in given if INPUT in self.distances(each) and each is not made]
            held = {each.numel() for each in given if INPUT not in self.distances(each) or each is made}
            if (
                (torch.Tag.pointwise in func.tags or name in ("copy", "fill"))
                and held
                and 0 < max(fed, default=0) < made.numel()
            ):
                self.stretched += made.numel()
                if max(fed) == self._input.numel() > 1:
                    self.crossings |= held & {made.numel() // max(fed)}
        return result
