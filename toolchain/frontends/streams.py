"""Matching a timeline's events across steps, and finding where the steps start to repeat.

A stream is one operation of the model, with an event at each step that ran it. A reference names a
stream's value by how many steps ago it was made, so that two steps that do the same read the same.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from ndtc.frontends.layers import LOWEST
from ndtc.frontends.scheduling import schedule
from ndtc.frontends.tensor import POSITION_BITS, POSITION_MASK, Space, Unsupported, constant_addresses
from ndtc.frontends.timeline import NEVER, ROOTS, Event, Timeline, sources_of
from ndtc.graph import Builder
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

# A reference is a stream, a lag and a position; a constant is its address.
LAG_BITS = 16
STREAM_SHIFT = POSITION_BITS + LAG_BITS
HELD = 1 << (LAG_BITS - 1)  # in place of a lag, with a step: a value made once and kept for good
ANYTHING = np.iinfo(np.int64).min
MAX_WARM_UP = 3000
MAX_EVENTS = 150_000


class Unsteady(NdtcError):
    """The steps recorded so far do not repeat. A longer timeline may."""


class ChangesLater(Unsteady):
    def __init__(self, message: str, step: int) -> None:
        super().__init__(message)
        self.step = step


@dataclass(eq=False)
class Stream:
    number: int
    event: Event  # the largest; smaller ones, as in a window that is filling, line up with its end
    operands: dict[int, list[Array]] = field(default_factory=dict)  # references, by step


def fields(references: Array) -> tuple[Array, Array, Array]:
    """The streams, lags and positions of references, none of which is a constant."""
    return (
        references >> STREAM_SHIFT,
        (references >> POSITION_BITS) & (2 * HELD - 1),
        references & POSITION_MASK,
    )


def with_lags(references: Array, lags: Array, where: Array) -> Array:
    return np.where(where, references + ((lags - fields(references)[1]) << POSITION_BITS), references)


def compute(space: Space, event: Event, operands: list[Array]) -> Array:
    """An event's operation, on addresses in another space."""
    settings = dict(event.settings)
    match event.op:
        case "linear":
            return space.linear(operands[0][None], **settings)[0]
        case "conv":
            return space.conv(operands[0].reshape(settings.pop("shape")), **settings).ravel()
        case "reduce":
            return space.reduce(settings["kind"], operands[0])
        case "output" | "activation":
            return operands[0]
        case "unsupported":
            raise Unsupported(f"cannot export {event.site}: {settings['reason']}")
    return space.elementwise(event.op, operands, **settings)


class Streams:
    """The streams that a timeline's outputs need. From step `warm_up` on, they repeat every `period`."""

    def __init__(self, timeline: Timeline, steps: int) -> None:
        self.timeline, self.length = timeline, steps
        self.steps = schedule(timeline) if timeline.now is None else timeline.steps
        self.all: list[Stream] = []
        self._members: list[list[int]] = []
        self._stream_of = np.zeros(len(self.steps) + 1, np.int64)
        self._offsets = np.zeros_like(self._stream_of)
        self._distinct: dict[Hashable, Array] = {}
        self._group()
        self.live = self._needed()
        self._held, self._constants = self._kept_for_good()
        for stream in self.live:
            for number in self._members[stream.number]:
                stream.operands[int(self.steps[number])] = self._references(number, stream)
        self.warm_up, self.period = self._repetition()

    def _group(self) -> None:
        events = self.timeline.events
        repeats: Counter[Hashable] = Counter()
        numbers: dict[Hashable, int] = {}
        # Counting from a step's end keeps the newest term of a loop over a filling window in one stream.
        for number in np.flatnonzero(self.steps < self.length)[::-1].tolist():
            event = events[number]
            key = (event.op, event.site, event.variant)
            repeats[key, self.steps[number]] += 1
            index = numbers.setdefault((key, repeats[key, self.steps[number]]), len(numbers))
            if index == len(self.all):
                self.all.append(Stream(index, event))
                self._members.append([])
            self._members[index].append(number)
            self._stream_of[number] = index
        for stream, members in zip(self.all, self._members, strict=True):
            stream.event = max((events[number] for number in members), key=_extent)
            self._offsets[members] = [stream.event.size - events[number].size for number in members]

    def _needed(self) -> list[Stream]:
        pending = [stream.number for stream in self.all if stream.event.op in ("input", *ROOTS)]
        needed = set(pending)
        while pending:
            for number in self._members[pending.pop()]:
                event = self.timeline.events[number]
                if event.op == "unsupported":
                    compute(self.timeline, event, [])
                if event.operands:
                    found = set(self._stream_of[sources_of(event.operands)].tolist()) - needed
                    needed |= found
                    pending += found
        return [self.all[number] for number in sorted(needed, reverse=True)]

    def _kept_for_good(self) -> tuple[Array, dict[int, Array]]:
        """Early events that the last steps still read, and the values of those that are constant."""
        unmoved = [np.zeros(0, np.int64)]
        for stream in self.live:
            latest = sorted(self._members[stream.number], key=self.steps.__getitem__)[-2:]
            if len(latest) == 2 and self.steps[latest[0]] >= self.length // 2:
                before, last = (self._in_order(self.timeline.events[number]) for number in latest)
                unmoved += [a[a == b] for a, b in zip(before, last, strict=True) if a.shape == b.shape]
        sources = np.unique(sources_of(unmoved))
        early = sources[self.steps[sources] < self.length * 2 // 3]
        held = np.zeros(len(self._stream_of), bool)
        held[early] = True
        values: dict[int, Array] = {}
        constant = early[self.timeline.newest_inputs[early] == NEVER].tolist()
        return held, {number: self._value(number, values) for number in constant}

    def _value(self, number: int, values: dict[int, Array]) -> Array:
        if number not in values:
            event = self.timeline.events[number]
            sources = set(sources_of(event.operands).tolist()) if event.operands else ()
            known = {source: self._value(source, values) for source in sources}
            values[number] = compute(Space(Builder()), event, [substituted(x, known) for x in event.operands])
        return values[number]

    def _in_order(self, event: Event) -> list[Array]:
        """A reduction's terms go oldest first, so that a ring buffer reads alike wherever its pointer is."""
        if event.op != "reduce":
            return event.operands
        (terms,) = event.operands
        made = np.where(terms < 0, -1, self.steps[np.maximum(terms >> POSITION_BITS, 0)])
        return [np.take_along_axis(terms, np.argsort(made, axis=0, kind="stable"), axis=0)]

    def _references(self, number: int, stream: Stream) -> list[Array]:
        event, step = self.timeline.events[number], self.steps[number]
        operands = []
        for addresses, widest in zip(self._in_order(event), stream.event.operands, strict=True):
            addresses = substituted(addresses, self._constants)
            sources = np.maximum(addresses >> POSITION_BITS, -1)
            made = self.steps[sources]
            lags = np.where(self._held[sources] & (made < step), HELD + made, step - made)
            positions = (addresses & POSITION_MASK) + self._offsets[sources]
            references = (self._stream_of[sources] << STREAM_SHIFT) + (lags << POSITION_BITS) + positions
            references = np.where(sources < 0, addresses, references)
            filler = np.array(ANYTHING)
            if event.op == "reduce":
                filler = constant_addresses(0 if event.settings["kind"] == "sum" else LOWEST)
            if missing := len(widest) - len(references):
                references = np.concatenate([np.full((missing, *references.shape[1:]), filler), references])
            operands.append(
                self._distinct.setdefault((references.shape, hash(references.tobytes())), references)
            )
        return operands

    def _repetition(self) -> tuple[int, int]:
        contents: list[dict[int, int]] = [{} for _ in range(self.length)]
        for stream in self.live:
            for step, operands in stream.operands.items():
                contents[step][stream.number] = hash(tuple(map(id, operands)))
        signatures = np.array([hash(frozenset(content.items())) for content in contents])
        for period in range(1, self.length // 4 + 1):
            changes = np.flatnonzero(signatures[period:] != signatures[:-period])
            warm_up = int(changes[-1]) + 1 if changes.size else 0
            if warm_up + 2 * period <= self.length * 3 // 4:
                return warm_up, period
        if not np.diff(signatures).any():
            raise Unsteady(f"{self.length + 1} bins are too few to show that its steps repeat")
        step = int(np.flatnonzero(np.diff(signatures))[-1])
        changed = {number for number, _ in contents[step].items() ^ contents[step + 1].items()}
        site = self.all[max(changed)].event.site
        raise Unsteady(f"{site} still computes something new at step {step + 1}")


def _extent(event: Event) -> int:
    return event.operands[0].size if event.operands else event.size


def substituted(addresses: Array, values: dict[int, Array]) -> Array:
    if not values:
        return addresses
    addresses, sources = addresses.copy(), addresses >> POSITION_BITS
    for source in values.keys() & set(sources_of([addresses]).tolist()):
        addresses[sources == source] = values[source][addresses[sources == source] & POSITION_MASK]
    return addresses
