"""Turn a product over a value's last steps, such as a Wiener filter, into a product of the newest alone.

Its results for later steps wait in a state. No window is then copied, and each event is found once.
"""

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.rates import rates
from ndtc.passes.find_delay_lines import origins, value_edges
from ndtc.passes.patterns import as_tap, is_one_patch

# In multiply-adds: carrying one sum to the next step, and bringing one delayed value to the product.
CARRYING, FETCHING = 8, 2
LARGEST_MATRIX = 1 << 22  # that a convolution's groups are spread out in


def _product(b: Builder, x: Node, weight: np.ndarray, bias: np.ndarray, groups: int) -> Node | None:
    """Its results are by lag and output, as `weight` is. Each group must read only its own part of `x`."""
    if groups == 1:
        return b.linear(x, weight.reshape(bias.size, -1), bias)
    lags, width, _ = weight.shape
    blocks = weight.reshape(lags, groups, width // groups, groups, -1)[:, range(groups), :, range(groups)]
    if np.count_nonzero(blocks) < np.count_nonzero(weight):
        return None
    by_group = np.arange(bias.size).reshape(lags, groups, -1).transpose(1, 0, 2).ravel()
    kernel = blocks.reshape(bias.size, -1, 1, 1)
    return b.gather(
        b.conv(x, kernel, bias[by_group], shape=(x.size, 1, 1), groups=groups), by_group.argsort()
    )


def multiply_before_delaying(graph: Graph) -> Graph:
    edges, starts = value_edges(graph)
    turns = rates(graph)
    b, rewritten = Builder(), dict[Node, Node]()

    def rule(node: Node, original: Node) -> Node:
        if (node.op is ops.LINEAR or is_one_patch(node)) and not turns.rests(original):
            node = from_newest(node, original.inputs[0]) or node
        rewritten[original] = node
        return node

    def from_newest(layer: Node, window: Node) -> Node | None:
        places = origins(window, np.arange(window.size), starts)
        owners, owner = np.unique(np.searchsorted(edges, places, side="right") - 1, return_inverse=True)
        taps = [as_tap(graph, graph.nodes[index]) for index in owners]
        (x, *others), lags = {source for source, _ in taps}, np.array([lag for _, lag in taps])
        width, sums = layer.size, (lags.max() + 1) * layer.size
        groups = layer.attrs.get("groups", 1)
        # A convolution's window is also reordered by channel, which costs as much again.
        fetching = 2 * FETCHING if groups > 1 else FETCHING
        saves = sums * (x.size / groups + CARRYING) < window.size * (width / groups + fetching)
        if others or lags.min() or sums == width or not saves:
            return None
        if groups > 1 and (x.size % groups or window.size * width > LARGEST_MATRIX):
            return None
        matrix = np.zeros((groups, width // groups, groups, window.size // groups))
        matrix[range(groups), :, range(groups)] = layer["weight"].reshape(groups, width // groups, -1)
        columns = np.zeros(((lags.max() + 1) * x.size, width))
        np.add.at(columns, lags[owner] * x.size + places - edges[owners[owner]], matrix.reshape(width, -1).T)
        weight = columns.reshape(-1, x.size, width).transpose(0, 2, 1)
        b.layer = layer.layer
        terms = _product(b, rewritten[x], weight, np.pad(layer["bias"], (0, sums - width)), groups)
        if not terms:
            return None
        waiting = b.state(np.zeros(sums - width))
        later = [b.slice(terms, sums - width, sums)]
        if sums > 2 * width:
            later.insert(0, b.add(b.slice(terms, width, sums - width), b.slice(waiting, width, waiting.size)))
        b.update(waiting, b.concat(later))
        return b.add(b.slice(terms, 0, width), b.slice(waiting, 0, width))

    return graph.rewrite(rule, b.updates)
