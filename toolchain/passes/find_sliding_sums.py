"""Recognise the sum of a value's last few steps, which can be kept up by what enters and leaves."""

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.passes.patterns import as_tap
from ndtc.passes.push_gathers import gathered

SHORTEST_WINDOW = 4


def terms_of(b: Builder, reduction: Node) -> list[Node]:
    """The vectors that a reduction combines, in order."""
    positions = np.arange(reduction.inputs[0].size).reshape(reduction["shape"])
    return [gathered(b, reduction.inputs[0], term.ravel()) for term in positions.transpose(1, 0, 2)]


def _addends(graph: Graph, total: Node) -> list[Node]:
    addends, pending = [], list(total.inputs)
    while pending:
        node = pending.pop()
        if node.op is ops.ADD and len(graph.users[node]) == 1:
            pending.extend(node.inputs)
        else:
            addends.append(node)
    return addends


def _window(graph: Graph, terms: list[Node]) -> tuple[Node, int] | None:
    """The newest term and the number of terms, if they are one value at consecutive lags."""
    taps = [as_tap(graph, term) for term in terms]
    lags = sorted(lag for _, lag in taps)
    if len({source for source, _ in taps}) == 1 and lags == list(range(lags[0], lags[0] + len(lags))):
        return min(zip(terms, taps, strict=True), key=lambda pair: pair[1][1])[0], len(lags)
    return None


def find_sliding_sums(graph: Graph) -> Graph:
    rewritten: dict[Node, Node] = {}

    def rule(node: Node, original: Node) -> Node:
        b = Builder(node.layer)
        terms = []
        if node.op is ops.REDUCE and node["kind"] == "sum" and _holds_taps(original.inputs[0]):
            terms = terms_of(b, original)
        elif node.op is ops.ADD and [user.op for user in graph.users[original]] != [ops.ADD]:
            terms = _addends(graph, original)
        if len(terms) >= SHORTEST_WINDOW and (window := _window(graph, terms)) and window[0] in rewritten:
            newest, length = window
            node = b.node(ops.WINDOW_SUM, [rewritten[newest]], node.size, "float32", steps=length)
        rewritten[original] = node
        return node

    return graph.rewrite(rule)


def _holds_taps(node: Node) -> bool:
    return node.op is ops.DELAY or (node.op.view and any(map(_holds_taps, node.inputs)))
