"""A PyTorch module, as the convention finder sees it."""

import itertools
import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.ao.quantization import FakeQuantizeBase

from ndtc.frontends.convention import (
    Convention,
    Layout,
    ModelFails,
    Options,
    Reach,
    Results,
    Signs,
    Unrolled,
    Wiring,
)
from ndtc.frontends.pytorch import surroundings
from ndtc.frontends.pytorch.aten import THROUGH_ONNX
from ndtc.frontends.pytorch.contents import Snapshot, slots, tensors_in
from ndtc.frontends.pytorch.flow import Flow
from ndtc.frontends.pytorch.instance import layers
from ndtc.frontends.pytorch.stepper import Stepper, first_tensor
from ndtc.frontends.pytorch.stepwise import trace_calls
from ndtc.frontends.pytorch.tracer import Tracer
from ndtc.frontends.pytorch.wirings import WiringSearch
from ndtc.frontends.scheduling import LooksAhead
from ndtc.frontends.states import INPUT
from ndtc.frontends.tensor import stack
from ndtc.frontends.trials import LENGTHS
from ndtc.graph import Graph
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

AXES = ("BC", "C", "BTC", "TBC", "TC", "BCT", "CT", "BBCT", "BBTC")
MAX_FOUND_WINDOW, MAX_CHECKED_STEPS = 2000, 200_000


class TorchModel:
    framework = "PyTorch"

    def __init__(self, module: nn.Module, calib: Array, frame: tuple[int, ...], options: Options) -> None:
        self.module, self.calib, self.options = module, calib, options
        self.method = _step_method(module, options.step)
        self.name = "model" if self.method == "forward" else f"model.{self.method}"
        self.layers = layers(module)
        for name, layer in self.layers.items():
            if isinstance(layer, FakeQuantizeBase) and layer.observer_enabled:
                raise NdtcError(f"layer '{name}' still moves its scale, until disable_observer{THROUGH_ONNX}")
        self.weights = list(nn.Module.parameters(module))
        held = [each for each in (*self.weights, *nn.Module.buffers(module)) if each.is_floating_point()]
        self.dtype = min(held, key=lambda each: each.ndim < 2).dtype if held else torch.float32
        self.layouts = [
            Layout(axes.replace("C", "C" * len(each)), each) for each in self._frames(frame) for axes in AXES
        ]
        flat = itertools.product(("BTC", "BCT", "TC", "CT"), (False, True))
        self.layouts += [Layout(axes, calib.shape[1:], True, newest_first) for axes, newest_first in flat]
        self.layouts += [
            replace(each, newest_first=True) for each in self.layouts if "T" in each.axes and not each.is_flat
        ]
        self.reset_state = Snapshot(module)
        self.search = WiringSearch(module, self.method, self.stepper, options, self.dtype)

    def _frames(self, frame: tuple[int, ...]) -> list[tuple[int, ...]]:
        """The data's own shape; and for a model that starts on images, a square one of that size."""
        first = next((each for each in self.layers.values() if isinstance(each, nn.Conv2d | nn.Linear)), None)
        if not isinstance(first, nn.Conv2d):
            return [frame]
        side = math.isqrt(frame[0] // first.in_channels)
        is_square = frame == (first.in_channels * side * side,)
        return [frame, (first.in_channels, side, side) if is_square else (1, *frame)]

    def tensor(self, x: Array) -> torch.Tensor:
        return torch.from_numpy(x.copy()).to(self.dtype)

    def stepper(self, wiring: Wiring) -> Stepper:
        self.reset_state.restore()
        return Stepper(self.module, self.method, wiring, self.options.side)

    def start(self, wiring: Wiring) -> Callable[[Array], Results]:
        stepper = self.stepper(wiring)
        return lambda x: {
            key: (torch.stack(each) if isinstance(each, list) else each)
            .detach()
            .to_dense()
            .double()
            .numpy()
            .copy()
            for key, each in stepper(self.tensor(x)).items()
        }

    def spelled(self, key: str) -> str:
        return "r" + "".join(f"[{part if part.isdigit() else repr(part)}]" for part in key.split(".") if part)

    def declared_length(self, layout: Layout) -> None:
        return None

    def lengths(self, layout: Layout, has_steps: bool) -> list[int]:
        tensors = [slot.value for slot in slots(self.module) if isinstance(slot.value, torch.Tensor)]
        sizes = sorted({size for each in tensors for size in each.shape})
        channels = self.calib.shape[1]
        lengths = [size // channels for size in sizes if size % channels == 0]
        if not layout.is_flat:
            named = sorted(int(mark) for mark in surroundings.milestones(self.module) if mark.is_integer())
            lengths = sizes if has_steps else [*lengths, *named, *sizes, *range(2, 129)]
        return [length for length in dict.fromkeys(lengths) if 1 < length <= MAX_FOUND_WINDOW]

    def horizon(self) -> int:
        marks = surroundings.milestones(self.module, only_named=True)
        return max(
            (int(mark) + 16 for mark in marks if mark.is_integer() and mark <= MAX_CHECKED_STEPS), default=0
        )

    def wirings(self, layout: Layout, rows: Array, reach: Reach) -> list[Wiring]:
        is_thorough = len(rows) in (1, self.options.window, LENGTHS[0][0], LENGTHS[1][0])
        wirings = self.search.wirings(self.tensor(layout.arranged(rows)), reach, is_thorough)
        is_checked = len(rows) == 1 and reach is not Reach.EVERY
        return [] if is_checked and self._runs_by_broadcasting(layout, wirings[0], rows) else wirings

    def _runs_by_broadcasting(self, layout: Layout, wiring: Wiring, rows: Array) -> bool:
        """Whether the module's values for each channel fell on another axis than the data's channels.

        A bank of filters crosses its input on purpose: it has another size, and fixes the channels' number.
        """
        if self.options.layout or self.options.time_axis is not None or len(layout.frame) > 1:
            return False
        crossings = self._watched(wiring, layout.arranged(rows), 1).crossings
        if not crossings or rows.size in crossings:
            return bool(crossings)
        with suppress(ModelFails):
            self.start(wiring)(
                replace(layout, frame=(rows.size + 1,)).arranged(np.pad(rows, ((0, 0), (0, 1))))
            )
            return True
        return False

    def _watched(self, wiring: Wiring, x: Array, calls: int, hooks: Any = ()) -> Flow:
        stepper, last = self.stepper(wiring), self.tensor(x)
        with ExitStack() as watching, suppress(ModelFails):
            for _ in range(calls - 1):
                stepper(self.tensor(x))
            for layer, hook in hooks:
                watching.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
            flow = watching.enter_context(Flow({INPUT: last}))
            stepper(last)
            return flow
        return Flow({INPUT: last})

    def signs(self, wiring: Wiring, x: Array) -> Signs:
        starved = []

        def note(layer: nn.Module, args: Any, kwargs: Any) -> None:
            given = tensors_in([args, kwargs])
            if isinstance(layer, nn.RNNBase):
                starved.append(
                    given[0].numel() == layer.input_size and not any(each.any() for each in given[1:])
                )
            elif isinstance(layer, nn.Conv1d):
                starved.append(layer.kernel_size[0] > 1 and int((given[0] != 0).any(-2).sum()) <= 1)
            else:
                starved.append(given[0].numel() == given[0].shape[-1])

        kinds = (nn.RNNBase, nn.Conv1d, nn.MultiheadAttention)
        held = [each for each in self.layers.values() if isinstance(each, kinds)]
        bins = x.size // self.calib.shape[1]
        flow = self._watched(wiring, x, 3 if bins == 1 else 1, [(each, note) for each in held])
        is_scripted = any(
            getattr(each, "original_name", "") in ("GRU", "LSTM", "RNN", "Conv1d")
            for each in self.layers.values()
        )
        attends = bins > 1 and any(shape.count(bins) > 1 for shape in flow.shapes)
        return Signs(
            stretched=flow.stretched,
            is_a_bank=bool(flow.crossings) and not flow.has_reduced,
            has_sequence_layer=bool(held) or is_scripted or attends,
            starves_it=any(starved) or is_scripted,
        )

    def failure(self, errors: list[NdtcError]) -> NdtcError:
        channels = self.calib.shape[1]
        sizes = dict.fromkeys(size for each in self.weights for size in each.shape[1::-1])
        for size in [] if self.options.side else list(sizes)[:6]:
            for axes, bins in itertools.product(("BC", "C", "BTC", "BCT"), (1, 67)):
                with suppress(ModelFails):
                    rows = np.zeros((bins if "T" in axes else 1, size), np.float32)
                    if size != channels and self.wirings(Layout(axes, (size,)), rows, Reach.ONE_CALL):
                        hint = (
                            "; if it takes a flattened window, give --window" if size % channels == 0 else ""
                        )
                        hint = "; the data should be time by channels" if len(self.calib) == size else hint
                        return NdtcError(
                            f"the model takes {size} channels, and the data has {channels}{hint}"
                        )
        if needed := self.search.unfed:
            cause = f" (with zeros, {errors[0]})" if errors and errors[0].__cause__ else ""
            return NdtcError(
                f"{self.method}() needs {' and '.join(needed)}, and does not run with its own results there. "
                f"Fix a value with --arg {needed[0]}=VALUE, take an array with --side {needed[0]}, "
                f"or start its state in an init_state(){cause}"
            )
        if not errors:
            return NdtcError("the model runs only by broadcasting its input; state its layout with --layout")
        # The failure furthest into the model is the likeliest to come from the right shape.
        error = max(
            errors, key=lambda error: "shape" not in str(error).partition(": ")[2] and "dim" not in str(error)
        )
        return NdtcError(
            f"no usual layout of {channels} channels runs (see --window, --step and --layout); {error}"
        )

    def run_first(self, shape: list[int]) -> torch.Tensor:
        """One call with the default arguments, from wherever the module stands. -1 is the channels."""
        x = torch.ones([self.calib.shape[1] if size < 0 else size for size in shape], dtype=self.dtype)
        first = Wiring((), {}, self.options.arguments or {}, parameters=())
        return first_tensor(Stepper(self.module, self.method, first, self.options.side).call(x))

    def trace_calls(self, convention: Convention, check: Callable[[Graph, int], Graph]) -> Graph:
        return trace_calls(self, convention, check)

    def unroll(self, convention: Convention, rows: Array) -> Unrolled:
        stepper, tracer = self.stepper(convention.wiring), Tracer(self.module)
        x = self.tensor(convention.layout.arranged(rows))
        bins = stack([tracer.timeline.input(rows.shape[1], step) for step in range(len(rows))])
        tracer.memory.write(x, convention.layout.arranged(bins.addresses))
        with surroundings.without_randomness(stepper), tracer.recording():
            outputs = stepper(x)
        return Unrolled(tracer.timeline, tracer.results(outputs), tracer.made)

    def explained(self, error: LooksAhead) -> NdtcError:
        for site in (event.site for event in error.path):
            if getattr(self.layers.get(site.layer), "bidirectional", False):
                return NdtcError(f"{site} is bidirectional, so it looks into the future; {error.advice}")
            if isinstance(self.layers.get(site.layer), nn.MultiheadAttention):
                return NdtcError(
                    f"{site} attends to the whole sequence, so it cannot stream; give --window N"
                )
        return error


def _step_method(module: nn.Module, step: str | None) -> str:
    if step is None and getattr(module.forward, "__func__", None) is nn.Module.forward:
        step = "step" if hasattr(module, "step") else None
        if step is None:
            raise NdtcError("the model has no forward(); name the method that takes one bin with --step")
    if not callable(getattr(module, step or "forward", None)):
        raise NdtcError(f"--step is {step!r}, and {type(module).__name__} has no such method")
    return step or "forward"
