"""Gives flat nodes the axes that NIR's convolutions and pools need.

NIR can flatten but not unflatten. A convolution or pool whose input cannot have the right shape is
written as the matrix that it equals.
"""

from typing import NamedTuple

import numpy as np

from ndtc.graph import Graph, Node, ops
from ndtc.graph.operations import Array, conv_output_shape, conv_patches

Shape = tuple[int, ...]


class Pool(NamedTuple):
    source: Node
    kernel: Shape
    stride: Shape
    shape: Shape


class Shapes:
    """`convs` and `pools` are those that NIR can take as they are."""

    def __init__(self, graph: Graph) -> None:
        # Nodes joined by element-wise arithmetic share one shape.
        self._leaders: dict[Node, Node] = {}
        for node in graph.nodes:
            if node.op.elementwise or node in graph.updates:
                for source in graph.sources(node):
                    if source.op is not ops.CONST and self._leader(source) is not self._leader(node):
                        self._leaders[self._leader(source)] = self._leader(node)
        flat = {
            self._leader(node)
            for node in graph.nodes
            if node.op in (ops.LINEAR, ops.GATHER, ops.CONCAT) or node.size != self._leader(node).size
        }
        while misfit := self._assign(graph, flat):
            flat.add(misfit)

    def of(self, node: Node) -> Shape:
        return self._shapes.get(self._leader(node), (node.size,))

    def _leader(self, node: Node) -> Node:
        while node in self._leaders:
            node = self._leaders[node]
        return node

    def _assign(self, graph: Graph, flat: set[Node]) -> Node | None:
        """Shapes all but the `flat` groups, or gives one more group that must be flat."""
        self._shapes: dict[Node, Shape] = {}
        self.convs: set[Node] = set()
        self.pools: dict[Node, Pool] = {}

        def claim(node: Node, shape: Shape) -> bool:
            leader = self._leader(node)
            return leader not in flat and self._shapes.setdefault(leader, shape) == shape

        for node in graph.nodes:
            if node.op is ops.CONV and (ends := _conv_ends(node)):
                if claim(node.inputs[0], ends[0]) and claim(node, ends[1]):
                    self.convs.add(node)
            elif node.op is ops.REDUCE and (pool := self._pool(node)) and claim(node, pool.shape):
                self.pools[node] = pool
            native = node in self.convs or node in self.pools
            if node.op in (ops.CONV, ops.REDUCE) and not native and self._leader(node) not in flat:
                return self._leader(node)
        return None

    def _pool(self, node: Node) -> Pool | None:
        source, index = node.inputs[0], np.arange(node.inputs[0].size)
        if source.op is ops.GATHER:
            source, index = source.inputs[0], source["index"]
        image = self.of(source)
        if node["kind"] != "sum" or len(image) != 3:
            return None
        windows: Array = index.reshape(node["shape"]).transpose(0, 2, 1).reshape(node.size, -1)
        kernel = tuple(int(last) + 1 for last in np.unravel_index(windows[0, -1], image)[1:])
        corners = np.unravel_index(windows[:, 0], image)[1:]
        stride = tuple(
            int(np.gcd.reduce(axis)) or size for axis, size in zip(corners, image[1:], strict=True)
        )
        attrs = {"shape": image, "stride": stride, "padding": (0, 0, 0, 0), "dilation": (1, 1)}
        geometry = {**attrs, "groups": image[0], "weight": np.broadcast_to(0, (image[0], 1, *kernel))}
        if np.array_equal(conv_patches(geometry).ravel(), windows.ravel()):
            return Pool(source, kernel, stride, conv_output_shape(geometry))
        return None


def _conv_ends(node: Node) -> tuple[Shape, Shape] | None:
    """The shapes in and out, unless the `nir` package would work them out wrongly."""
    before, after = node["shape"], conv_output_shape(node.attrs)
    height, width = node["weight"].shape[2:]
    if node["padding"][:2] != node["padding"][2:]:
        return None
    if before[1] == after[1] == height == 1 and not node["padding"][0]:
        return before[::2], after[::2]
    return (before, after) if height == width else None
