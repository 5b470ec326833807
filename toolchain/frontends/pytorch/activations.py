"""Which values count towards activation sparsity."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from ndtc.frontends.pytorch.aten import PRODUCTS
from ndtc.frontends.pytorch.contents import tensors_in
from ndtc.frontends.pytorch.instance import is_spiking
from ndtc.frontends.pytorch.memory import Memory
from ndtc.frontends.pytorch.modes import is_mask
from ndtc.frontends.tensor import Tensor
from ndtc.frontends.timeline import NEVER, Site, Timeline

RECTIFYING_MODULES = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.RReLU, nn.Threshold, nn.Hardswish)
SMOOTH_MODULES = (nn.ELU, nn.CELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Sigmoid, nn.Tanh)
FUNCTIONS = frozenset(["relu", "leaky_relu", "elu", "gelu", "silu", "threshold", "heaviside"])
CHOICES = frozenset(["where", "index_put", "masked_fill"])


def _is_counted(module: nn.Module) -> bool:
    return isinstance(module, RECTIFYING_MODULES + SMOOTH_MODULES) or is_spiking(module)


class Activations:
    """The outputs of activation and spiking modules, as in NeuroBench, and their hand-written equals."""

    def __init__(self, module: nn.Module, timeline: Timeline, memory: Memory) -> None:
        self.timeline, self.memory = timeline, memory
        self._modules = {name: each for name, each in module.named_modules() if _is_counted(each)}
        self._thresholds: dict[bytes, tuple[bool, Site, Tensor]] = {}
        self._past_a_layer = False  # before the first, a threshold only prepares the input

    @contextmanager
    def counting(self) -> Iterator[None]:
        self._past_a_layer, self._thresholds = False, {}
        with ExitStack() as hooks:
            for name, module in self._modules.items():
                hooks.enter_context(module.register_forward_hook(partial(self._after_module, name)))
            yield
        # A spiking layer may work its reset out again from the step before; that is not a second spike.
        prompt = {site.layer for late, site, _ in self._thresholds.values() if not late}
        for late, site, events in self._thresholds.values():
            if not (late and site.layer in prompt):
                self.timeline.site = site
                self.timeline.activation(events)

    def note(self, name: str, value: Tensor, given: list[torch.Tensor], inside: nn.Module) -> None:
        """See an operator's result: a rectifier's, or a comparison turned into events."""
        self._past_a_layer |= name in PRODUCTS or name == "convolution"
        if not self._past_a_layer or _is_counted(inside):
            return
        masks, others = ([each for each in given if is_mask(each) == wanted] for wanted in (True, False))
        becomes_events = name in ("_to_copy", "mul") or (name in CHOICES and self._newest(others) == NEVER)
        if name in FUNCTIONS:
            self.timeline.activation(value)
        elif becomes_events and (newest := self._newest(masks[:1])) > NEVER:
            events = Tensor(self.timeline, self.memory.read(masks[0]))
            late = self.timeline.now is not None and newest < self.timeline.now
            self._thresholds[events.addresses.tobytes()] = late, self.timeline.site, events

    def _newest(self, tensors: list[torch.Tensor]) -> int:
        steps = (self.timeline.newest_input(self.memory.read(each)) for each in tensors)
        return max((int(each.max(initial=NEVER)) for each in steps), default=NEVER)

    def _after_module(self, name: str, module: nn.Module, inputs: Any, result: Any) -> None:
        first = tensors_in(result)[0]
        if self.memory.holds(first):
            self.timeline.site = Site(name)
            self.timeline.activation(Tensor(self.timeline, self.memory.read(first)))
