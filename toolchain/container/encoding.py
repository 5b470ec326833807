"""A graph as JSON, with its arrays beside it under the hashes of their contents."""

import hashlib
import json
from collections.abc import Callable

import numpy as np

from ndtc.detector import Detector
from ndtc.graph import Graph, Node, Operation, ops
from ndtc.support.json_object import JsonObject


def _encode_value(value: object, arrays: dict[str, np.ndarray]) -> object:
    if not isinstance(value, np.ndarray):
        return value
    array = np.ascontiguousarray(value)
    key = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode() + array.tobytes()).hexdigest()[:24]
    arrays[key] = array
    return {"array": key}


def encode_graph(graph: Graph, arrays: dict[str, np.ndarray], with_scales: bool = True) -> JsonObject:
    number = {node: index for index, node in enumerate(graph.nodes)}
    nodes = [
        {
            "op": node.op,
            "inputs": [number[source] for source in node.inputs],
            "size": node.size,
            "dtype": node.dtype,
            "attrs": {name: _encode_value(value, arrays) for name, value in sorted(node.attrs.items())},
            "layer": node.layer,
            **({"scale": list(node.scale)} if with_scales and node.scale else {}),
        }
        for node in graph.nodes
    ]
    return {
        "nodes": nodes,
        "input": number[graph.input],
        "output": number[graph.output],
        "updates": [[number[memory], number[graph.updates[memory]]] for memory in graph.memories],
        "activations": [number[node] for node in graph.activations],
    }


def graph_digest(graph: Graph, detector: Detector | None = None) -> str:
    """Scales change no result, so they are no part of it."""
    encoded = encode_graph(graph, {}, with_scales=False) | (
        {"detector": detector.encoded()} if detector else {}
    )
    return hashlib.sha256(json.dumps(encoded).encode()).hexdigest()


def decode_graph(encoded: JsonObject, array: Callable[[str], np.ndarray]) -> Graph:
    def value_of(value: object) -> object:
        if isinstance(value, dict):
            return array(value["array"])
        return tuple(value) if isinstance(value, list) else value

    nodes: list[Node] = []
    for entry in encoded["nodes"]:
        inputs = tuple(nodes[index] for index in entry["inputs"])
        attrs = {name: value_of(value) for name, value in entry["attrs"].items()}
        layer, scale = str(entry["layer"]), tuple(entry.get("scale", ()))
        # The check that follows refuses an operation that the table lacks, and names its layer.
        op = ops.OPERATIONS.get(str(entry["op"])) or Operation(str(entry["op"]))
        nodes.append(Node(op, inputs, entry["size"], entry["dtype"], attrs, layer, scale))
    updates = {nodes[memory]: nodes[value] for memory, value in encoded["updates"]}
    activations = tuple(nodes[index] for index in encoded["activations"])
    return Graph(nodes[encoded["input"]], nodes[encoded["output"]], updates, activations)
