"""What a legal graph is. A graph that passes can be run and turned into C without leaving any array."""

import math

import numpy as np

from ndtc.graph.bounds import INT32, Bounds, bounds, heaviest_runs, product_bounds, span
from ndtc.graph.ir import Graph, Node
from ndtc.graph.operations import table as ops
from ndtc.graph.operations.shapes import are_integers
from ndtc.support.errors import NdtcError

MAX_NODES = 50_000
MAX_TOTAL_VALUES = 1 << 27


def _legal(node: Node, graph: Graph) -> bool:
    op, sources = node.op, graph.sources(node)
    types, letters = "".join(value.dtype[0] for value in (*sources, node)), op.types.replace(">", "")
    return (
        ops.OPERATIONS.get(op) is op
        and node.dtype in ("float32", "int32")
        and are_integers([node.size], 1)
        and len(node.scale) <= 2
        and all(type(scale) is float and 0 < scale < math.inf for scale in node.scale)
        and (node in graph.updates) == op.memory
        and not (op.memory and node.inputs)
        and (op is not ops.INPUT or node is graph.input)
        and (not letters or types in (letters.replace("T", "f"), letters.replace("T", "i")))
        and node.attrs.keys() >= set(op.attributes)
        and op.legal(node, sources)
    )


def check(graph: Graph) -> None:
    """Raise NdtcError unless the graph is legal."""
    if len(graph.nodes) > MAX_NODES:
        raise NdtcError(f"the step has {len(graph.nodes):,} operations, and the limit is {MAX_NODES:,}")
    for node in graph.nodes:
        try:
            legal = _legal(node, graph)
        except KeyError, TypeError, ValueError, AttributeError, IndexError:
            legal = False
        if not legal:
            raise NdtcError(f"layer {node.layer!r} holds a malformed or oversized {node.op!r} operation")
    values = sum(node.size * node.attrs.get("steps", 1) for node in graph.nodes)
    if values > MAX_TOTAL_VALUES:
        raise NdtcError(f"the step holds {values:,} values, and the limit is {MAX_TOTAL_VALUES:,}")
    if graph.input.op is not ops.INPUT or graph.output.dtype != "float32":
        raise NdtcError("the step must lead from an input to a float output")


def _outgrows_its_room(node: Node, known: Bounds) -> bool:
    if not node.attrs.get("room") or (node.op.product and node.dtype == "float32"):
        return False
    if node.op.product:
        # Kernels add up as many weights within 16 bits as would fit if each were the largest.
        weight, largest = node["weight"], node["largest_weight"]
        run = 32767 // largest if weight.dtype == np.int16 else 1
        total = heaviest_runs(weight, weight[0].size).max()
        if heaviest_runs(weight, run).max() > run * largest or total > node["largest_total"]:
            return True
    reached = span(node["initial"]) if node.op is ops.STATE else node.op.bounds(node, known)
    return not reached.within(*node["room"])


def check_quantized(graph: Graph) -> None:
    """As `check`, and prove from the weights that no sum overflows and no look-up leaves its table."""
    check(graph)
    known = bounds(graph)
    for node in graph.nodes:
        fault = None
        if _outgrows_its_room(node, known):
            fault = "values beyond the room that its code has"
        elif node.op.float_only:
            fault = f"{node.op!r}, which firmware does not have"
        elif node.op is ops.LOOKUP:
            if not known[node.inputs[0]].within(node["first"], node["first"] + node["table"].size - 1):
                fault = "a look-up that could leave its table"
        elif node.op in (ops.LINEAR, ops.CONV) and node.dtype == "int32":
            x = known[node.inputs[0]]
            sums = product_bounds(node["weight"], node["bias"], x)
            if not x.within(-(2**15), 2**15 - 1) or sums.magnitude > INT32.high * 2 ** node["shift"]:
                fault = "a sum that could overflow"
        if fault:
            raise NdtcError(f"layer {node.layer!r} holds {fault}")
