"""Operations, sparsity and footprint of a model as it was written, by NeuroBench's definitions."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndtc.graph import Graph, Interpreter, Node, ops
from ndtc.graph.interpreter import Values
from ndtc.graph.ir import ordered
from ndtc.graph.operations import conv_patches
from ndtc.graph.rates import rates
from ndtc.support.json_object import JsonObject


def fan_out(product: Node, skip_zero_weights: bool) -> np.ndarray:
    """How many weights each input meets in a step. A convolution's padding is no input."""
    weight = product["weight"]
    used = weight != 0 if skip_zero_weights else np.ones(weight.shape, bool)
    if product.op is ops.LINEAR:
        return used.sum(axis=0)
    patches = conv_patches(product.attrs)
    per_tap = used.reshape(len(patches), -1, patches.shape[2]).sum(axis=1)
    meetings = np.broadcast_to(per_tap[:, None], patches.shape)
    inputs = product.inputs[0].size
    return np.bincount(patches.ravel(), meetings.ravel(), inputs + 1)[:inputs].astype(np.int64)


@dataclass
class Tally:
    """Totals over all steps, for one layer or for the model."""

    dense: int = 0
    effective_macs: int = 0
    effective_acs: int = 0
    activations: int = 0
    active: int = 0
    weights: int = 0
    zero_weights: int = 0
    footprint: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def per_step(self, steps: int) -> JsonObject:
        kinds = ("dense", "effective_macs", "effective_acs")
        return {
            "operations": {kind: getattr(self, kind) / steps for kind in kinds},
            "activation_sparsity": 1 - self.active / self.activations if self.activations else None,
            "connection_sparsity": self.zero_weights / self.weights if self.weights else None,
            "footprint": self.footprint,
        }


class OperationCounter:
    """Counts over the blocks that an interpreter of `graph` yields."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.steps = graph, 0
        self.layers: dict[str, Tally] = defaultdict(Tally)
        self._products = {
            node: (
                int(fan_out(node, skip_zero_weights=False).sum()),
                fan_out(node, skip_zero_weights=True).astype(np.float64),
            )
            for node in graph.nodes
            if node.op.product
        }
        driven = set(ordered([graph.input], graph.users.__getitem__))
        self._scheduled = {
            node for node in graph.nodes if node.op is ops.SELECT and node.inputs[0] not in driven
        }
        self._rates = rates(graph)
        self._count_parameters()

    def _count_parameters(self) -> None:
        activations = set(self.graph.activations)
        counted: set[tuple[str, bytes]] = set()  # a layer that is called twice has its parameters once

        def is_new(node: Node, values: np.ndarray) -> bool:
            before = len(counted)
            counted.add((node.layer, values.tobytes()))
            return len(counted) > before

        for node in self.graph.nodes:
            if node.op.product and is_new(node, weight := node["weight"]):
                size = weight.nbytes + (node["bias"].nbytes if node["bias"].any() else 0)
                zeros = weight.size - int(np.count_nonzero(weight))
                self.layers[node.layer] += Tally(weights=weight.size, zero_weights=zeros, footprint=size)
            elif (
                node.op is ops.CONST and node.size > 1 and node["value"].any() and is_new(node, node["value"])
            ):
                self.layers[node.layer].footprint += node["value"].nbytes
            if node in activations:
                self.layers[node.layer] += Tally()  # keeps the layers in the order in which they run

    def _steps_run(self, values: Values, numbers: np.ndarray) -> dict[Node, Any]:
        """An index of the steps in which the model ran each node.

        The graph computes both sides of a choice by the step's number, such as "not before the window is
        full". The model took one.
        """
        if not self._scheduled:
            return defaultdict(lambda: slice(None))
        graph, steps = self.graph, len(values[self.graph.input])
        kept = {graph.output, *graph.updates.values()}
        run = {node: np.full(steps, node in kept or not graph.users[node]) for node in graph.nodes}
        phases = numbers % self._rates.period
        for node in reversed(graph.nodes):
            if self._rates.rests(node):
                run[node] &= np.isin(phases, self._rates.phases(self._rates.of(node)))
            taken: list[Any] = [True] * len(node.inputs)
            if node in self._scheduled:
                condition = values[node.inputs[0]]
                taken[1:] = condition.any(axis=1), ~condition.all(axis=1)
            for source, where in zip(node.inputs, taken, strict=True):
                run[source] |= run[node] & where
        return run

    def add(self, values: Values, numbers: np.ndarray) -> None:
        """`numbers` are those of the block's steps."""
        self.steps += len(numbers)
        run = self._steps_run(values, numbers)
        for node, (dense, meetings) in self._products.items():
            x, tally = values[node.inputs[0]][run[node]], self.layers[node.layer]
            active = x != 0
            effective = active @ meetings
            # A step's work needs no multiplier if every input is -1, 0 or 1.
            binary = (np.abs(x) == active).all(axis=1)
            tally.dense += dense * len(x)
            tally.effective_acs += int(effective[binary].sum())
            tally.effective_macs += int(effective[~binary].sum())
        for node in self.graph.activations:
            outputs = values[node][run[node]]
            self.layers[node.layer] += Tally(activations=outputs.size, active=int(np.count_nonzero(outputs)))

    def summary(self) -> JsonObject:
        """Means per step, for the model and under "layers" for each of its layers. Ready for JSON."""
        total = sum(self.layers.values(), Tally()).per_step(self.steps)
        # NeuroBench gives 0 for a model with no activation layer.
        total["activation_sparsity"] = total["activation_sparsity"] or 0.0
        layers = [{"name": name, **tally.per_step(self.steps)} for name, tally in self.layers.items()]
        return total | {"layers": layers}


def count_operations(graph: Graph, inputs: np.ndarray) -> JsonObject:
    """`OperationCounter.summary` for a float graph that is run from reset on `inputs`."""
    counter = OperationCounter(graph)
    for values in Interpreter(graph).blocks(inputs):
        counter.add(values, counter.steps + np.arange(len(values[graph.input])))
    return counter.summary()
