"""Spikes into a handful of outputs, whose sums stay in registers so that no list is needed.

Eight words of inputs that are 0 or 1 interleave into one mask, and its bits are walked by counting
leading zeros. If any count is above 1, the routine says so and another kernel takes the step.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.routines import SAVED, Saved, as_words
from ndtc.codegen.kernels.thumb2.dense import dense_kernels
from ndtc.codegen.kernels.thumb2.instructions import cycles_of, moved, word_load
from ndtc.codegen.library import Method
from ndtc.codegen.text import indented
from ndtc.graph.bounds import Interval, product_bounds

MOST_OUTPUTS, MOST_INPUTS = 6, 512
# r0 points to the input and r1 to a mask's columns.
MASK, TOP_BIT, ALL_BITS = "r2", "r12", "lr"


@dataclass(frozen=True)
class FewOutputs:
    inputs: int
    outputs: int
    packed: bool  # two sums to a register
    checks: bool  # for counts above 1
    saved: Saved = SAVED

    @property
    def words(self) -> int:
        return math.ceil(self.outputs / 2)

    @property
    def column_shift(self) -> int:
        return 2 + (self.words - 1).bit_length()

    @property
    def sums(self) -> tuple[str, ...]:
        return self.saved[-(self.words if self.packed else self.outputs) :]

    @property
    def free(self) -> tuple[str, ...]:
        return ("r3", *self.saved[: -len(self.sums)])

    def _mask(self, first: int) -> list[str]:
        count, lines = min(8, math.ceil(self.inputs / 4) - first), []
        registers = [MASK, *self.free[:-1]] if self.inputs % 4 == 3 else [MASK, *self.free]
        done = 0
        while done < count:
            batch = list(zip(range(done, count), registers[bool(done) :], strict=False))
            for index, word in batch:
                lines += word_load(word, "r0", 4 * (first + index), self.inputs, self.free[-1])
            for index, word in batch:
                if self.checks:
                    lines.append(f"orr {ALL_BITS}, {ALL_BITS}, {word}")
                if index:
                    lines.append(
                        f"{'orrs' if index == count - 1 else 'orr'} {MASK}, {MASK}, {word}, lsl #{index}"
                    )
            done += len(batch)
        return [*lines, f"cmp {MASK}, #0"] if count == 1 else lines

    def _spike(self) -> list[str]:
        place, bit = self.free[:2]
        # With no third register free, the second serves twice.
        words, sums = (*self.free, bit)[: self.words], self.sums
        lines = [
            f"clz {place}, {MASK}",
            f"lsr {bit}, {TOP_BIT}, {place}",
            f"add {place}, r1, {place}, lsl #{self.column_shift}",
        ]
        lines += [f"bics {MASK}, {MASK}, {bit}"]
        loads = [f"ldr {word}, [{place}, #{4 * index}]" for index, word in enumerate(words)]
        if self.packed:
            additions = [f"sadd16 {total}, {total}, {word}" for total, word in zip(sums, words, strict=True)]
        else:
            additions = [
                f"sxtah {total}, {total}, {words[index // 2]}{', ror #16' if index % 2 else ''}"
                for index, total in enumerate(sums)
            ]
        if len(set(words)) < len(words):
            return [*lines, loads[2], *additions[4:], *loads[1::-1], *additions[:4]]
        return [*lines, *loads[::-1], *additions]

    def body(self) -> list[str]:
        clearing = [f"mov {ALL_BITS}, #0"] if self.checks else []
        lines = [f"mov {TOP_BIT}, #0x80000000", *clearing, "str r2, [sp]"]
        lines += (
            [f"mov {total}, #0" for total in self.sums] if self.packed else [moved("ldm", "r1", self.sums)]
        )
        for first in range(0, math.ceil(self.inputs / 4), 8):
            if first:
                lines.append(f"add r1, r1, #{32 << self.column_shift}")
            lines += [
                *self._mask(first),
                "beq 2f",
                "1:",
                *self._spike(),
                "beq 2f",
                *self._spike(),
                "bne 1b",
                "2:",
            ]
        results = self.sums
        if self.packed:
            results = (*self.free, TOP_BIT)[: self.outputs]
            lines += [
                f"ldr {total}, [r1, #{(32 << self.column_shift) + 4 * index}]"
                for index, total in enumerate(results)
            ]
            lines += [
                f"sxtah {total}, {total}, {self.sums[index // 2]}{', ror #16' if index % 2 else ''}"
                for index, total in enumerate(results)
            ]
        lines += [
            "ldr r2, [sp]",
            *(f"str {total}, [r2, #{4 * index}]" for index, total in enumerate(results)),
        ]
        return [*lines, f"and r0, {ALL_BITS}, #0xFEFEFEFE"] if self.checks else lines

    def cycles(self, events: float) -> float:
        return (
            45
            + 3 * self.outputs
            + self.inputs / 32 * (cycles_of(self._mask(0)) + 4)
            + events * (cycles_of(self._spike()) + 2)
        )

    def table(self, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The columns in the order of the masks' bits, highest first, and the biases."""
        padding = ((0, -self.inputs % 32), (0, (1 << self.column_shift) // 2 - self.outputs))
        columns = as_words(np.pad(weight.T.astype(np.int16), padding))
        by_bit = columns.reshape(-1, 8, 4, columns.shape[1]).transpose(0, 2, 1, 3)[:, ::-1, ::-1].ravel()
        return np.concatenate([by_bit, as_words(bias)] if self.packed else [as_words(bias), by_bit])


def few_output_kernels(site: Site) -> Iterator[Kernel]:
    if site.shift or site.outputs > MOST_OUTPUTS or site.inputs > MOST_INPUTS:
        return
    fallback = min(dense_kernels(site), key=lambda kernel: kernel.flash)
    weight, checks = site.node["weight"], not site.x_range.within(0, 1)
    packed = site.outputs > 1 and product_bounds(weight, np.zeros(1), Interval(0, 1)).magnitude <= 32767
    kernel = FewOutputs(site.inputs, site.outputs, packed, checks)
    table = kernel.table(weight, site.node["bias"])

    def write(call: Call) -> list[str]:
        role, result = f"add_spikes_{site.inputs}x{site.outputs}", "uint32_t" if checks else "void"
        summary = f"{site.inputs} spikes to {site.outputs} sums."
        if checks:
            summary += " Returns zero unless a count is above 1."
        parameters = ["const uint8_t *x", "const uint32_t *columns", "int32_t *sums"]
        routine = call.routines.add(
            role, summary, parameters, lambda saved: replace(kernel, saved=saved).body(), 4, result
        )
        attempt = f"{routine}({call.x}, {call.table('columns', table)}, {call.results})"
        lines = [f"if ({attempt}) {{", *indented(fallback.write(call)), "}"] if checks else [f"{attempt};"]
        return ["NDTC_AT_MOST_TESTS(32);", *lines]

    failing = checks * (1 - math.exp(-site.events * (1 - site.node["ones"])))
    cycles = kernel.cycles(site.events) + failing * fallback.cycles
    flash = table.nbytes + 4 * len(kernel.body()) + checks * fallback.flash
    yield Kernel(Method.EVENTS, "spikes in registers, int16", cycles, flash, write, reads_words=True)
