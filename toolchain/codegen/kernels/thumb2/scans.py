"""Listing the events among spike counts. `ndtc_events.h` says what an event is.

A scan skips a word of zeros at a time, and finds single spikes by counting leading zeros.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ndtc.codegen.kernels.routines import SAVED, Routines, Saved, added
from ndtc.codegen.kernels.thumb2.instructions import word_load

MOST_INPUTS = 4095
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
    compact: bool
    saved: Saved = SAVED

    @property
    def _registers(self) -> _Registers:
        return _Registers(("r3", *self.saved[:-4]), *self.saved[-4:])

    def cycles(self, density: float, ones: float) -> float:
        graded_words = 1 - (1 - density * (1 - ones)) ** 4
        looping = 0.9 * self.compact
        return 35 + self.inputs * (1.05 + looping + 7 * density * (1 - graded_words) + 10 * graded_words)

    def _spikes(self, word: str) -> list[str]:
        r = self._registers
        found = [f"clz {EVENT}, {word}", f"lsr lr, {r.top_bit}, {EVENT}"]
        kept = [f"sub {EVENT}, {r.word_position}, {EVENT}", f"str {EVENT}, [r1], #4"]
        return ["3:", *found, *kept, f"bics {word}, {word}, lr", "bne 3b"]

    def _counts(self, word: str) -> list[str]:
        """A word in which some count is above 1. It is used up from its lowest byte."""
        r = self._registers
        found = [f"ands lr, {word}, #255", "beq 4f", f"pkhbt {EVENT}, {r.word_position}, lr, lsl #16"]
        kept = [f"str {EVENT}, [r1], #4"]
        if self.splits:
            kept = ["cmp lr, #1", "ite eq", f"streq {EVENT}, [r1], #4", f"strne {EVENT}, [r2, #-4]!"]
        onward = [f"add {r.word_position}, #8", f"lsrs {word}, {word}, #8", "bne 3b"]
        return [f"sub {r.word_position}, #31", "3:", *found, *kept, "4:", *onward]

    def _run(self, inputs: int, label: int, aside: list[str]) -> list[str]:
        """Scan so many inputs at r0. What is seldom needed goes `aside`."""
        r = self._registers
        lines, words = [], math.ceil(inputs / 4)
        for first in range(0, words, len(r.words)):
            batch = list(zip(range(first, words), r.words, strict=False))
            for index, word in batch:
                lines += word_load(word, "r0", 4 * index, inputs, EVENT)
            for index, word in batch:
                done, counts = label + 2 * index, label + 2 * index + 1
                lines += [f"cbz {word}, {done}f", f"addw {r.word_position}, {r.position}, #{32 * index}"]
                if not self.binary:
                    lines += [f"tst {word}, #0xFEFEFEFE", f"bne {counts}f"]
                    aside += [f"{counts}:", *self._counts(word), f"b {done}b"]
                lines += [*self._spikes(word), f"{done}:"]
        return lines

    def _body(self) -> list[str]:
        r = self._registers
        turn = 8 if self.compact else 100
        turns = self.inputs // turn if self.inputs > 1.5 * turn else 0
        aside: list[str] = []
        # The position is that of a spike in a word's top bit; its leading zeros are taken off.
        lines = [
            "str r1, [sp]",
            f"mov {r.top_bit}, #0x80000000",
            f"movw {r.position}, #31",
            f"movt {r.position}, #1",
        ]
        lines += added("r2", "r1", 4 * self.inputs) if self.splits else []
        if turns:
            lines += [*added(r.last_turn, "r0", turn * turns), "1:", *self._run(turn, 100, aside)]
            lines += [f"adds r0, #{turn}", f"addw {r.position}, {r.position}, #{8 * turn}"]
            lines += [f"cmp r0, {r.last_turn}", "bne 1b"]
        lines += self._run(self.inputs - turn * turns, 200, aside)
        lines += ["ldr r3, [sp]", "subs r0, r1, r3", "lsrs r0, #2"]
        if self.splits:
            lines += ["subs r2, r2, r3", "orr r0, r0, r2, lsl #14"]
        return [*lines, "return", *aside]

    def routine(self, routines: Routines) -> str:
        result = "the spikes' number, and from bit 16 where the rest start" if self.splits else "their number"
        summary = f"List the events among {self.inputs} counts. Returns {result}."
        parameters = ["const uint8_t *x", "int32_t *events"]
        return routines.add(
            f"list_events_{self.inputs}",
            summary,
            parameters,
            lambda saved: replace(self, saved=saved)._body(),
            4,
            "uint32_t",
        )
