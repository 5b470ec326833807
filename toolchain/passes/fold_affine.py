"""Fold constant factors, offsets and reorderings into the product beside them. Batch norms go this way."""

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.passes.patterns import is_slice, with_attributes, with_constant


def _reweighted(product: Node, weight: np.ndarray, bias: np.ndarray) -> Node:
    return with_attributes(product, weight=weight.astype(np.float32), bias=bias.astype(np.float32) + 0)


def _fold_before(linear: Node) -> Node | None:
    x, weight, bias = linear.inputs[0], linear["weight"].astype(np.float64), linear["bias"]
    b = Builder(linear.layer)
    if (scaled := with_constant(x, ops.MUL)) and scaled[0].size == x.size:
        return b.linear(scaled[0], weight * scaled[1], bias)
    if (moved := with_constant(x, ops.ADD)) and moved[0].size == x.size:
        return b.linear(moved[0], weight, bias + (weight * moved[1]).sum(axis=1))
    if x.op is ops.GATHER and not is_slice(x) and x.inputs[0].size <= 1.25 * x.size:
        columns = np.zeros((x.inputs[0].size, linear.size))
        np.add.at(columns, x["index"], weight.T)
        return b.linear(x.inputs[0], columns.T, bias)
    return None


def _fold_after(node: Node) -> Node | None:
    sides = with_constant(node, ops.MUL) or with_constant(node, ops.ADD)
    if not sides or not sides[0].op.product or sides[0].size != node.size:
        return None
    product, weight, bias = sides[0], sides[0]["weight"], sides[0]["bias"]
    by_row = np.broadcast_to(sides[1], node.size).reshape(len(weight), -1).astype(np.float64)
    if np.any(by_row != by_row[:, :1]) or not np.isfinite(by_row).all():
        return None
    if node.op is ops.ADD:
        return _reweighted(product, weight, bias + by_row[:, 0])
    return _reweighted(product, (weight.T * by_row[:, 0]).T, bias * by_row[:, 0])


def fold_affine(graph: Graph) -> Graph:
    def rule(node: Node, original: Node) -> Node | None:
        if node.op is ops.LINEAR:
            while folded := _fold_before(node):
                node = folded
            return node
        if node.inputs and graph.only_user(original.inputs[0]):
            return _fold_after(node)
        return None

    return graph.rewrite(rule)
