"""Replace a state that only shifts old values along by taps of a ring buffer, which copies nothing."""

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops

UNKNOWN = -1


def value_edges(graph: Graph) -> tuple[np.ndarray, dict[Node, int]]:
    """Where each node's values start among all the graph's: in order, with the end too, and by node."""
    edges = np.cumsum([0, *(node.size for node in graph.nodes)])
    return edges, dict(zip(graph.nodes, edges.tolist(), strict=False))


def origins(node: Node, index: np.ndarray, starts: dict[Node, int]) -> np.ndarray:
    """Where `node[index]` was copied from, as positions among all the graph's values."""
    if node.op is ops.GATHER:
        return origins(node.inputs[0], node["index"][index], starts)
    if node.op is not ops.CONCAT:
        return starts[node] + index
    found, offset = np.empty(index.size, np.int64), 0
    for part in node.inputs:
        inside = (index >= offset) & (index < offset + part.size)
        found[inside] = origins(part, index[inside] - offset, starts)
        offset += part.size
    return found


def find_delay_lines(graph: Graph) -> Graph:
    edges, starts = value_edges(graph)
    states = [node for node in graph.memories if node.op is ops.STATE and not node["initial"].any()]
    if not states:
        return graph
    # Each value points to what it was one step before; a computed value points to itself.
    origin, lag = np.arange(edges[-1]), np.zeros(edges[-1], np.int64)
    for state in states:
        own = slice(starts[state], starts[state] + state.size)
        origin[own], lag[own] = origins(graph.updates[state], np.arange(state.size), starts), 1
    stored = lag > 0
    for _ in range(int(stored.sum()).bit_length()):
        origin, lag = origin[origin], lag + lag[origin]
    source = np.searchsorted(edges, origin, side="right") - 1
    # What still points at a state goes round in a circle.
    source[stored[origin]] = UNKNOWN
    deep_sources = set(source[lag > 1].tolist())

    b = Builder()

    def rule(node: Node, original: Node) -> Node | None:
        if original not in states:
            return None
        own = slice(starts[original], starts[original] + original.size)
        sources = set(source[own].tolist())
        if UNKNOWN in sources or not sources & deep_sources:
            return None
        b.layer = node.layer
        keys, tap = np.unique(np.stack([source[own], -lag[own]]), axis=1, return_inverse=True)
        taps = [b.delayed(graph.nodes[index], -negated_lag) for index, negated_lag in keys.T]
        tap_starts = np.cumsum([0, *(line.size for line in taps)])
        return b.gather(b.concat(taps), tap_starts[tap.ravel()] + origin[own] - edges[source[own]])

    return graph.rewrite(rule, b.updates)
