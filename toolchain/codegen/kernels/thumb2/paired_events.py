"""Graded events with 8-bit weights, whose sums fit 24 bits.

A word holds two outputs' weights as a + b * 2**24, so one SMLAL adds an event to both. Each tile of outputs
stays in registers while it walks a list of (column's address, value) that ends with a value of zero.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ndtc.codegen.kernels.kernel import LISTED_CYCLES, LISTING_CYCLES, Call, Kernel, Listing, Site
from ndtc.codegen.kernels.routines import SAVED, Saved
from ndtc.codegen.kernels.thumb2.instructions import moved
from ndtc.codegen.library import Method

MOST_OUTPUTS = 512
EVENTS_A_TURN = 3
# The frame: the list, the biases and the results.
LIST, BIASES, RESULTS, FRAME = 0, 4, 8, 12


@dataclass(frozen=True)
class PairedEvents:
    inputs: int
    outputs: int

    @property
    def words(self) -> int:
        return math.ceil(self.outputs / 2)

    def _tile(self, first: int, saved: Saved) -> list[str]:
        words = min(len(saved) // 2, self.words - first)
        sums, weights = saved[: 2 * words], ("r3", "r12", "lr", "r1")[-words:]
        pairs = list(zip(sums[::2], sums[1::2], strict=True))
        event = ["ldr r1, [r0], #8", "ldr r2, [r0, #-4]"]
        event += [f"ldr {word}, [r1, #{4 * (first + index)}]" for index, word in enumerate(weights)]
        adding = [
            f"smlal {low}, {high}, {word}, r2" for (low, high), word in zip(pairs, weights, strict=True)
        ]
        lines = [
            f"ldrd r0, r1, [sp, #{LIST}]",
            moved("ldm", "r1", sums),
            f"str r1, [sp, #{BIASES}]",
            ".p2align 2",
            "1:",
        ]
        lines += [
            *[*event, "cbz r2, 2f", *adding] * (EVENTS_A_TURN - 1),
            *event,
            *adding,
            "cmp r2, #0",
            "bne 1b",
            "2:",
            f"ldr r1, [sp, #{RESULTS}]",
        ]
        for index, (low, high) in enumerate(pairs, first):
            # A negative lower sum borrowed 1 from the upper, and the carry gives it back.
            lines += [
                f"lsrs r2, {low}, #24",
                f"adc {high}, r2, {high}, lsl #8",
                f"sbfx {low}, {low}, #0, #24",
            ]
            lines.append(f"str {low}, [r1, #{8 * index}]")
            if 2 * index + 1 < self.outputs:
                lines.append(f"str {high}, [r1, #{8 * index + 4}]")
        return lines

    def body(self, saved: Saved) -> list[str]:
        tiles = (self._tile(first, saved) for first in range(0, self.words, len(saved) // 2))
        return ["stm sp, {r0, r1, r2}", *(line for tile in tiles for line in tile)]

    def cycles(self, density: float) -> float:
        tiles = math.ceil(self.words / (len(SAVED) // 2))
        events = density * self.inputs
        listing = self.inputs * LISTING_CYCLES + events * LISTED_CYCLES
        return 35 + listing + (events + 0.7) * (5 * tiles + 2 * self.words) + 9 * tiles + 7 * self.words

    def table(self, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The biases, 64 bits to a pair, and then the columns."""
        rows = np.pad(np.column_stack([bias, weight]).astype(np.int64), ((0, self.outputs % 2), (0, 0)))
        paired = (rows[::2] + (rows[1::2] << 24)).T
        return np.concatenate([paired[0].astype("<i8").view("<u4"), paired[1:].ravel().astype(np.uint32)])


def paired_event_kernels(site: Site) -> Iterator[Kernel]:
    if not site.narrow or site.outputs > MOST_OUTPUTS:
        return
    kernel = PairedEvents(site.inputs, site.outputs)
    table = partial(kernel.table, site.node["weight"], site.node["bias"])

    def write(call: Call) -> list[str]:
        parameters = ["const int32_t *events", "const uint32_t *biases", "int32_t *sums"]
        summary = f"A list of events to {site.outputs} sums, two to a multiplication"
        routine = call.routines.add(f"add_events_to_{site.outputs}", summary, parameters, kernel.body, FRAME)
        arguments = f"{call.x}, {call.table('columns', table())}, {call.results}"
        return [f"NDTC_AT_MOST_TESTS({site.inputs});", f"{routine}({arguments});"]

    flash = 4 * kernel.words * site.inputs + 4 * len(kernel.body(SAVED))
    listing = Listing(table, 2 * kernel.words, kernel.words)
    yield Kernel(Method.EVENTS, "int8 in pairs", kernel.cycles(site.node["density"]), flash, write, listing)
