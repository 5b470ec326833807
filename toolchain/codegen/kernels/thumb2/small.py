"""A product so small that a call would cost as much as its work. The compiler unrolls it in place."""

import math
from collections.abc import Iterator

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.routines import as_words
from ndtc.codegen.library import Method

MOST_WORDS = 32  # of biases and weights


def small_kernels(site: Site) -> Iterator[Kernel]:
    pairs = math.ceil(site.inputs / 2)
    words = site.outputs * (1 + pairs)
    if site.shift or words > MOST_WORDS:
        return

    def write(call: Call) -> list[str]:
        rows = [
            np.column_stack([as_words(bias), as_words(weight.astype(np.int16))])
            for weight, bias in site.weight_groups
        ]
        table = call.table("rows", np.concatenate(rows))
        return [f"ndtc_small_product({call.results}, {call.x}, {table}, {site.inputs}, {site.outputs});"]

    instructions = 2 * words + pairs + 2
    cycles = 1.2 * instructions * max(1, 3 * site.code.byte_cycles)
    yield Kernel(Method.DENSE, "int16", cycles, 4 * words + 3 * instructions, write, reads_words=True)
