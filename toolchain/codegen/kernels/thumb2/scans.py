"""Listing the events among spike counts. `ndtc_events.h` says what an event is.

A scan skips a word of zeros at a time, and finds single spikes by counting leading zeros.
"""

import math
from dataclasses import dataclass, replace
from itertools import batched
from typing import NamedTuple

from ndtc.codegen.kernels.routines import SAVED, Routines, Saved, added
from ndtc.codegen.kernels.thumb2.instructions import constant, word_load
from ndtc.codegen.kernels.thumb2.pace import Code, Repeat, flat

MOST_INPUTS = 65_532  # an index, and a count of events, each take 16 bits
COUNTS_CYCLES = 28
# r0 walks the input, r1 the list of spikes, upward, and r2 the list of graded events, downward.
EVENT = "r12"


class _Registers(NamedTuple):
    words: Saved
    position: str
    word_position: str
    top_bit: str
    last_turn: str


@dataclass(frozen=True)
class Scan:
    """With `splits`, counts of 1 are listed from the list's start, and larger ones from its end."""

    inputs: int
    binary: bool
    splits: bool
    density: float
    ones: float
    turn: int = 8  # inputs
    saved: Saved = SAVED

    @property
    def room(self) -> int:
        """The list's length. The worst-case analysis cannot tell that a last word holds fewer than four."""
        return 4 * math.ceil(self.inputs / 4)

    @property
    def _registers(self) -> _Registers:
        return _Registers(("r3", *self.saved[:-4]), *self.saved[-4:])

    def _spikes(self, word: str) -> list[str]:
        r = self._registers
        found = [f"clz {EVENT}, {word}", f"lsr lr, {r.top_bit}, {EVENT}"]
        kept = [f"sub {EVENT}, {r.word_position}, {EVENT}, lsr #3", f"str {EVENT}, [r1], #4"]
        return ["3:", *found, *kept, f"bics {word}, {word}, lr", "bne 3b"]

    def _counts(self, word: str) -> list[str]:
        """A word in which some count is above 1. It is used up from its lowest byte."""
        r = self._registers
        found = [f"ands lr, {word}, #255", "beq 4f", f"pkhbt {EVENT}, {r.word_position}, lr, lsl #16"]
        kept = [f"str {EVENT}, [r1], #4"]
        if self.splits:
            kept = ["cmp lr, #1", "ite eq", f"streq {EVENT}, [r1], #4", f"strne {EVENT}, [r2, #-4]!"]
        onward = [f"add {r.word_position}, #1", f"lsrs {word}, {word}, #8", "bne 3b"]
        return [f"sub {r.word_position}, #3", "3:", *found, *kept, "4:", *onward]

    def _run(self, inputs: int, label: int, aside: list[str]) -> Code:
        """Scan so many inputs at r0. What is seldom needed goes `aside`."""
        r, code = self._registers, list[str | Repeat]()
        active = 1 - (1 - self.density) ** 4
        for batch in batched(range(math.ceil(inputs / 4)), len(r.words), strict=False):
            words = list(zip(batch, r.words, strict=False))
            code += [
                line for index, word in words for line in word_load(word, "r0", 4 * index, inputs, EVENT)
            ]
            for index, word in words:
                done, counts = label + 2 * index, label + 2 * index + 1
                found: list[str | Repeat] = [f"addw {r.word_position}, {r.position}, #{4 * index}"]
                if not self.binary:
                    found += [f"tst {word}, #0xFEFEFEFE", f"bne {counts}f"]
                    aside += [f"{counts}:", *self._counts(word), f"b {done}b"]
                found.append(Repeat(4 * self.density / active if active else 1, self._spikes(word)))
                code += [f"cbz {word}, {done}f", Repeat(active, found), f"{done}:"]
        return code

    def code(self) -> Code:
        r, turn, aside = self._registers, self.turn, list[str]()
        turns = self.inputs // turn if self.inputs >= 2 * turn else 0
        # The position is that of a spike in a word's top byte; its leading zeros are taken off.
        code: list[str | Repeat] = ["str r1, [sp]", f"mov {r.top_bit}, #0x80000000"]
        code += [*constant(r.position, 0x10003), *(added("r2", "r1", 4 * self.room) if self.splits else [])]
        if turns:
            onward = [f"adds r0, #{turn}", f"addw {r.position}, {r.position}, #{turn}"]
            loop = ["1:", *self._run(turn, 100, aside), *onward, f"cmp r0, {r.last_turn}", "bne 1b"]
            code += [*added(r.last_turn, "r0", turn * turns), Repeat(turns, loop)]
        code += self._run(self.inputs - turn * turns, 300, aside)
        code += ["ldr r3, [sp]", "subs r0, r1, r3", "lsrs r0, #2"]
        if self.splits:
            code += ["subs r2, r2, r3", "orr r0, r0, r2, lsl #14"]
        return [*code, "return", Repeat(0, aside)]

    @property
    def aside_cycles(self) -> float:
        """What the words with a count above 1 add."""
        return self.inputs / 4 * (1 - (1 - self.density * (1 - self.ones)) ** 4) * COUNTS_CYCLES

    def routine(self, routines: Routines) -> str:
        result = "the spikes' number, and from bit 16 where the rest start" if self.splits else "their number"
        summary = f"List the events among {self.inputs} counts. Returns {result}."
        parameters = ["const uint8_t *x", "int32_t *events"]
        return routines.add(
            f"list_events_{self.inputs}",
            summary,
            parameters,
            lambda saved: flat(replace(self, saved=saved).code()),
            4,
            "uint32_t",
        )
