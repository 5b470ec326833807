"""The event kernels: list the inputs that are not zero, then add their columns, a few to each pass."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Listing, Site
from ndtc.codegen.kernels.routines import as_words
from ndtc.codegen.kernels.thumb2.event_pass import Pass, Start
from ndtc.codegen.kernels.thumb2.pace import CALL_BYTES, Pace, code_bytes, turn_lengths
from ndtc.codegen.kernels.thumb2.scans import MOST_INPUTS, Scan
from ndtc.codegen.library import Method
from ndtc.graph.bounds import Interval, product_bounds

MOST_GRADED, MOST_SPIKES = 4, 8  # in one pass
PASS_TURNS, SCAN_TURNS = (1, 2, 3, 5, 8, 16), (2, 4, 8, 24)  # in words, at most
CHOOSING_CYCLES = 25  # of the pass that takes the events left over


@dataclass(frozen=True)
class _Events:
    site: Site
    pace: Pace
    untuned: Pass
    scan: Scan | None  # for counts; other inputs arrive listed

    @cached_property
    def _full(self) -> Pass:
        """With the unrolling that suits a usual pass, which all the others share."""
        full, events = self.untuned, self.site.events
        usual = replace(full, events=min(max(round(events), 1), full.events))
        lengths = turn_lengths(full.outputs // full.per_word, PASS_TURNS)
        # There is a routine for each number of events, so a byte of one is several of flash.
        pace = replace(self.pace, byte_price=self.pace.byte_price * (full.events / 2 + 1))
        best = pace.best(
            (replace(usual, turn=turn) for turn in lengths), Pass.code, max(1, events / full.events)
        )
        return replace(full, turn=best.turn)

    def _odd(self, events: int) -> Pass:
        """The pass that takes the bias, and the events that whole passes leave over."""
        start = Start.ZERO if self._full.spikes and not self.site.is_biased else Start.BIAS
        return replace(self._full, events=events, start=start, leaves_halves=False)

    def _graded(self, events: int) -> Pass:
        """For counts above 1, beside a list of spikes."""
        return replace(self._full, events=events, spikes=False, takes_halves=False, leaves_halves=False)

    def cycles(self) -> float:
        site, full, most = self.site, self._full, self._full.events

        def of(each: Pass, calls: float = 1) -> float:
            return self.pace.cycles(each.code(), calls) if calls else 0

        listed = site.events * (site.node["ones"] if full.spikes else 1)
        single, whole = of(self._odd(1)), max(0, listed / most - 0.5 - 0.5 / most)
        per_event = (of(self._odd(most)) - single) / (most - 1)
        total = CHOOSING_CYCLES + of(full, whole) + single + (listed - whole * most - 1) * per_event
        total += site.outputs * (8 * full.wide + full.leaves_halves) + 30 * full.leaves_halves
        # Graded events beside spikes go one at a time, unless a whole pass is left.
        graded = site.events - listed
        singles = min(graded, (MOST_GRADED - 1) / 2)
        total += of(self._graded(1), singles) + of(
            self._graded(MOST_GRADED), (graded - singles) / MOST_GRADED
        )
        if self.scan:
            return total + self.pace.cycles(self.scan.code()) + self.scan.aside_cycles
        return total + site.listing_cycles

    def code_bytes(self) -> float:
        scan = code_bytes(self.scan.code()) if self.scan else 0
        return (CALL_BYTES + code_bytes(self._full.code())) * (self._full.events / 1.6 + 1) + scan

    def _list(self, call: Call) -> list[str]:
        """Define `events` and `count`."""
        if not self.scan:
            return [
                f"const int32_t *const events = {call.x} + 1;",
                f"const uint32_t count = (uint32_t){call.x}[0];",
            ]
        scanned = f"{self.scan.routine(call.routines)}({call.x}, events)"
        lines = [call.function.local("int32_t", "events", self.scan.room), "NDTC_AT_MOST_TESTS(3);"]
        if self.scan.splits:
            return [*lines, f"const uint32_t listed = {scanned}, count = listed & 0xFFFF;"]
        return [*lines, f"const uint32_t count = {scanned};"]

    def write(self, call: Call) -> list[str]:
        site, full, most, routines = self.site, self._full, self._full.events, call.routines
        columns = call.table("columns", as_words(site.node["weight"].T.astype(f"int{8 * full.weight_bytes}")))
        sums = "sums" if full.wide else call.results
        bias = "" if self._odd(0).start is Start.ZERO else call.table("bias", site.node["bias"])

        def passes(each: Pass, end: int | str, turns: int) -> str:
            statement = each.call(routines, "events + done", columns, sums)
            return f"NDTC_PASSES(done, {end}, {each.events}, {turns}) {statement}"

        lines = [call.function.local("int64_t", "sums", site.outputs)] if full.wide else []
        lines += self._list(call)
        graded_end = self.scan.room if self.scan and self.scan.splits else 0
        # An input is on one list only and costs more as a graded event, so the worst case is all graded.
        whole = passes(full, "count", 0 if graded_end else (site.inputs - 1) // most)
        odd = [f"switch (ndtc_left_over(count, {most})) {{"]
        for events in range(most + 1):
            label = f"case {events}" if events < most else "default"
            odd.append(f"{label}: {self._odd(events).call(routines, 'events', columns, sums, bias)} break;")
        lines.append(f"uint32_t done = ndtc_left_over(count, {most});")
        if full.leaves_halves:
            clearing = replace(full, events=0, takes_halves=False).call(routines, "0", "0", sums)
            lines += [clearing, whole, *odd, "}"]
        else:
            lines += [*odd, "}", whole]
        if graded_end:
            lines += [
                "done = listed >> 16;",
                passes(self._graded(MOST_GRADED), graded_end, site.inputs // MOST_GRADED),
            ]
            lines.append(passes(self._graded(1), graded_end, MOST_GRADED - 1))
        if full.wide:
            lines.append(f"NDTC_NARROW({call.results}, sums, {site.outputs}, {site.shift})")
        return lines


def spikes_in_16_bits(weight: np.ndarray) -> int:
    """How many spikes a pass can add up. Each comes from another input, so meets another weight of a row."""
    rows = np.sort(np.pad(weight.astype(np.int32), ((0, 0), (0, MOST_SPIKES))))
    ends = np.concatenate([-rows[:, :MOST_SPIKES], rows[:, ::-1][:, :MOST_SPIKES]])
    return int(np.count_nonzero(ends.cumsum(axis=1).max(axis=0) <= 32767))


def _scan(site: Site, pace: Pace, spikes: bool) -> Scan:
    binary = site.x_range.within(0, 1)
    plain = Scan(site.inputs, binary, spikes and not binary, site.node["density"], site.node["ones"])
    return pace.best(
        (replace(plain, turn=4 * each) for each in turn_lengths(site.inputs // 4, SCAN_TURNS)), Scan.code
    )


def event_kernels(site: Site) -> Iterator[Kernel]:
    weight, counts, pace = site.node["weight"], site.x_type == "uint8_t", Pace.of(site)
    if site.inputs > MOST_INPUTS:
        return
    packed = spikes_in_16_bits(site.heaviest) if counts and not site.shift else 0
    kinds = [(MOST_GRADED, False), (packed, True)] if packed >= MOST_GRADED else [(MOST_GRADED, False)]
    # Each four sums lend their first two words to their halves.
    fits_halves = (
        site.outputs % 4 != 1
        and product_bounds(site.heaviest, np.zeros(1), Interval(0, 1)).magnitude <= 32767
    )
    listing, scans = (
        None if counts else Listing(),
        {spikes: _scan(site, pace, spikes) for _, spikes in kinds if counts},
    )
    for weight_bytes, (most, spikes) in product(sorted({2, 2 if site.shift else weight.itemsize}), kinds):
        full = Pass(
            most, site.inputs, site.outputs, weight_bytes, spikes, bool(site.shift), pace.loads_in_runs
        )
        forms = [full]
        if spikes and weight_bytes == 1 and fits_halves:
            forms.append(replace(full, takes_halves=True, leaves_halves=True))
        for kernel in (_Events(site, pace, each, scans.get(spikes)) for each in forms):
            detail = f"{'packed spikes, ' if spikes else ''}int{8 * weight_bytes}"
            flash = weight.size * weight_bytes + kernel.code_bytes()
            yield Kernel(
                Method.EVENTS, detail, kernel.cycles(), flash, kernel.write, listing, reads_words=True
            )
