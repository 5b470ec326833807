"""What an update may change: the values of the nodes that have a `room`, and the states' first values.

A node's room is the interval that it keeps to under any weights, so code may rely on it. Before quantizing,
it is empty, and only marks the node.
"""

import numpy as np

from ndtc.graph.ir import Graph, Node

# The attributes that hold what calibration or training found.
DATA = ("weight", "bias", "scale", "saturates", "initial")
LARGEST = 3.5e38  # no float32 is, so as the end of a room it promises nothing


def varies(node: Node) -> bool:
    return "room" in node.attrs


def is_updatable(graph: Graph) -> bool:
    return bool(graph.input.attrs.get("updatable"))


def skeleton(graph: Graph) -> list[tuple[object, ...]]:
    """For each node, all that an update leaves as it is, but for the layer's name."""
    number = {node: index for index, node in enumerate(graph.nodes)}

    def described(node: Node, name: str) -> object:
        value = node[name]
        if name in DATA or (name == "value" and varies(node)):
            return getattr(value, "shape", None)
        return value.tobytes() if isinstance(value, np.ndarray) else value

    return [
        (
            str(node.op),
            node.size,
            node.dtype,
            [number[source] for source in graph.sources(node)],
            {name: described(node, name) for name in sorted(node.attrs)},
        )
        for node in graph.nodes
    ]


def running_sums(graph: Graph) -> list[tuple[Node, Node]]:
    """The states that add up a product over a window, each with the delay line that holds the window."""
    products = (node for node in graph.nodes if node.attrs.get("incremental"))
    return [(graph.users[product][0].inputs[0], product.inputs[0].inputs[1]) for product in products]
