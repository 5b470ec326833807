"""One pass of an event kernel: it holds several events in registers and goes once along the sums.

Spikes need no multiplication, and with small weights a pass adds them up two to a register before it
widens them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import batched

from ndtc.codegen.kernels.routines import SAVED, Routines, Saved, added
from ndtc.codegen.kernels.thumb2.instructions import constant, moved
from ndtc.codegen.kernels.thumb2.pace import Code, Repeat, flat

PARAMETERS = ("const int32_t *events", "const uint32_t *columns", "void *sums")
MOST_SIGNED = 32767
Load = tuple[str, list[str]]  # an address to load from, and what then uses the value, which is {}


class Start(Enum):
    ZERO = "zero"
    BIAS = "the biases"
    SUMS = "the sums so far"


@dataclass(frozen=True)
class Pass:
    """`sums = start + the columns of this many events`. r2 walks the sums, and r3 any biases."""

    events: int
    inputs: int
    outputs: int
    weight_bytes: int
    spikes: bool
    wide: bool
    in_runs: bool  # loads are quicker together; else each is put well before its use
    start: Start = Start.SUMS
    turn: int = 1  # words of weights
    # Any number of 8-bit spikes may fit 16 bits. Such half-width sums then wait in `sums` between passes.
    takes_halves: bool = False
    leaves_halves: bool = False
    saved: Saved = SAVED

    @property
    def per_word(self) -> int:
        return 4 // self.weight_bytes

    @property
    def column_bytes(self) -> int:
        return 4 * math.ceil(self.outputs / self.per_word)

    def _registers(self) -> tuple[Saved, Saved, Saved, str | None]:
        """For the columns' addresses; the events' values, two to each; loads; and any for the loop's end."""
        taken = self.events + (0 if self.spikes else math.ceil(self.events / 2))
        pool = ("r3", *self.saved, "r12", "lr")[1 if self.start is Start.BIAS else 0 :]
        held, free = pool[len(pool) - taken :], ("r0", "r1", *pool[: len(pool) - taken])
        sums = 0 if self.spikes else self.per_word * (1 + self.wide)
        loads = self.events + (self.per_word if self.spikes else sums) + 2 * (self.weight_bytes == 1)
        enough = max(3, sums + 1, loads if self.in_runs else sums + 4)
        # One more run of loads in each word costs more than reading the end from the stack in each turn.
        has_spare = len(free) > enough or (self.spikes and len(free) > math.ceil(enough / 2) + 1)
        usable = free[: min(enough, len(free) - has_spare)]
        return held[: self.events], held[self.events :], usable, free[len(usable)] if has_spare else None

    def _loaded(self, loads: Sequence[Load], free: Sequence[str]) -> list[str]:
        placed = [(place, uses, free[index % len(free)]) for index, (place, uses) in enumerate(loads)]
        fetches = [f"ldr {register}, {place}" for place, _, register in placed]
        works = [[line.format(register) for line in uses] for _, uses, register in placed]
        lines = []
        if self.in_runs:
            for batch in batched(range(len(loads)), len(free), strict=False):
                lines += [
                    *(fetches[index] for index in batch),
                    *(line for index in batch for line in works[index]),
                ]
            return lines
        ahead = min(2, len(free))
        for index, work in enumerate(works):
            lines += [*work, *fetches[index + ahead : index + ahead + 1]]
        return [*fetches[:ahead], *lines]

    def _starts(self, count: int) -> list[str]:
        """Where a word's sums start from, last first: two accesses in a row that move one base stall."""
        if self.start is Start.SUMS:
            return [f"[r2, #{4 * index}]" for index in reversed(range(count))]
        return [*(f"[r3, #{4 * index}]" for index in range(count - 1, 0, -1)), f"[r3], #{4 * count}"]

    def _stores(self, registers: Sequence[str]) -> list[str]:
        """Last first, as `_starts` are."""
        *others, first = registers
        stores = [f"str {each}, [r2, #{4 * (len(others) - index)}]" for index, each in enumerate(others)]
        return [*stores, f"str {first}, [r2], #{4 * len(registers)}"]

    def _spike_word(self, outputs: int) -> list[str]:
        columns, _, free, _ = self._registers()
        places = [f"[{column}], #4" for column in columns]
        if self.weight_bytes == 2:
            total, *rest = free
            lanes, lines = [total, f"{total}, ror #16"], [f"ldr {total}, {places[0]}"]
            loads = [(place, [f"sadd16 {total}, {total}, {{}}"]) for place in places[1:]]
        else:
            even, odd, *rest = free
            lanes, lines = [even, odd, f"{even}, ror #16", f"{odd}, ror #16"], []
            adding = [f"sxtab16 {even}, {even}, {{}}", f"sxtab16 {odd}, {odd}, {{}}, ror #8"]
            loads = [(place, adding) for place in places]
            if self.takes_halves:
                lines = [f"ldr {even}, [r2]", f"ldr {odd}, [r2, #4]"]
            else:
                loads[0] = (places[0], [f"sxtb16 {even}, {{}}", f"sxtb16 {odd}, {{}}, ror #8"])
            if self.leaves_halves:
                return [*lines, *self._loaded(loads, rest), f"str {odd}, [r2, #4]", f"str {even}, [r2], #16"]
        widened = list(zip(lanes[:outputs][::-1], self._stores(["{}"] * outputs), strict=True))
        if self.start is Start.ZERO:
            stores = [
                line.format(rest[0]) for lane, store in widened for line in (f"sxth {{}}, {lane}", store)
            ]
            return lines + self._loaded(loads, rest) + stores
        uses = ([f"sxtah {{0}}, {{0}}, {lane}", store] for lane, store in widened)
        return lines + self._loaded([*loads, *zip(self._starts(outputs), uses, strict=True)], rest)

    def _narrow_products(
        self, column: str, value: str, side: str, sums: Sequence[str], free: Sequence[str]
    ) -> list[str]:
        """Add a word of weights, which is {}, times one `side` of `value` to 32-bit sums."""

        def products(word: str, totals: Sequence[str]) -> list[str]:
            halves = zip("bt", totals, strict=False)
            return [f"smla{half}{side} {total}, {word}, {value}, {total}" for half, total in halves]

        if self.weight_bytes == 2:
            return products("{}", sums)
        odd = ["sxtb16 {0}, {0}, ror #8", *products("{}", sums[1::2])]
        if len(free) > 1:
            return [f"sxtb16 {free[-1]}, {{}}", *products(free[-1], sums[::2]), *odd]
        return ["sxtb16 {0}, {0}", *products("{}", sums[::2]), f"ldr {{}}, [{column}, #-4]", *odd]

    def _graded_word(self, outputs: int) -> list[str]:
        columns, values, free, _ = self._registers()
        sums, free = free[: outputs * (1 + self.wide)], free[outputs * (1 + self.wide) :]
        loads = []
        for index, column in enumerate(columns):
            value, side = values[index // 2], "tb"[index % 2]
            if self.wide:
                halves = zip("bt", sums[::2], sums[1::2], strict=False)
                uses = [f"smlal{half}{side} {low}, {high}, {{}}, {value}" for half, low, high in halves]
            else:
                uses = self._narrow_products(column, value, side, sums, free)
            loads.append((f"[{column}], #4", uses))
        lines = [
            f"ldr {total}, {place}" for total, place in zip(sums[::-1], self._starts(len(sums)), strict=True)
        ]
        lines += self._loaded(loads, free[:-1] if self.weight_bytes == 1 and len(free) > 1 else free)
        return lines + self._stores(sums[::-1])

    def _word(self, outputs: int) -> list[str]:
        if self.spikes and (self.events or self.takes_halves):
            return self._spike_word(outputs)
        if self.leaves_halves:
            return ["str r0, [r2, #4]", "str r0, [r2], #16"]
        if self.start is Start.ZERO:
            return self._stores(["r0"] * outputs)
        return replace(self, spikes=False)._graded_word(outputs)

    def _addresses(self) -> list[str]:
        columns, values, _, _ = self._registers()
        if not columns:
            return []
        lines = [moved("ldm", "r0", columns), *constant("r0", self.column_bytes)]
        for index, value in enumerate(values):
            first, second = (*columns, columns[-1])[2 * index : 2 * index + 2]
            lines.append(f"pkhtb {value}, {first}, {second}, asr #16")
        if max(self.inputs, self.column_bytes) <= MOST_SIGNED:
            return lines + [f"smlabb {column}, {column}, r0, r1" for column in columns]
        lines += [f"uxth {column}, {column}" for column in columns]
        return lines + [f"mla {column}, {column}, r0, r1" for column in columns]

    def code(self) -> Code:
        turns, end = self.outputs // self.per_word // self.turn, self._registers()[3]
        words, loop = self.turn * turns * (turns > 1), list[str | Repeat]()
        if not self.events:
            end = "r12"
        zero = [] if self.events else ["movs r0, #0"]
        if words:
            loop += added(end or "r1", "r2", words * self.per_word * (8 if self.wide else 4))
            test = [f"cmp r2, {end}"] if end else ["ldr r1, [sp]", "cmp r2, r1"]
            turn = ["1:", *self._word(self.per_word) * self.turn, *test, "bne 1b"]
            loop += [*([] if end else ["str r1, [sp]"]), Repeat(turns, turn)]
        whole, rest = divmod(self.outputs - words * self.per_word, self.per_word)
        last = [*self._word(self.per_word) * whole, *(self._word(rest) if rest else [])]
        return [*self._addresses(), *zero, *loop, *last]

    def call(self, routines: Routines, *arguments: str) -> str:
        """The arguments are `PARAMETERS`, and then any biases."""
        kind = "spikes" if self.spikes else "events"
        start = Start.ZERO.value if self.leaves_halves else self.start.value
        if self.takes_halves:
            start += ", the half-width sums"
        sums = "half-width sums" if self.leaves_halves else "sums"
        summary = f"{self.outputs} {sums}: {start} and the columns of {self.events} {kind}"
        parameters = (*PARAMETERS, "const void *biases") if self.start is Start.BIAS else PARAMETERS

        def body(saved: Saved) -> list[str]:
            return flat(replace(self, saved=saved).code())

        routine = routines.add(f"add_{self.events}_{kind}", summary, parameters, body, 4)
        return f"{routine}({', '.join(arguments[: len(parameters)])});"
