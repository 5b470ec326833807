"""Calls of the kernels in `ndtc_kernels.h`, which any C compiler can build."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.library import Method
from ndtc.codegen.tables import indices
from ndtc.codegen.text import C_TYPES
from ndtc.graph.parameters import varies

# The compiler unrolls a product this small, with its weights as immediates.
UNROLLED_WEIGHTS, UNROLLED_GAIN = 32, 0.6


def _by_4(site: Site, rows: np.ndarray) -> np.ndarray:
    """Each group's rows, padded to whole blocks of four."""
    groups = rows.reshape(len(site.weight_groups), site.outputs, -1)
    return np.pad(groups, ((0, 0), (0, -site.outputs % 4), (0, 0)))


def invocation(
    site: Site, macro: str, weights: np.ndarray, arguments: Sequence[object], call: Call
) -> list[str]:
    sum_type = "int64_t" if site.shift else C_TYPES[site.node.dtype]
    bias = _by_4(site, site.node["bias"]) if macro == "NDTC_DENSE_BY_4" else site.node["bias"]
    tables = call.table("weights", weights), call.table("bias", bias)
    sums = "sums" if site.shift else call.results
    line = f"{macro}({', '.join(map(str, (sum_type, sums, call.x, *tables, *arguments)))})"
    if not site.shift:
        return [line]
    narrowing = f"NDTC_NARROW({call.results}, sums, {site.outputs}, {site.shift})"
    return [call.function.local("int64_t", "sums", site.outputs), line, narrowing]


def _pruned(site: Site, macro: str, lines: np.ndarray, sizes: Sequence[int], call: Call) -> list[str]:
    """`lines` has a row for each list of weights that the kernel walks."""
    line, where = np.nonzero(lines)
    lengths = np.count_nonzero(lines, axis=1)
    starts = call.table("starts", indices(np.r_[0, np.cumsum(lengths)]))
    arguments = (*sizes, starts, call.table("where", indices(where)))
    return [f"NDTC_AT_MOST({lengths.max()});", *invocation(site, macro, lines[line, where], arguments, call)]


def _dense(site: Site) -> Kernel:
    weight, costs, macs = site.node["weight"], site.core.costs[site.node.dtype], site.inputs * site.outputs
    cycles = macs * costs.dense + site.outputs * costs.row
    cycles *= UNROLLED_GAIN if weight.size <= UNROLLED_WEIGHTS else 1
    write = partial(invocation, site, "NDTC_DENSE", weight, (site.inputs, site.outputs))
    return Kernel(Method.DENSE, weight.dtype.name, cycles, weight.nbytes, write)


def plain_kernels(site: Site) -> Iterator[Kernel]:
    weight, costs = site.node["weight"], site.core.costs[site.node.dtype]
    sizes, kind, kept = (site.inputs, site.outputs), weight.dtype.name, np.count_nonzero(weight)
    pruned_bytes = kept * (weight.itemsize + 2) + 2 * site.inputs
    walk = site.inputs * costs.test + site.outputs * costs.event + site.events * costs.column

    yield _dense(site)

    if weight.dtype == np.float32 and site.inputs * site.outputs > UNROLLED_WEIGHTS:
        blocks = _by_4(site, weight).reshape(-1, 4, site.inputs)
        write = partial(invocation, site, "NDTC_DENSE_BY_4", blocks.transpose(0, 2, 1), sizes)
        cycles = blocks.size / len(site.weight_groups) * costs.by_4 + site.outputs * costs.row
        yield Kernel(Method.DENSE, kind, cycles, blocks.nbytes, write)

    cycles = walk + site.events * site.outputs * costs.event
    write = partial(invocation, site, "NDTC_EVENTS", weight.T, sizes)
    yield Kernel(Method.EVENTS, kind, cycles, weight.nbytes, write)

    if varies(site.node):
        return  # other weights have their zeros elsewhere

    cycles = kept * costs.pruned_dense + site.outputs * (costs.row + costs.column)
    write = partial(_pruned, site, "NDTC_PRUNED_DENSE", weight, sizes[1:])
    yield Kernel(Method.PRUNED_DENSE, kind, cycles, pruned_bytes, write)

    cycles = walk + site.events * (kept / site.inputs * costs.pruned_event + costs.column)
    write = partial(_pruned, site, "NDTC_PRUNED_EVENTS", weight.T, sizes)
    yield Kernel(Method.PRUNED_EVENTS, kind, cycles, pruned_bytes, write)
