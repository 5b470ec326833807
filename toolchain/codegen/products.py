"""Choosing each product's kernel from its input's measured density and the core's costs."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ndtc.codegen.code_memory import CodeMemory
from ndtc.codegen.function import Function
from ndtc.codegen.kernels.convolutions import by_events, by_patches
from ndtc.codegen.kernels.kernel import Call, Kernel, Site, on_a_word
from ndtc.codegen.kernels.offers import offered
from ndtc.codegen.kernels.routines import Routines
from ndtc.codegen.operations import LIST
from ndtc.codegen.tables import ALWAYS
from ndtc.codegen.text import narrowest
from ndtc.graph import Graph, Node, ops
from ndtc.graph.bounds import Bounds, bounds
from ndtc.graph.parameters import varies
from ndtc.machine.core import Processor

# With at most this share of its weights left, a layer was pruned to save memory, and is stored so.
PRUNED = 0.2
FEWEST_PRUNED_WEIGHTS = 256


def _cheapest(site: Site, kernels: Iterable[Kernel]) -> Kernel:
    weight = site.node["weight"]
    may_prune = site.node.op is ops.LINEAR and weight.size >= FEWEST_PRUNED_WEIGHTS and not varies(site.node)
    if may_prune and np.count_nonzero(weight) <= PRUNED * weight.size + 1:
        kernels = (kernel for kernel in kernels if kernel.method.skips_zero_weights)
    return min(kernels, key=lambda kernel: kernel.cycles + site.byte_price * kernel.flash)


def _chosen(site: Site, may_list: bool) -> tuple[Kernel, Kernel]:
    """The best kernel on the site's core, and the best in plain C."""
    if site.node.op is ops.CONV:
        kernels = [by_events(site), *by_patches(site), *offered(site)]
    else:
        kernels = [kernel for kernel in offered(site) if may_list or not kernel.listing]
    return _cheapest(site, kernels), _cheapest(site, [each for each in kernels if each.condition == ALWAYS])


def with_lists(graph: Graph, core: Processor, code: CodeMemory) -> Graph:
    """Put a `list` node before each product whose kernel wants one. It fuses with the loop before it."""
    known = bounds(graph)

    def rule(node: Node, original: Node) -> Node | None:
        if node.op is not ops.LINEAR or node.dtype != "int32":
            return None
        (x,), reached = node.inputs, known[original.inputs[0]]
        kernels = _chosen(Site(node, narrowest(reached), reached, core, code), may_list=True)
        if not kernels[0].listing:
            return None
        attrs = {"listing": kernels[0].listing, "kernels": kernels}
        return replace(node, inputs=(Node(LIST, (x,), x.size, x.dtype, attrs, node.layer),))

    return graph.rewrite(rule)


def write_product(
    function: Function, node: Node, known: Bounds, core: Processor, code: CodeMemory, routines: Routines
) -> Kernel:
    """Write the stage's body, and say which kernel it uses on `core`."""
    (x,) = node.inputs
    site = Site(node, function.ctype(x), known[x], core, code)
    best, plain = x["kernels"] if x.op is LIST else _chosen(site, may_list=False)
    call = Call(function, routines, function.pointer(x), function.write(node), ALWAYS)
    if best is plain:
        function.body += plain.write(call)
    else:
        tuned = replace(call, condition=best.condition)
        function.body.append(f"#if {best.condition}")
        if best.reads_words and not function.starts_on_a_word(x):
            copying, name = on_a_word(function, site, call.x)
            function.body += copying
            tuned = replace(tuned, x=name)
        function.body += best.write(tuned)
        function.body += ["#else", *plain.write(replace(call, condition=f"!{best.condition}")), "#endif"]
    return replace(best, detail=f"{best.detail}, 64-bit sums") if site.shift else best
