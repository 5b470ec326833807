"""Joins a network's nodes into a step function.

NIR does not say what a cycle means in discrete time. Here, as in the simulators that write NIR, a
feedback edge carries what the neurons on it emitted in the step before. A cycle with a Delay of its own
needs no such step, and gets none.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from graphlib import TopologicalSorter

import numpy as np

from ndtc.frontends.nir.file import Edge, Network, reachable
from ndtc.frontends.nir.layers import LAYERS, Shape, Signal, check_values, input_shape
from ndtc.frontends.nir.neurons import NEURONS, delay_steps, neuron
from ndtc.graph import Builder, Graph, Node
from ndtc.support.errors import NdtcError

MAX_TOTAL_VALUES = 1 << 25
# A node's name, and whether it is seen through a feedback edge.
Tap = tuple[str, bool]


def build_graph(network: Network, dt: float, reset: str | None) -> Graph:
    for entry in network.entries.values():
        if entry.kind not in (*LAYERS, *NEURONS, "Delay"):
            raise entry.error("is of a type that ndtc does not know; docs/nir.md lists those it does")
    wiring = _Wiring(network, dt, reset)
    if cyclic := _back_edges(network, set()):
        # Feedback needs its shape before its source has been built, so build once without it.
        wiring.build_without(cyclic)
        return _Wiring(network, dt, reset).build_with_feedback(wiring.shapes)
    return wiring.build_without(set())


def _back_edges(network: Network, delays: set[str]) -> set[Edge]:
    """The edges that close a cycle, walking from the inputs. No cycle is followed into `delays`."""
    targets = defaultdict(list)
    for name, sources in network.sources.items():
        for source in sources:
            targets[source].append(name)
    if stranded := set(network.entries) - reachable(network.inputs, targets):
        raise network.entries[min(stranded)].error("cannot be reached from an input; connect it or remove it")
    back: set[Edge] = set()
    on_path: dict[str, bool] = {}
    for start in (*network.inputs, *sorted(delays)):
        if start in on_path:
            continue
        on_path[start], stack = True, [(start, iter(targets[start]))]
        while stack:
            name, remaining = stack[-1]
            target = next((target for target in remaining if target not in delays), None)
            if target is None:
                on_path[stack.pop()[0]] = False
            elif target not in on_path:
                on_path[target] = True
                stack.append((target, iter(targets[target])))
            elif on_path[target]:
                back.add((name, target))
    return back


class _Wiring:
    def __init__(self, network: Network, dt: float, reset: str | None) -> None:
        self.network, self.dt, self.reset = network, dt, reset
        self.builder = Builder()
        self.signals: dict[Tap, Signal] = {}
        self.shapes: dict[str, Shape] = {}
        self._values = 0
        shapes = [input_shape(network.entries[name]) for name in network.inputs]
        edges = np.cumsum([0, *map(math.prod, shapes)])
        check_values(network.entries[network.inputs[-1]], edges[-1])
        self._input = self.builder.input(edges[-1])
        self._from_outside = {
            name: [Signal(self.builder.slice(self._input, start, stop), shape)]
            for name, shape, start, stop in zip(network.inputs, shapes, edges, edges[1:], strict=False)
        }

    def build_without(self, edges: set[Edge]) -> Graph:
        reads = {
            (name, False): [(source, False) for source in sources if (source, name) not in edges]
            for name, sources in self.network.sources.items()
        }
        return self._build(reads, {})

    def build_with_feedback(self, shapes: Mapping[str, Shape]) -> Graph:
        entries, sources = self.network.entries, self.network.sources
        steps = {
            name: delay_steps(entry, shapes[name], self.dt)
            for name, entry in entries.items()
            if entry.kind == "Delay"
        }
        delays = {name for name in steps if steps[name].min() > 0}
        back = _back_edges(self.network, delays)
        reads = {
            (name, False): [(source, (source, name) in back) for source in sources[name]] for name in entries
        }
        lags = {(name, False): steps[name] for name in delays}
        # Move each feedback edge's step back through the layers on it, to the neurons. A bias on the way
        # then counts from the first step, and what is stored is spikes.
        waiting = sorted(source for source, _ in back)
        closed = {target for _, target in back}
        while waiting:
            name = waiting.pop()
            if (name, True) in reads:
                continue
            if name in steps:
                reads[name, True], lags[name, True] = reads[name, False], np.maximum(steps[name], 1)
            elif entries[name].kind not in LAYERS or entries[name].kind == "Threshold" or name in closed:
                reads[name, True], lags[name, True] = [(name, False)], np.ones(1, int)
            else:
                looped = [source for source in sources[name] if name in reachable([source], sources)]
                reads[name, True] = [(source, source in looped) for source in sources[name]]
                waiting.extend(looped)
        self.shapes.update(shapes)
        return self._build(reads, lags)

    def _build(self, reads: Mapping[Tap, list[Tap]], lags: Mapping[Tap, np.ndarray]) -> Graph:
        """`lags` are the taps that only hold, for so many steps, what they read."""
        lines = {}
        for tap, steps in lags.items():
            self.builder.layer = tap[0]
            self.signals[tap], lines[tap] = self._delay_lines(steps, self.shapes[tap[0]], None)
        for tap in TopologicalSorter({tap: reads[tap] for tap in reads if tap not in lags}).static_order():
            if tap not in lags:
                self.signals[tap] = self._apply(
                    tap[0], self._sum(tap[0], reads[tap], self._from_outside.get(tap[0], []))
                )
                self.shapes[tap[0]] = self.signals[tap].shape
        for tap, held in lines.items():
            outside = (
                self._from_outside.get(tap[0], []) if self.network.entries[tap[0]].kind == "Delay" else []
            )
            total = self._sum(tap[0], reads[tap], outside).node
            for line, index in held:
                self.builder.update(line, self.builder.gather(total, index))
        outputs = [self.signals[name, False].node for name in self.network.outputs]
        return self.builder.graph(self._input, self.builder.concat(outputs))

    def _sum(self, name: str, taps: list[Tap], outside: list[Signal]) -> Signal:
        self.builder.layer = name
        parts = [*outside, *(self.signals[tap] for tap in taps)]
        if len({part.node.size for part in parts}) > 1:
            shapes = ", ".join(f"{self.signals[tap].shape} from {tap[0]!r}" for tap in taps)
            raise self.network.entries[name].error(f"adds inputs of different sizes: {shapes}")
        return Signal(reduce(self.builder.add, (part.node for part in parts)), parts[0].shape)

    def _apply(self, name: str, x: Signal) -> Signal:
        entry = self.network.entries[name]
        self._values += x.node.size
        if self._values > MAX_TOTAL_VALUES:
            raise NdtcError(
                f"{entry.path}: its nodes hold more than the limit of {MAX_TOTAL_VALUES:,} values"
            )
        if entry.kind in NEURONS:
            return neuron(self.builder, entry, x, self.dt, self.reset)
        if entry.kind == "Delay":
            return self._delay_lines(delay_steps(entry, x.shape, self.dt), x.shape, x.node)[0]
        return LAYERS[entry.kind](self.builder, entry, x)

    def _delay_lines(
        self, steps: np.ndarray, shape: Shape, x: Node | None
    ) -> tuple[Signal, list[tuple[Node, np.ndarray]]]:
        """One line for each length, with the values that it takes in. Without `x`, the caller feeds them."""
        builder, steps = self.builder, np.broadcast_to(steps, math.prod(shape))
        lines = []
        for length in np.unique(steps):
            index = np.flatnonzero(steps == length)
            line = (
                builder.delayed(builder.gather(x, index), length) if x else builder.delay(len(index), length)
            )
            lines.append((line, index))
        order = np.argsort(np.concatenate([index for _, index in lines]))
        return Signal(builder.gather(builder.concat([line for line, _ in lines]), order), shape), lines
