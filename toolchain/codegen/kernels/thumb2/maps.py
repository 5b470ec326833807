"""A dense convolution: a tile of a few channels at a few pixels stays in registers while the taps pass by.

It reads a padded copy of one group's input, in which each word holds the two values that one SMLAD needs:
those of neighbouring channels, or of neighbouring taps.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, product

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.routines import SAVED, Saved, added, as_words
from ndtc.codegen.kernels.thumb2.instructions import LARGEST_OFFSET
from ndtc.codegen.kernels.thumb2.pace import CALL_BYTES, Code, Pace, Repeat, code_bytes, flat
from ndtc.codegen.library import Method
from ndtc.codegen.text import counted
from ndtc.graph.operations import conv_output_shape

CHANNELS, ROWS, COLUMNS = range(3)
TILES = ((1, 5), (1, 6), (2, 3), (3, 2), (5, 1), (6, 1), (2, 2), (1, 4), (1, 3), (3, 1))  # channels, pixels
WIDE_TILES = ((1, 3), (3, 1))
COPY_CYCLES = 2.5  # for each value, and 1.5 more for each place that it is put in
# The frame: the next results, and where those of a row, a map and all whole tiles end; where the weights of a
# tile start and its loop ends; and the copy.
RESULTS, ROW_END, MAP_END, END, WEIGHTS, WEIGHTS_END, COPY, FRAME = range(0, 32, 4)
Sizes = tuple[int, int, int]


def _loop(turns: int, label: int, end: int, step: int, turn: Code) -> Code:
    """A loop in whose turns the results, which r2 holds before and after each, move on by `step` bytes."""
    if turns < 2:
        return turn if turns else []
    closing = [f"ldr r3, [sp, #{end}]", "cmp r2, r3", f"bne {label}b"]
    return [
        *added("r3", "r2", turns * step),
        f"str r3, [sp, #{end}]",
        Repeat(turns, [f"{label}:", *turn, *closing]),
    ]


@dataclass(frozen=True)
class Maps:
    """r0 points to a tile's weights and r1 to its first pixel in the copy. Sizes are those of one group."""

    padded: Sizes
    kernel: Sizes
    gaps: Sizes  # between taps
    strides: tuple[int, int]
    out: Sizes
    shift: int
    paired: int  # the axis along which a word's two values lie
    tile: tuple[int, int]
    looped: bool  # over the copy's planes

    @property
    def planes(self) -> int:
        return math.ceil(self.padded[CHANNELS] / 2) if self.paired == CHANNELS else self.padded[CHANNELS]

    @property
    def plane_words(self) -> int:
        return self.padded[ROWS] * self.padded[COLUMNS]

    @property
    def partner(self) -> int:
        """How many words on the second value of a word is the first of another, if it ever is."""
        return (0, self.padded[COLUMNS], 1)[self.paired] * self.gaps[self.paired]

    @property
    def offsets(self) -> list[int]:
        """In bytes, of the words that a pixel reads in one turn."""
        rows, columns = (range(0, self.kernel[axis], 1 + (axis == self.paired)) for axis in (ROWS, COLUMNS))
        return [
            4
            * (plane * self.plane_words + y * self.gaps[ROWS] * self.padded[COLUMNS] + x * self.gaps[COLUMNS])
            for plane, y, x in product(range(1 if self.looped else self.planes), rows, columns)
        ]

    @property
    def in_reach(self) -> bool:
        farthest = (
            self.offsets[-1] + 4 * self.strides[1] * self.tile[1],
            4 * (len(self.offsets) + 2) * self.tile[0],
        )
        return max(farthest) <= LARGEST_OFFSET

    def _taps(self, sums: dict[tuple[int, int], Saved], channels: int, pixels: int, free: Saved) -> list[str]:
        lines = []
        for tap, offset in enumerate(self.offsets):
            weights = [f"[r0, #{4 * (channels * tap + row)}]" for row in range(channels)]
            values = [f"[r1, #{offset + 4 * self.strides[1] * pixel}]" for pixel in range(pixels)]
            held, passing = (weights, values) if channels <= pixels else (values, weights)
            lines += [f"ldr {register}, {place}" for register, place in zip(free, held, strict=False)]
            for batch in batched(enumerate(passing), len(free) - len(held), strict=False):
                loaded = list(zip(batch, free[len(held) :], strict=False))
                lines += [f"ldr {register}, {place}" for (_, place), register in loaded]
                for ((second, _), register), first in product(loaded, range(len(held))):
                    total = sums[(first, second) if channels <= pixels else (second, first)]
                    wide, narrow = f"smlald {', '.join(total)}", f"smlad {total[0]}"
                    factors = f"{free[first]}, {register}"
                    lines.append(f"{wide}, {factors}" if self.shift else f"{narrow}, {factors}, {total[0]}")
        return lines

    def _tile(self, channels: int, pixels: int, saved: Saved) -> Code:
        each, pool = 2 if self.shift else 1, ("r2", "r3", *saved, "r12", "lr")
        free, registers = pool[: -each * channels * pixels], pool[-each * channels * pixels :]
        sums = dict(
            zip(product(range(channels), range(pixels)), batched(registers, each, strict=True), strict=True)
        )
        # The biases lie just before the weights.
        code: list[str | Repeat] = [
            f"ldr {register}, [r0, #{4 * (each * (row - channels) + half)}]"
            for (row, _), total in sums.items()
            for half, register in enumerate(total)
        ]
        taps, moved_on = self._taps(sums, channels, pixels, free), 0
        if self.looped:
            onward = [
                *added("r0", "r0", 4 * channels * len(self.offsets)),
                *added("r1", "r1", 4 * self.plane_words),
            ]
            closing = [f"ldr r2, [sp, #{WEIGHTS_END}]", "cmp r0, r2", "bne 4b"]
            code += [Repeat(self.planes, ["4:", *taps, *onward, *closing]), f"ldr r0, [sp, #{WEIGHTS}]"]
            moved_on = 4 * self.plane_words * self.planes
        else:
            code += taps
        code += [f"ldr r2, [sp, #{RESULTS}]", *added("r1", "r1", 4 * self.strides[1] * pixels - moved_on)]
        for low, high in sums.values() if self.shift else ():
            code += [f"lsr {low}, {low}, #{self.shift}", f"orr {low}, {low}, {high}, lsl #{32 - self.shift}"]
        for row in range(channels):
            base, offset = "r2", 4 * row * self.out[ROWS] * self.out[COLUMNS]
            if offset + 4 * pixels > LARGEST_OFFSET:
                code, base, offset = [*code, *added("r3", "r2", offset)], "r3", 0
            code += [f"str {sums[row, pixel][0]}, [{base}, #{offset + 4 * pixel}]" for pixel in range(pixels)]
        return [*code, f"adds r2, #{4 * pixels}", f"str r2, [sp, #{RESULTS}]"]

    def _maps(self, channels: int, saved: Saved) -> Code:
        """Every pixel of so many channels."""
        (_, height, width), pixels = self.out, self.tile[1]
        weight_bytes = 4 * channels * len(self.offsets) * (self.planes if self.looped else 1)
        code = [f"ldr r1, [sp, #{COPY}]", *added("r0", "r0", (8 if self.shift else 4) * channels)]
        if self.looped:
            code += [
                *added("r3", "r0", weight_bytes),
                f"str r0, [sp, #{WEIGHTS}]",
                f"str r3, [sp, #{WEIGHTS_END}]",
            ]
        row = [
            *_loop(width // pixels, 3, ROW_END, 4 * pixels, self._tile(channels, pixels, saved)),
            *(self._tile(channels, width % pixels, saved) if width % pixels else []),
            *added("r1", "r1", 4 * (self.strides[0] * self.padded[COLUMNS] - self.strides[1] * width)),
        ]
        onward = [*added("r0", "r0", weight_bytes), *added("r2", "r2", 4 * (channels - 1) * height * width)]
        return [*code, *_loop(height, 2, MAP_END, 4 * width, row), *onward, f"str r2, [sp, #{RESULTS}]"]

    def code(self, saved: Saved = SAVED) -> Code:
        (tiles, rest), map_bytes = (
            divmod(self.out[CHANNELS], self.tile[0]),
            4 * self.out[ROWS] * self.out[COLUMNS],
        )
        return [
            *(f"str r1, [sp, #{COPY}]", f"str r2, [sp, #{RESULTS}]"),
            *_loop(tiles, 1, END, self.tile[0] * map_bytes, self._maps(self.tile[0], saved)),
            *(self._maps(rest, saved) if rest else []),
        ]

    def packed(self, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """For each tile of channels: its biases, then for each word that a pixel reads, a word for each."""
        taps = np.moveaxis(weight.astype(np.int16), 1 + self.paired, -1)
        words = np.moveaxis(as_words(taps), -1, 1 + self.paired).reshape(len(weight), -1)
        tiles = (slice(first, first + self.tile[0]) for first in range(0, len(weight), self.tile[0]))
        return np.concatenate(
            [part for tile in tiles for part in (as_words(bias[tile]), words[tile].T.ravel())]
        )


def _write(site: Site, maps: Maps, call: Call) -> list[str]:
    node, (top, left, *_) = site.node, site.node["padding"]
    groups, channels, (_, height, width) = node["groups"], maps.padded[CHANNELS], node["shape"]
    parameters = ["const uint32_t *weights", "const int16_t *pairs", "int32_t *results"]
    summary = (
        f"{channels} maps to {maps.out[CHANNELS]}, {maps.tile[0]} of them at {maps.tile[1]} pixels at a time"
    )
    routine = call.routines.add("convolve", summary, parameters, lambda saved: flat(maps.code(saved)), FRAME)
    parts = zip(np.split(node["weight"], groups), np.split(node["bias"], groups), strict=True)
    table = replace(call, groups=groups).table(
        "tiles", np.concatenate([maps.packed(*part) for part in parts])
    )

    plane, half = ("(channel / 2)", " + (channel % 2)") if maps.paired == CHANNELS else ("channel", "")
    first = maps.partner + top * maps.padded[COLUMNS] + left
    place = f"(2 * (({plane} * {maps.plane_words}) + (y * {maps.padded[COLUMNS]}) + {first})){half}"
    source = f"((((group * {channels}) + channel) * {height}) + y) * {width}"
    copy = [f"NDTC_PAIR_ROW(&pairs[{place}], &({call.x})[{source}], {width}, {maps.partner})"]
    results = f"&{call.results}[group * {math.prod(maps.out)}]"
    each = [*counted(channels, counted(height, copy, "y"), "channel")]
    each.append(f"{routine}({table}, &pairs[{2 * maps.partner}], {results});")
    halves = 2 * (maps.partner + maps.planes * maps.plane_words)
    # Whatever else no value is put in meets a weight of zero.
    clearing = [f"ndtc_clear(pairs, {2 * halves});"] if any(node["padding"]) else []
    return [call.function.local("int16_t", "pairs", halves), *clearing, *counted(groups, each, "group")]


def map_kernels(site: Site) -> Iterator[Kernel]:
    node, pace, (top, left, bottom, right) = site.node, Pace.of(site), site.node["padding"]
    groups, kernel, (_, height, width) = node["groups"], node["weight"].shape[1:], node["shape"]
    (channels_out, *pixels), (down, across) = conv_output_shape(node.attrs), node["dilation"]
    padded, out = (
        (kernel[CHANNELS], top + height + bottom, left + width + right),
        (channels_out // groups, pixels[0], pixels[1]),
    )
    tiles = {
        (min(rows, out[CHANNELS]), min(count, out[COLUMNS]))
        for rows, count in (WIDE_TILES if site.shift else TILES)
    }
    shape = partial(Maps, padded, kernel, (1, down, across), tuple(node["stride"]), out, site.shift)
    for paired in (axis for axis in (CHANNELS, ROWS, COLUMNS) if axis == CHANNELS or kernel[axis] > 1):
        forms = (shape(paired, tile, looped) for tile, looped in product(sorted(tiles), (False, True)))
        if not (possible := [form for form in forms if form.in_reach]):
            continue
        maps = pace.best(possible, Maps.code, groups)
        code, copy_words = maps.code(), maps.planes * maps.plane_words
        cycles = pace.cycles(code, groups) + site.inputs * (COPY_CYCLES + 1.5 * (1 + bool(maps.partner)))
        words = channels_out * (1 + math.prod(kernel) // kernel[paired] * math.ceil(kernel[paired] / 2))
        # The copy takes stack, which is no cheaper than flash.
        size = 4 * (words + copy_words) + CALL_BYTES + code_bytes(code)
        clearing = 1.3 * copy_words if any(node["padding"]) else 0
        yield Kernel(
            Method.DENSE, "convolution in tiles, int16", cycles + clearing, size, partial(_write, site, maps)
        )
