"""Bounds for linear filters with several coupled states, which intervals alone cannot give.

A stable filter's state is at most its input's bound times the area under its impulse response.
"""

import math

import numpy as np

from ndtc.graph import Graph, Node, ops
from ndtc.graph.bounds import Bounds, Interval, bounds
from ndtc.graph.interpreter import feedback_groups

MOST_STATES = 8
LONGEST_RESPONSE = 5000
DIED_AWAY = 1e-9


def _coefficients(group: list[Node], basis: list[Node]) -> dict[Node, np.ndarray] | None:
    """Each node as a weighted sum of `basis`, element by element, if the group is linear."""
    size = group[0].size
    forms = {node: np.tile(row, (size, 1)) for node, row in zip(basis, np.eye(len(basis)), strict=True)}
    for node in group:
        if node.size != size or node.op not in (ops.STATE, ops.ADD, ops.SUB, ops.MUL):
            return None
        if node.op is ops.MUL:
            if node.inputs[1].op is not ops.CONST:
                return None
            forms[node] = forms[node.inputs[0]] * node.inputs[1]["value"][:, None]
        elif node.op is not ops.STATE:
            forms[node] = forms[node.inputs[0]] + forms[node.inputs[1]] * (1 if node.op is ops.ADD else -1)
    return forms


def _filter_bounds(graph: Graph, group: list[Node], known: Bounds) -> dict[Node, Interval]:
    states = [node for node in group if node.op is ops.STATE]
    added = (source for node in group if node.op is not ops.MUL for source in node.inputs)
    inputs = list(dict.fromkeys(source for source in added if source not in group))
    reach = np.array([known[source].magnitude for source in inputs])
    if not 1 < len(states) <= MOST_STATES or not np.isfinite(reach).all():
        return {}
    if (forms := _coefficients(group, states + inputs)) is None:
        return {}
    step = np.stack([forms[graph.updates[state]] for state in states], axis=1)
    feedback, response = step[:, :, : len(states)], step[:, :, len(states) :] * reach
    initial = np.stack([state["initial"] for state in states], axis=1)
    if (area := _area(feedback, response, initial)) is None:
        return {}
    return {state: Interval(-end, end) for state, end in zip(states, area.max(axis=0).tolist(), strict=True)}


def _matrix_filter_bounds(graph: Graph, group: list[Node], known: Bounds) -> dict[Node, Interval]:
    """For a state that becomes a product of itself plus something else, as a Kalman filter's does."""
    members = {node.op: node for node in group}
    if len(group) != 3 or members.keys() != {ops.STATE, ops.LINEAR, ops.ADD}:
        return {}
    state, product, total = members[ops.STATE], members[ops.LINEAR], members[ops.ADD]
    added = [source for source in total.inputs if source not in group]
    if graph.updates[state] is not total or len(added) != 1 or not product.size == state.size <= MOST_STATES:
        return {}
    reach = known[added[0]].magnitude + np.abs(product["bias"]).astype(np.float64)
    if not np.isfinite(reach).all() or not np.isfinite(product["weight"]).all():
        return {}
    area = _area(product["weight"].astype(np.float64), np.diag(reach), state["initial"])
    return {} if area is None else {state: Interval(-float(area.max()), float(area.max()))}


def _area(feedback: np.ndarray, response: np.ndarray, initial: np.ndarray) -> np.ndarray | None:
    """A bound for each state, from its first response to each input; None if that does not die away."""
    if np.abs(np.linalg.eigvals(feedback)).max() > DIED_AWAY ** (1 / LONGEST_RESPONSE):
        return None
    response = np.concatenate([response, initial[..., None]], axis=-1)
    area = np.zeros(initial.shape)
    while np.abs(response).max() > DIED_AWAY * area.max():
        area += np.abs(response).sum(axis=-1)
        response = feedback @ response
    return 1.01 * area


def proved_bounds(graph: Graph, counts: bool, assumed: Bounds | None = None) -> Bounds:
    given = dict(assumed or {})
    known = bounds(graph, counts, given)
    for group in feedback_groups(graph):
        unbounded = any(math.isinf(known[node].magnitude) for node in group if node.op is ops.STATE)
        if unbounded and (
            found := _filter_bounds(graph, group, known) or _matrix_filter_bounds(graph, group, known)
        ):
            given.update(found)
            known = bounds(graph, counts, given)
    return known


def narrowed_bounds(graph: Graph, known: Bounds, assumed: Bounds) -> Bounds:
    """What `known` becomes, given the intervals of some nodes."""
    return proved_bounds(graph, math.isfinite(known[graph.input].high), assumed) if assumed else known
