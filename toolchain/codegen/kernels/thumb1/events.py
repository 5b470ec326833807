"""The event kernel: list the inputs that are not zero, then walk that list once for each tile."""

from collections.abc import Iterator
from dataclasses import dataclass

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.thumb1.instructions import TAKEN_BRANCH, cycles_of, routine
from ndtc.codegen.kernels.thumb1.packings import packings
from ndtc.codegen.kernels.thumb1.scans import LONGEST_LIST, Scan, part_lengths
from ndtc.codegen.kernels.thumb1.tiles import BIAS, FRAME, POSITION, SUMS, WALKED, Tile, Tiling, X, with_sums
from ndtc.codegen.library import Method

UNROLLINGS = (1, 4)
_NEXT = [f"ldm r0!, {{r1, {X}}}", f"cmp {X}, #0"]


def _event(tile: Tile) -> list[str]:
    return [f"add r1, {POSITION}", *tile.multiplied("r1", ("r1", "r2", "r3")), *_NEXT]


@dataclass(frozen=True)
class _Events:
    site: Site
    tiling: Tiling
    unrolled: int

    @property
    def _scans(self) -> list[Scan]:
        return [Scan(inputs, self.site.x_type) for inputs in part_lengths(self.site.inputs)]

    def _accumulating(self, tile: Tile) -> list[str]:
        events = [*_event(tile), "beq 2f"] * (self.unrolled - 1) + [*_event(tile), "bne 1b"]
        return [f"ldr r0, [sp, #{WALKED}]", *_NEXT, "beq 2f", "1:", *events, "2:"]

    def _body(self) -> list[str]:
        kept = [f"str r0, [sp, #{WALKED}]", f"str r2, [sp, #{BIAS}]", f"str r3, [sp, #{SUMS}]"]
        return [*kept, *self.tiling.starts("r1"), *self.tiling.body(self._accumulating)]

    def _write(self, call: Call) -> list[str]:
        site, tiling, scans = self.site, self.tiling, self._scans
        adding = routine(
            call.routines,
            f"add_events_{site.outputs}",
            f"Add listed events to {site.outputs} sums: {tiling.packing.detail}.",
            ["const int32_t *events", "int32_t x_total", *tiling.parameters],
            self._body(),
            FRAME,
        )
        columns = call.table("columns", tiling.packing.words(site.node["weight"]))

        def statements(bias: str, sums: str) -> list[str]:
            lines = [call.function.local("int32_t", "events", 2 * scans[0].inputs + 2)]
            for part, scan in enumerate(scans):
                first = part * scans[0].inputs
                x = f"{call.x} + {first}" if part else call.x
                column = f"&{columns}[{first * tiling.words}]" if part else columns
                total = f"{scan.routine(call.routines)}({x}, events, {column}, {4 * tiling.words})"
                lines.append(f"NDTC_AT_MOST_TESTS({scan.inputs - 1});")
                lines.append(f"{adding}(events, {total}, {sums if part else bias}, {sums});")
            return lines

        return with_sums(site, tiling, call, statements)

    def kernel(self) -> Kernel:
        site, tiling, scans = self.site, self.tiling, self._scans
        branching = 1 + (TAKEN_BRANCH - 1) / self.unrolled
        walk = tiling.cycles(
            lambda tile: 8 + site.events / len(scans) * (cycles_of(_event(tile)) + branching)
        )
        cycles = sum(walk + scan.cycles(site.node["density"]) for scan in scans)
        flash = 4 * tiling.words * site.inputs + 2 * len(self._body())
        flash += sum(scan.code_bytes for scan in set(scans))
        return Kernel(Method.EVENTS, tiling.packing.detail, cycles, flash, self._write, reads_words=True)


def event_kernels(site: Site) -> Iterator[Kernel]:
    # A later part takes the sums so far as its bias.
    biased = bool(site.node["bias"].any()) or site.inputs > LONGEST_LIST
    for packing in packings(site):
        tiling = Tiling(packing.for_spikes() if site.x_range.within(0, 1) else packing, site.outputs, biased)
        for unrolled in UNROLLINGS:
            yield _Events(site, tiling, unrolled).kernel()
