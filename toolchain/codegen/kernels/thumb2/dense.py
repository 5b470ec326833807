"""The dense kernel: a tile of rows at a time, two inputs to each SMLAD, and weights stored in order of use.

Loads that follow each other take one cycle each, so each pair of inputs loads as many words at once as
there are free registers. With 8-bit weights a halfword holds two rows, as 256 * a + b: one SMLAD
takes it whole, another takes b alone, and a's sum is their difference.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.routines import SAVED, Saved, added, as_words
from ndtc.codegen.kernels.thumb2.instructions import cycles_of, moved
from ndtc.codegen.library import Method

LONGEST_UNROLLING = 64  # pairs of inputs
LOOP_PAIRS = (16, 4)
MOST_COPIED_INPUTS = 1024
TILE_CYCLES, CALL_CYCLES = 34, 32
# The frame: where the next results go, where the last full tile's end, the input, and then any copy of it.
RESULTS, END, INPUT, COPY = 0, 4, 8, 12


@dataclass(frozen=True)
class Dense:
    inputs: int
    outputs: int
    byte_inputs: bool
    paired: bool  # two rows to a halfword
    shift: int
    unrolled: int  # pairs of inputs in one turn of the inner loop
    through_sp: bool  # reading a copy of the input through sp frees a register

    @property
    def pairs(self) -> int:
        return math.ceil(self.inputs / 2)

    @property
    def looped(self) -> bool:
        return self.unrolled < self.pairs

    @property
    def tile_rows(self) -> int:
        return (8 if self.through_sp else 6) // (2 if self.shift else 1)

    @property
    def copies(self) -> bool:
        return self.through_sp or self.byte_inputs

    def _registers(self, rows: int, saved: Saved) -> tuple[tuple[str, ...], list[str]]:
        """The sums, and what is left for weights. r0 walks those, r1 holds two inputs and r2 walks them."""
        sums = (*saved, "r12")[: 2 * rows if self.shift else rows + (self.paired and rows % 2)]
        pointers = [] if self.through_sp else ["r2", "lr"] if self.looped else ["r2"]
        return sums, [r for r in ("r2", "r3", *saved, "r12", "lr") if r not in (*sums, *pointers)]

    def _words(self, rows: int) -> int:
        return math.ceil(rows / 2) if self.paired else rows

    def _multiplied(self, sums: tuple[str, ...], word: int, weights: str) -> list[str]:
        if self.shift:
            return [f"smlald {sums[2 * word]}, {sums[2 * word + 1]}, {weights}, r1"]
        if not self.paired:
            return [f"smlad {sums[word]}, {weights}, r1, {sums[word]}"]
        both, low = sums[2 * word : 2 * word + 2]
        return [
            f"smlad {both}, {weights}, r1, {both}",
            f"sxtb16 {weights}, {weights}",
            f"smlad {low}, {weights}, r1, {low}",
        ]

    def _run(self, rows: int, count: int, saved: Saved, ends_input: bool = False) -> list[str]:
        """Multiply `count` pairs of inputs, and move r0 past their weights."""
        (sums, free), words, lines = self._registers(rows, saved), self._words(rows), []
        for pair in range(count):
            half = ends_input and pair == count - 1 and self.inputs % 2 and not self.copies
            place = f"sp, #{COPY + 4 * pair}" if self.through_sp else f"r2, #{4 * pair}"
            lines.append(f"{'ldrh' if half else 'ldr'}.w r1, [{place}]")
            for first in range(0, words, len(free)):
                batch = list(zip(range(first, words), free, strict=False))
                lines += [f"ldr.w {register}, [r0, #{4 * (pair * words + word)}]" for word, register in batch]
                lines += [line for word, register in batch for line in self._multiplied(sums, word, register)]
        return lines + added("r0", "r0", 4 * count * words)

    def _tile(self, rows: int, saved: Saved) -> list[str]:
        sums, _ = self._registers(rows, saved)
        lines = [moved("ldm", "r0", sums)]
        if not self.through_sp:
            lines.append(f"add r2, sp, #{COPY}" if self.copies else f"ldr r2, [sp, #{INPUT}]")
        # A last, lone input is read as a halfword, outside the loop.
        turns = (self.inputs // 2) // self.unrolled if self.looped else 0
        if turns:
            turn = [*self._run(rows, self.unrolled, saved), *added("r2", "r2", 4 * self.unrolled)]
            lines += [
                *added("lr", "r2", 4 * self.unrolled * turns),
                ".p2align 2",
                "2:",
                *turn,
                "cmp r2, lr",
                "bne 2b",
            ]
        lines += self._run(rows, self.pairs - turns * self.unrolled, saved, ends_input=True)
        if self.paired:
            for both, low in zip(sums[::2], sums[1::2], strict=True):
                lines += [f"sub {both}, {both}, {low}", f"asr {both}, {both}, #8"]
        if self.shift:
            for low, high in zip(sums[::2], sums[1::2], strict=True):
                lines += [
                    f"lsr {low}, {low}, #{self.shift}",
                    f"orr {low}, {low}, {high}, lsl #{32 - self.shift}",
                ]
        return [
            *lines,
            f"ldrd r2, r3, [sp, #{RESULTS}]",
            moved("stm", "r2", sums[::2] if self.shift else sums[:rows]),
        ]

    def _copy(self, saved: Saved) -> list[str]:
        """Bytes widen to halfwords, in the order 0, 2, 1, 3 within each whole word."""
        width = 1 if self.byte_inputs else 2
        words, lines = self.inputs * width // 4, []
        for first in range(0, words, len(saved)):
            batch = list(zip(range(first, words), saved, strict=False))
            lines += [f"ldr {register}, [r1, #{4 * word}]" for word, register in batch]
            for word, register in batch:
                if self.byte_inputs:
                    lines += [f"uxtb16 r3, {register}", f"uxtb16 {register}, {register}, ror #8"]
                    lines += [
                        f"str r3, [sp, #{COPY + 8 * word}]",
                        f"str {register}, [sp, #{COPY + 8 * word + 4}]",
                    ]
                else:
                    lines.append(f"str {register}, [sp, #{COPY + 4 * word}]")
        for index in range(4 * words // width, self.inputs):
            lines.append(f"ldr{'b' if self.byte_inputs else 'h'} r3, [r1, #{index * width}]")
            lines.append(f"str{'h' if index % 2 else ''} r3, [sp, #{COPY + 2 * index}]")
        return lines

    def body(self, saved: Saved) -> list[str]:
        tiles, rest = divmod(self.outputs, self.tile_rows)
        lines = [*added("r3", "r2", 4 * tiles * self.tile_rows), f"strd r2, r3, [sp, #{RESULTS}]"]
        lines += self._copy(saved) if self.copies else [f"str r1, [sp, #{INPUT}]"]
        if tiles:
            lines += [".p2align 2", "1:", *self._tile(self.tile_rows, saved), f"str r2, [sp, #{RESULTS}]"]
            if tiles > 1:
                lines += ["cmp r2, r3", "bne 1b"]
        return lines + (self._tile(rest, saved) if rest else [])

    def cost(self) -> tuple[float, float]:
        """Cycles, and bytes of code."""
        tiles, rest = divmod(self.outputs, self.tile_rows)
        cycles, code = CALL_CYCLES + self.copies * self.inputs * 1.2, 60.0 + self.copies * self.inputs * 4
        for rows, count in ((self.tile_rows, tiles), (rest, bool(rest))):
            if count:
                pair = self._run(rows, 1, SAVED)[:-1]
                turning = self.looped * 6 / self.unrolled
                cycles += count * (self.pairs * (cycles_of(pair) + turning) + TILE_CYCLES)
                code += 4 * len(pair) * (self.unrolled + self.pairs % self.unrolled) + 60
        return cycles, code

    def packed(self, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """For each tile: its biases, then for each pair of inputs, a word for each row."""
        weight, bias = weight.astype(np.int16), bias.astype(np.int64 if self.shift else np.int32)
        if self.byte_inputs:
            whole = self.inputs // 4 * 4
            weight = weight[
                :, np.r_[np.arange(whole).reshape(-1, 4)[:, [0, 2, 1, 3]].ravel(), whole : self.inputs]
            ]
        if self.paired:
            weight, bias = np.pad(weight, ((0, len(bias) % 2), (0, 0))), np.pad(bias, (0, len(bias) % 2))
            weight = 256 * weight[::2] + weight[1::2]
            bias[::2] = 256 * bias[::2] + bias[1::2]
        rows, words = self.tile_rows, self._words(self.tile_rows)
        pairs, starts = as_words(weight), range(math.ceil(self.outputs / rows))
        parts = [(as_words(bias[t * rows :][:rows]), pairs[t * words :][:words].T.ravel()) for t in starts]
        return np.concatenate([part for tile in parts for part in tile]).astype(np.uint32)


def _write(site: Site, dense: Dense, call: Call) -> list[str]:
    parameters = ["const uint32_t *weights", f"const {site.x_type} *x", "int32_t *results"]
    frame = COPY + dense.copies * 4 * dense.pairs
    summary = f"{site.inputs} inputs to {site.outputs} outputs, {dense.tile_rows} rows at a time"
    routine = call.routines.add(f"dense_{site.inputs}x{site.outputs}", summary, parameters, dense.body, frame)
    table = call.table("tiles", np.concatenate([dense.packed(*group) for group in site.weight_groups]))
    return [f"{routine}({table}, {call.x}, {call.results});"]


def dense_kernels(site: Site) -> Iterator[Kernel]:
    byte_inputs, pairs = site.x_type == "uint8_t", math.ceil(site.inputs / 2)
    if byte_inputs and site.inputs > MOST_COPIED_INPUTS:
        return
    layouts = [(min(pairs, unrolled), False) for unrolled in LOOP_PAIRS]
    layouts += [(pairs, through_sp) for through_sp in (False, True) if pairs <= LONGEST_UNROLLING]
    weight_bytes = 1 if site.narrow else 2
    for layout in layouts:
        dense = Dense(site.inputs, site.outputs, byte_inputs, site.narrow, site.shift, *layout)
        cycles, code = dense.cost()
        flash = code + site.node["weight"].size * weight_bytes
        write = partial(_write, site, dense)
        yield Kernel(Method.DENSE, f"int{8 * weight_bytes}", cycles, flash, write, reads_words=True)
