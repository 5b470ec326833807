"""Capturing a module that is called once for each bin."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import numpy as np
import torch

from ndtc.frontends.convention import Convention, Wiring, repeated
from ndtc.frontends.pytorch import counters, surroundings
from ndtc.frontends.pytorch.contents import Snapshot
from ndtc.frontends.pytorch.counters import Ledger, Probe
from ndtc.frontends.pytorch.stepper import Stepper
from ndtc.frontends.pytorch.tracer import Tracer
from ndtc.frontends.rolling import Roller
from ndtc.frontends.streams import MAX_EVENTS, MAX_WARM_UP, ChangesLater, Streams, Unsteady
from ndtc.frontends.tensor import Tensor
from ndtc.frontends.verify import stress_inputs
from ndtc.graph import Graph
from ndtc.support.errors import NdtcError
from ndtc.support.progress import progress

FIRST_STEPS = 12
PATIENCE = 100  # steps, before Python counters are suspected of feeding arithmetic
BLIND_STEPS = 600  # traced with no sign of when the steps will repeat
MAX_OPERAND_VALUES = 80_000_000


class Steppable(Protocol):
    module: torch.nn.Module
    calib: np.ndarray
    reset_state: Snapshot

    def stepper(self, wiring: Wiring) -> Stepper: ...

    def tensor(self, x: np.ndarray) -> torch.Tensor: ...


def trace_calls(model: Steppable, convention: Convention, check: Callable[[Graph, int], Graph]) -> Graph:
    model.reset_state.restore()
    outside = surroundings.outside_state(model.module)
    try:
        graph = _settle(_Trace(model, convention, set()), check, may_promote=True)
    except Unsteady as error:
        raise NdtcError(
            f"cannot export faithfully: {error}. Its steps must repeat within {MAX_WARM_UP:,}: "
            "bound what grows, or keep a counter in a tensor and choose with torch.where"
        ) from error
    model.reset_state.restore()
    for name, value in surroundings.outside_state(model.module).items():
        if outside.get(name) != value:
            raise NdtcError(
                f"cannot export the model: it changes '{name}', outside itself; keep state in attributes"
            )
    return graph


def _settle(trace: _Trace, check: Callable[[Graph, int], Graph], may_promote: bool) -> Graph:
    steps, foreseen = FIRST_STEPS, 0
    marks = [mark for mark in surroundings.milestones(trace.model.module) if mark <= MAX_WARM_UP]
    while True:
        try:
            trace.extend(steps)
            return check(trace.graph(), steps)
        except Unsteady as error:
            unsteady = error
        if isinstance(unsteady, ChangesLater):
            foreseen = unsteady.step
        numbers = {key[0] for key in trace.ledger.changing() if key[1] == "number"}
        if may_promote and numbers and not isinstance(unsteady, ChangesLater) and steps > PATIENCE:
            may_promote = False
            with suppress(NdtcError):  # the model as written says better what is wrong
                return _settle(_Trace(trace.model, trace.convention, numbers), check, may_promote=False)
        limit = max(BLIND_STEPS, 2 * foreseen, 1.5 * max(marks, default=0))
        if foreseen > MAX_WARM_UP or steps >= limit or trace.is_full:
            raise unsteady
        steps = max(steps * 3 // 2, foreseen * 3 // 2 + 8)


class _Trace:
    """Consecutive calls on a timeline, which can be made longer."""

    def __init__(self, model: Steppable, convention: Convention, promoted: set[str]) -> None:
        self.model, self.convention = model, convention
        self.stepper = model.stepper(convention.wiring)
        counters.as_tensors(self.stepper, promoted)
        self._paused = Snapshot(self.stepper)  # the checks run the same module between extensions
        self.tracer = Tracer(self.stepper.module)
        self.ledger = Ledger(self.stepper, self.tracer)
        self._silent: list[int] = []  # steps that returned None, which a decoder gives as zeros
        self._size: int | None = None

    @property
    def is_full(self) -> bool:
        timeline = self.tracer.timeline
        return len(timeline.events) > MAX_EVENTS or timeline.size > MAX_OPERAND_VALUES

    def extend(self, steps: int) -> None:
        timeline, layout = self.tracer.timeline, self.convention.layout
        inputs = self.convention.windows(repeated(self.model.calib, steps))
        self._paused.restore()
        with (
            progress("Tracing", steps - len(self.ledger.entries)) as advance,
            surroundings.without_randomness(self.stepper),
        ):
            for step in range(len(self.ledger.entries), steps):
                if self.is_full and step >= FIRST_STEPS:
                    break
                timeline.now, x = step, self.model.tensor(layout.arranged(inputs[step]))
                addresses = timeline.input(x.numel(), step).addresses.reshape(inputs[step].shape)
                self.tracer.memory.write(x, layout.arranged(addresses))
                with self.tracer.recording():
                    outputs = self.stepper(x)
                if outputs:
                    answer = self.convention.answers(self.tracer.results(outputs))[-1]
                    self._size = self._size or answer.size
                    if answer.size != self._size or not answer.size:
                        raise NdtcError(
                            f"the model returns {answer.size} values at step {step}, {self._size} before; "
                            "a decoder gives the same number of outputs, at least one, at every step"
                        )
                    timeline.output(Tensor(timeline, answer), step)
                else:
                    self._silent.append(step)
                while self._size and self._silent:
                    timeline.output(timeline.constant(np.zeros(self._size)), self._silent.pop())
                self.ledger.note()
                advance(1)
        self._paused = Snapshot(self.stepper)

    def graph(self) -> Graph:
        if self._size is None:
            raise Unsteady("the model has returned nothing but None")
        streams = Streams(self.tracer.timeline, len(self.ledger.entries))
        if slopes := self.ledger.slopes(streams.period):
            rows = self.convention.windows(stress_inputs(self.model.calib))[:16]
            # A counter that the graph itself keeps may change the outputs, but not what is computed.
            kept = {stream.event.site for stream in streams.live}
            in_graph = any(self.ledger.sites.get(key[0]) in kept for key in slopes if key[1] == "value")
            inputs = [self.model.tensor(self.convention.layout.arranged(bins)) for bins in rows]
            Probe(self.stepper, self._paused, self.ledger, slopes, inputs, not in_graph).check(streams.period)
        return Roller(streams).graph()
