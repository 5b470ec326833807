"""Listing the inputs that are not zero, each as the address of its column and its value, then a zero."""

import math
from dataclasses import dataclass

from ndtc.codegen.kernels.routines import Routines
from ndtc.codegen.kernels.thumb1.instructions import constant, repeated_unless_equal, routine
from ndtc.codegen.text import BYTES

# r0 walks the input, r1 the list, and r2 the columns, whose length is in r3.
COLUMN, VALUE, WORD, TOTAL, WORD_STRIDE, END = "r4", "r5", "r6", "r7", "r12", "lr"
WORDS_A_TURN = 4
LONGEST_LIST = 256  # it takes 8 bytes of stack for each input


def part_lengths(inputs: int) -> list[int]:
    """A long input is listed in parts. All but the last are alike, and end on a word."""
    length = 4 * math.ceil(inputs / math.ceil(inputs / LONGEST_LIST) / 4)
    return [min(length, inputs - first) for first in range(0, inputs, length)]


@dataclass(frozen=True)
class Scan:
    inputs: int
    x_type: str
    numbers: bool  # whether it also returns how many there are, above their total

    @property
    def _lanes(self) -> int:
        return 4 // BYTES[self.x_type]

    def cycles(self, density: float) -> float:
        busy = 1 - (1 - density) ** self._lanes
        per_word = 8 + busy * (self._lanes - 1) * 5 + density * self._lanes * 5
        return 35 + math.ceil(self.inputs / self._lanes) * per_word

    @property
    def code_bytes(self) -> int:
        return 2 * len(self._body())

    def _word(self, lanes: int) -> list[str]:
        """List what `WORD` holds. It is used up from its lower end, until nothing is left."""
        bits = 32 // self._lanes
        shift = "lsrs" if self.x_type == "uint8_t" else "asrs"

        def kept(value: str) -> list[str]:
            return [f"stm r1!, {{{COLUMN}, {value}}}", f"adds {TOTAL}, {value}"]

        lines = [f"cmp {WORD}, #0", "beq 4f", f"movs {COLUMN}, r2"]
        for _ in range(lanes - 1):
            lines += [f"lsls {VALUE}, {WORD}, #{32 - bits}", "beq 3f", f"{shift} {VALUE}, #{32 - bits}"]
            lines += [*kept(VALUE), f"{shift} {VALUE}, {WORD}, #{bits}", "beq 4f"]
            lines += ["3:", f"{shift} {WORD}, #{bits}", f"adds {COLUMN}, r3"]
        return [*lines, *kept(WORD), "4:"]

    def _words(self, words: int) -> list[str]:
        """Not by `ldm`, since a core that can load a word from anywhere is given no aligned copy."""
        each = [*self._word(self._lanes), f"add r2, {WORD_STRIDE}"]
        lines = [line for word in range(words) for line in (f"ldr {WORD}, [r0, #{4 * word}]", *each)]
        return [*lines, f"adds r0, #{4 * words}"] if words else []

    def _last(self, inputs: int) -> list[str]:
        """Fewer than fill a word. Nothing past the input's end is read."""
        if self.x_type == "int16_t":
            return [f"ldrh {WORD}, [r0]", f"sxth {WORD}, {WORD}", *self._word(1)]
        lines = [f"ldrb {WORD}, [r0]"]
        for lane in range(1, inputs):
            lines += [f"ldrb {VALUE}, [r0, #{lane}]", f"lsls {VALUE}, #{8 * lane}", f"orrs {WORD}, {VALUE}"]
        return [*lines, *self._word(inputs)]

    def _body(self) -> list[str]:
        words, left = divmod(self.inputs, self._lanes)
        turns = words // WORDS_A_TURN if words >= 2 * WORDS_A_TURN else 0
        lines = [f"movs {TOTAL}, #0", f"lsls {WORD}, r3, #{self._lanes // 2}", f"mov {WORD_STRIDE}, {WORD}"]
        lines += ["str r1, [sp]"] if self.numbers else []
        if turns:
            lines += [*constant(WORD, 4 * WORDS_A_TURN * turns), f"adds {WORD}, r0", f"mov {END}, {WORD}"]
            lines += repeated_unless_equal([*self._words(WORDS_A_TURN), f"cmp r0, {END}"], 1)
        lines += [*self._words(words - turns * WORDS_A_TURN), *(self._last(left) if left else [])]
        if self.numbers:
            lines += ["ldr r0, [sp]", "subs r0, r1, r0", "lsls r0, #13", f"adds {TOTAL}, r0"]
        return [*lines, f"movs {VALUE}, #0", f"stm r1!, {{{COLUMN}, {VALUE}}}", f"movs r0, {TOTAL}"]

    def routine(self, routines: Routines) -> str:
        result = "their total, and from bit 16 their number" if self.numbers else "their total"
        return routine(
            routines,
            f"list_events_{self.inputs}",
            f"List the events among {self.inputs} inputs. Returns {result}.",
            [f"const {self.x_type} *x", "int32_t *events", "const uint32_t *columns", "int32_t column_bytes"],
            self._body(),
            frame=4 if self.numbers else 0,
            result="int32_t",
        )
