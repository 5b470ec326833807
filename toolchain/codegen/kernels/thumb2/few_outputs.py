"""Spikes into a handful of outputs, whose sums stay in registers so that no list is needed.

The bits of each block's mask are walked by counting leading zeros. If any count is above 1, the routine says
so and another kernel takes the step.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched, product

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.routines import SAVED, Saved, added, as_words
from ndtc.codegen.kernels.thumb2.dense import dense_kernels
from ndtc.codegen.kernels.thumb2.instructions import moved
from ndtc.codegen.kernels.thumb2.masks import BLOCK, MASK, block_mask, walk_bound
from ndtc.codegen.kernels.thumb2.pace import CALL_BYTES, Code, Pace, Repeat, code_bytes, flat
from ndtc.codegen.library import Method
from ndtc.codegen.text import indented
from ndtc.graph.bounds import Interval, product_bounds

MOST_SUMS, MOST_UNROLLED_BLOCKS = 6, 8
# r0 points to a block of inputs, and r1 walks its columns.
COLUMNS, COLUMN_BYTES = "r12", "lr"
# The frame: the results, and where the loop over blocks ends.
RESULTS, END, FRAME = 0, 4, 8


@dataclass(frozen=True)
class FewOutputs:
    inputs: int
    outputs: int
    packed: bool  # two sums to a register, as a + b * 2**16
    checks: bool  # for counts above 1
    density: float
    looped: bool = True
    turn: int = 1  # spikes
    saved: Saved = SAVED

    @property
    def words(self) -> int:
        return math.ceil(self.outputs / 2)

    @property
    def sums(self) -> Saved:
        return self.saved[-(self.words if self.packed else self.outputs) :]

    @property
    def free(self) -> Saved:
        return ("r3", *self.saved[: -len(self.sums)])[:5]

    def _spike(self) -> list[str]:
        lines = [f"clz r3, {MASK}", f"mla r1, r3, {COLUMN_BYTES}, r1", f"lsls {MASK}, r3"]
        for batch in batched(range(self.words), len(self.free), strict=False):
            lines.append(moved("ldm", "r1", self.free[: len(batch)]))
            for index, word in zip(batch, self.free, strict=False):
                totals = zip(self.sums[2 * index :], (word, f"{word}, ror #16"), strict=False)
                halves = [f"sxtah {total}, {total}, {half}" for total, half in totals]
                lines += [f"add {self.sums[index]}, {word}"] if self.packed else halves
        return [*lines, f"lsls {MASK}, #1"]

    def _block(self, first: int, count: int) -> Code:
        turn = ["1:", *[*self._spike(), "beq 2f"] * (self.turn - 1), *self._spike(), "bne 1b"]
        onward = added(COLUMNS, COLUMNS, 4 * self.words * BLOCK)
        walk = Repeat(count * self.density / self.turn, turn)
        return [
            *block_mask(first, count, self.free, "9f" if self.checks else ""),
            f"mov r1, {COLUMNS}",
            *onward,
            f"cbz {MASK}, 2f",
            walk,
            "2:",
        ]

    def _results(self) -> list[str]:
        """The biases follow the last block's columns."""
        lines = [f"ldr r2, [sp, #{RESULTS}]"]
        if not self.packed:
            return [*lines, moved("stm", "r2", self.sums)]
        for total, outputs in zip(self.sums, batched(range(self.outputs), 2, strict=False), strict=True):
            lines += [f"ldr r{row % 2}, [{COLUMNS}, #{4 * row}]" for row in outputs]
            lines.append(f"sxtah r0, r0, {total}")
            if len(outputs) > 1:
                # A negative lower sum borrowed 1 from the upper, and the carry gives it back.
                lines += [f"asrs {total}, {total}, #16", f"adc r1, r1, {total}"]
            lines += [f"str r{row % 2}, [r2, #{4 * row}]" for row in outputs]
        return lines

    def code(self) -> Code:
        blocks = self.inputs // BLOCK if self.looped and self.inputs >= 2 * BLOCK else 0
        code: list[str | Repeat] = [f"str r2, [sp, #{RESULTS}]", f"mov {COLUMN_BYTES}, #{4 * self.words}"]
        code += (
            [f"mov {total}, #0" for total in self.sums] if self.packed else [moved("ldm", "r1", self.sums)]
        )
        code.append(f"mov {COLUMNS}, r1")
        if blocks:
            onward = [f"adds r0, #{BLOCK}", f"ldr r3, [sp, #{END}]", "cmp r0, r3", "bne 3b"]
            code += [*added("r3", "r0", BLOCK * blocks), f"str r3, [sp, #{END}]"]
            code.append(Repeat(blocks, ["3:", *self._block(0, BLOCK), *onward]))
        left = self.inputs - BLOCK * blocks
        code += [
            part for first in range(0, left, BLOCK) for part in self._block(first, min(BLOCK, left - first))
        ]
        return [*code, *self._results(), *(["movs r1, #0", "9:", "mov r0, r1"] if self.checks else [])]

    def table(self, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The columns in the order of the masks' bits, highest first, and the biases."""
        columns = np.pad(weight.T.astype(np.int32), ((0, -self.inputs % BLOCK), (0, self.outputs % 2)))
        pairs = columns[:, ::2] + (columns[:, 1::2] << 16) if self.packed else columns.astype(np.int16)
        by_bit = as_words(pairs).reshape(-1, 8, 4, self.words).transpose(0, 2, 1, 3)[:, ::-1, ::-1].ravel()
        return np.concatenate([by_bit, as_words(bias)] if self.packed else [as_words(bias), by_bit])


def few_output_kernels(site: Site) -> Iterator[Kernel]:
    if site.shift or site.outputs > 2 * MOST_SUMS or len(site.weight_groups) > 1:
        return
    weight, checks, pace = site.node["weight"], not site.x_range.within(0, 1), Pace.of(site)
    packed = (
        site.outputs > 1 and product_bounds(site.heaviest, np.zeros(1), Interval(0, 1)).magnitude <= 32767
    )
    if site.outputs > MOST_SUMS and not packed:
        return
    plain = FewOutputs(site.inputs, site.outputs, packed, checks, site.node["density"])
    forms = product({True, site.inputs > BLOCK * MOST_UNROLLED_BLOCKS}, (1, 2))
    kernel = pace.best((replace(plain, looped=looped, turn=turn) for looped, turn in forms), FewOutputs.code)
    table, code = kernel.table(weight, site.node["bias"]), kernel.code()
    failing = checks * (1 - math.exp(-site.events * (1 - site.node["ones"])))
    fallback = min(dense_kernels(site), key=lambda each: failing * each.cycles + site.byte_price * each.flash)

    def write(call: Call) -> list[str]:
        role, result = f"add_spikes_{site.inputs}x{site.outputs}", "uint32_t" if checks else "void"
        summary = f"{site.inputs} spikes to {site.outputs} sums."
        if checks:
            summary += " Returns zero unless a count is above 1."
        parameters = ["const uint8_t *x", "const uint32_t *columns", "int32_t *sums"]
        routine = call.routines.add(
            role, summary, parameters, lambda saved: flat(replace(kernel, saved=saved).code()), FRAME, result
        )
        attempt = f"{routine}({call.x}, {call.table('columns', table)}, {call.results})"
        lines = [f"if ({attempt}) {{", *indented(fallback.write(call)), "}"] if checks else [f"{attempt};"]
        return [walk_bound(site.inputs), *lines]

    cycles = pace.cycles(code) + failing * fallback.cycles
    flash = table.nbytes + CALL_BYTES + code_bytes(code) + checks * fallback.flash
    yield Kernel(Method.EVENTS, "spikes in registers, int16", cycles, flash, write, reads_words=True)
