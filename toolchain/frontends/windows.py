"""Feeding a model that takes a window of bins, and reusing what it computed on the window before."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from ndtc.frontends.convention import Convention, Model, repeated
from ndtc.frontends.streams import compute, substituted
from ndtc.frontends.tensor import POSITION_BITS, POSITION_MASK, Space, constant_addresses, constant_values
from ndtc.frontends.timeline import NEVER, Event, Timeline, sources_of
from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.operations import Array

# Reuse must halve the work. Each column beside a padded edge is a node of its own, with its own weights.
WORTHWHILE, NODE_COST, MAX_KINDS, MAX_WEIGHT_GROWTH = 0.5, 100, 400, 4


def behind_a_window(graph: Graph, length: int) -> Graph:
    """Feed a step that takes so many bins from the last of them, which are zero before the first."""
    if length == 1:
        return graph
    b = Builder("window")
    x = b.input(graph.input.size // length)
    past = b.state(np.zeros((length - 1) * x.size))
    whole = b.concat([past, x])
    b.update(past, b.slice(whole, x.size, whole.size))
    fed = graph.rewrite(lambda node, original: whole if original is graph.input else None, b.updates)
    return replace(fed, input=x)


def _earlier(space: Space, value: Node, before: Array, lag: int, step: Node) -> Array:
    """The addresses of a value of so many steps ago, which is `before` until then."""
    b = space.builder
    tap = b.delayed(value, lag)
    if lag and before.any():
        tap = b.select(b.apply(ops.GT, lag, step), before, tap)
    return space.wrap(tap).addresses


def sliding(model: Model, convention: Convention) -> Graph | None:
    """A step that computes once what the model computes at several places in its window, if that pays.

    Two events are of a kind if one is the other moved along in time. The step computes the newest of each
    kind, and the rest are what it computed earlier. Bins before the first are zero, which gives those too.
    """
    assert convention.window
    timeline, results, _ = model.unroll(convention, repeated(model.calib, convention.window))
    events, answer = timeline.events, convention.answers(results)[-1]
    lags = np.where(timeline.newest_inputs > NEVER, convention.window - 1 - timeline.newest_inputs, 0)
    live = _live(timeline, answer, convention.window)
    kinds = _kinds(timeline, live, lags)
    if not _pays(events, kinds):
        return None
    step, at_rest = Space(Builder("warm-up")), Space(Builder())
    b = step.builder
    count = b.state([0])
    b.update(count, b.apply(ops.MINIMUM, b.add(count, 1), convention.window))
    now: dict[int, Array] = {}
    before: dict[int, Array] = {}
    for members in kinds:
        event = events[newest := min(members, key=lags.__getitem__)]
        b.layer = event.site.layer
        if event.op == "input":
            x = b.input(event.size)
            value, resting = step.wrap(x).addresses, constant_addresses(np.zeros(event.size))
        else:
            value, resting = (
                compute(space, event, [substituted(each, known) for each in event.operands])
                for space, known in ((step, now), (at_rest, before))
            )
        node, rest = step.node(value), constant_values(resting)
        now |= {each: _earlier(step, node, rest, int(lags[each] - lags[newest]), count) for each in members}
        before |= dict.fromkeys(members, resting)
        if event.op == "activation":
            b.activations.append(node)
    return b.graph(x, step.node(substituted(answer, now)))


def _live(timeline: Timeline, answer: Array, window: int) -> list[int]:
    """The events that the answer needs, the newest bin, and the marks of those that are activations."""
    live = {window - 1, *sources_of([answer]).tolist()}
    reads = [set(sources_of(each.operands).tolist()) if each.operands else set() for each in timeline.events]
    for number in reversed(range(len(reads))):
        if number in live:
            live |= reads[number]
    marks = (number for number, event in enumerate(timeline.events) if event.op == "activation")
    return sorted(live.union(number for number in marks if reads[number] <= live))


def _kinds(timeline: Timeline, live: list[int], lags: Array) -> list[list[int]]:
    """Each kind's events. A kind comes after those that it reads."""
    kind_of = np.full(len(lags) + 1, -1)
    kinds: dict[Hashable, list[int]] = {}
    for number in live:
        event = timeline.events[number]
        reads = []
        for addresses in event.operands:
            sources = np.maximum(addresses >> POSITION_BITS, -1)
            evolves = timeline.newest_input(addresses) > NEVER
            places = np.where(sources < 0, addresses, addresses & POSITION_MASK)
            ages = np.where(evolves, lags[sources] - lags[number], 0)
            reads.append(np.stack([kind_of[sources], ages, places]).tobytes())
        members = kinds.setdefault((event.op, event.site, event.variant, event.size, *reads), [])
        members.append(number)
        kind_of[number] = members[0]
    return list(kinds.values())


def _pays(events: list[Event], kinds: list[list[int]]) -> bool:
    newest = [events[members[0]] for members in kinds]
    weights = [event.settings["weight"] for event in newest if "weight" in event.settings]
    own = sum({id(weight): weight.size for weight in weights}.values())
    is_small = len(kinds) <= MAX_KINDS and sum(weight.size for weight in weights) <= MAX_WEIGHT_GROWTH * own
    return is_small and sum(_work(each) + NODE_COST for each in newest) < WORTHWHILE * sum(map(_work, events))


def _work(event: Event) -> int:
    if "weight" in event.settings:
        return event.size * event.settings["weight"][0].size
    return 0 if event.op == "activation" else sum(operand.size for operand in event.operands)
