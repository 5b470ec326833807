"""Whether a chip keeps up with its converter, and the buffer that the decoder's step makes necessary."""

import math
from dataclasses import dataclass
from functools import cache

from ndtc.codegen.detector.layout import LEFT_OFFSET, STARTED_OFFSET, block_frames
from ndtc.detector import Detector
from ndtc.emulator import Program, worst_case
from ndtc.machine.board import Board
from ndtc.machine.deadline import ALLOWANCE


@dataclass(frozen=True)
class Schedule:
    """Bounds, for a program that feeds each block as it arrives."""

    block_frames: int
    bin_cycles: int  # all the calls of one bin
    longest_call: int  # the one that completes it
    buffer_blocks: int
    buffer_bytes: int


def bounded_schedule(program: Program, feed: str, detector: Detector, board: Board) -> Schedule:
    block, frames = block_frames(detector), detector.bin_frames

    @cache
    def call(count: int, completes: bool) -> int:
        """The first frame costs more than any other, so the dearest call is allowed to be the first."""
        state = {LEFT_OFFSET: count} if completes else {LEFT_OFFSET: block + 1, STARTED_OFFSET: 1}
        return worst_case(program, feed, board.core, board.regions, (state, None, count))

    divides = frames % block == 0
    if divides:
        longest = call(block, True)
    else:  # a bin can end anywhere in a block, which then costs no more than three calls
        step = math.gcd(int(frames), block) if frames.denominator == 1 else 1
        splits = (call(part, False) + call(block - part, False) for part in range(step, block + 1, step))
        longest = max(splits) + call(1, True)
    bin_cycles = (math.ceil(frames / block) - 1) * call(block, False) + longest
    # One block is read while the others fill. Uneven bins can carry up to a block's delay over.
    arriving = math.ceil(longest * ALLOWANCE / board.clock_hz * detector.rate_hz / block)
    blocks = 1 + arriving + (0 if divides else 1)
    return Schedule(block, bin_cycles, longest, blocks, blocks * block * detector.channels * 2)
