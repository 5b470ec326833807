"""The event kernels: list the inputs that are not zero, then add their columns, a few to each pass."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ndtc.codegen.kernels.kernel import LISTED_CYCLES, LISTING_CYCLES, Call, Kernel, Listing, Site
from ndtc.codegen.kernels.routines import as_words
from ndtc.codegen.kernels.thumb2.event_pass import Pass
from ndtc.codegen.kernels.thumb2.scans import MOST_INPUTS, Scan
from ndtc.codegen.library import Method
from ndtc.graph.bounds import Interval, product_bounds

MOST_GRADED, MOST_SPIKES = 4, 8  # in one pass
MOST_COLUMN_BYTES = 8 * 32767


@dataclass(frozen=True)
class _Events:
    site: Site
    full: Pass
    scan: Scan | None  # for counts; other inputs arrive listed

    def _odd(self, events: int) -> Pass:
        """The pass that takes the bias, and the events that whole passes leave over."""
        from_zero = self.full.spikes and not self.site.node["bias"].any()
        return replace(self.full, events=events, from_zero=from_zero, leaves_halves=False)

    def _graded(self, events: int) -> Pass:
        """For counts above 1, beside a list of spikes."""
        return replace(
            self.full,
            events=events,
            spikes=False,
            unrolled=min(self.full.unrolled, 8),
            takes_halves=False,
            leaves_halves=False,
        )

    def cycles(self) -> float:
        site, most = self.site, self.full.events
        ones = site.node["ones"] if self.full.spikes else 1
        listed, graded = site.events * ones, site.events * (1 - ones)
        single = self._odd(1).cycles()
        per_event = (self._odd(most).cycles() - single) / (most - 1)
        whole = max(0, listed / most - 0.5 - 0.5 / most)
        total = 25 + whole * self.full.cycles() + single + (listed - whole * most - 1) * per_event
        total += site.outputs * (8 * self.full.wide + self.full.leaves_halves) + 30 * self.full.leaves_halves
        # Graded events beside spikes go one at a time, unless a whole pass is left.
        singles = min(graded, (MOST_GRADED - 1) / 2)
        total += singles * self._graded(1).cycles()
        total += (graded - singles) / MOST_GRADED * self._graded(MOST_GRADED).cycles()
        if self.scan:
            return total + self.scan.cycles(site.node["density"], site.node["ones"])
        return total + site.inputs * LISTING_CYCLES + listed * LISTED_CYCLES

    def code_bytes(self) -> float:
        scan = self.site.inputs * (1 if self.scan.compact else 16) if self.scan else 0
        return 4 * len(self.full.body()) * (self.full.events / 1.6 + 1) + scan

    def _list(self, call: Call) -> list[str]:
        """Define `events` and `count`."""
        if not self.scan:
            return [
                f"const int32_t *const events = {call.x} + 1;",
                f"const uint32_t count = (uint32_t){call.x}[0];",
            ]
        scanned = f"{self.scan.routine(call.routines)}({call.x}, events)"
        lines = [call.function.local("int32_t", "events", self.site.inputs), "NDTC_AT_MOST_TESTS(3);"]
        if self.scan.splits:
            return [*lines, f"const uint32_t listed = {scanned}, count = listed & 0xFFFF;"]
        return [*lines, f"const uint32_t count = {scanned};"]

    def write(self, call: Call) -> list[str]:
        site, full, most, routines = self.site, self.full, self.full.events, call.routines
        padding = full.column_bytes // full.weight_bytes - site.outputs
        weight = np.pad(site.node["weight"].T.astype(f"int{8 * full.weight_bytes}"), ((0, 0), (0, padding)))
        columns = call.table("columns", as_words(weight))
        sums = "sums" if full.wide else call.results
        bias = "0" if self._odd(0).from_zero else call.table("bias", site.node["bias"])

        def passes(each: Pass, end: int | str, turns: int) -> str:
            statement = each.call(routines, "events + done", columns, sums, sums)
            return f"NDTC_PASSES(done, {end}, {each.events}, {turns}) {statement}"

        lines = [call.function.local("int64_t", "sums", site.outputs)] if full.wide else []
        lines += self._list(call)
        splits = bool(self.scan and self.scan.splits)
        # An input is on one list only and costs more as a graded event, so the worst case is all graded.
        whole = passes(full, "count", 0 if splits else (site.inputs - 1) // most)
        odd = [f"switch (ndtc_left_over(count, {most})) {{"]
        for events in range(most + 1):
            label = f"case {events}" if events < most else "default"
            odd.append(f"{label}: {self._odd(events).call(routines, 'events', columns, bias, sums)} break;")
        lines.append(f"uint32_t done = ndtc_left_over(count, {most});")
        if full.leaves_halves:
            clearing = replace(full, events=0, takes_halves=False).call(routines, "0", "0", "0", sums)
            lines += [clearing, whole, *odd, "}"]
        else:
            lines += [*odd, "}", whole]
        if splits:
            lines += [
                "done = listed >> 16;",
                passes(self._graded(MOST_GRADED), site.inputs, site.inputs // MOST_GRADED),
            ]
            lines.append(passes(self._graded(1), site.inputs, MOST_GRADED - 1))
        if full.wide:
            lines.append(f"NDTC_NARROW({call.results}, sums, {site.outputs}, {site.shift})")
        return lines


def spikes_in_16_bits(weight: np.ndarray) -> int:
    """How many spikes a pass can add up. Each comes from another input, so meets another weight of a row."""
    rows = np.sort(np.pad(weight.astype(np.int32), ((0, 0), (0, MOST_SPIKES))))
    ends = np.concatenate([-rows[:, :MOST_SPIKES], rows[:, ::-1][:, :MOST_SPIKES]])
    return int(np.count_nonzero(ends.cumsum(axis=1).max(axis=0) <= 32767))


def event_kernels(site: Site) -> Iterator[Kernel]:
    weight, counts, binary = site.node["weight"], site.x_type == "uint8_t", site.x_range.within(0, 1)
    if site.inputs > MOST_INPUTS or 2 * site.outputs > MOST_COLUMN_BYTES:
        return
    packed = spikes_in_16_bits(weight)
    kinds = [(MOST_GRADED, False)]
    if counts and packed >= MOST_GRADED and not site.shift:
        kinds.append((packed, True))
    # Each four sums lend their first two words to their halves.
    fits_halves = (
        site.outputs % 4 != 1 and product_bounds(weight, np.zeros(1), Interval(0, 1)).magnitude <= 32767
    )
    listing = None if counts else Listing()
    widths = sorted({2, 2 if site.shift else weight.itemsize})
    for weight_bytes, (most, spikes), compact in product(widths, kinds, (False, True)):
        unrolled = (2 if compact else 8) * weight_bytes
        full = Pass(most, site.outputs, weight_bytes, spikes, bool(site.shift), unrolled)
        scan = Scan(site.inputs, binary, spikes and not binary, compact) if counts else None
        forms = [full]
        if spikes and weight_bytes == 1 and fits_halves:
            forms.append(replace(full, takes_halves=True, leaves_halves=True))
        for kernel in (_Events(site, each, scan) for each in forms):
            detail = f"{'packed spikes, ' if spikes else ''}int{8 * weight_bytes}"
            flash = weight.size * weight_bytes + kernel.code_bytes()
            yield Kernel(
                Method.EVENTS, detail, kernel.cycles(), flash, kernel.write, listing, reads_words=True
            )
