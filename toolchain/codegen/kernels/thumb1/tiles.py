"""A tile: the outputs whose accumulators stay in registers while all the inputs go by.

r0 walks the weights or the list of events, r4 is the input, and r5 is spare.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ndtc.codegen.kernels.kernel import Call, Site
from ndtc.codegen.kernels.routines import listed
from ndtc.codegen.kernels.thumb1.instructions import (
    HIGH,
    constant,
    cycles_of,
    instructions,
    loaded,
    moved,
    repeated_unless_equal,
)
from ndtc.codegen.kernels.thumb1.packings import Packing

X, SPARE = "r4", "r5"
ACCUMULATORS = ("r7", "r6", "r12", "lr", *HIGH[:2])
POSITION = HIGH[2]  # of the tile within a column, in bytes
# What a routine keeps on the stack. From `STARTS` on are the accumulators' first values.
BIAS, SUMS, WALKED, INPUT, END, STARTS = range(0, 24, 4)
FRAME = STARTS + 4 * 4
CALL_CYCLES = 45


@dataclass(frozen=True)
class Tile:
    packing: Packing
    outputs: int

    @cached_property
    def accumulators(self) -> list[tuple[str, ...]]:
        """Of each word."""
        each, words = self.packing.accumulators, -(-self.outputs // self.packing.outputs)
        return [ACCUMULATORS[each * word : each * (word + 1)] for word in range(words)]

    @property
    def words(self) -> int:
        return len(self.accumulators)

    def start(self) -> list[str]:
        lines = []
        for index, excess in enumerate(self.packing.excess):
            lines.append(f"ldr {SPARE}, [sp, #{STARTS + 4 * index}]" if excess else f"movs {SPARE}, #0")
            lines += [f"mov {word[index]}, {SPARE}" for word in self.accumulators]
        return lines

    def multiplied(self, pointer: str, registers: Sequence[str]) -> list[str]:
        """One input's share, with weights that come from `pointer` by way of `registers`."""
        lines, waiting = [], self.accumulators
        while waiting:
            # Only the last load may overwrite the pointer.
            free = [each for each in registers if each != pointer or len(waiting) <= len(registers)]
            batch, waiting = waiting[: len(free)], waiting[len(free) :]
            lines.append(loaded(pointer, free[: len(batch)]))
            for word, accumulators in zip(free, batch, strict=False):
                lines += instructions(self.packing.multiplying.format(*accumulators, w=word, x=X, t=SPARE))
        return lines

    def finish(self, biased: bool) -> list[str]:
        """Recover the sums, and store them with their biases. What needs r6 and r7 frees them first."""
        packing, pointers = self.packing, {"r0": BIAS, "r1": SUMS} if biased else {"r1": SUMS}
        lines = [f"ldr {pointer}, [sp, #{slot}]" for pointer, slot in pointers.items()]
        for word, accumulators in enumerate(self.accumulators):
            for home, accumulator in zip(packing.homes, accumulators, strict=True):
                lines += moved(home, accumulator)
            lines += instructions(packing.recovering)
            outputs = min(packing.outputs, self.outputs - word * packing.outputs)
            sums = ("r2", "r3", "r4", "r5")[: outputs * packing.sum_words]
            biases = ("r6", "r7") if len(sums) > 2 else ("r4", "r5")
            for first in range(0, len(sums), 2) if biased else ():
                pair = sums[first : first + 2]
                adds = ("adds", "adcs" if packing.sum_words == 2 else "adds")
                lines.append(loaded("r0", biases[: len(pair)]))
                lines += [f"{add} {to}, {of}" for add, to, of in zip(adds, pair, biases, strict=False)]
            lines.append(f"stm r1!, {listed(sums)}")
        return [*lines, *(f"str {pointer}, [sp, #{slot}]" for pointer, slot in pointers.items())]


@dataclass(frozen=True)
class Tiling:
    """A layer's outputs, as whole tiles and perhaps a smaller one."""

    packing: Packing
    outputs: int
    biased: bool

    @cached_property
    def tiles(self) -> list[tuple[Tile, int]]:
        """Each size, and how many there are of it."""
        most = len(ACCUMULATORS) // self.packing.accumulators * self.packing.outputs
        sizes = ((most, self.outputs // most), (self.outputs % most, 1))
        return [(Tile(self.packing, size), number) for size, number in sizes if size and number]

    @property
    def words(self) -> int:
        return sum(tile.words * number for tile, number in self.tiles)

    @property
    def parameters(self) -> list[str]:
        sum_type = f"int{32 * self.packing.sum_words}_t"
        return [f"const {sum_type} *bias", f"{sum_type} *sums"]

    def starts(self, total: str) -> list[str]:
        """Take the offsets' share off beforehand, given the inputs' `total`."""
        lines = []
        for index, excess in enumerate(self.packing.excess):
            if excess:
                lines += [*constant(SPARE, excess), f"muls {SPARE}, {total}", f"negs {SPARE}, {SPARE}"]
                lines.append(f"str {SPARE}, [sp, #{STARTS + 4 * index}]")
        return lines

    def body(self, accumulating: Callable[[Tile], list[str]]) -> list[str]:
        lines = [f"movs {SPARE}, #0", f"mov {POSITION}, {SPARE}"]
        for index, (tile, number) in enumerate(self.tiles):
            turn = [*tile.start(), *accumulating(tile), *tile.finish(self.biased)]
            if number == 1 and index == len(self.tiles) - 1:
                return [*lines, *turn[: -1 - self.biased]]
            turn += [f"movs {SPARE}, #{4 * tile.words}", f"add {POSITION}, {SPARE}"]
            test = [*constant(SPARE, 4 * tile.words * number), f"cmp {POSITION}, {SPARE}"]
            lines += repeated_unless_equal([*turn, *test], 8) if number > 1 else turn
        return lines

    def cycles(self, accumulating: Callable[[Tile], float]) -> float:
        return (CALL_CYCLES + cycles_of(self.starts(X))) + sum(
            number * (cycles_of([*tile.start(), *tile.finish(self.biased)]) + 8 + accumulating(tile))
            for tile, number in self.tiles
        )


def with_sums(
    site: Site, tiling: Tiling, call: Call, statements: Callable[[str, str], list[str]]
) -> list[str]:
    """`statements` is given the bias and the sums. Those of 64 bits are narrowed afterwards."""
    bias = call.table("bias", site.node["bias"]) if tiling.biased else "0"
    if not site.shift:
        return statements(bias, call.results)
    narrowing = f"NDTC_NARROW({call.results}, sums, {site.outputs}, {site.shift})"
    return [call.function.local("int64_t", "sums", site.outputs), *statements(bias, "sums"), narrowing]
