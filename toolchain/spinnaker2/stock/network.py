"""A NIR graph as py-spinnaker2's populations and projections, and back."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import nir
import numpy as np

from ndtc.support.errors import NdtcError

Array = np.ndarray
INPUT = "input"
LARGEST_WEIGHT = 127
# The threshold of a population that is read by its voltage.
UNREACHABLE = 1e30
NEURONS = (nir.I, nir.IF, nir.LI, nir.LIF, nir.CubaLI, nir.CubaLIF)


@dataclass(frozen=True)
class Layer:
    """A population. Its voltage takes in weights as they are, so its threshold bears the model's gains."""

    weights: dict[str, Array]  # by source: a row for each neuron
    offset: Array
    decay: Array
    current_decay: Array | None
    threshold: Array
    v_reset: Array
    unit: Array  # the model's voltage for 1 on the chip

    @property
    def analogue(self) -> bool:
        return bool(np.all(self.threshold >= UNREACHABLE))

    def scaled(self, factor: Array | float) -> Layer:
        column = np.broadcast_to(factor, self.offset.shape)[:, None]
        return replace(
            self,
            weights={source: weight * column for source, weight in self.weights.items()},
            offset=self.offset * factor,
            threshold=np.where(self.threshold < UNREACHABLE, self.threshold * factor, UNREACHABLE),
            v_reset=self.v_reset * factor,
            unit=self.unit / factor,
        )

    def resetting_to_zero(self) -> Layer:
        """`s2_nir` has no other level. Voltages counted from it obey the same rule, from another start."""
        return replace(
            self,
            offset=self.offset + (self.decay - 1) * self.v_reset,
            threshold=self.threshold - self.v_reset,
            v_reset=np.zeros_like(self.v_reset),
        )

    def at_full_range(self) -> Layer:
        """Each neuron's largest weight becomes the chip's."""
        largest = np.abs(np.hstack(list(self.weights.values()))).max(axis=1)
        return self.scaled(LARGEST_WEIGHT / np.where(largest > 0, largest, LARGEST_WEIGHT))


@dataclass(frozen=True)
class Network:
    inputs: int  # with the last one, if `clocked`
    layers: dict[str, Layer]  # each after those that feed it, loops aside; the last is the output
    dt: float
    subtracts: bool
    clocked: bool = False  # whether a last input, which fires at every step, carries biases
    output_offset: Array | float = 0.0

    @property
    def output(self) -> Layer:
        return list(self.layers.values())[-1]

    @property
    def latency(self) -> int:
        """Projections on the shortest way from input to output. Each takes a step."""
        steps = {INPUT: 0}
        for name, layer in self.layers.items():
            used = [s for s, weight in layer.weights.items() if s in steps and self._carries(s, weight)]
            steps[name] = 1 + min((steps[source] for source in used), default=0)
        return steps[name]

    def _carries(self, source: str, weight: Array) -> bool:
        return bool((weight[:, :-1] if self.clocked and source == INPUT else weight).any())

    def with_layers(self, change: Callable[[Layer], Layer]) -> Network:
        return replace(self, layers={name: change(layer) for name, layer in self.layers.items()})

    def to_nir(self) -> nir.NIRGraph:
        """With every gain 1, and only nodes that `s2_nir` takes."""
        nodes = {INPUT: nir.Input(np.array([self.inputs]))}
        edges = []
        for name, layer in self.layers.items():
            steps = 1 / np.maximum(1 - layer.decay, 2.0**-40)
            fields = {
                "r": steps,
                "v_leak": 0 * steps,
                "v_threshold": layer.threshold,
                "v_reset": layer.v_reset,
            }
            if layer.current_decay is None:
                nodes[name] = nir.LIF(tau=steps * self.dt, **fields)
            else:
                gain = 1 / np.maximum(1 - layer.current_decay, 2.0**-40)
                nodes[name] = nir.CubaLIF(
                    tau_mem=steps * self.dt, tau_syn=gain * self.dt, w_in=gain, **fields
                )
            for number, (source, weight) in enumerate(layer.weights.items()):
                biased = number == 0 and layer.offset.any()
                nodes[link := f"{source}_to_{name}"] = (
                    nir.Affine(weight, layer.offset) if biased else nir.Linear(weight)
                )
                edges += [(source, link), (link, name)]
        nodes["output"] = nir.Output(np.array([len(self.output.offset)]))
        return nir.NIRGraph(nodes, [*edges, (name, "output")])


class _Reader:
    def __init__(self, graph: nir.NIRGraph, dt: float, clock_biases: bool) -> None:
        self.nodes, self.dt, self.sources = graph.nodes, dt, defaultdict(list)
        for source, target in graph.edges:
            self.sources[target].append(source)
        self.inputs = int(np.prod(next(iter(graph.input_type.values()))))
        self.clocked = clock_biases and any(
            isinstance(node, nir.CubaLIF | nir.CubaLI) and np.any(self.drive(name)[1])
            for name, node in self.nodes.items()
        )
        self.layers: dict[str, Layer] = {}
        self._seen: set[str] = {INPUT}

    def drive(self, name: str) -> tuple[dict[str, Array], Any]:
        """What enters a node: a matrix for each population, and a constant."""
        weights: dict[str, Any] = defaultdict(float)
        total: Any = 0.0
        for source in self.sources[name]:
            node = self.nodes[source]
            if isinstance(node, (nir.Input, *NEURONS)):
                key, size = (INPUT, self.inputs) if isinstance(node, nir.Input) else (source, node.r.size)
                matrices, constant = {key: np.eye(size)}, np.zeros(size)
            elif isinstance(node, nir.Affine | nir.Linear | nir.Scale):
                matrix = np.diag(node.scale.ravel()) if isinstance(node, nir.Scale) else node.weight
                matrices, constant = self.drive(source)
                matrices = {key: matrix @ each for key, each in matrices.items()}
                constant = matrix @ constant + getattr(node, "bias", 0)
            else:
                raise NdtcError(
                    f"its node {source!r} is a {type(node).__name__}, not a dense layer or a neuron"
                )
            total = total + constant
            for key, matrix in matrices.items():
                weights[key] = weights[key] + matrix
        return dict(weights), total

    def visit(self, name: str) -> None:
        if name not in self._seen:
            self._seen.add(name)
            self.add(name, self.nodes[name], *self.drive(name))

    def add(self, name: str, node: nir.NIRNode, weights: dict[str, Array], bias: Array) -> None:
        for source in weights:
            if source != INPUT and not hasattr(self.nodes[source], "v_threshold"):
                raise NdtcError(f"its node {source!r} passes on a voltage, and stock models send only spikes")
            self.visit(source)

        def field(*names: str, default: float = 0.0) -> Array:
            value = next((getattr(node, each) for each in names if hasattr(node, each)), default)
            return np.broadcast_to(np.ravel(value), bias.shape).astype(np.float64)

        leak = self.dt / field("tau", "tau_mem", default=np.inf)
        gain, current_decay = field("r") * np.where(leak > 0, leak, self.dt), None
        if hasattr(node, "tau_syn"):
            current_decay = 1 - self.dt / field("tau_syn")
            gain = gain * field("w_in") * (1 - current_decay)
        if not np.all(gain > 0):
            raise NdtcError(f"its node {name!r} has a gain that is not positive")
        if self.clocked and (INPUT in weights or current_decay is not None):
            through_synapse = bias * (current_decay is not None)
            columns = weights.get(INPUT, np.zeros((len(bias), self.inputs)))
            weights, bias = weights | {INPUT: np.c_[columns, through_synapse]}, bias - through_synapse
        threshold = np.minimum(field("v_threshold", default=np.inf) / gain, UNREACHABLE)
        offset = bias + field("v_leak") * leak / gain
        self.layers[name] = Layer(
            weights, offset, 1 - leak, current_decay, threshold, field("v_reset") / gain, gain
        )


def read_network(graph: nir.NIRGraph, dt: float, reset: str, clock_biases: bool = False) -> Network:
    """As `s2_nir` converts it, with forward Euler and no scaling. An analogue output becomes a voltage.

    `s2_nir` adds a bias to the voltage, not to the synaptic current; `clock_biases` makes it a weight.
    """
    reader = _Reader(graph, dt, clock_biases)
    weights, bias = reader.drive(next(n for n, node in graph.nodes.items() if isinstance(node, nir.Output)))
    (source, matrix), *others = weights.items()
    offset: Array | float = 0.0
    own = source != INPUT and not others and np.array_equal(matrix, np.diag(np.diag(matrix)))
    if own and not hasattr(graph.nodes[source], "v_threshold"):
        reader.visit(source)
        reader.layers[source] = replace(
            reader.layers[source], unit=reader.layers[source].unit * np.diag(matrix)
        )
        offset = bias
    elif own and np.all(np.diag(matrix) == 1) and not bias.any():
        reader.visit(source)
    else:
        ones = np.ones(len(bias))
        reader.add("ndtc_readout", nir.LI(tau=dt * ones, r=ones, v_leak=0 * ones), weights, bias)
    return Network(
        reader.inputs + reader.clocked, reader.layers, dt, reset == "subtract", reader.clocked, offset
    )
