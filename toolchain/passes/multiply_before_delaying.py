"""Turn a product over a value's last steps, such as a Wiener filter, into a product of the newest alone.

Its results for later steps wait in a state. No window is then copied, and each event is found once.
"""

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.rates import rates
from ndtc.passes.find_delay_lines import origins, value_edges
from ndtc.passes.patterns import as_tap

# In multiply-adds: carrying one sum to the next step, and bringing one delayed value to the product.
CARRYING, FETCHING = 8, 2


def multiply_before_delaying(graph: Graph) -> Graph:
    edges, starts = value_edges(graph)
    turns = rates(graph)
    b, rewritten = Builder(), dict[Node, Node]()

    def rule(node: Node, original: Node) -> Node:
        if node.op is ops.LINEAR and not turns.rests(original):
            node = from_newest(node, original.inputs[0]) or node
        rewritten[original] = node
        return node

    def from_newest(layer: Node, window: Node) -> Node | None:
        places = origins(window, np.arange(window.size), starts)
        owners, owner = np.unique(np.searchsorted(edges, places, side="right") - 1, return_inverse=True)
        taps = [as_tap(graph, graph.nodes[index]) for index in owners]
        (x, *others), lags = {source for source, _ in taps}, np.array([lag for _, lag in taps])
        width, sums = layer.size, (lags.max() + 1) * layer.size
        if (
            others
            or lags.min()
            or sums * (x.size + CARRYING) >= window.size * (width + FETCHING)
            or sums == width
        ):
            return None
        columns = np.zeros(((lags.max() + 1) * x.size, width))
        np.add.at(columns, lags[owner] * x.size + places - edges[owners[owner]], layer["weight"].T)
        weight = columns.reshape(-1, x.size, width).transpose(0, 2, 1)
        b.layer = layer.layer
        terms = b.linear(rewritten[x], weight.reshape(sums, -1), np.pad(layer["bias"], (0, sums - width)))
        waiting = b.state(np.zeros(sums - width))
        later = [b.slice(terms, sums - width, sums)]
        if sums > 2 * width:
            later.insert(0, b.add(b.slice(terms, width, sums - width), b.slice(waiting, width, waiting.size)))
        b.update(waiting, b.concat(later))
        return b.add(b.slice(terms, 0, width), b.slice(waiting, 0, width))

    return graph.rewrite(rule, b.updates)
