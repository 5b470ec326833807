"""Listing the events among spike counts. `ndtc_events.h` says what an event is.

A scan makes a mask of each block of counts, and finds its bits by counting leading zeros.
"""

import math
from dataclasses import dataclass, replace

from ndtc.codegen.kernels.routines import SAVED, Routines, Saved, added
from ndtc.codegen.kernels.thumb2.masks import BLOCK, MASK, block_mask
from ndtc.codegen.kernels.thumb2.pace import Code, Repeat, flat

MOST_INPUTS = 65_536 - BLOCK  # an index, and a count of events, each take 16 bits
# r0 points to a block. The list of spikes grows upward, and that of graded events downward.
SPIKES, GRADED = "r12", "lr"
# The frame: the list, and where the loop over blocks ends.
LIST, END, FRAME = 0, 4, 8


@dataclass(frozen=True)
class Scan:
    """With `splits`, counts of 1 are listed from the list's start, and larger ones from its end."""

    inputs: int
    binary: bool
    splits: bool
    density: float
    ones: float
    hopeful: bool = True  # it first takes a block's counts to be 0 or 1, which is quicker if they are
    saved: Saved = SAVED

    @property
    def room(self) -> int:
        """The list's length. The worst-case analysis cannot tell that a last block is not whole."""
        return BLOCK * math.ceil(self.inputs / BLOCK)

    def _walk(self, count: int, reads: bool) -> Code:
        position, top_bit, _ = self.saved[4:7]
        # The lowest five bits, turned by two, are the count's place in its block.
        lines = [f"clz r3, {MASK}", f"lsr r4, {top_bit}, r3", "orr r3, r3, r3, lsl #5", "ubfx r3, r3, #3, #5"]
        kept = [f"str r1, [{SPIKES}], #4"]
        if reads and self.splits:
            kept = ["cmp r3, #1", "ite eq", f"streq r1, [{SPIKES}], #4", f"strne r1, [{GRADED}, #-4]!"]
        lines.append(f"add r1, r3, {position}")
        if reads:
            lines += ["ldrb r3, [r0, r3]", "pkhbt r1, r1, r3, lsl #16"]
        turn = ["1:", *lines, *kept, f"bics {MASK}, r4", "bne 1b"]
        return [f"rbit {MASK}, {MASK}", f"cbz {MASK}, 2f", Repeat(count * self.density, turn), "2:"]

    def _block(self, count: int, label: int, aside: list[str | Repeat]) -> Code:
        spare, ones = ("r3", *self.saved[:4]), self.saved[6]
        any_counts = [*block_mask(0, count, spare, ones=ones), *self._walk(count, reads=True)]
        if not self.hopeful:
            return any_counts
        mask = block_mask(0, count, spare, above_one="" if self.binary else f"{label}f")
        if self.binary:
            return [*mask, *self._walk(count, reads=False)]
        fails = 1 - (1 - self.density * (1 - self.ones)) ** count
        turns = max(self.inputs // BLOCK, 1) if count == BLOCK else 1
        aside.append(Repeat(turns * fails, [f"{label}:", *any_counts, f"b {label + 1}b"]))
        return [*mask, Repeat(1 - fails, self._walk(count, reads=False)), f"{label + 1}:"]

    def code(self) -> Code:
        (blocks, rest), aside = divmod(self.inputs, BLOCK), list[str | Repeat]()
        position, top_bit, ones = self.saved[4:7]
        # An event of value 1 at the block's start.
        code: list[str | Repeat] = [f"mov {position}, #0x10000", f"mov {top_bit}, #0x80000000"]
        code += [f"str r1, [sp, #{LIST}]", f"mov {SPIKES}, r1"]
        code += [] if self.binary else [f"mov {ones}, #0x01010101"]
        code += added(GRADED, "r1", 4 * self.room) if self.splits else []
        if blocks:
            turn = [*self._block(BLOCK, 4, aside), f"adds r0, #{BLOCK}", f"add {position}, #{BLOCK}"]
            closing = [f"ldr r3, [sp, #{END}]", "cmp r0, r3", "bne 3b"]
            loop: Code = [
                *added("r3", "r0", BLOCK * blocks),
                f"str r3, [sp, #{END}]",
                Repeat(blocks, ["3:", *turn, *closing]),
            ]
            code += loop if blocks > 1 else turn
        code += self._block(rest, 6, aside) if rest else []
        code += [f"ldr r3, [sp, #{LIST}]", f"sub r0, {SPIKES}, r3", "lsrs r0, #2"]
        code += [f"sub r2, {GRADED}, r3", "orr r0, r0, r2, lsl #14"] if self.splits else []
        return [*code, "return", *aside]

    def routine(self, routines: Routines) -> str:
        result = "the spikes' number, and from bit 16 where the rest start" if self.splits else "their number"
        summary = f"List the events among {self.inputs} counts. Returns {result}."
        parameters = ["const uint8_t *x", "int32_t *events"]
        return routines.add(
            f"list_events_{self.inputs}",
            summary,
            parameters,
            lambda saved: flat(replace(self, saved=saved).code()),
            FRAME,
            "uint32_t",
        )
