"""Giving a step to each event of a model that was run on a whole sequence."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ndtc.frontends.timeline import NEVER, ROOTS, Event, Timeline, sources_of
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

UNUSED = np.iinfo(np.int64).max


class LooksAhead(NdtcError):
    """An output depends on later input, through the events of `path`."""

    advice = "make it causal, or give --window N to run the model on the last N bins (1 for a bin a call)"

    def __init__(self, event: Event, path: list[Event]) -> None:
        super().__init__(f"{event.site} looks into the future, so it cannot stream; {self.advice}")
        self.event, self.path = event, path


def schedule(timeline: Timeline) -> Array:
    """The step of each event. Raises `LooksAhead` if an output cannot be on time.

    What runs once for each bin keeps its turn. The rest waits until it is needed, so that a recurrent
    layer stores its state and not the products of it.
    """
    events, newest = timeline.events, timeline.newest_inputs
    steps = np.where(timeline.steps > NEVER, timeline.steps, UNUSED)
    alike = defaultdict(list)
    for number, event in enumerate(events):
        if event.op == "output" and newest[number] > steps[number]:
            raise _look_ahead(timeline, number, steps[number])
        if event.op not in ("input", *ROOTS):
            alike[event.op, event.site, event.variant].append(number)
    turns = np.arange(newest.max() + 1)
    for numbers in alike.values():
        last_turns = turns[-len(numbers) :]  # a loop may start late, as a convolution without padding does
        if len(turns) // 4 < len(numbers) <= len(turns) and (newest[numbers] <= last_turns).all():
            steps[numbers] = last_turns
    sources = [sources_of(event.operands) if event.operands else turns[:0] for event in events]
    _pull_forward(steps, sources)
    answers = np.array([steps[number] for number, event in enumerate(events) if event.op == "output"])
    if (np.diff(answers) > 1).any():
        _keep_strides(steps, newest, sources, alike.values())
    for number, event in enumerate(events):
        if event.op == "activation" and newest[number] > NEVER:
            ready = steps[sources[number]].max()
            steps[number] = newest[number] if ready == UNUSED else ready
    _pull_forward(steps, sources)
    return steps


def _keep_strides(steps: Array, newest: Array, sources: list[Array], alike: Iterable[list[int]]) -> None:
    """Layers behind a stride run at their own even pace, and not in bursts when a slower one needs them."""
    for numbers in sorted(map(np.array, alike), key=lambda numbers: -numbers[len(numbers) // 2]):
        used = numbers[(steps[numbers] != UNUSED) & (newest[numbers] > NEVER)]
        if len(used) > 2 and len(gaps := np.unique(np.diff(newest[used]))) == 1 and gaps[0] > 0:
            steps[used] = newest[used] + (steps[used] - newest[used]).min()
            _pull_forward(steps, sources)


def _pull_forward(steps: Array, sources: list[Array]) -> None:
    for number in reversed(range(len(steps))):
        steps[sources[number]] = np.minimum(steps[sources[number]], steps[number])


def _look_ahead(timeline: Timeline, number: int, step: int) -> LooksAhead:
    """Blames the event that most likely brings input later than `step` into event `number`."""
    ranked, path = defaultdict(list), []
    while (event := timeline.events[number]).operands:
        if event.op == "unsupported":
            raise NdtcError(f"cannot export {event.site}: {event.settings['reason']}")
        sources = sources_of(event.operands)
        newest = timeline.newest_inputs[sources]
        mixes = bool(((newest > NEVER) & (newest <= step)).any())
        ranked[event.op not in ROOTS, mixes, mixes and bool(event.settings)].append(event)
        path.append(event)
        number = sources[newest == newest.max()].max()
    return LooksAhead(ranked[max(ranked)][0], path)
