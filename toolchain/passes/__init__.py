"""Rewrites of a graph that keep its meaning, up to float rounding, and make it cheaper."""

from dataclasses import replace

import numpy as np

from ndtc.graph import Graph
from ndtc.passes.collapse_linear_regions import collapse_linear_regions
from ndtc.passes.compute_before_storing import compute_before_storing
from ndtc.passes.expand_small_convolutions import expand_small_convolutions
from ndtc.passes.find_delay_lines import find_delay_lines
from ndtc.passes.find_sliding_sums import find_sliding_sums
from ndtc.passes.fold_affine import fold_affine
from ndtc.passes.fold_linear_chains import fold_linear_chains
from ndtc.passes.mark_parameters import mark_parameters
from ndtc.passes.merge_duplicates import merge_duplicates
from ndtc.passes.multiply_before_delaying import multiply_before_delaying
from ndtc.passes.name_products import name_products
from ndtc.passes.push_gathers import push_gathers
from ndtc.passes.remove_idle_units import remove_idle_units
from ndtc.passes.select_on_events import select_on_events
from ndtc.passes.simplify_arithmetic import simplify_arithmetic
from ndtc.passes.stack_siblings import stack_siblings
from ndtc.passes.unroll_reductions import unroll_reductions

MAX_ROUNDS = 20


def fold(graph: Graph, input_density: float) -> Graph:
    """The float graph as it will be quantized."""
    return finish(stack(simplify(graph, input_density)))


def simplify(graph: Graph, input_density: float, updatable: bool = False) -> Graph:
    """With `updatable`, other weights give the same graph."""
    graph = replace(graph, activations=())
    graph = simplify_arithmetic(mark_parameters(graph) if updatable else graph)
    graph = tidy(fold_affine(merge_duplicates(graph)))
    graph = find_delay_lines(graph)
    graph = tidy(graph)
    graph = find_sliding_sums(graph)
    graph = unroll_reductions(graph)
    graph = expand_small_convolutions(graph)
    graph = tidy(graph)
    graph = fold_affine(graph)
    size_of = np.size if updatable else np.count_nonzero
    graph = fold_linear_chains(graph, input_density, size_of)
    graph = collapse_linear_regions(graph, size_of)
    graph = graph if updatable else remove_idle_units(graph)
    graph = select_on_events(tidy(graph))
    graph = compute_before_storing(tidy(graph))
    return tidy(graph)


def stack(graph: Graph) -> Graph:
    """After this, the branches of an ensemble can no longer be told apart."""
    return name_products(tidy(stack_siblings(graph)))


def finish(graph: Graph) -> Graph:
    """After this, a layer on a window can no longer be retrained one step at a time."""
    return tidy(multiply_before_delaying(graph))


def tidy(graph: Graph) -> Graph:
    """The local clean-ups, until they find nothing more."""
    for _ in range(MAX_ROUNDS):
        before = graph.nodes
        graph = merge_duplicates(push_gathers(simplify_arithmetic(graph)))
        if graph.nodes == before:
            break
    return graph
