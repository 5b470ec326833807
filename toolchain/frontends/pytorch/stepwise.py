"""Capturing a module that is called once for each bin."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from ndtc.frontends.pytorch import counters, surroundings
from ndtc.frontends.pytorch.calling import Stepper
from ndtc.frontends.pytorch.counters import ChangesLater, Ledger, Probe
from ndtc.frontends.pytorch.instance import describe
from ndtc.frontends.pytorch.layouts import Call, repeated
from ndtc.frontends.pytorch.tracer import Tracer
from ndtc.frontends.rolling import Roller
from ndtc.frontends.streams import Streams, Unsteady
from ndtc.frontends.verify import first_difference, stress_inputs
from ndtc.graph import Graph
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError
from ndtc.support.progress import progress

FIRST_STEPS = 12
CHECKED_STEPS = 800
STRESS_STEPS = 240
PATIENCE = 100  # steps, before Python counters are suspected of feeding arithmetic
BLIND_STEPS = 600  # traced with no sign of when the steps will repeat
MAX_WARM_UP = 3000
MAX_EVENTS = 150_000
MAX_OPERAND_VALUES = 80_000_000


def guarded(stepper: Stepper, x: torch.Tensor, step: int) -> torch.Tensor | None:
    try:
        return stepper(x)
    except NdtcError:
        raise
    except Exception as error:
        raise NdtcError(f"the model fails at step {step}: {describe(error)}") from error


class StepCapture:
    def __init__(self, module: nn.Module, call: Call, calib: Array, spread: Callable[[Array], Array]) -> None:
        """`spread` turns bins into what each call takes, as (call, bins in a call, channels)."""
        self.module, self.call, self.calib, self.spread = module, call, calib, spread
        self._expected: dict[int, Array] = {}

    def graph(self) -> Graph:
        outside = surroundings.outside_state(self.module)
        try:
            graph = self._settle(_Trace(self, set()), may_promote=True)
        except Unsteady as error:
            raise NdtcError(
                f"cannot export faithfully: {error}. Its steps must repeat within {MAX_WARM_UP:,}: "
                "bound what grows, or keep a counter in a tensor and choose with torch.where"
            ) from error
        for name, value in surroundings.outside_state(self.module).items():
            if outside.get(name) != value:
                raise NdtcError(
                    f"cannot export the model: it changes '{name}', outside itself; keep state in attributes"
                )
        return graph

    def _settle(self, trace: "_Trace", may_promote: bool) -> Graph:
        steps, foreseen = FIRST_STEPS, 0
        while True:
            try:
                trace.extend(steps)
                return self._checked(trace.graph(), steps)
            except Unsteady as error:
                unsteady = error
            if isinstance(unsteady, ChangesLater):
                foreseen = unsteady.step
            numbers = {key[0] for key in trace.ledger.changing() if key[1] == "number"}
            if may_promote and numbers and not isinstance(unsteady, ChangesLater) and steps > PATIENCE:
                may_promote = False
                try:
                    return self._settle(_Trace(self, numbers), may_promote=False)
                except NdtcError:
                    pass  # the model as written says better what is wrong
            marks = [mark for mark in surroundings.milestones(self.module) if mark <= MAX_WARM_UP]
            limit = max(BLIND_STEPS, 2 * foreseen, 1.5 * max(marks, default=0))
            if foreseen > MAX_WARM_UP or steps >= limit or trace.is_full:
                raise unsteady
            steps = max(steps * 3 // 2, foreseen * 3 // 2 + 8)

    def _checked(self, graph: Graph, traced: int) -> Graph:
        usual = repeated(self.calib, max(CHECKED_STEPS, 2 * traced))
        stress = stress_inputs(self.calib, max(STRESS_STEPS, traced * 3 // 2))
        for number, rows in enumerate([usual, stress]):
            inputs = self.spread(rows)
            if len(self._expected.get(number, ())) != len(inputs):
                self._expected[number] = self.outputs(inputs, graph.output.size)
            if difference := first_difference(graph, inputs, self._expected[number]):
                message = f"the captured graph differs from PyTorch ({difference})"
                if difference.step >= traced:
                    raise ChangesLater(message, difference.step)
                raise NdtcError(f"cannot export faithfully: {message}")
        if not np.isfinite(self._expected[0]).any():
            raise NdtcError(
                "the model's outputs on the calibration data are all NaN or infinite; check its weights"
            )
        return graph

    def outputs(self, inputs: Array, size: int) -> Array:
        stepper = Stepper(self.module, self.call.convention)
        generators = surroundings.generator_states(stepper)
        outputs = np.zeros((len(inputs), size))
        with progress("Checking against PyTorch", len(inputs)) as advance:
            for step, rows in enumerate(inputs):
                output = guarded(stepper, self.call.layout.tensor(rows), step)
                if output is not None:
                    _check_size(output, size, step)
                    outputs[step] = output.detach().numpy().ravel()
                advance(1)
        surroundings.check_generators(stepper, generators)
        return outputs


def _check_size(output: torch.Tensor, size: int, step: int) -> None:
    if output.numel() != size or not size:
        raise NdtcError(
            f"the model returns {output.numel()} values at step {step} and {size} at another; "
            "a decoder gives the same number of outputs, at least one, at every step"
        )


class _Trace:
    """Consecutive calls on a timeline, which can be made longer."""

    def __init__(self, capture: StepCapture, promoted: set[str]) -> None:
        self.capture, self.promoted = capture, promoted
        self.stepper = Stepper(capture.module, capture.call.convention)
        counters.as_tensors(self.stepper, promoted)
        self.tracer = Tracer(self.stepper.module)
        self.ledger = Ledger(self.stepper, self.tracer)
        self._silent: list[int] = []  # steps that returned None, which a decoder gives as zeros
        self._size: int | None = None

    @property
    def is_full(self) -> bool:
        timeline = self.tracer.timeline
        return len(timeline.events) > MAX_EVENTS or timeline.size > MAX_OPERAND_VALUES

    def extend(self, steps: int) -> None:
        timeline, layout = self.tracer.timeline, self.capture.call.layout
        inputs = self.capture.spread(repeated(self.capture.calib, steps))
        generators = surroundings.generator_states(self.stepper)
        with progress("Tracing", steps - len(self.ledger.entries)) as advance:
            for step in range(len(self.ledger.entries), steps):
                if self.is_full and step >= FIRST_STEPS:
                    break
                timeline.now, x = step, layout.tensor(inputs[step])
                addresses = timeline.input(x.numel(), step).addresses.reshape(inputs[step].shape)
                self.tracer.memory.write(x, layout.arranged(addresses))
                with self.tracer.recording():
                    output = guarded(self.stepper, x, step)
                if output is None:
                    self._silent.append(step)
                else:
                    self._size = self._size or output.numel()
                    _check_size(output, self._size, step)
                    timeline.output(self.tracer.result(output), step)
                while self._size and self._silent:
                    timeline.output(timeline.constant(np.zeros(self._size)), self._silent.pop())
                self.ledger.note()
                advance(1)
        surroundings.check_generators(self.stepper, generators)

    def graph(self) -> Graph:
        if self._size is None:
            raise Unsteady("the model has returned nothing but None")
        streams = Streams(self.tracer.timeline, len(self.ledger.entries))
        if slopes := self.ledger.slopes(streams.period):
            rows = self.capture.spread(stress_inputs(self.capture.calib))[:16]
            # A counter that the graph itself keeps may change the outputs, but not what is computed.
            kept = {stream.event.site for stream in streams.live}
            in_graph = any(self.ledger.sites.get(key[0]) in kept for key in slopes if key[1] == "value")
            inputs = list(map(self.capture.call.layout.tensor, rows))
            Probe(self.stepper, self.ledger, slopes, inputs, not in_graph).check(streams.period)
        return Roller(streams).graph()
