"""Turn a convolution with few output positions into a matrix product, which has the faster kernels."""

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.operations import conv_patches

# The matrix may hold this many weights, or twice as many as the convolution.
SMALL_MATRIX = 4096


def expand_small_convolutions(graph: Graph) -> Graph:
    def rule(node: Node, _: Node) -> Node | None:
        if node.op is not ops.CONV:
            return None
        (x,), weight = node.inputs, node["weight"]
        if node.size * x.size > max(SMALL_MATRIX, 2 * weight.size):
            return None
        patches = np.repeat(conv_patches(node.attrs), len(weight) // node["groups"], axis=0)
        # The extra column takes what falls on the padding.
        matrix = np.zeros((*patches.shape[:2], x.size + 1), np.float32)
        np.put_along_axis(matrix, patches, weight.reshape(len(weight), 1, -1), axis=2)
        bias = np.repeat(node["bias"], patches.shape[1])
        return Builder(node.layer).linear(x, matrix.reshape(node.size, -1)[:, :-1], bias)

    return graph.rewrite(rule)
