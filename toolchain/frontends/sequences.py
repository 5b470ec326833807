"""Turning a model that takes a whole sequence into a step that takes one bin."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ndtc.frontends.convention import Convention, Model, Unrolled, call_once, repeated
from ndtc.frontends.rolling import roll
from ndtc.frontends.scheduling import LooksAhead, schedule
from ndtc.frontends.streams import MAX_EVENTS, MAX_WARM_UP, ChangesLater, Unsteady
from ndtc.frontends.tensor import POSITION_BITS, Tensor, source_addresses
from ndtc.frontends.timeline import Timeline
from ndtc.graph import Graph
from ndtc.graph.operations import Array
from ndtc.graph.rates import held
from ndtc.support.errors import NdtcError

FIRST_STEPS, BLIND_STEPS, MAX_DELAY = 21, 300, 500


def stream(model: Model, convention: Convention, check: Callable[[Graph, int], Graph]) -> Graph:
    """Trace ever longer sequences, until one rolls into a step that passes `check`."""
    length = _first_length(model, convention)
    limit = max(BLIND_STEPS, 4 * length)
    while True:
        timeline = _traced(model, convention, length)
        try:
            reach = max(timeline.padded_lengths) - length
            if reach > length // 2 and not convention.is_fixed:
                raise ChangesLater(f"it reaches back {reach:,} bins", reach)
            # A padded convolution's surplus outputs fall on the last step, so that is left out.
            graph = roll(timeline, length - 1)
            if convention.stride > 1 or convention.delay:
                graph = held(graph, convention.stride, int(timeline.steps[_outputs(timeline)][0]))
            return check(graph, length - 1)
        except LooksAhead as error:
            if delay := _delay_needed(model, convention):
                raise NdtcError(
                    f"{error.event.site} looks {delay} bins into the future; give --delay {delay} to answer "
                    "that much later, or make it causal"
                ) from None
            raise
        except Unsteady as error:
            foreseen = error.step if isinstance(error, ChangesLater) else 0
            hopeless = foreseen > MAX_WARM_UP or length >= max(limit, 4 * foreseen)
            if convention.is_fixed or hopeless or len(timeline.events) > MAX_EVENTS // 2:
                raise NdtcError(
                    f"cannot export faithfully: {error}. To stream, every step must compute the same, which "
                    "a parallel scan does not: export its recurrent form; "
                    "or give --window N to run the model on the last N bins at each step"
                ) from error
        length = max(2 * length, 2 * foreseen + 20)


def _outputs(timeline: Timeline) -> Array:
    return np.flatnonzero([event.op == "output" for event in timeline.events])


def _delay_needed(model: Model, convention: Convention) -> int | None:
    """How far the outputs look ahead, if that does not grow with the sequence."""
    if convention.is_fixed or not convention.time_axes:
        return None
    leads = []
    for length in (3 * _first_length(model, convention), 8 * _first_length(model, convention)):
        timeline = _traced(model, replace(convention, delay=0), length)
        leads.append(int((timeline.newest_inputs - timeline.steps)[_outputs(timeline)].max()))
    return leads[1] if leads[0] == leads[1] else None


def obstacle(model: Model, convention: Convention) -> str | None:
    """Why the model cannot stream, if a short trace shows that."""
    try:
        schedule(_traced(model, convention, _first_length(model, convention)))
    except NdtcError as error:
        return str(error).split(";")[0]
    return None


def _first_length(model: Model, convention: Convention) -> int:
    """Short, but well past the bins that a convolution without padding gives no output for."""
    if convention.is_fixed:
        return convention.length
    if convention.stride > 1 or convention.delay:
        return FIRST_STEPS + 3 * (convention.first + convention.delay) + 8 * (convention.stride - 1)
    with suppress(NdtcError):
        answers = call_once(model, convention, repeated(model.calib, FIRST_STEPS))
        return FIRST_STEPS + (3 * max(FIRST_STEPS - len(answers), 0) if convention.time_axes else 0)
    return max(3 * convention.length, FIRST_STEPS)


def _traced(model: Model, convention: Convention, length: int) -> Timeline:
    unrolled = model.unroll(convention, repeated(model.calib, length))
    answers = convention.answers(unrolled.results)[:length]
    if not convention.time_axes:
        answers = _at_every_step(unrolled, answers[0], length)
    for step, row in zip(convention.steps_of(len(answers), length), answers, strict=False):
        unrolled.timeline.output(Tensor(unrolled.timeline, row), step)
    return unrolled.timeline


def _at_every_step(unrolled: Unrolled, answer: Array, length: int) -> Array:
    """Repeats, for the earlier bins, what the model does only to the last bin of its sequences."""
    timeline = unrolled.timeline
    histories: dict[int, Array] = {}  # for each value at the last bin, the same value at every bin
    for addresses in (each for each in unrolled.tensors if each.size and length in each.shape):
        axis = timeline.time_axis([addresses])
        if axis is not None and addresses.shape[axis] == length:
            columns = np.moveaxis(addresses, axis, -1).reshape(-1, length)
            histories.update((int(column[-1]), column) for column in columns if column[-1] >= 0)
    head: set[int] = set()
    waiting = [answer]
    while waiting:
        made = [address for address in waiting.pop().ravel().tolist() if address >= 0]
        for number in {address >> POSITION_BITS for address in made if address not in histories} - head:
            if timeline.newest_inputs[number] not in (-1, length - 1):
                raise NdtcError(
                    "the model's output depends on the whole sequence, however long, so it cannot stream; "
                    "give --window N to run it on the last N bins at each step"
                )
            head.add(number)
            waiting += timeline.events[number].operands

    def over_time(addresses: Array) -> Array:
        columns = [histories.get(each, np.full(length, each)) for each in addresses.ravel().tolist()]
        return np.stack(columns, axis=1).reshape(length, *addresses.shape)

    for number in sorted(head):
        event = timeline.events[number]
        operands = list(map(over_time, event.operands))
        copies = [
            timeline.record(replace(event, operands=[operand[step] for operand in operands]))
            for step in range(length)
        ]
        histories.update(zip(source_addresses(number, event.size).tolist(), np.stack(copies).T, strict=True))
    return over_time(answer)
