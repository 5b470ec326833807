"""Rolling a timeline up into a step graph.

Each stream becomes a node that reads what it reads once the steps repeat. Whatever an earlier step made
becomes state. Where a step of the warm-up read something else, that is the state's initial value if it
can be, and otherwise a choice by a step counter.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from ndtc.frontends.streams import ANYTHING, HELD, Stream, Streams, compute, fields, with_lags
from ndtc.frontends.tensor import POSITION_BITS, Space, Tensor, apply, constant_addresses, constant_values
from ndtc.frontends.timeline import Timeline
from ndtc.graph import Builder, Graph, Node
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

ZERO = constant_addresses(0)


@dataclass
class _Exception:
    """What each value reads in place of the usual, from step `first` to step `last`."""

    references: Array
    first: Array
    last: Array


@dataclass
class _Operand:
    phases: dict[int, Array]
    exceptions: list[_Exception]
    ramp: tuple[float, float, int] | None = None  # a constant that counts up: start, slope, last step

    @property
    def references(self) -> Array:
        every = [*self.phases.values(), *(exception.references for exception in self.exceptions)]
        flat = np.concatenate([references.ravel() for references in every])
        return flat[flat >= 0]


def roll(timeline: Timeline, steps: int) -> Graph:
    """The step graph of a timeline's first `steps` steps. Raises `Unsteady` if they do not repeat."""
    return Roller(Streams(timeline, steps)).graph()


class Roller:
    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self.builder = Builder()
        self.space = Space(self.builder)
        # For each stream, by lag: its values from before the first step, and the addresses of its values.
        self._initial: dict[int, Array] = {}
        self._values: dict[int, Array] = {}
        self._zeros: set[tuple[Stream, int]] = set()
        self._held: dict[tuple[int, int], Node] = {}
        self._windows: dict[int, tuple[Node, Array]] = {}

    def graph(self) -> Graph:
        live = self.streams.live
        plans = {
            stream: [self._plan(stream, place) for place in range(len(stream.event.operands))]
            for stream in live
        }
        reads = {stream: _joined([plan.references for plan in plans[stream]]) for stream in live}
        self._make_memories(_joined(list(reads.values())))
        ends: dict[str, Node] = {}
        for stream in self._ordered(reads):
            event = stream.event
            self.builder.layer = event.site.layer
            if event.op == "input":
                ends["input"] = self.builder.input(event.size)
                result = self.space.wrap(ends["input"]).addresses
            else:
                result = compute(self.space, event, [self._read(plan) for plan in plans[stream]])
            self._values[stream.number][0] = result
            if event.op == "output":
                ends["output"] = self.space.node(result)
            elif event.op == "activation" and max(stream.operands) >= self.streams.warm_up:
                self.builder.activations.append(self.space.node(result))
        self._update_memories()
        return self.builder.graph(ends["input"], ends["output"])

    def _ordered(self, reads: dict[Stream, Array]) -> list[Stream]:
        sorter: TopologicalSorter[Stream] = TopologicalSorter()
        for stream, references in reads.items():
            numbers, lags, _ = fields(references)
            sorter.add(stream, *(self.streams.all[number] for number in np.unique(numbers[lags == 0])))
        try:
            return list(sorter.static_order())
        except CycleError as error:
            site = error.args[1][0].event.site
            raise NdtcError(
                f"cannot export {site}: its operations run in another order at some steps"
            ) from None

    def _plan(self, stream: Stream, place: int) -> _Operand:
        actual = {step: operands[place] for step, operands in sorted(stream.operands.items())}
        period, warm_up = self.streams.period, self.streams.warm_up
        phases = {step % period: references for step, references in actual.items() if step >= warm_up}
        if not phases:
            phases = {max(actual) % period: actual[max(actual)]}
        plan = _Operand(phases, [], _ramp(actual) if period == 1 and warm_up > 2 else None)
        if plan.ramp:
            return plan
        later = HELD
        for step in sorted((step for step in actual if step < warm_up), reverse=True):
            usual = _at(phases.get(step % period, next(iter(phases.values()))), step)
            wanted = _at(actual[step], step)
            wrong = (wanted != usual) & (wanted != ANYTHING)
            wrong &= ~self._claim_initial(usual, wanted, wrong, step)
            if wrong.any() and (wanted[wrong] == ZERO).all() and self._is_zero(usual[wrong], step):
                wrong[...] = False
            if wrong.any():
                # Padding by repetition reads the first step for a while, which one exception can cover.
                first = (wanted >= 0) & (fields(wanted)[1] == step) & (step > 0)
                _except(plan.exceptions, with_lags(wanted, np.array(HELD), first), wrong, step, later)
            later = step
        return plan

    def _claim_initial(self, usual: Array, wanted: Array, wrong: Array, step: int) -> Array:
        """Make what the usual references read from before the first step equal the wanted constants."""
        numbers, lags, positions = fields(usual)
        early = wrong & (usual >= 0) & (lags > step) & (wanted < 0)
        granted = np.zeros_like(early)
        for number in np.unique(numbers[early]).tolist():
            mine = early & (numbers == number)
            place = (lags[mine] - step, positions[mine])
            initial = self._initial_values(number, int(lags[mine].max()))
            initial[place] = np.where(initial[place] == ANYTHING, wanted[mine], initial[place])
            granted[mine] = initial[place] == wanted[mine]
        return granted

    def _is_zero(self, references: Array, step: int) -> bool:
        """Whether these come to zero by themselves, as the oldest additions of a filling window do."""
        numbers, lags, _ = fields(references)
        zeros = np.full(references.shape, ZERO)
        unknown = (references != ZERO) & ~self._claim_initial(references, zeros, references >= 0, step)
        if ((references < 0) | (lags != 0))[unknown].any() or self.streams.period > 1:
            return False
        for stream in (self.streams.all[number] for number in np.unique(numbers[unknown])):
            if (stream, step) not in self._zeros:
                idle = stream.event.op == "add" and step < min(stream.operands)
                usual = np.concatenate(stream.operands[max(stream.operands)]) if idle else None
                if usual is None or not self._is_zero(_at(usual, step), step):
                    return False
                self._zeros.add((stream, step))
        return True

    def _initial_values(self, number: int, depth: int) -> Array:
        known = self._initial.get(number, np.zeros((0, self.streams.all[number].event.size), np.int64))
        if len(known) <= depth:
            known = np.concatenate([known, np.full((depth + 1 - len(known), known.shape[1]), ANYTHING)])
        self._initial[number] = known
        return known

    def _make_memories(self, references: Array) -> None:
        numbers, lags, positions = fields(np.unique(references))
        for stream in self.streams.live:
            self.builder.layer = stream.event.site.layer
            mine = slice(*np.searchsorted(numbers, [stream.number, stream.number + 1]))
            past = (lags[mine] > 0) & (lags[mine] < HELD)
            depth = int(lags[mine][past].max(initial=0))
            values = self._values[stream.number] = np.zeros((depth + 1, stream.event.size), np.int64)
            if depth:
                columns = np.unique(positions[mine][past])
                initial = self._initial_values(stream.number, depth)[depth:0:-1, columns]
                window = self.builder.state(constant_values(_settled(initial)))
                values[depth:0:-1, columns] = self.space.wrap(window, initial.shape).addresses
                self._windows[stream.number] = window, columns
            for lag in np.unique(lags[mine][lags[mine] >= HELD]).tolist():
                self._held[stream.number, lag] = self.builder.state(np.zeros(stream.event.size))

    def _update_memories(self) -> None:
        for number, (window, columns) in self._windows.items():
            self.builder.layer = window.layer
            self.builder.update(window, self.space.node(self._values[number][-2::-1, columns]))
        for (number, lag), held in self._held.items():
            self.builder.layer = held.layer
            made = Tensor(self.space, self._values[number][0])
            self.builder.update(
                held, apply("select", self._step > lag - HELD, self.space.wrap(held), made).node
            )

    def _read(self, plan: _Operand) -> Array:
        if plan.ramp:
            start, slope, last = plan.ramp
            ramp = apply("minimum", self._step, last) * slope + start
            return np.broadcast_to(ramp.addresses, plan.phases[0].shape)
        usual, *_ = plan.phases.values()
        value = self._resolve(usual)
        others = defaultdict(list)
        for phase, references in plan.phases.items():
            if not np.array_equal(references, usual):
                others[references.tobytes()].append(phase)
        for phases in others.values():
            chosen = apply("eq", self._phase, np.array(phases)).sum()
            value = apply("select", chosen, self._resolve(plan.phases[phases[0]]), value)
        for exception in plan.exceptions:
            applies = self._step <= exception.last
            if exception.first.any():
                applies = applies * (self._step >= exception.first)
            covered = exception.references != ANYTHING
            chosen = apply(
                "select", applies[covered], self._resolve(exception.references)[covered], value[covered]
            )
            value = Tensor(self.space, value.addresses.copy())
            value.addresses[covered] = chosen.addresses
        return value.addresses

    def _resolve(self, references: Array) -> Tensor:
        addresses = _settled(references)
        numbers, lags, positions = fields(references)
        for number in np.unique(numbers[references >= 0]).tolist():
            mine = (numbers == number) & (lags < HELD)
            addresses[mine] = self._values[number][lags[mine], positions[mine]]
            for lag in np.unique(lags[(numbers == number) & ~mine]).tolist():
                kept = (numbers == number) & (lags == lag)
                addresses[kept] = self.space.wrap(self._held[number, lag]).addresses[positions[kept]]
        return Tensor(self.space, addresses)

    @cached_property
    def _step(self) -> Tensor:
        """Counts steps from zero, and stops once nothing tells them apart."""
        last = max([self.streams.warm_up, *(lag - HELD + 1 for _, lag in self._held)])
        b = Builder("warm-up")
        step = b.state([0])
        self.builder.update(step, b.apply("minimum", b.add(step, 1), last))
        return self.space.wrap(step, ())

    @cached_property
    def _phase(self) -> Tensor:
        b = Builder("phase")
        phase = b.state([0])
        self.builder.update(
            phase, b.select(b.apply("gt", self.streams.period - 1, phase), b.add(phase, 1), 0)
        )
        return self.space.wrap(phase, ())


def _joined(parts: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *parts])


def _settled(references: Array) -> Array:
    return np.where(references == ANYTHING, ZERO, references)


def _at(references: Array, step: int) -> Array:
    """References as they stand at a step: held values by their lag, or invalid if not yet held."""
    lags = fields(references)[1]
    held = (references >= 0) & (lags >= HELD)
    if not held.any():
        return references
    lags = step - (lags - HELD)
    return np.where(held & (lags <= 0), ANYTHING + (1 << POSITION_BITS), with_lags(references, lags, held))


def _except(exceptions: list[_Exception], wanted: Array, wrong: Array, step: int, later: int) -> None:
    """Have the `wrong` values read `wanted` at `step`, extending exceptions that begin at step `later`."""
    for exception in exceptions:
        goes_on = wrong & (exception.references == wanted) & (exception.first == later)
        exception.first[goes_on] = step
        wrong = wrong & ~goes_on
    for exception in exceptions:
        free = wrong & (exception.references == ANYTHING)
        exception.references[free], exception.first[free], exception.last[free] = wanted[free], step, step
        wrong = wrong & ~free
    if wrong.any():
        exceptions.append(
            _Exception(np.where(wrong, wanted, ANYTHING), wrong * step, np.full(wrong.shape, step))
        )


def _ramp(actual: dict[int, Array]) -> tuple[float, float, int] | None:
    """Recognise a constant that counts up and then stays, as the length of a filling window does."""
    if not all(ANYTHING < each.flat[-1] < 0 and (each == each.flat[-1]).all() for each in actual.values()):
        return None
    steps = np.array(list(actual))
    values = constant_values(np.array([each.flat[-1] for each in actual.values()]))
    if len(steps) < 3 or values[0] == values[1] or not np.array_equal(values, np.rint(values)):
        return None
    slope, last = float(values[1] - values[0]), int(steps[np.argmax(values == values[-1])])
    start = float(values[0]) - slope * int(steps[0])
    return (start, slope, last) if np.array_equal(np.minimum(steps, last) * slope + start, values) else None
