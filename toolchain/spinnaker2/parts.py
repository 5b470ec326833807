"""One PE's part of a graph, as a graph of its own. Values are computed as in the whole, bit for bit."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ndtc.codegen.operations import RECEIVE, SEND, LinkedGraph
from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.parameters import varies
from ndtc.spinnaker2.populations import Population, Populations

Units = Mapping[Population, range]
Index = np.ndarray


@dataclass(frozen=True)
class Part:
    graph: Graph
    inputs: range  # the decoder's channels that it reads
    outputs: range

    @property
    def sends(self) -> list[Node]:
        return [node for node in self.graph.nodes if node.op is SEND]

    @property
    def receives(self) -> list[Node]:
        return [node for node in self.graph.nodes if node.op is RECEIVE]


def _conv_rows(node: Node, index: Index) -> Index:
    """The output channels that hold `index`: all of them if there are groups."""
    channels = len(node["bias"])
    return np.unique(index // (node.size // channels)) if node["groups"] == 1 else np.arange(channels)


def _operands(graph: Graph, node: Node, index: Index) -> list[tuple[Node, Index]]:
    """What `node[index]` is computed from."""
    sources = graph.sources(node)
    if node.op.product:
        return [(sources[0], np.arange(sources[0].size))]
    if node.op is ops.GATHER:
        return [(sources[0], node["index"][index])]
    if node.op is ops.REDUCE:
        _, length, inner = node["shape"]
        if len(index) == node.size:
            return [(sources[0], np.arange(sources[0].size))]
        terms = (index // inner * length + np.arange(length)[:, None]) * inner + index % inner
        return [(sources[0], terms.ravel())]
    if node.op is ops.CONCAT:
        starts = np.cumsum([0, *(part.size for part in sources)])
        pieces = zip(sources, np.split(index, np.searchsorted(index, starts[1:-1])), starts, strict=False)
        return [(part, piece - start) for part, piece, start in pieces if len(piece)]
    return [(source, index if source.size == node.size else np.zeros(1, int)) for source in sources]


class Slicer:
    """Works back from the units that a PE owns to all that it must compute, and to what it must be sent."""

    def __init__(self, populations: Populations, owned: Units) -> None:
        self._populations, self._graph = populations, populations.graph
        self._owned = {node: units for population, units in owned.items() for node in population.nodes}
        self._held = {node: np.array(units) for node, units in self._owned.items()}
        self._held.update((node, np.arange(1)) for node in populations.everywhere)
        self.wanted: set[Node] = set()  # from other PEs
        pending = [*self._held, *(n for n in reversed(self._graph.nodes) if n not in populations.members)]
        for node in pending:
            if node in self._held:
                self._demand_operands(node)

    def _is_remote(self, source: Node, index: Index) -> bool:
        units = self._owned.get(source, range(0))
        return source in self._populations.members and not (
            units.start <= index.min() and index.max() < units.stop
        )

    def _demand_operands(self, node: Node) -> None:
        if node.op is ops.CONV and node not in self._owned:
            self._held[node] = self._whole_maps(node)
        for source, index in _operands(self._graph, node, self._held[node]):
            if self._is_remote(source, index):
                self.wanted.add(source)
            elif source not in self._populations.members and source.op is not ops.CONST:
                self._held[source] = np.union1d(self._held.get(source, index), index)

    def _whole_maps(self, conv: Node) -> Index:
        pixels = conv.size // len(conv["bias"])
        return (_conv_rows(conv, self._held[conv])[:, None] * pixels + np.arange(pixels)).ravel()

    def part(self, sent: Collection[Node], compact: bool = False) -> Part:
        """`sent` are the members that any PE wants. `compact` spends cycles to save memory."""
        graph, populations, b = self._graph, self._populations, Builder()
        depths = sorted({populations.depth[node] for node in self.wanted})
        received = {
            node: self._received(node, phase=1 + depths.index(populations.depth[node]))
            for node in self.wanted
        }
        channels = self._held.get(graph.input, np.arange(0))
        inputs = range(channels[0], channels[-1] + 1) if len(channels) else range(0)
        held = {**self._held, graph.input: np.array(inputs)}
        built = {
            graph.input: replace(b.input(max(1, len(inputs)), graph.input.dtype), attrs=graph.input.attrs)
        }

        def read(source: Node, index: Index) -> Node:
            if source.op is ops.CONST:
                return (
                    b.gather(source, index)
                    if varies(source)
                    else b.const(source["value"][index], source.dtype)
                )
            if self._is_remote(source, index):
                return b.gather(received[source], index)
            return b.gather(built[source], np.searchsorted(held[source], index))

        def operands(node: Node) -> list[Node]:
            b.layer = node.layer
            return [read(*operand) for operand in _operands(graph, node, held[node])]

        for node in graph.nodes:
            if node in held and node not in built:
                sources = [] if node in graph.updates else operands(node)
                built[node] = self._sliced(b, node, held[node], sources, compact)
        updates = {built[memory]: operands(memory)[0] for memory in graph.memories if memory in built}
        values = [node for node in populations.links if node in sent and node in self._owned]
        sends = tuple(
            Node(SEND, (x,), x.size, x.dtype, self._address(node, slot), node.layer)
            for slot, (node, x) in enumerate((node, built[node]) for node in values)
        )
        outputs = self._owned.get(graph.output, range(0))
        output = built[graph.output] if outputs else b.const(0)
        return Part(LinkedGraph(built[graph.input], output, updates, sends=sends), inputs, outputs)

    def _received(self, node: Node, phase: int) -> Node:
        attrs = {
            "link": self._populations.links[node],
            "phase": phase,
            "range": self._populations.known[node],
        }
        return Node(RECEIVE, (), node.size, node.dtype, attrs)

    def _address(self, node: Node, slot: int) -> dict[str, int]:
        return {"slot": slot, "link": self._populations.links[node], "first": self._owned[node].start}

    def _sliced(self, b: Builder, node: Node, index: Index, sources: list[Node], compact: bool) -> Node:
        attrs = dict(node.attrs)
        if node.op.view:
            return b.concat(sources)
        if node.op.product:
            rows = _conv_rows(node, index) if node.op is ops.CONV else index
            computed = self._whole_maps(node) if node.op is ops.CONV else index
            attrs |= {"weight": node["weight"][rows], "bias": node["bias"][rows]}
            attrs |= {"compact": True} if compact else {}
            attrs.pop("scale", None)
            product = replace(node, inputs=tuple(sources), size=len(computed), attrs=attrs)
            return b.gather(product, np.searchsorted(computed, index))
        if node.op is ops.REDUCE and len(index) < node.size:
            attrs["shape"] = (1, node["shape"][1], len(index))
        for name in {"initial", "value"} & set(attrs):
            attrs[name] = attrs[name][index]
        return replace(node, inputs=tuple(sources), size=len(index), attrs=attrs)


def split(populations: Populations, units: list[Units], compact: bool = False) -> list[Part]:
    """A part for each PE."""
    slicers = [Slicer(populations, owned) for owned in units]
    sent = set().union(*(slicer.wanted for slicer in slicers))
    return [slicer.part(sent, compact) for slicer in slicers]
