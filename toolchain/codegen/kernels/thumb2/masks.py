"""A mask of a block's counts that are not zero. Bit `8 * byte + word` stands for that byte of that word."""

import math
from itertools import batched

from ndtc.codegen.kernels.routines import Saved
from ndtc.codegen.kernels.thumb2.instructions import word_load

BLOCK = 32
MASK = "r2"


def block_mask(first: int, count: int, spare: Saved, above_one: str = "", ones: str = "") -> list[str]:
    """Of so many counts, from `first` bytes past r0. r1 is lost.

    Counts are taken to be 0 or 1. If one is not, it jumps to any label `above_one`, with r1 not zero.
    Given a register of `ones`, one in each byte, it takes any counts instead.
    """
    end, seen = first + count, MASK

    def at_most_one(word: str) -> list[str]:
        return [f"uqsub8 r1, {word}, {ones}", f"subs {word}, r1"] if ones else []

    lines = word_load(MASK, "r0", first, end, spare[-1])
    batches = batched(range(1, math.ceil(count / 4)), len(spare) - (count % 4 == 3), strict=False)
    for batch in list(batches) or [()]:
        loaded = list(zip(batch, spare, strict=False))
        for index, word in loaded:
            lines += word_load(word, "r0", first + 4 * index, end, spare[-1])
        lines += at_most_one(MASK) if batch[:1] in ((), (1,)) else []
        for _, word in loaded:
            lines += at_most_one(word)
            if above_one:
                lines.append(f"orrs r1, {word}" if seen == "r1" else f"orr r1, {MASK}, {word}")
                seen = "r1"
        lines += [f"orr {MASK}, {MASK}, {word}, lsl #{index}" for index, word in loaded]
    return [*lines, f"ands r1, {seen}, #0xFEFEFEFE", f"bne {above_one}"] if above_one else lines


def walk_bound(inputs: int) -> str:
    """The marker for loops that take a mask's bits one by one."""
    return f"NDTC_AT_MOST_TESTS({min(inputs, BLOCK) - 1});"
