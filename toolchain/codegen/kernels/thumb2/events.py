"""The event kernels: list the inputs that are not zero, then add their columns, a few to each pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Listing, Site
from ndtc.codegen.kernels.routines import as_words
from ndtc.codegen.kernels.thumb2.all_columns import AllColumns
from ndtc.codegen.kernels.thumb2.event_pass import Pass, Start
from ndtc.codegen.kernels.thumb2.masks import walk_bound
from ndtc.codegen.kernels.thumb2.pace import CALL_BYTES, Pace, code_bytes, turn_lengths
from ndtc.codegen.kernels.thumb2.scans import MOST_INPUTS, Scan
from ndtc.codegen.library import Method
from ndtc.codegen.text import indented
from ndtc.graph.bounds import Interval, product_bounds

MOST_GRADED, MOST_SPIKES = 4, 8  # in one pass
PASS_TURNS = (1, 2, 3, 5, 6, 8, 16)  # in words, at most
BUSY = 0.7  # the share of inputs above which a dense product of counts is quicker than their passes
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
        graded = site.events - listed
        last = min(graded, MOST_GRADED / 2)  # the events of a pass that is not whole
        total += of(self._graded(max(1, round(last))), min(last, 1))
        total += of(self._graded(MOST_GRADED), (graded - last) / MOST_GRADED)
        if self.scan:
            return total + self.pace.cycles(self.scan.code())
        return total + site.listing_cycles

    def code_bytes(self) -> float:
        scan = code_bytes(self.scan.code()) if self.scan else 0
        return (
            (CALL_BYTES + code_bytes(self._full.code())) * (self._full.events / 1.6 + 1)
            + scan
            + (code_bytes(self._dense.code()) if self._dense else 0)
        )

    @cached_property
    def _dense(self) -> AllColumns | None:
        """For a busy step. It lowers the worst case, so it is no use where most steps are busy."""
        site, full = self.site, self._full
        graded = self.scan and not self.scan.binary and full.weight_bytes == 2 and not full.wide
        if not graded or site.node["compact"] or site.node["density"] > 0.8 * BUSY:
            return None
        return AllColumns(site.inputs, site.outputs, self._odd(0).start is Start.BIAS)

    def _list(self, call: Call) -> list[str]:
        """Define `events` and `count`; and if the scan splits them, where the `graded` ones start."""
        if not self.scan:
            return [
                f"const int32_t *const events = {call.x} + 1;",
                f"const uint32_t count = (uint32_t){call.x}[0];",
            ]
        scanned = f"{self.scan.routine(call.routines)}({call.x}, events)"
        lines = [
            call.function.local("int32_t", "events", self.scan.room),
            walk_bound(self.site.inputs),
        ]
        if self.scan.splits:
            return [
                *lines,
                f"const uint32_t listed = {scanned}, count = listed & 0xFFFF, graded = listed >> 16;",
            ]
        return [*lines, f"const uint32_t count = {scanned};"]

    def _passes(self, call: Call, most_events: int, columns: str, sums: str, bias: str) -> list[str]:
        full, most, routines = self._full, self._full.events, call.routines

        def passes(each: Pass, end: int | str, turns: int) -> str:
            statement = each.call(routines, "events + done", columns, sums)
            return f"NDTC_PASSES(done, {end}, {each.events}, {turns}) {statement}"

        def one_of(number: str, calls: Sequence[str]) -> list[str]:
            labels = [*(f"case {index}" for index in range(len(calls) - 1)), "default"]
            cases = (f"{label}: {each} break;" for label, each in zip(labels, calls, strict=True))
            return [f"switch ({number}) {{", *cases, "}"]

        graded_end = self.scan.room if self.scan and self.scan.splits else 0
        odd = one_of(
            f"ndtc_left_over(count, {most})",
            [self._odd(n).call(routines, "events", columns, sums, bias) for n in range(most + 1)],
        )
        # An input is on one list only and costs more as a graded event, so the worst case is all graded.
        whole = passes(full, "count", 0 if graded_end else (most_events - 1) // most)
        lines = [f"uint32_t done = ndtc_left_over(count, {most});"]
        if full.leaves_halves:
            clearing = replace(full, events=0, takes_halves=False).call(routines, "0", "0", sums)
            lines += [clearing, whole, *odd]
        else:
            lines += [*odd, whole]
        if graded_end:
            last = [
                self._graded(n).call(routines, "events + done", columns, sums) for n in range(1, MOST_GRADED)
            ]
            lines += [
                "done = graded;",
                passes(self._graded(MOST_GRADED), graded_end, most_events // MOST_GRADED),
            ]
            lines += [
                f"if (done < {graded_end}) {{",
                *indented(one_of(f"{graded_end - 1} - done", last)),
                "}",
            ]
        return lines

    def write(self, call: Call) -> list[str]:
        site, full = self.site, self._full
        columns = call.table("columns", as_words(site.node["weight"].T.astype(f"int{8 * full.weight_bytes}")))
        bias = "" if self._odd(0).start is Start.ZERO else call.table("bias", site.node["bias"])
        arguments, lines = (columns, "sums" if full.wide else call.results, bias), self._list(call)
        if self.scan and self._dense:
            # One less than whole passes take, as the bound charges a last, partial one as well.
            most = max(1, int(BUSY * site.inputs) // MOST_GRADED) * MOST_GRADED - 1
            events = f"(count + ({self.scan.room} - graded))" if self.scan.splits else "count"
            dense, passes = (
                self._dense.call(call.routines, call.x, *arguments),
                self._passes(call, most, *arguments),
            )
            return [
                *lines,
                f"if (NDTC_RARELY({events} > {most})) {{",
                *indented([dense]),
                "} else {",
                *indented(passes),
                "}",
            ]
        lines += self._passes(call, site.inputs, *arguments)
        if full.wide:
            narrowing = f"NDTC_NARROW({call.results}, sums, {site.outputs}, {site.shift})"
            return [call.function.local("int64_t", "sums", site.outputs), *lines, narrowing]
        return lines


def spikes_in_16_bits(weight: np.ndarray) -> int:
    """How many spikes a pass can add up. Each comes from another input, so meets another weight of a row."""
    rows = np.sort(np.pad(weight.astype(np.int32), ((0, 0), (0, MOST_SPIKES))))
    ends = np.concatenate([-rows[:, :MOST_SPIKES], rows[:, ::-1][:, :MOST_SPIKES]])
    return int(np.count_nonzero(ends.cumsum(axis=1).max(axis=0) <= 32767))


def _scan(site: Site, pace: Pace, spikes: bool) -> Scan:
    binary = site.x_range.within(0, 1)
    plain = Scan(site.inputs, binary, spikes and not binary, site.node["density"], site.node["ones"])
    return plain if binary else pace.best((plain, replace(plain, hopeful=False)), Scan.code)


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
