"""Remove hidden units that cannot matter: those that nothing reads, and those that no input moves."""

from collections.abc import Callable

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops

# Weight decay leaves unused weights tiny but not zero. This far below the largest, 16 bits lose them anyway.
NEGLIGIBLE = 2.0**-16


def hidden_layer(graph: Graph, reader: Node) -> list[Node] | None:
    """For a linear layer that alone reads another through element-wise steps: that layer, then the steps."""
    if reader.op is not ops.LINEAR:
        return None
    chain = [reader.inputs[0]]
    while graph.only_user(chain[0]):
        if chain[0].op is ops.LINEAR:
            return chain
        varying = {source for source in chain[0].inputs if source.op is not ops.CONST}
        if not chain[0].op.elementwise or [source.size for source in varying] != [chain[0].size]:
            break
        chain.insert(0, varying.pop())
    return None


def with_units(chain: list[Node], keep: np.ndarray, source: Node | None = None) -> Node:
    """The end of a hidden layer's chain, for some of its units, and optionally on another input."""
    layer = chain[0]
    x = Builder(layer.layer).linear(source or layer.inputs[0], layer["weight"][keep], layer["bias"][keep])
    for step in chain[1:]:
        b = Builder(step.layer)
        constants = (operand if operand.size == 1 else b.gather(operand, keep) for operand in step.inputs)
        operands = (
            kept if old.op is ops.CONST else x for old, kept in zip(step.inputs, constants, strict=True)
        )
        x = b.apply(step.op, *operands)
    return x


def rewrite_hidden_layers(graph: Graph, rule: Callable[[Node, list[Node], Node], Node | None]) -> Graph:
    """Apply `rule(reader, chain, original reader)` to each hidden layer, first to last."""

    def each(node: Node, original: Node) -> Node | None:
        old_chain = hidden_layer(graph, original)
        if not old_chain:
            return None
        chain = [node.inputs[0]]
        while len(chain) < len(old_chain):
            chain.insert(0, next(source for source in chain[0].inputs if source.op is not ops.CONST))
        return rule(node, chain, original)

    return graph.rewrite(each)


def remove_idle_units(graph: Graph) -> Graph:
    def rule(reader: Node, chain: list[Node], _: Node) -> Node | None:
        layer, weight = chain[0], reader["weight"]
        reach = np.abs(layer["weight"]).max(axis=1).astype(np.float64)
        if not all(step.op.gentle for step in chain[1:]):
            reach = np.sign(reach)
        influence = np.abs(weight) * reach
        keep = np.flatnonzero((influence > NEGLIGIBLE * influence.max(axis=1, keepdims=True)).any(axis=0))
        if keep.size in (0, layer.size):
            return None
        idle = np.setdiff1d(np.arange(layer.size), keep)
        at_rest = with_units(chain, idle, Builder().const(np.zeros(layer.inputs[0].size)))["value"]
        bias = reader["bias"] + weight[:, idle].astype(np.float64) @ at_rest
        return Builder(reader.layer).linear(with_units(chain, keep), weight[:, keep], bias)

    return rewrite_hidden_layers(graph, rule)
