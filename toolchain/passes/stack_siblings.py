"""Stack the linear layers that read one vector, so that it is quantized and scanned once."""

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.rates import rates
from ndtc.passes.patterns import joined_names


def stack_siblings(graph: Graph) -> Graph:
    stacks: dict[Node, Node] = {}  # by the first of the siblings
    turns = rates(graph).of

    def rule(node: Node, original: Node) -> Node | None:
        if node.op is not ops.LINEAR:
            return None
        x = original.inputs[0]
        siblings = [
            user for user in graph.users[x] if user.op is ops.LINEAR and turns(user) == turns(original)
        ]
        if len(siblings) == 1:
            return None
        if siblings[0] not in stacks:
            weight, bias = (
                np.concatenate([layer[name] for layer in siblings]) for name in ("weight", "bias")
            )
            stacks[siblings[0]] = Builder(joined_names(*siblings)).linear(node.inputs[0], weight, bias)
        start = sum(layer.size for layer in siblings[: siblings.index(original)])
        return Builder(node.layer).slice(stacks[siblings[0]], start, start + node.size)

    return graph.rewrite(rule)
