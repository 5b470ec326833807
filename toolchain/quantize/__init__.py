"""From a float graph to the cheapest quantized one that still agrees with it."""

from ndtc.graph import Graph, Node, ops
from ndtc.quantize.search import Quantized, described, quantize

__all__ = ["Quantized", "described", "quantize", "saturation_points"]


def saturation_points(quantized: Graph) -> dict[str, Node]:
    """For each product whose input can leave its range, the node that clamps it."""
    points = {}
    for node in quantized.nodes:
        if node.op.product and node.attrs.get("saturates"):
            source = node.inputs[0]
            while source.op not in (ops.TO_INT, ops.REQUANTIZE) and quantized.sources(source):
                source = quantized.sources(source)[0]
            points[node.layer] = source
    return points
