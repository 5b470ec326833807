"""The dense kernel: every input goes by each tile, whose weights lie in their order of use."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.thumb1.instructions import constant, cycles_of, repeated_unless_equal, routine
from ndtc.codegen.kernels.thumb1.packings import packings
from ndtc.codegen.kernels.thumb1.tiles import (
    BIAS,
    END,
    FRAME,
    INPUT,
    SPARE,
    SUMS,
    WALKED,
    Tile,
    Tiling,
    X,
    with_sums,
)
from ndtc.codegen.library import Method
from ndtc.codegen.text import BYTES

UNROLLINGS = (2, 16)
TURN_CYCLES = 8


@dataclass(frozen=True)
class _Dense:
    """r1 walks the input."""

    site: Site
    tiling: Tiling
    unrolled: int

    @property
    def _turns(self) -> int:
        return self.site.inputs // self.unrolled if self.site.inputs >= 2 * self.unrolled else 0

    @property
    def _turn_bytes(self) -> int:
        return self.unrolled * BYTES[self.site.x_type]

    def _fetched(self, index: int) -> list[str]:
        if self.site.x_type == "uint8_t":
            return [f"ldrb {X}, [r1, #{index}]"]
        return [f"ldrh {X}, [r1, #{2 * index}]", *[f"sxth {X}, {X}"] * (self.site.x_range.low < 0)]

    def _over_inputs(self, each: list[str]) -> list[str]:
        def run(inputs: int) -> list[str]:
            return [line for index in range(inputs) for line in (*self._fetched(index), *each)]

        onward = [f"adds r1, #{self._turn_bytes}", f"ldr {SPARE}, [sp, #{END}]", f"cmp r1, {SPARE}"]
        loop = repeated_unless_equal([*run(self.unrolled), *onward], 1) if self._turns else []
        return [f"ldr r1, [sp, #{INPUT}]", *loop, *run(self.site.inputs - self._turns * self.unrolled)]

    def _cycles_over_inputs(self, each: list[str]) -> float:
        return self.site.inputs * cycles_of([*self._fetched(0), *each]) + self._turns * TURN_CYCLES

    def _body(self) -> list[str]:
        def accumulating(tile: Tile) -> list[str]:
            sweep = self._over_inputs(tile.multiplied("r0", ("r2", "r3")))
            return [f"ldr r0, [sp, #{WALKED}]", *sweep, f"str r0, [sp, #{WALKED}]"]

        lines = [f"str r{index}, [sp, #{slot}]" for index, slot in enumerate((WALKED, INPUT, BIAS, SUMS))]
        if self._turns:
            lines += [*constant("r2", self._turns * self._turn_bytes), "adds r2, r1", f"str r2, [sp, #{END}]"]
        if self.tiling.packing.offset:
            lines += ["movs r2, #0", *self._over_inputs([f"adds r2, {X}"]), *self.tiling.starts("r2")]
        return [*lines, *self.tiling.body(accumulating)]

    def _in_tiles(self, weight: np.ndarray) -> np.ndarray:
        ends = np.cumsum([tile.words for tile, number in self.tiling.tiles for _ in range(number)])
        return np.concatenate(np.split(self.tiling.packing.words(weight), ends[:-1], axis=1), axis=None)

    def _write(self, call: Call) -> list[str]:
        site, packing = self.site, self.tiling.packing
        name = routine(
            call.routines,
            f"dense_{site.inputs}x{site.outputs}",
            f"Multiply {site.inputs} inputs into {site.outputs} sums: {packing.detail}.",
            ["const uint32_t *tiles", f"const {site.x_type} *x", *self.tiling.parameters],
            self._body(),
            FRAME,
        )
        tiles = call.table("tiles", np.stack([self._in_tiles(weight) for weight, _ in site.weight_groups]))
        return with_sums(
            site, self.tiling, call, lambda bias, sums: [f"{name}({tiles}, {call.x}, {bias}, {sums});"]
        )

    def kernel(self) -> Kernel:
        tiling = self.tiling
        cycles = tiling.cycles(lambda tile: 6 + self._cycles_over_inputs(tile.multiplied("r0", ("r2", "r3"))))
        cycles += self._cycles_over_inputs([f"adds r2, {X}"]) if tiling.packing.offset else 0
        flash = 4 * tiling.words * self.site.inputs + 2 * len(self._body())
        return Kernel(Method.DENSE, tiling.packing.detail, cycles, flash, self._write)


def dense_kernels(site: Site) -> Iterator[Kernel]:
    for packing in packings(site):
        tiling = Tiling(packing, site.outputs, biased=site.is_biased)
        for unrolled in UNROLLINGS:
            yield _Dense(site, tiling, unrolled).kernel()
