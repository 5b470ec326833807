"""A graph as populations: vectors whose units are computed independently, and so can be dealt out to PEs.

A population is a connected set of element-wise nodes and memories of one size. The rows of the products that
drive a unit go with it, so an EGRU's three gates and its states for one unit stay together.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from ndtc.graph import Graph, Node
from ndtc.graph.bounds import bounds
from ndtc.graph.ir import ordered

# A product with so few outputs stands alone: its results are cheaper to send than its input.
FEW_OUTPUTS = 4


@dataclass(eq=False)
class Population:
    nodes: list[Node]
    depth: int  # how many links its values can have crossed since the tick
    reads: list[Node] = field(default_factory=list)  # members, which may be on other PEs
    exports: list[Node] = field(default_factory=list)  # its members that are read so

    @property
    def size(self) -> int:
        return self.nodes[0].size


class Populations:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.known = graph, bounds(graph)
        self.everywhere = self._clocks()
        self._units = {n for n in graph.nodes if n.op.elementwise or n in graph.updates} - self.everywhere
        self.members = self._units | set(filter(self._stands_alone, graph.nodes)) | {graph.output}
        self.depth: dict[Node, int] = {}
        for node in graph.nodes:
            self.depth[node] = max((self.depth[x] + self.crosses(x, node) for x in node.inputs), default=0)
        self.all = sorted(self._grouped(), key=lambda population: population.depth)
        self.of = {node: population for population in self.all for node in population.nodes}
        for population in self.all:
            population.reads = list(dict.fromkeys(self._reads(population)))
        read = {node for population in self.all for node in population.reads}
        self.links = {node: link for link, node in enumerate(n for n in graph.nodes if n in read)}
        for node in self.links:
            self.of[node].exports.append(node)

    def crosses(self, source: Node, user: Node) -> bool:
        """Whether `user` may need values of `source` that another PE computes."""
        return source in self.members and not self._joined(source, user)

    def density(self, node: Node) -> float:
        """The share of its values that are not zero, where calibration noted it."""
        readers = [user for user in self.graph.users[node] if user.op.product]
        return max((user.attrs.get("density", 1.0) for user in readers), default=1.0)

    def _joined(self, source: Node, user: Node) -> bool:
        return source in self._units and user in self._units and source.size == user.size

    def _clocks(self) -> set[Node]:
        """Scalars that owe nothing to the input. Each PE that needs one computes it."""
        graph = self.graph
        clocks = {n for n in graph.nodes if n.size == 1 and n not in (graph.input, graph.output)}
        graph.narrow(clocks, lambda node: not node.op.product and clocks.issuperset(graph.sources(node)))
        return clocks

    def _stands_alone(self, node: Node) -> bool:
        """Otherwise each reader computes the rows that it needs."""
        if not node.op.reads_whole:
            return False
        users = self.graph.users
        views = ordered([node], lambda each: [u for u in users[each] if u.op.view])
        read_whole = any(user.op.reads_whole for view in views for user in users[view])
        return read_whole or node.size <= FEW_OUTPUTS

    def _grouped(self) -> list[Population]:
        graph = self.graph

        def neighbours(node: Node) -> list[Node]:
            return [
                other for other in (*graph.sources(node), *graph.users[node]) if self._joined(other, node)
            ]

        leader: dict[Node, Node] = {}
        groups = defaultdict(list)
        for node in graph.nodes:
            if node in self.members:
                if node not in leader:
                    leader.update(dict.fromkeys(ordered([node], neighbours), node))
                groups[leader[node]].append(node)
        return [Population(nodes, max(self.depth[node] for node in nodes)) for nodes in groups.values()]

    def feeding(self, population: Population) -> list[Node]:
        """Its nodes, and the products and views that are computed with them."""
        return ordered(
            population.nodes, lambda node: [x for x in self.graph.sources(node) if x not in self.members]
        )

    def _reads(self, population: Population) -> list[Node]:
        sources = self.graph.sources
        return [x for node in self.feeding(population) for x in sources(node) if self.crosses(x, node)]
