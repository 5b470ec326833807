"""The event kernel: list the inputs that are not zero, then walk that list once for each tile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.routines import Routines
from ndtc.codegen.kernels.thumb1.instructions import TAKEN_BRANCH, cycles_of, routine
from ndtc.codegen.kernels.thumb1.packings import PAIRS, SPIKES, packed_spikes, packings
from ndtc.codegen.kernels.thumb1.scans import LONGEST_LIST, Scan, part_lengths
from ndtc.codegen.kernels.thumb1.tiles import (
    BIAS,
    FRAME,
    POSITION,
    SPARE,
    SUMS,
    WALKED,
    Tile,
    Tiling,
    X,
    with_sums,
)
from ndtc.codegen.library import Method
from ndtc.codegen.text import indented

UNROLLINGS = (1, 4)
RUN_CYCLES = 30
# With fewer spikes in a run, or fewer outputs, packing gains little and lengthens the worst case.
SHORTEST_RUN, FEWEST_PACKED = 4, 9
_NEXT = [f"ldm r0!, {{r1, {X}}}", f"cmp {X}, #0"]


def _event(tile: Tile) -> list[str]:
    words = ("r1", "r2", "r3", X, SPARE) if tile.packing is SPIKES else ("r1", "r2", "r3")
    return [f"add r1, {POSITION}", *tile.multiplied("r1", words), *_NEXT]


@dataclass(frozen=True)
class _Adding:
    """The routine that adds a list's columns to all the sums."""

    tiling: Tiling
    unrolled: int

    def _accumulating(self, tile: Tile) -> list[str]:
        events = [*_event(tile), "beq 2f"] * (self.unrolled - 1) + [*_event(tile), "bne 1b"]
        return [f"ldr r0, [sp, #{WALKED}]", *_NEXT, "beq 2f", "1:", *events, "2:"]

    def body(self) -> list[str]:
        kept = [f"str r0, [sp, #{WALKED}]", f"str r2, [sp, #{BIAS}]", f"str r3, [sp, #{SUMS}]"]
        return [*kept, *self.tiling.starts("r1"), *self.tiling.body(self._accumulating)]

    def routine(self, routines: Routines) -> str:
        return routine(
            routines,
            f"add_events_{self.tiling.outputs}",
            f"Add listed events to {self.tiling.outputs} sums: {self.tiling.packing.detail}.",
            ["const int32_t *events", "int32_t x_total", *self.tiling.parameters],
            self.body(),
            FRAME,
        )

    def cycles(self, events: float) -> float:
        branching = 1 + (TAKEN_BRANCH - 1) / self.unrolled
        return self.tiling.cycles(lambda tile: 8 + events * (cycles_of(_event(tile)) + branching))


@dataclass(frozen=True)
class _Events:
    site: Site
    usual: _Adding
    packed: _Adding | None = None  # for a step whose counts are all 1, which it takes in runs

    @property
    def _scans(self) -> list[Scan]:
        lengths = part_lengths(self.site.inputs)
        return [Scan(inputs, self.site.x_type, numbers=bool(self.packed)) for inputs in lengths]

    @cached_property
    def _run(self) -> int:
        return min(packed_spikes(self.site), self._scans[0].inputs)

    def _added(self, routines: Routines, inputs: int, listed: str, bias: str, sums: str) -> list[str]:
        def usual(total: str) -> list[str]:
            adding = self.usual.routine(routines)
            return [f"NDTC_AT_MOST_TESTS({inputs - 1});", f"{adding}(events, {total}, {bias}, {sums});"]

        if not self.packed:
            return usual(listed)
        sizes = f"{self._run}, {math.ceil(inputs / self._run) - 1}"
        lines = [f"NDTC_SPIKE_RUNS({self.packed.routine(routines)}, events, count, {sizes}, {bias}, {sums})"]
        if not self.site.x_range.within(0, 1):
            lines = ["if (count == (listed & 0xFFFF)) {", *indented(lines), "} else {"]
            lines += [*indented(usual("listed & 0xFFFF")), "}"]
        return ["{", *indented([f"const int32_t listed = {listed}, count = listed >> 16;", *lines]), "}"]

    def _write(self, call: Call) -> list[str]:
        site, tiling, scans = self.site, (self.packed or self.usual).tiling, self._scans
        columns = call.table("columns", self.usual.tiling.packing.words(site.node["weight"]))

        def statements(bias: str, sums: str) -> list[str]:
            lines = [call.function.local("int32_t", "events", 2 * scans[0].inputs + 2)]
            for part, scan in enumerate(scans):
                first = part * scans[0].inputs
                x = f"{call.x} + {first}" if part else call.x
                column = f"&{columns}[{first * tiling.words}]" if part else columns
                listed = f"{scan.routine(call.routines)}({x}, events, {column}, {4 * tiling.words})"
                lines += self._added(call.routines, scan.inputs, listed, sums if part else bias, sums)
            return lines

        return with_sums(site, tiling, call, statements)

    def _adding_cycles(self, events: float) -> float:
        if not self.packed:
            return self.usual.cycles(events)
        runs, all_ones = max(1, events / self._run + 0.5), self.site.node["ones"] ** events
        packed = runs * (RUN_CYCLES + self.packed.cycles(events / runs))
        return all_ones * packed + (1 - all_ones) * self.usual.cycles(events)

    def kernel(self) -> Kernel:
        site, scans, tiling = self.site, self._scans, (self.packed or self.usual).tiling
        cycles = len(scans) * self._adding_cycles(site.events / len(scans))
        cycles += sum(scan.cycles(site.node["density"]) for scan in scans)
        flash = 4 * tiling.words * site.inputs + sum(scan.code_bytes for scan in set(scans))
        flash += sum(2 * len(adding.body()) for adding in (self.usual, self.packed) if adding)
        return Kernel(Method.EVENTS, tiling.packing.detail, cycles, flash, self._write, reads_words=True)


def event_kernels(site: Site) -> Iterator[Kernel]:
    # A later part takes the sums so far as its bias.
    biased = site.is_biased or site.inputs > LONGEST_LIST
    may_pack = (
        site.x_type == "uint8_t" and site.outputs >= FEWEST_PACKED and packed_spikes(site) >= SHORTEST_RUN
    )
    for packing, unrolled in product(packings(site), UNROLLINGS):
        chosen = packing.for_spikes() if site.x_range.within(0, 1) else packing
        usual = _Adding(Tiling(chosen, site.outputs, biased), unrolled)
        yield _Events(site, usual).kernel()
        if packing is PAIRS and may_pack:
            yield _Events(site, usual, _Adding(Tiling(SPIKES, site.outputs, biased=True), unrolled)).kernel()
