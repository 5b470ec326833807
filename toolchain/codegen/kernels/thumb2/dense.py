"""The dense kernel: a tile of rows at a time, two inputs to each SMLAD, and weights stored in order of use.

With 8-bit weights a halfword holds two rows, as 256 * a + b. One SMLAD takes it whole, another takes b
alone, and a's sum is their difference. Winograd's identity then gives b's sum over two words in three
instructions instead of four: (p + b') * (q + b) is p * b + q * b', plus terms of weights or of inputs alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import batched

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.routines import SAVED, Saved, added, as_words
from ndtc.codegen.kernels.thumb2.instructions import moved, word_load
from ndtc.codegen.kernels.thumb2.pace import CALL_BYTES, Code, Pace, Repeat, code_bytes, flat, turn_lengths
from ndtc.codegen.library import Method

SUMS = 6
LONGEST_TURNS = (1, 2, 4, 8, 12, 16)  # in fours of inputs
# The frame: where the next results go and where the last full tile's end; the input and where its loop ends;
# and the terms of inputs alone.
RESULTS, END, INPUT, INPUT_END, INPUT_TERMS, FRAME = range(0, 24, 4)
# r0 walks the weights and r1 the input, of which these hold two values each.
P, Q = "r2", "r3"


class Packing(Enum):
    HALFWORDS = auto()
    WIDE = auto()  # the same, with 64-bit sums
    BYTES = auto()
    CROSSED = auto()  # bytes, by Winograd's identity


@dataclass(frozen=True)
class Dense:
    inputs: int
    outputs: int
    input_bytes: int
    packing: Packing
    shift: int
    chained: bool  # a step's first weights are loaded in one run with its inputs, instead of by LDM
    turn: int = 1

    @property
    def rows_in_a_word(self) -> int:
        return 2 if self.packing in (Packing.BYTES, Packing.CROSSED) else 1

    @property
    def tile_rows(self) -> int:
        return SUMS // 2 if self.shift else SUMS

    @property
    def last_words(self) -> int:
        """Of the inputs that whole fours leave over. Bytes widen in the order 0, 2, 1, 3."""
        left = self.inputs % 4
        return min(left, 2) if self.input_bytes == 1 else math.ceil(left / 2)

    def _registers(self, rows: int, saved: Saved) -> tuple[list[Saved], Saved]:
        """The sums that each word of weights adds to, and registers for such words."""
        each = 1 if self.packing is Packing.HALFWORDS else 2
        pool, count = (*saved, "r12", "lr"), each * math.ceil(rows / self.rows_in_a_word)
        return list(batched(pool[-count:], each, strict=True)), pool[:-count][:4]

    def _products(self, sums: Saved, word: str, x: str) -> list[str]:
        if self.shift:
            return [f"smlald {sums[0]}, {sums[1]}, {word}, {x}"]
        return [f"smlad {sums[0]}, {word}, {x}, {sums[0]}"]

    def _multiplied(self, jobs: Sequence[tuple[Saved, str]], free: Saved, crossed: bool) -> list[str]:
        """Each job's sums take its inputs times the word in its free register. No result is used at once."""
        loaded = list(zip(jobs, free, strict=False))
        whole = [line for (sums, x), word in loaded for line in self._products(sums, word, x)]
        if self.rows_in_a_word == 1:
            return whole
        lows = list(free[: len(jobs)])
        lows[-1] = free[-1]  # where one is spare, the last product of a whole word can wait
        parts = [
            f"sxtab16 {low}, {Q if x == P else P}, {word}" if crossed else f"sxtb16 {low}, {word}"
            for ((_, x), word), low in zip(loaded, lows, strict=True)
        ]
        others = lows[1::2] if crossed else [x for _, x in jobs]
        step = 1 + crossed
        products = [
            f"smlad {sums[1]}, {low}, {other}, {sums[1]}"
            for (sums, _), low, other in zip(jobs[::step], lows[::step], others, strict=True)
        ]
        waiting = len(whole) - (len(jobs) < len(free))
        return [*whole[:waiting], *parts, *whole[waiting:], *products]

    def _loaded_inputs(self, step: int) -> list[str]:
        """Never by LDM, as the input need not start on a word."""
        if self.input_bytes == 1:
            return [f"ldr {Q}, [r1, #{4 * step}]"]
        return [f"ldr {P}, [r1, #{8 * step}]", f"ldr {Q}, [r1, #{8 * step + 4}]"]

    @property
    def _widened(self) -> list[str]:
        return [f"uxtb16 {P}, {Q}", f"uxtb16 {Q}, {Q}, ror #8"] if self.input_bytes == 1 else []

    def _step(self, rows: int, saved: Saved, loads: list[str], words: int, crossed: bool) -> list[str]:
        sums, free = self._registers(rows, saved)
        jobs, lines = [(each, x) for each in sums for x in (P, Q)[:words]], list(loads)
        for index, batch in enumerate(batched(jobs, len(free) // 2 * 2, strict=False)):
            registers = free[: len(batch)]
            if self.chained and not index:
                lines += [f"ldr {word}, [r0, #{4 * place}]" for place, word in enumerate(registers)][1:]
                lines.append(f"ldr {registers[0]}, [r0], #{4 * len(batch)}")
            else:
                lines.append(moved("ldm", "r0", registers))
            lines += [*([] if index else self._widened), *self._multiplied(batch, free, crossed)]
        return lines

    def _along(self, step: Callable[[list[str]], list[str]]) -> tuple[Code, int]:
        """`step` after the loads of each whole four of inputs, and how far past r1 the rest then lie."""
        stride = 4 * self.input_bytes
        turns, rest = divmod(self.inputs // 4, self.turn)
        turns, rest = (turns, rest) if turns > 1 else (0, self.inputs // 4)

        def run(count: int) -> list[str]:
            return [line for index in range(count) for line in step(self._loaded_inputs(index))]

        onward = f"adds r1, #{stride * self.turn}"
        turn = ["2:", *run(self.turn), onward, f"ldr r2, [sp, #{INPUT_END}]", "cmp r1, r2", "bne 2b"]
        return [*([Repeat(turns, turn)] if turns else []), *run(rest)], stride * rest

    def _tile(self, rows: int, saved: Saved) -> Code:
        sums, free = self._registers(rows, saved)
        crossed, registers = self.packing is Packing.CROSSED, [each for group in sums for each in group]
        along, place = self._along(lambda loads: self._step(rows, saved, loads, 2, crossed))
        code = [f"ldr r1, [sp, #{INPUT}]", moved("ldm", "r0", registers), *along]
        if self.last_words:
            size = place + self.inputs % 4 * self.input_bytes
            words = zip((Q,) if self.input_bytes == 1 else (P, Q), range(place, size, 4), strict=False)
            loads = [line for word, offset in words for line in word_load(word, "r1", offset, size, free[0])]
            code += self._step(rows, saved, loads, self.last_words, crossed=False)
        code += [f"ldr r2, [sp, #{RESULTS}]", f"ldr r3, [sp, #{END}]"]
        if crossed:
            code += [f"ldr r1, [sp, #{INPUT_TERMS}]", *(f"sub {low}, {low}, r1" for _, low in sums)]
        if self.rows_in_a_word == 2:
            code += [f"sub {both}, {both}, {low}" for both, low in sums]
            code += [f"asr {both}, {both}, #8" for both, _ in sums]
        if self.shift:
            code += [f"lsr {low}, {low}, #{self.shift}" for low, _ in sums]
            code += [f"orr {low}, {low}, {high}, lsl #{32 - self.shift}" for low, high in sums]
        return [*code, moved("stm", "r2", registers[::2] if self.shift else registers[:rows])]

    def code(self, saved: Saved = SAVED) -> Code:
        tiles, rest = divmod(self.outputs, self.tile_rows)
        looped = self.inputs // 4 // self.turn * self.turn * 4 * self.input_bytes
        code: list[str | Repeat] = [f"str r2, [sp, #{RESULTS}]", f"str r1, [sp, #{INPUT}]"]
        code += [*added("r2", "r2", 4 * tiles * self.tile_rows), *added("r3", "r1", looped)]
        code += [f"str r2, [sp, #{END}]", f"str r3, [sp, #{INPUT_END}]"]
        if self.packing is Packing.CROSSED:
            terms, _ = self._along(lambda loads: [*loads, *self._widened, f"smlad r4, {P}, {Q}, r4"])
            code += ["movs r4, #0", *terms, f"str r4, [sp, #{INPUT_TERMS}]"]
        if tiles:
            tile = [*self._tile(self.tile_rows, saved), f"str r2, [sp, #{RESULTS}]"]
            code += [Repeat(tiles, ["1:", *tile, "cmp r2, r3", "bne 1b"])] if tiles > 1 else tile
        return [*code, *(self._tile(rest, saved) if rest else [])]

    def packed(self, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """For each tile: its biases, then for each four inputs, two words for each row."""
        padding = (0, -len(bias) % self.rows_in_a_word)
        weight = np.pad(weight.astype(np.int64), (padding, (0, -self.inputs % 4)))
        fours, bias = weight.reshape(len(weight), -1, 4), np.pad(bias.astype(np.int64), padding)
        fours, whole = fours[..., [0, 2, 1, 3]] if self.input_bytes == 1 else fours, self.inputs // 4
        if self.rows_in_a_word == 2:
            bias[::2] = 256 * bias[::2] + bias[1::2]
            if self.packing is Packing.CROSSED:
                bias[1::2] -= (fours[1::2, :whole, :2] * fours[1::2, :whole, 2:]).sum(axis=(1, 2))
            fours = 256 * fours[::2] + fours[1::2]
        words, bias = as_words(fours.astype(np.int16)), bias if self.shift else bias.astype(np.int32)
        parts, lines = [], self.tile_rows // self.rows_in_a_word
        for first in range(0, len(words), lines):
            tile = words[first : first + lines].transpose(1, 0, 2)
            biases = as_words(bias[first * self.rows_in_a_word :][: self.tile_rows])
            parts += [biases, tile[:whole].ravel(), tile[whole:, :, : self.last_words].ravel()]
        return np.concatenate(parts).astype(np.uint32)


def _write(site: Site, dense: Dense, call: Call) -> list[str]:
    parameters = ["const uint32_t *weights", f"const {site.x_type} *x", "int32_t *results"]
    summary = f"{site.inputs} inputs to {site.outputs} outputs, {dense.tile_rows} rows at a time"
    role = f"dense_{site.inputs}x{site.outputs}"
    routine = call.routines.add(role, summary, parameters, lambda saved: flat(dense.code(saved)), FRAME)
    table = call.table("tiles", np.concatenate([dense.packed(*group) for group in site.weight_groups]))
    return [f"{routine}({table}, {call.x}, {call.results});"]


def dense_kernels(site: Site) -> Iterator[Kernel]:
    pace, packings = Pace.of(site), [Packing.WIDE if site.shift else Packing.HALFWORDS]
    if site.narrow:
        # An input and a weight are added within 16 bits.
        packings = (
            [Packing.BYTES, Packing.CROSSED] if site.x_range.magnitude < 32767 - 127 else [Packing.BYTES]
        )
    input_bytes = 1 if site.x_type == "uint8_t" else 2
    for packing in packings:
        plain = Dense(site.inputs, site.outputs, input_bytes, packing, site.shift, pace.loads_in_runs)
        turns = turn_lengths(site.inputs // 4, LONGEST_TURNS)
        dense = pace.best((replace(plain, turn=turn) for turn in turns), Dense.code)
        code, weight_bytes = dense.code(), 2 // dense.rows_in_a_word
        flash = CALL_BYTES + code_bytes(code) + site.node["weight"].size * weight_bytes
        write = partial(_write, site, dense)
        yield Kernel(
            Method.DENSE, f"int{8 * weight_bytes}", pace.cycles(code), flash, write, reads_words=True
        )
