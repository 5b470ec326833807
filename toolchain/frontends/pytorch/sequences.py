"""Capturing a module that takes a whole sequence, and gives an output for each of its bins."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from ndtc.frontends.pytorch import surroundings
from ndtc.frontends.pytorch.calling import Stepper
from ndtc.frontends.pytorch.counters import ChangesLater
from ndtc.frontends.pytorch.layouts import Call, repeated
from ndtc.frontends.pytorch.stepwise import (
    CHECKED_STEPS,
    MAX_EVENTS,
    MAX_WARM_UP,
    STRESS_STEPS,
    guarded,
)
from ndtc.frontends.pytorch.tracer import Tracer
from ndtc.frontends.rolling import roll
from ndtc.frontends.scheduling import schedule
from ndtc.frontends.streams import Unsteady
from ndtc.frontends.tensor import Tensor, stack
from ndtc.frontends.timeline import NEVER
from ndtc.frontends.verify import Difference, first_difference, stress_inputs
from ndtc.graph import Graph
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

BLIND_STEPS = 300
MAX_CHECKED_STEPS = 200_000
NEEDS_WINDOW = (
    "the model takes many bins and does not give an output for each; give --window N, the number of bins "
    "that it was trained on (or --step forward, if it takes one bin a call)"
)


@dataclass
class SequenceCapture:
    module: nn.Module
    call: Call
    calib: Array
    length: int  # one that the module is known to take
    is_fixed: bool = False  # whether it takes no other

    def __post_init__(self) -> None:
        """Find the output's time axis: the one that grows with the input's."""
        shape = self._run(repeated(self.calib, self.length)).shape
        if self.is_fixed:
            axes = [axis for axis, size in enumerate(shape) if size == self.length]
        else:
            longer = self._run(repeated(self.calib, self.length + 12)).shape
            axes = [axis for axis, size in enumerate(shape) if longer[axis] - size == 12]
        self.axis = axes[0] if axes else None
        # A convolution without padding has no output for the first bins.
        self.missing = 0 if self.axis is None else self.length - shape[self.axis]

    def _run(self, rows: Array) -> torch.Tensor:
        output = guarded(Stepper(self.module, self.call.convention), self.call.layout.tensor(rows), len(rows))
        return torch.zeros(0) if output is None else output.detach()

    def _traced(self, length: int) -> tuple[Tracer, Tensor]:
        stepper = Stepper(self.module, self.call.convention)
        generators = surroundings.generator_states(stepper)
        tracer = Tracer(stepper.module)
        x = self.call.layout.tensor(repeated(self.calib, length))
        rows = stack([tracer.timeline.input(self.calib.shape[1], step) for step in range(length)])
        tracer.memory.write(x, self.call.layout.arranged(rows.addresses))
        with tracer.recording():
            output = guarded(stepper, x, length)
        surroundings.check_generators(stepper, generators)
        result = tracer.result(torch.zeros(0) if output is None else output)
        if self.axis is not None:
            result = result.layout(np.moveaxis, self.axis, 0)[: length - max(self.missing, 0)]
            for step in range(len(result.addresses)):
                tracer.timeline.output(result[step], step + max(self.missing, 0))
        return tracer, result

    def links_steps(self) -> bool:
        """Whether an output depends on any bin but its own. Raises `LooksAhead` if on a later one."""
        tracer, output = self._trial
        if self.axis is None or not output.size:
            return self.mixes_bins()
        schedule(tracer.timeline)
        newest = tracer.timeline.newest_input(output.addresses).reshape(output.shape[0], -1)
        own = np.arange(len(newest))[:, None] + self.missing
        late = ((newest > NEVER) & (newest != own)).any() or (newest != own).all(axis=1).any()
        return bool(late or self.mixes_bins() or tracer.longest_time_axis > self.length)

    def mixes_bins(self) -> bool:
        tracer, output = self._trial
        return tracer.timeline.mixes_steps(output.addresses)

    @cached_property
    def _trial(self) -> tuple[Tracer, Tensor]:
        return self._traced(self.length)

    def on_its_first_bins(self) -> "SequenceCapture":
        """For a loop over a set number of bins, which ignores any more that it is given."""
        for length in self._run(repeated(self.calib, self.length)).shape:
            if 1 < length <= self.length and self._runs_on(length) and not self._runs_on(length - 1):
                return replace(self, length=length, is_fixed=True)
        raise NdtcError(NEEDS_WINDOW)

    def _runs_on(self, length: int) -> bool:
        with suppress(NdtcError):
            return self._run(repeated(self.calib, length)).numel() > 0
        return False

    def agrees_with(self, graph: Graph) -> bool:
        rows = stress_inputs(self.calib, 48)
        return self._expected(rows).shape[1] == graph.output.size and not self._difference(graph, rows)

    def _expected(self, rows: Array) -> Array:
        given = self._run(rows).movedim(self.axis or 0, 0)[: len(rows)].numpy()
        expected = np.full((len(rows), given[0].size), np.nan)
        expected[len(rows) - len(given) :] = given.reshape(len(given), -1)
        return expected

    def _difference(self, graph: Graph, rows: Array) -> Difference | None:
        rows = repeated(rows, max(self.length, len(rows)))
        length = self.length if self.is_fixed else len(rows)
        runs = (rows[start : start + length] for start in range(0, len(rows) - length + 1, length))
        return next(filter(None, (first_difference(graph, run, self._expected(run)) for run in runs)), None)

    def graph(self) -> Graph:
        length = self.length if self.is_fixed else max(self.length, 3 * self.missing + 20)
        limit = max(BLIND_STEPS, 4 * length)
        while True:
            tracer, _ = self._traced(length)
            try:
                return self._checked(tracer, length)
            except Unsteady as error:
                foreseen = error.step if isinstance(error, ChangesLater) else 0
                hopeless = foreseen > MAX_WARM_UP or length >= max(limit, 4 * foreseen)
                if self.is_fixed or hopeless or len(tracer.timeline.events) > MAX_EVENTS // 2:
                    raise NdtcError(
                        f"cannot export faithfully: {error}. To stream, every step must compute the same; "
                        "or give --window N to run the model on the last N bins at each step"
                    ) from error
            length = max(2 * length, 2 * foreseen + 20)

    def _checked(self, tracer: Tracer, length: int) -> Graph:
        reach = tracer.longest_time_axis - length
        if reach > length // 2 and not self.is_fixed:
            raise ChangesLater(f"it reaches back {reach:,} bins", reach)
        # A padded convolution's surplus outputs fall on the last step, so that is left out.
        steps = length - 1
        graph = roll(tracer.timeline, steps)
        # A loop over time may compare its index with any whole number in the code.
        marks = surroundings.milestones(self.module, only_named=True)
        furthest = max(
            (int(mark) for mark in marks if mark.is_integer() and mark <= MAX_CHECKED_STEPS), default=0
        )
        usual = repeated(self.calib, max(CHECKED_STEPS, 2 * length, furthest + 16))
        for rows in (usual, stress_inputs(self.calib, STRESS_STEPS)):
            if difference := self._difference(graph, rows):
                message = f"the captured graph differs from PyTorch ({difference})"
                if difference.step < steps:
                    raise NdtcError(f"cannot export faithfully: {message}")
                raise ChangesLater(message, difference.step)
        return graph
