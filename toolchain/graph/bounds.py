"""Intervals that hold every value of each node, for every input and at every step.

An infinite end also means that the value may not be a number. Rounding is ignored in floats.
"""

import math
from collections.abc import Mapping

import numpy as np

from ndtc.graph.ir import MAX_COUNT, Graph, Interval, Node

# A memory that still grows after this many doublings is taken to be unbounded.
MAX_DOUBLINGS = 40
LARGEST_FLOAT = 2.0**127


ANYTHING = Interval(-math.inf, math.inf)
INT32 = Interval(-(2**31), 2**31 - 1)
Bounds = Mapping[Node, Interval]


def hull(*values: float) -> Interval:
    return ANYTHING if any(map(math.isnan, values)) else Interval(min(values), max(values))


def span(values: np.ndarray) -> Interval:
    return hull(float(values.min()), float(values.max()))


def product_bounds(weight: np.ndarray, bias: np.ndarray, x: Interval) -> Interval:
    """What `weight @ x + bias` can reach. It also holds every partial sum."""
    if math.isinf(x.magnitude):
        return ANYTHING
    rows = weight.reshape(len(weight), -1)
    positive = np.maximum(rows, 0).sum(axis=1, dtype=np.float64)
    negative = np.minimum(rows, 0).sum(axis=1, dtype=np.float64)
    low, high = min(x.low, 0), max(x.high, 0)
    lowest, highest = positive * low + negative * high + bias, positive * high + negative * low + bias
    return hull(float(lowest.min()), float(highest.max()))


def heaviest_runs(weight: np.ndarray, run: int) -> np.ndarray:
    """For each row, the largest size that the sum of up to `run` of its weights can have."""
    rows = np.sort(weight.reshape(len(weight), -1).astype(np.float64), axis=1)
    return np.maximum(np.maximum(rows[:, -run:], 0).sum(axis=1), np.maximum(-rows[:, :run], 0).sum(axis=1))


def _first_value(memory: Node) -> Interval:
    if room := memory.attrs.get("room"):
        return Interval(*room)
    return span(memory["initial"]) if "initial" in memory.attrs else Interval(0, 0)


def _widened(held: Interval, taken_in: Interval) -> Interval:
    """Each end that grew moves out to zero or a power of two, so that the search ends in few rounds."""

    def outward(end: float, needed: float) -> float:
        if needed <= end:
            return end
        if needed <= 0:
            return 0
        return 2.0 ** math.ceil(math.log2(needed)) if needed < 2.0**MAX_DOUBLINGS else needed

    return Interval(-outward(-held.low, -taken_in.low), outward(held.high, taken_in.high))


def _propagate(graph: Graph, known: dict[Node, Interval], changed: set[Node], given: Bounds) -> None:
    for node in graph.nodes:
        if node not in known or (node not in given and any(source in changed for source in node.inputs)):
            room = node.attrs.get("room")
            interval = Interval(*room) if room else node.op.bounds(node, known)
            if node.dtype == "int32":
                # Quantizing has proved that these fit, from more than the graph itself shows.
                interval = interval if interval.within(*INT32) else INT32
            elif interval.magnitude > LARGEST_FLOAT:
                interval = Interval(0, math.inf) if interval.low >= 0 else ANYTHING
            known[node] = interval
            changed.add(node)


def bounds(graph: Graph, counts: bool = False, given: Bounds | None = None) -> dict[Node, Interval]:
    """Every node's interval. The input is counts if it is an integer or if `counts` says so.

    `given` holds the intervals of nodes that were proved in another way.
    """
    known = {graph.input: Interval(0, MAX_COUNT) if counts or graph.input.dtype == "int32" else ANYTHING}
    known.update((memory, _first_value(memory)) for memory in graph.memories)
    known.update(given := given or {})
    growths = {memory: 0 for memory in graph.memories if memory not in given}
    changed = set(graph.nodes)
    while changed:
        _propagate(graph, known, changed, given)
        changed = set()
        for memory in growths:
            held, taken_in = known[memory], known[graph.updates[memory]]
            if not taken_in.within(*held):
                growths[memory] += 1
                widest = INT32 if memory.dtype == "int32" else ANYTHING
                grown = hull(*held, *taken_in) if growths[memory] <= 2 else _widened(held, taken_in)
                known[memory] = (
                    grown if growths[memory] <= MAX_DOUBLINGS and grown.within(*widest) else widest
                )
                changed.add(memory)
    # Widening overshoots where an update is clamped, and a memory holds only what it is given.
    known.update({memory: hull(*_first_value(memory), *known[graph.updates[memory]]) for memory in growths})
    _propagate(graph, known, set(growths), given)
    return known


def whole_numbers(graph: Graph, counts: bool) -> set[Node]:
    """The nodes whose values are always integers, as spikes and sums of counts are."""

    def stays_whole(node: Node) -> bool:
        stored = node.attrs.get("value", node.attrs.get("initial"))
        if stored is not None and not np.array_equal(stored, np.rint(stored)):
            return False
        if node.op.whole and "room" in node.attrs:
            return False
        if node is graph.input:
            return counts
        return node.op.whole or (node.op.keeps_whole and whole.issuperset(graph.operands(node)))

    whole = set(graph.nodes)
    graph.narrow(whole, stays_whole)
    return whole
