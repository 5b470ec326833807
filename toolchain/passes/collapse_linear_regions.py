"""Multiply out a stretch of products and sums, such as a Kalman filter's A x + K (z - C A x)."""

from collections import defaultdict
from functools import reduce

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.ir import ordered
from ndtc.passes.fold_linear_chains import HANDOVER, HANDOVER_PER_VALUE, SizeOf
from ndtc.passes.patterns import joined_names, with_constant

# Events can make a product cheaper than its size says, so only a large saving is sure to be one.
LEAST_SAVING = 2
MOST_COEFFICIENTS = 1 << 20


def _is_linear(node: Node) -> bool:
    if node.op in (ops.ADD, ops.SUB, ops.NEG) or with_constant(node, ops.MUL):
        return all(each.size == node.size or each.op is ops.CONST for each in node.inputs)
    return node.op is ops.LINEAR


def _regions(graph: Graph) -> dict[Node, list[Node]]:
    """By its last node, each stretch of which nothing else is read; last first."""
    kept, ends = {graph.output, *graph.updates.values()}, dict[Node, Node]()
    regions = defaultdict(list)
    for node in reversed(ordered(graph.nodes)):
        if _is_linear(node):
            readers = {ends.get(user) for user in graph.users[node]}
            end = readers.pop() if len(readers) == 1 and node not in kept else None
            ends[node] = end or node
            regions[ends[node]].append(node)
    return regions


def _cost(weights: int, outputs: int) -> int:
    return weights + HANDOVER + HANDOVER_PER_VALUE * outputs


def _pays(region: list[Node], size_of: SizeOf) -> bool:
    products, size = [node for node in region if node.op is ops.LINEAR], region[0].size
    sources = {each for node in region for each in node.inputs if each.op is not ops.CONST} - {*region}
    if (
        not 0 < len(sources) < len(products)
        or size * max(node.size for node in (*region, *sources)) > MOST_COEFFICIENTS
    ):
        return False
    apart = sum(_cost(size_of(node["weight"]), node.size) for node in products)
    apart += sum(node.size for node in region if node.op is not ops.LINEAR)
    return LEAST_SAVING * sum(_cost(source.size * size, size) for source in sources) < apart


def _coefficients(region: list[Node]) -> tuple[dict[Node, np.ndarray], np.ndarray]:
    """The matrix by which each node that the region reads enters its result, and the constant term."""
    size = region[0].size
    effects, bias = {region[0]: np.eye(size)}, np.zeros(size)
    for node in region:
        effect = effects.pop(node)
        if node.op is ops.LINEAR:
            parts, bias = [effect @ node["weight"]], bias + effect @ node["bias"]
        elif node.op is ops.MUL:
            parts = [effect * node.inputs[1]["value"]]
        else:
            parts = [-effect] if node.op is ops.NEG else [effect, effect if node.op is ops.ADD else -effect]
        for source, part in zip(node.inputs, parts, strict=False):
            if source.op is ops.CONST:
                bias = bias + (part * source["value"]).sum(axis=1)
            else:
                effects[source] = effects.get(source, 0) + part
    return effects, bias


def collapse_linear_regions(graph: Graph, size_of: SizeOf) -> Graph:
    regions = {end: region for end, region in _regions(graph).items() if _pays(region, size_of)}
    rewritten: dict[Node, Node] = {}

    def rule(node: Node, original: Node) -> Node | None:
        rewritten.update(zip(original.inputs, node.inputs, strict=True))
        if original not in regions:
            return None
        region = regions[original]
        effects, bias = _coefficients(region)
        if not all(np.isfinite(each).all() for each in (bias, *effects.values())):
            return None
        terms: list[Node] = []
        for source, weight in effects.items():
            after = (each for each in reversed(region) if each.op is ops.LINEAR and source in ordered([each]))
            b = Builder(joined_names(*after) or node.layer)
            terms.append(b.linear(rewritten[source], weight, None if terms else bias))
        return reduce(Builder(node.layer).add, terms)

    return graph.rewrite(rule) if regions else graph
