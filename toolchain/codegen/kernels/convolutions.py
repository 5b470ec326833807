"""A convolution: from each event outward, or as a dense product of the patch under each output pixel."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ndtc.codegen.kernels.kernel import Call, Kernel, Site, on_a_word
from ndtc.codegen.kernels.offers import offered
from ndtc.codegen.kernels.plain.products import invocation
from ndtc.codegen.library import Method
from ndtc.codegen.text import BYTES, C_TYPES, counted
from ndtc.graph import Node, ops
from ndtc.graph.bounds import hull
from ndtc.graph.operations import conv_output_shape
from ndtc.passes.patterns import is_one_patch

# Adding to a sum costs this much more than in a matrix product, as an event's sums lie a map apart.
SCATTERED = 1.3


def _axes(node: Node) -> list[str]:
    sizes = (node["shape"][1:], conv_output_shape(node.attrs)[1:], node["weight"].shape[2:])
    axes = zip(*sizes, node["stride"], node["padding"], node["dilation"], strict=False)
    return [
        f"static const ndtc_axis {name} = {{{', '.join(map(str, axis))}}};"
        for name, axis in zip(("rows", "columns"), axes, strict=True)
    ]


def by_events(site: Site) -> Kernel:
    node, groups, costs = site.node, site.node["groups"], site.core.costs[site.node.dtype]
    channels_out, channels_in, *kernel = node["weight"].shape
    weights = node["weight"].reshape(groups, channels_out // groups, -1).transpose(0, 2, 1)
    arguments = (groups, channels_in, channels_out // groups, "rows", "columns")
    macs = node["density"] * site.outputs * channels_in * math.prod(kernel)
    cycles = (site.inputs + site.outputs) * costs.test + macs * SCATTERED * max(costs.event, 1)
    cycles += site.events * costs.test * (3 + math.prod(kernel))

    def write(call: Call) -> list[str]:
        return _axes(node) + invocation(site, "NDTC_CONV", weights, arguments, call)

    return Kernel(Method.EVENTS, f"convolution, {weights.dtype.name}", cycles, weights.nbytes, write)


def _patch_site(site: Site) -> Site:
    """The product for one pixel of one group. Its weights and biases are those of every group."""
    node, weight = site.node, site.node["weight"]
    patch = Node(ops.INPUT, (), weight[0].size, node.dtype)
    attrs = {**node.attrs, "weight": weight.reshape(len(weight), -1), "density": 1.0}
    product = replace(node, op=ops.LINEAR, inputs=(patch,), size=len(weight) // node["groups"], attrs=attrs)
    x_type = "int16_t" if site.x_type == "uint8_t" and not is_one_patch(node) else site.x_type
    return Site(product, x_type, hull(*site.x_range, 0), site.core, site.code)


def _write_patches(site: Site, patch: Site, product: Kernel, call: Call) -> list[str]:
    node, groups = site.node, site.node["groups"]
    body = [
        call.function.local(patch.x_type, "patch", patch.inputs),
        call.function.local(C_TYPES[node.dtype], "totals", patch.outputs),
        f"NDTC_PATCH(patch, {call.x}, group, {node['weight'].shape[1]}, rows, y, columns, x)",
        *product.write(replace(call, x="patch", results="totals", groups=groups)),
        f"NDTC_PIXEL({call.results}, totals, group, {patch.outputs}, rows, y, columns, x)",
    ]
    for index, end in (("x", "columns.out"), ("y", "rows.out"), ("group", groups)):
        body = counted(end, body, index)
    return [*_axes(node), *body]


def _write_groups(site: Site, patch: Site, product: Kernel, call: Call) -> list[str]:
    groups, x = site.node["groups"], f"&({call.x})[group * {patch.inputs}]"
    results = f"(&{call.results}[group * {patch.outputs}])"
    copying, x = on_a_word(call.function, patch, x) if product.reads_words else ([], f"({x})")
    return counted(
        groups, [*copying, *product.write(replace(call, x=x, results=results, groups=groups))], "group"
    )


def by_patches(site: Site) -> Iterator[Kernel]:
    patch, costs = _patch_site(site), site.core.costs[site.node.dtype]
    pixels = site.outputs // patch.outputs
    whole = is_one_patch(site.node)
    copying = 0 if whole else (patch.inputs + patch.outputs) * costs.copy
    for product in (each for each in offered(patch) if each.method is Method.DENSE):
        yield replace(
            product,
            detail=f"convolution, {product.detail}",
            cycles=pixels * (product.cycles + copying),
            flash=product.flash + (0 if whole else patch.inputs * BYTES[patch.x_type]),  # of stack
            reads_words=False,  # each patch is made to start on one
            write=partial(_write_groups if whole else _write_patches, site, patch, product),
        )
