"""Mark the constants that other weights may change, so that no later pass relies on their values."""

from dataclasses import replace

import numpy as np

from ndtc.graph import Graph, Node, ops
from ndtc.graph.parameters import varies
from ndtc.passes.patterns import is_constant


def _is_architecture(constant: Node, user: Node) -> bool:
    """A lone whole number, or the zeros and ones with which a model spells a choice or a complement."""
    value = constant["value"]
    if value.size == 1 and not (constant.attrs.get("per_unit") and user.size > 1):
        return bool(value[0] == np.rint(value[0]))
    if is_constant(constant, 0):
        return user.op in (ops.SELECT, ops.MAXIMUM, ops.MINIMUM, ops.CONCAT)
    is_complement = user.op is ops.SUB and user.inputs[0] is constant
    return is_constant(constant, 1) and (user.op is ops.SELECT or is_complement)


def mark_parameters(graph: Graph) -> Graph:
    def marked(source: Node, user: Node) -> Node:
        if source.op is not ops.CONST or _is_architecture(source, user):
            return source
        size = user.size if source.attrs.get("per_unit") else source.size
        return replace(source, size=size, attrs={"value": np.resize(source["value"], size), "room": ()})

    return graph.rewrite(
        lambda node, _: (
            replace(node, inputs=tuple(marked(x, node) for x in node.inputs)) if node.inputs else None
        )
    )


def separate_parameters(graph: Graph) -> Graph:
    """Give each reader its own, since two that are equal today may differ tomorrow."""

    def rule(node: Node, _: Node) -> Node | None:
        inputs = tuple(replace(x) if x.op is ops.CONST and varies(x) else x for x in node.inputs)
        return replace(node, inputs=inputs) if inputs else None

    return graph.rewrite(rule)
