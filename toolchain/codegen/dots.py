"""Products of two activations, as in attention: dot products that read their operands where they lie."""

import math
from dataclasses import replace

import numpy as np

from ndtc.codegen.function import Function
from ndtc.codegen.operations import DOTS
from ndtc.codegen.schedule import viewed
from ndtc.codegen.tables import indices
from ndtc.graph import Graph, Node, ops
from ndtc.graph.bounds import bounds

MOST_SUMS = 12  # that stay in registers


def _step(places: np.ndarray) -> int | None:
    """From each column to the next, if that is the same throughout."""
    steps = np.unique(np.diff(places))
    return None if steps.size > 1 else int(steps.sum())


def _runs(shared: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Rows of results that share their first operand, and whose second operands lie evenly, as they do."""
    order, counts = np.argsort(shared, kind="stable"), np.unique(shared, return_counts=True)[1]
    sharing = math.gcd(*counts.tolist())
    rows = order.reshape(-1, sharing)
    if _step(rows) is None or _step(other[rows]) is None:
        return order[:, None]
    # The last run may overlap the one before, and then computes some results again.
    length = math.ceil(sharing / math.ceil(sharing / MOST_SUMS))
    starts = np.minimum(np.arange(0, sharing, length), sharing - length)
    return rows[:, starts[:, None] + np.arange(length)].reshape(-1, length)


def with_dots(graph: Graph) -> Graph:
    known = bounds(graph)

    def rule(node: Node, original: Node) -> Node | None:
        if node.op is not ops.REDUCE or node["kind"] != "sum" or node.dtype != "float32":
            return None
        terms, length = node.inputs[0], node["shape"][1]
        if terms.op is not ops.MUL or not graph.only_user(original.inputs[0]):
            return None
        if any(x.size < terms.size for x in terms.inputs):
            return None
        operands = []
        for x in terms.inputs:
            index = x["index"] if x.op is ops.GATHER else np.arange(x.size)
            places = index.reshape(node["shape"]).transpose(0, 2, 1).reshape(-1, length)
            if (step := _step(places)) is None:
                return None
            operands.append((viewed(x), places[:, 0], step))
        choices = ((_runs(a[1], b[1]), a, b) for a, b in (operands, operands[::-1]))
        runs, (a, a_starts, a_step), (b, b_starts, b_step) = max(
            choices, key=lambda choice: choice[0].shape[1]
        )
        attrs = {
            "starts": np.column_stack([runs[:, 0], a_starts[runs[:, 0]], b_starts[runs[:, 0]]]),
            "sizes": (runs.shape[1], length),
            "steps": (_step(runs), _step(b_starts[runs]), a_step, b_step),
            "range": known[original],
        }
        return replace(node, op=DOTS, inputs=(a, b), attrs=attrs)

    return graph.rewrite(rule)


def write_dots(function: Function, node: Node) -> None:
    starts = function.tables.add(function.layer, "starts", indices(node["starts"]))
    numbers = map(str, (len(node["starts"]), *node["sizes"], *node["steps"]))
    arguments = [function.write(node), *map(function.read, node.inputs), starts, *numbers]
    function.body.append(f"NDTC_DOTS({', '.join(arguments)})")
