"""Graded events whose sums stay in registers: a tile of outputs at a time walks the whole list.

The list holds each event's column's address and its value, and ends with a value of zero. With 8-bit weights
and sums that fit 24 bits, a word holds two outputs' weights as a + b * 2**24, so one SMLAL adds to both.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Listing, Site
from ndtc.codegen.kernels.routines import SAVED, Saved, added, as_words
from ndtc.codegen.kernels.thumb2.instructions import moved
from ndtc.codegen.kernels.thumb2.pace import CALL_BYTES, Code, Pace, Repeat, code_bytes, flat
from ndtc.codegen.library import Method

# Words of a column that a 16-bit load reaches. To go further, every address in the list moves on.
REACH = 32
CBZ_REACH = 126
# The frame: the word before the list, the next biases and results, and where whole reaches' results end.
LIST, BIASES, RESULTS, END, FRAME = range(0, 20, 4)


@dataclass(frozen=True)
class PairedEvents:
    """r0 walks the list, and r1 is an event's value."""

    outputs: int
    narrow: bool
    tests_first: bool  # for the list's end, before an event's weights are loaded
    events: float  # in a usual step
    turn: int = 1

    @property
    def words(self) -> int:
        return math.ceil(self.outputs / 2)

    def _walk(self, words: Saved, first: int, pairs: Sequence[Saved]) -> Code:
        loaded = list(zip(words, pairs, strict=True))
        loads = [f"ldr {word}, [{words[-1]}, #{4 * index}]" for index, word in enumerate(words, first)]
        if self.narrow:
            adding = [f"smlal {low}, {high}, {word}, r1" for word, (low, high) in loaded]
        else:
            halves = ((word, *each) for word, pair in loaded for each in zip("bt", pair, strict=True))
            adding = [f"smla{half}b {total}, {word}, r1, {total}" for word, half, total in halves]

        def event(index: int, last: bool) -> list[str]:
            entry = [f"ldr {words[-1]}, [r0, #{8 * index + 4}]", f"ldr r1, [r0, #{8 * index + 8}]"]
            if last:
                return [entry[0], f"{entry[1]}!", *loads, *adding, "cmp r1, #0", "bne 1b"]
            leaving = "cbz r1, 2f"
            return (
                [*entry[::-1], leaving, *loads, *adding]
                if self.tests_first
                else [*entry, *loads, leaving, *adding]
            )

        def turn(events: int) -> list[str]:
            return [line for index in range(events) for line in event(index, index == events - 1)]

        events = next(count for count in range(self.turn, 0, -1) if code_bytes(turn(count)[3:]) <= CBZ_REACH)
        return ["1:", Repeat((self.events + 0.7) / events, turn(events)), "2:"]

    def _tile(self, first: int, outputs: int, saved: Saved) -> Code:
        count = math.ceil(outputs / 2)
        sums = (*saved, "r12", "lr")[-2 * count :]
        pairs = list(batched(sums, 2, strict=True))
        code = [f"ldr r1, [sp, #{BIASES}]", f"ldr r0, [sp, #{LIST}]", moved("ldm", "r1", sums)]
        code += [f"str r1, [sp, #{BIASES}]"]
        ending = [f"ldr r1, [sp, #{RESULTS}]"]
        for low, high in pairs if self.narrow else ():
            # A negative lower sum borrowed 1 from the upper, and the carry gives it back.
            ending += [
                f"lsrs r2, {low}, #24",
                f"adc {high}, r2, {high}, lsl #8",
                f"sbfx {low}, {low}, #0, #24",
            ]
        ending += [moved("stm", "r1", sums[:outputs]), f"str r1, [sp, #{RESULTS}]"]
        return [*code, *self._walk(("r2", "r3", *saved)[:count], first, pairs), *ending]

    def _tiles(self, outputs: int, saved: Saved) -> Code:
        width = len(saved) // 2 * 2
        tiles = (
            self._tile(first // 2, min(width, outputs - first), saved) for first in range(0, outputs, width)
        )
        return [part for tile in tiles for part in tile]

    def code(self, saved: Saved = SAVED) -> Code:
        reaches = (self.words - 1) // REACH
        code: list[str | Repeat] = [
            "subs r0, #4",
            *added("r3", "r2", 8 * REACH * reaches),
            "stm sp, {r0, r1, r2, r3}",
        ]
        if reaches:
            moving = ["ldr r2, [r0, #4]", "ldr r3, [r0, #8]!", f"adds r2, #{4 * REACH}", "str r2, [r0, #-4]"]
            onward: Code = [
                f"ldr r0, [sp, #{LIST}]",
                Repeat(self.events + 1, ["3:", *moving, "cmp r3, #0", "bne 3b"]),
            ]
            ending = [f"ldr r2, [sp, #{END}]", "cmp r1, r2", "bne 4b"]
            code.append(Repeat(reaches, ["4:", *self._tiles(2 * REACH, saved), *onward, *ending]))
        return [*code, *self._tiles(self.outputs - 2 * REACH * reaches, saved)]

    def table(self, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The biases, 64 bits to a pair, and then the columns."""
        rows = np.pad(np.column_stack([bias, weight]).astype(np.int64), ((0, self.outputs % 2), (0, 0)))
        if not self.narrow:
            return np.concatenate(
                [rows[:, 0].astype(np.uint32), as_words(rows[:, 1:].T.astype(np.int16)).ravel()]
            )
        paired = (rows[::2] + (rows[1::2] << 24)).T
        return np.concatenate([paired[0].astype("<i8").view("<u4"), paired[1:].ravel().astype(np.uint32)])


def paired_event_kernels(site: Site) -> Iterator[Kernel]:
    if site.shift:
        return
    pace = Pace.of(site)
    plain = PairedEvents(site.outputs, site.narrow, not pace.loads_in_runs, site.events)
    kernel = pace.best((replace(plain, turn=turn) for turn in (1, 2, 3, 4)), PairedEvents.code)
    table, code = partial(kernel.table, site.node["weight"], site.node["bias"]), kernel.code()

    def write(call: Call) -> list[str]:
        parameters = ["const int32_t *events", "const uint32_t *biases", "int32_t *sums"]
        summary = f"A list of events to {site.outputs} sums" + (
            ", two to a multiplication" if site.narrow else ""
        )
        role = f"add_events_to_{site.outputs}"
        routine = call.routines.add(role, summary, parameters, lambda saved: flat(kernel.code(saved)), FRAME)
        arguments = f"{call.x}, {call.table('columns', table())}, {call.results}"
        return [f"NDTC_AT_MOST_TESTS({site.inputs});", f"{routine}({arguments});"]

    flash = 4 * kernel.words * site.inputs + CALL_BYTES + code_bytes(code)
    detail = "int8 in pairs" if site.narrow else "int16 in registers"
    listing = Listing(table, 2 * kernel.words, kernel.words)
    yield Kernel(Method.EVENTS, detail, pace.cycles(code) + site.listing_cycles, flash, write, listing)
