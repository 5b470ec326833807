"""The order of a step: which nodes share a loop, and which memories can be updated in place."""

from collections import defaultdict
from dataclasses import dataclass, replace

from ndtc.codegen.operations import COPY, SEND
from ndtc.graph import Graph, Node, ops
from ndtc.graph.ir import ordered
from ndtc.graph.rates import Rates, rates
from ndtc.passes.patterns import is_slice


def viewed(node: Node) -> Node:
    """A gather is never stored: it is a way of reading its input."""
    return node.inputs[0] if node.op is ops.GATHER else node


def _copy(node: Node, layer: str) -> Node:
    return Node(COPY, (node,), node.size, node.dtype, {}, layer)


@dataclass(frozen=True)
class Schedule:
    graph: Graph
    stages: list[list[Node]]  # each a fused loop, or one node of another kind
    rings: dict[Node, Node]  # for each delay, the longest delay of the same value, whose ring it shares
    in_place: set[Node]  # the memories that are written as their update is computed
    phases: list[int]  # of each stage; all zero unless the graph receives from other cores
    rates: Rates


def _with_copies(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    """Give each product a plain array to read, and each destination an element-wise node of its own."""

    def rule(node: Node, _: Node) -> Node | None:
        if not node.inputs or node.op.elementwise:
            return None
        x = node.inputs[0]
        if node.op is ops.GATHER and x.op is ops.GATHER:
            return replace(node, inputs=x.inputs, attrs={"index": x["index"][node["index"]]})
        if node.op.reads_whole and x.op is ops.GATHER and not is_slice(x):
            return replace(node, inputs=(_copy(x, node.layer),))
        return None

    graph = replace(graph, activations=()).rewrite(rule)
    longest: dict[Node, Node] = {}
    delays = [node for node in graph.memories if node.op is ops.DELAY]
    for delay in sorted(delays, key=lambda node: node["steps"]):
        longest[graph.updates[delay]] = delay
    rings = {delay: longest[graph.updates[delay]] for delay in delays}
    claimed: set[Node] = set()

    def own(value: Node, layer: str) -> Node:
        fresh = value if value.op.elementwise and value not in claimed else _copy(value, layer)
        claimed.add(fresh)
        return fresh

    updates = {m: own(graph.updates[m], m.layer) for m in graph.memories if rings.get(m, m) is m}
    updates.update((delay, updates[ring]) for delay, ring in rings.items())
    return replace(graph, output=own(graph.output, graph.output.layer), updates=updates), rings


def _fuses(source: Node, user: Node, turns: Rates) -> bool:
    return source.size == user.size and not _must_wait(source, user, turns)


def _must_wait(source: Node, user: Node, turns: Rates) -> bool:
    """Within a level, scalars come first, so a loop can use one at once."""
    return not (source.op.elementwise and user.op.elementwise and turns.of(source) == turns.of(user))


def _levels_per_phase(graph: Graph) -> int:
    return len(graph.nodes) + 3


def _levels(graph: Graph, turns: Rates) -> dict[Node, int]:
    """Fused nodes share a level."""
    level: dict[Node, int] = {}
    for node in graph.nodes:
        above = (level[source] + _must_wait(source, node, turns) for source in node.inputs)
        level[node] = max(above, default=node.attrs.get("phase", 0) * _levels_per_phase(graph))
    last = max(level.values()) + 1
    for node in reversed(graph.nodes):
        readers = [user for user in graph.users[node] if user.inputs]
        if readers and all(_fuses(node, user, turns) for user in readers):
            level[node] = min(level[user] for user in readers)  # join the loop that needs it
        elif not readers and node.op is COPY and not _fuses(node.inputs[0], node, turns):
            # After whatever reads the memory that it goes into.
            level[node] = last + (viewed(node.inputs[0]) not in graph.updates)
    return level


def _stages(graph: Graph, level: dict[Node, int], turns: Rates) -> list[list[Node]]:
    neighbours: dict[Node, list[Node]] = {
        node: [] for node in graph.nodes if node.inputs and node.op is not ops.GATHER
    }
    for node in neighbours:
        partners = [source for source in node.inputs if _fuses(source, node, turns)]
        # What reads a memory shares a loop with its update where it can, so that one copy serves.
        updates = (graph.updates[source] for source in node.inputs if source in graph.updates)
        partners += [update for update in updates if _fuses(update, node, turns)]
        for partner in partners:
            if level[partner] == level[node]:
                neighbours[node].append(partner)
                neighbours[partner].append(node)
    leader: dict[Node, Node] = {}
    stages: dict[Node, list[Node]] = defaultdict(list)
    for node in neighbours:
        if node not in leader:
            leader.update(dict.fromkeys(ordered([node], neighbours.__getitem__), node))
        stages[leader[node]].append(node)
    return sorted(
        stages.values(),
        key=lambda stage: (
            level[stage[0]],
            stage[0].op is not SEND,
            stage[0].op.elementwise,
            stage[0].size > 1,
        ),
    )


def schedule(graph: Graph) -> Schedule:
    graph, rings = _with_copies(graph)
    turns = rates(graph)
    level = _levels(graph, turns)
    stages = _stages(graph, level, turns)
    position = {node: index for index, stage in enumerate(stages) for node in stage}

    def read_in_time(memory: Node) -> bool:
        written = position[graph.updates[memory]]
        for user in graph.users[memory]:
            # A loop stores last, so it may read the element that it is about to replace, but no other.
            readers, slack = (graph.users[user], 0) if user.op is ops.GATHER else ([user], 1)
            if any(position[reader] >= written + slack for reader in readers):
                return False
        return True

    in_place = {
        memory for memory in graph.memories if rings.get(memory, memory) is memory and read_in_time(memory)
    }
    phases = [level[stage[0]] // _levels_per_phase(graph) for stage in stages]
    return Schedule(graph, stages, rings, in_place, phases, turns)


def slice_start(node: Node) -> int:
    return int(node["index"][0]) if node.op is ops.GATHER else 0
