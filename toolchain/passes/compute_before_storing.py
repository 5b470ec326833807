"""Store `f(value)` in place of `value` where the next step only ever reads `f(state)`.

A neuron that is reset a step late is then compared with its threshold once, and events that feed
back are stored as the small integers that the product takes.
"""

from dataclasses import replace

from ndtc.graph import Builder, Graph, Node, ops


def sole_function(graph: Graph, x: Node) -> list[Node]:
    """`x` and what follows element-wise from it and constants, if only the last is read elsewhere."""
    members = {x: None}
    for node in graph.nodes:
        # What is stored outlives an update, so it cannot be in units that belong to the weights.
        varying = [each for each in node.inputs if each.op is not ops.CONST or each.attrs.get("rescales")]
        if node.op.elementwise and node.size == x.size and varying and all(v in members for v in varying):
            members[node] = None
    function, inside = list(members), set(members)
    read_outside = [n for n in function if n is graph.output or not inside.issuperset(graph.users[n])]
    return function if len(function) > 1 and read_outside == function[-1:] else []


def applied(function: list[Node], argument: Node) -> Node:
    values = {function[0]: argument}
    for node in function[1:]:
        operands = [values.get(source, source) for source in node.inputs]
        value = Builder(node.layer).node(node.op, operands, argument.size, node.dtype, **node.attrs)
        values[node] = replace(value, scale=node.scale)
    return values[function[-1]]


def _moved(graph: Graph, state: Node) -> Graph:
    if not (function := sole_function(graph, state)):
        return graph
    b = Builder(state.layer)
    stored = b.state(applied(function, b.const(state["initial"], state.dtype))["value"], function[-1].dtype)
    stored = replace(stored, scale=function[-1].scale)
    updates = {**graph.updates, stored: applied(function, graph.updates[state])}
    # Both states stay alive until the rewrite has run, as the new update may read the old function.
    both = replace(graph, updates=updates, activations=(stored,))
    return replace(both.rewrite(lambda _, old: stored if old is function[-1] else None), activations=())


def compute_before_storing(graph: Graph) -> Graph:
    for state in graph.memories:
        if state.op is ops.STATE:
            graph = _moved(graph, state)
    return graph
