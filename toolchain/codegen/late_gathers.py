"""Repeat and rearrange values as late as possible, so that each is computed and copied once.

Attention repeats every query for each key. No operation changes, so neither does a bit of the result.
"""

from dataclasses import replace

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.parameters import varies
from ndtc.passes.patterns import is_slice

REPEATS = 2  # fewer do not pay for storing a vector


def _before_repeating(node: Node) -> Node | None:
    """Element-wise work on gathers and constants, on their distinct elements only."""
    vectors = [x for x in node.inputs if x.size > 1]
    if not vectors or any(x.op not in (ops.GATHER, ops.CONST) or varies(x) for x in vectors):
        return None
    keys = [x["index"] if x.op is ops.GATHER else x["value"].view(np.int32) for x in vectors]
    order = sorted(range(len(keys)), key=lambda place: vectors[place].op is ops.CONST)
    _, first, inverse = np.unique(np.array(keys)[order], axis=1, return_index=True, return_inverse=True)
    if REPEATS * first.size > node.size:
        return None
    b = Builder(node.layer)

    def distinct(x: Node) -> Node:
        if x.size == 1:
            return x
        return b.const(x["value"][first], x.dtype) if x.op is ops.CONST else b.gather(x, first)

    return b.gather(replace(node, inputs=tuple(map(distinct, node.inputs)), size=first.size), inverse)


def _pieces(node: Node) -> tuple[list[Node], np.ndarray]:
    """Vectors that hold each of a view's values once and in their source's order, and where it finds them."""
    if node.op is ops.CONCAT:
        pieces, places = list[Node](), []
        for found, index in map(_pieces, node.inputs):
            places.append(index + sum(piece.size for piece in pieces))
            pieces += found
        return pieces, np.concatenate(places)
    if node.op is ops.GATHER and not is_slice(node):
        used, index = np.unique(node["index"], return_inverse=True)
        if used.size < node.inputs[0].size:
            return [Builder(node.layer).gather(node.inputs[0], used)], index
        pieces, order = _pieces(node.inputs[0])
        return pieces, order[index]
    return [node], np.arange(node.size)


def _after_joining(joined: Node) -> Node:
    pieces, index = _pieces(joined)
    if tuple(pieces) == joined.inputs:
        return joined
    b = Builder(joined.layer)
    return b.gather(replace(joined, inputs=tuple(pieces), size=sum(piece.size for piece in pieces)), index)


def gather_late(graph: Graph) -> Graph:
    def rule(node: Node, original: Node) -> Node | None:
        if node.op.elementwise:
            return _before_repeating(node)
        if node.op is ops.GATHER and node.inputs[0].op is ops.GATHER:
            return Builder(node.layer).gather(node.inputs[0], node["index"])
        if node.op is not ops.CONCAT:
            return None
        moved = _after_joining(node)
        shrinks = moved.op is ops.GATHER and REPEATS * moved.inputs[0].size <= node.size
        gathered_anyway = all(user.op is ops.GATHER and not is_slice(user) for user in graph.users[original])
        return moved if shrinks or (gathered_anyway and original not in graph.roots) else None

    return graph.rewrite(rule)
