"""Makes NIR's nodes and edges, working back from the output."""

import math
import re
from collections import defaultdict
from typing import Any

import nir
import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from ndtc.graph import Graph, Node, Operation, ops
from ndtc.graph.operations import Array
from ndtc.interchange.nir import algebra
from ndtc.interchange.nir.algebra import CONSTANT, Expansion, Polynomial, coefficient, variable
from ndtc.interchange.nir.dynamics import Neuron, find_integrators, find_spiking_neurons, strict_level
from ndtc.interchange.nir.linear_maps import LinearMap, dense, diagonal, inexpressible
from ndtc.interchange.nir.shapes import Shape, Shapes

# Stands for no leak, beside neurons that do leak: 1 minus this is 1 in float32.
LEAST_LEAK = 2.0**-40
# What a NIR node gives that no node of the graph does.
INTEGRATED, MEAN = Operation("integrated"), Operation("mean")


class Writer:
    def __init__(self, graph: Graph, dt: float) -> None:
        self.graph, self.dt = graph, float(dt)
        self.expansion, self.shapes = Expansion.of_graph(graph), Shapes(graph)
        self.spiking = find_spiking_neurons(self.expansion)
        self.integrators = find_integrators(self.expansion)
        # An integrator's state is last step's value. These atoms stand for this step's.
        self.current = {state: Node(INTEGRATED, (state,), state.size) for state in self.integrators}
        self.means = {total: Node(MEAN, (total,), total.size) for total in self.shapes.pools}
        self.nodes: dict[str, nir.NIRNode] = {}
        self.edges: list[tuple[str, str]] = []
        self._names: dict[Node, str] = {}
        self._unfed: list[tuple[str, Polynomial, Shape]] = []

    def write(self) -> nir.NIRGraph:
        source, result = self.graph.input, self.graph.output
        self._names[source] = self._add("input", nir.Input(np.array(self.shapes.of(source))))
        self._add("output", nir.Output(np.array([result.size])), self.expansion.of[result], (result.size,))
        for name, value, shape in self._unfed:
            self.edges += [(part, name) for part in self._parts(value, shape)]
        self._drop_delays_that_cycles_imply()
        resets = {node.metadata["reset"] for node in self.nodes.values() if "reset" in node.metadata}
        metadata = {"dt": self.dt} | ({"reset": resets.pop()} if len(resets) == 1 else {})
        return nir.NIRGraph(self.nodes, self.edges, metadata)

    def _add(self, label: str, node: nir.NIRNode, value: Polynomial | None = None, shape: Shape = ()) -> str:
        # Other tools make these into attribute names.
        name = stem = re.sub(r"\W", "_", label) or type(node).__name__.lower()
        copies = 0
        while name in self.nodes:
            copies += 1
            name = f"{stem}_{copies}"
        self.nodes[name] = node
        if value is not None:
            self._unfed.append((name, value, shape))
        return name

    def _after(self, source: str, label: str, node: nir.NIRNode) -> str:
        self.edges.append((source, name := self._add(label, node)))
        return name

    def _simplified(self, value: Polynomial) -> Polynomial:
        """Reads an integrator's output wherever its whole update is spelled out, and likewise a mean."""
        updates = self.expansion.updates
        for state in sorted(self.current, key=lambda state: -len(updates[state])):
            if found := algebra.proportion(value, updates[state]):
                value = algebra.add(found[1], variable(self.current[state]), found[0])
        for total, mean in self.means.items():
            share = algebra.add({}, variable(total), 1 / math.prod(self.shapes.pools[total].kernel))
            if (found := algebra.proportion(value, share)) and np.allclose(found[0], 1):
                value = algebra.add(found[1], variable(mean), found[0])
        return value

    def _parts(self, value: Polynomial, shape: Shape) -> list[str]:
        """Nodes whose outputs add up to `value`."""
        terms = LinearMap(value, math.prod(shape), self.expansion, self.shapes, self._simplified)
        bias, parts = terms.bias, []
        matrices = terms.matrices or {self.graph.input: np.zeros((bias.size, self.graph.input.size))}
        for atom in sorted(matrices, key=lambda atom: diagonal(matrices[atom]) is not None):
            factors, label = diagonal(matrices[atom]), terms.layers.get(atom, "")
            if factors is None or (len(shape) == 1 and bias.any()):
                weight = dense(matrices[atom], atom)
                node = nir.Affine(weight, _values(bias, shape)) if bias.any() else nir.Linear(weight)
                parts.append(self._after(self._shaped(atom, (atom.size,)), label, node))
                bias = np.zeros_like(bias)
            elif atom in self.shapes.convs and len(shape) > 1 and _per_channel(shape, factors, bias):
                pixels = math.prod(shape[1:])
                parts.append(self._conv(atom, factors[::pixels], bias[::pixels]))
                bias = np.zeros_like(bias)
            elif np.allclose(factors, 1, rtol=algebra.ROUNDING, atol=0):
                parts.append(self._shaped(atom, shape))
            else:
                parts.append(self._after(self._shaped(atom, shape), "", nir.Scale(_values(factors, shape))))
        if bias.any():
            # Only an Affine adds a constant, and it takes no images. A test that always holds gives ones.
            ones = self._after(parts[0], "ones", nir.Threshold(_values(np.finfo(np.float32).min, shape)))
            parts.append(self._after(ones, "offset", nir.Scale(_values(bias, shape))))
        return parts

    def _shape(self, atom: Node) -> Shape:
        return self.shapes.of(atom.inputs[0] if atom.op in (INTEGRATED, MEAN) else atom)

    def _shaped(self, atom: Node, shape: Shape) -> str:
        if atom not in self._names:
            self._names[atom] = self._node(atom, self._shape(atom))
        if shape == self._shape(atom):
            return self._names[atom]
        return self._after(self._names[atom], "", nir.Flatten(np.array(self._shape(atom)), start_dim=0))

    def _node(self, atom: Node, shape: Shape) -> str:
        if atom in self.spiking:
            return self._neuron(atom.layer, self.spiking[atom], shape)
        if atom.op is INTEGRATED:
            state = atom.inputs[0]
            return self._neuron(self.graph.updates[state].layer, self.integrators[state], shape)
        if atom in self.expansion.tests:
            test = dict(self._simplified(self.expansion.tests[atom]))
            level = strict_level(self.expansion, atom, -test.pop(CONSTANT, algebra.ZERO))
            return self._add(atom.layer, nir.Threshold(_values(level, shape)), test, shape)
        if atom in self.expansion.updates:
            delay = nir.Delay(np.full(shape, self.dt * atom.attrs.get("steps", 1)))
            return self._add("", delay, self.expansion.updates[atom], shape)
        if atom in self.shapes.convs:
            return self._conv(atom, algebra.ONE, algebra.ZERO)
        if atom in self.shapes.pools:
            return self._pool(atom, nir.SumPool2d)
        if atom.op is MEAN:
            return self._pool(atom.inputs[0], nir.AvgPool2d)
        if atom.op is ops.LINEAR:
            (name, *others) = self._parts(variable(atom), shape)
            if others:
                name, parts = self._add("sum", nir.Scale(_values(1, shape))), [name, *others]
                self.edges += [(part, name) for part in parts]
            return name
        raise inexpressible(atom)

    def _neuron(self, label: str, neuron: Neuron, shape: Shape) -> str:
        def steps_to_decay(decay: Array) -> Array:
            return _values(1 / np.maximum(1 - decay, LEAST_LEAK), shape)

        drive, fires = self._simplified(neuron.drive), neuron.threshold is not None
        fields: dict[str, Any] = {}
        if neuron.threshold is not None:
            fields = {"v_threshold": neuron.threshold, "v_reset": neuron.v_reset}
        steps, sources = steps_to_decay(neuron.decay), [atom for monomial in drive for atom in monomial]
        if len(sources) == 1 and sources[0].op is INTEGRATED:
            synapse, kind = self.integrators[sources[0].inputs[0]], nir.CubaLIF if fires else nir.CubaLI
            fields |= {"tau_mem": steps * self.dt, "r": steps.ravel() * coefficient(drive, sources[0])}
            fields |= {"w_in": steps_to_decay(synapse.decay), "v_leak": steps.ravel() * coefficient(drive)}
            fields["tau_syn"], drive = fields["w_in"] * self.dt, synapse.drive
        elif np.all(neuron.decay == 1):
            kind = nir.IF if fires else nir.I
            fields["r"] = 1 / self.dt
        else:
            kind = nir.LIF if fires else nir.LI
            fields |= {"tau": steps * self.dt, "r": steps, "v_leak": 0}
        node = kind(**{field: _values(value, shape) for field, value in fields.items()})
        if fires:
            node.metadata["reset"] = neuron.reset
        if np.any(neuron.v_initial):
            node.metadata["v_initial"] = _values(neuron.v_initial, shape)
        return self._add(label, node, drive, shape)

    def _conv(self, conv: Node, factors: Array, offsets: Array) -> str:
        shape, kernel = self.shapes.of(conv.inputs[0]), conv["weight"] * factors[:, None, None, None]
        # The `nir` package works out the wrong shape for groups, so they are written as zeros.
        groups = np.split(kernel.reshape(len(kernel), -1), conv["groups"])
        weight = block_diag(*groups).reshape(len(kernel), -1, *kernel.shape[2:]).astype(np.float32)
        bias = (conv["bias"] * factors + offsets).astype(np.float32)
        geometry = [conv["stride"], conv["padding"][:2], conv["dilation"]]
        if len(shape) == 2:
            node = nir.Conv1d(shape[1], weight[:, :, 0], *(pair[1] for pair in geometry), 1, bias)
        else:
            node = nir.Conv2d(shape[1:], weight, *geometry, 1, bias)
        return self._add(conv.layer, node, self.expansion.of[conv.inputs[0]], shape)

    def _pool(self, total: Node, kind: type) -> str:
        pool = self.shapes.pools[total]
        node = kind(np.array(pool.kernel), np.array(pool.stride), np.zeros(2, int))
        return self._add(total.layer, node, self.expansion.of[pool.source], self.shapes.of(pool.source))

    def _drop_delays_that_cycles_imply(self) -> None:
        """Writes a layer that feeds itself as other tools do: neuron, weights, neuron, with no Delay."""
        sources, targets = defaultdict(list), defaultdict(list)
        for source, target in self.edges:
            sources[target].append(source)
            targets[source].append(target)
        for name, node in list(self.nodes.items()):
            if isinstance(node, nir.Delay) and np.all(node.delay == self.dt) and len(targets[name]) == 1:
                (weights,), neurons = targets[name], sources[name]
                if (
                    isinstance(self.nodes[weights], nir.Affine | nir.Linear | nir.Scale | nir.Conv2d)
                    and sources[weights] == [name]
                    and targets[weights] == neurons
                    and len(neurons) == 1
                    and hasattr(self.nodes[neurons[0]], "r")
                ):
                    del self.nodes[name]
                    self.edges = [*(edge for edge in self.edges if name not in edge), (neurons[0], weights)]


def _values(value: ArrayLike, shape: Shape) -> Array:
    return np.broadcast_to(np.ravel(value), math.prod(shape)).reshape(shape).astype(np.float32)


def _per_channel(shape: Shape, *vectors: Array) -> bool:
    return all(not np.ptp(vector.reshape(shape[0], -1), axis=1).any() for vector in vectors)
