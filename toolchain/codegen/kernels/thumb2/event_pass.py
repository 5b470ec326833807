"""One pass of an event kernel: it holds several events in registers and goes once along the sums.

Spikes need no multiplication, and with small weights a pass adds them up two to a register before it
widens them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ndtc.codegen.kernels.routines import SAVED, Routines, Saved, added
from ndtc.codegen.kernels.thumb2.instructions import cycles_of, moved

CALL_CYCLES = 32
PARAMETERS = ("const int32_t *events", "const uint32_t *columns", "const void *start", "void *sums")
Load = tuple[str, list[str]]  # a pointer to load through, and what then uses the value, which is {}


def _batched(loads: Sequence[Load], free: Sequence[str]) -> list[str]:
    """Loads in runs, as each after the first takes one cycle."""
    lines = []
    for first in range(0, len(loads), len(free)):
        batch = list(zip(loads[first:], free, strict=False))
        lines += [f"ldr {register}, [{pointer}], #4" for (pointer, _), register in batch]
        lines += [line.format(register) for (_, uses), register in batch for line in uses]
    return lines


@dataclass(frozen=True)
class Pass:
    """`sums = start + the columns of this many events`. r2 walks `start` and r3 `sums`."""

    events: int
    outputs: int
    weight_bytes: int
    spikes: bool
    wide: bool
    unrolled: int  # words of weights in one turn
    from_zero: bool = False
    # Any number of 8-bit spikes may fit 16 bits. Such half-width sums then wait in `sums` between passes.
    takes_halves: bool = False
    leaves_halves: bool = False
    saved: Saved = SAVED

    @property
    def per_word(self) -> int:
        return 4 // self.weight_bytes

    @property
    def column_bytes(self) -> int:
        return math.ceil(self.outputs * self.weight_bytes / 8) * 8

    def _registers(self) -> tuple[Sequence[str], Sequence[str], Sequence[str]]:
        """For the columns' addresses, for the events' values, two to each, and what is left."""
        taken = self.events + (0 if self.spikes else math.ceil(self.events / 2))
        held = (*self.saved, "lr")[:taken]
        free = [register for register in ("r0", "r1", "r12", "lr", *self.saved) if register not in held]
        return held[: self.events], held[self.events :], free

    def _spike_word(self, outputs: int) -> list[str]:
        columns, _, free = self._registers()
        if self.weight_bytes == 2:
            (total, *free), lanes = free, [f"{free[0]}", f"{free[0]}, ror #16"]
            lines = [f"ldr {total}, [{columns[0]}], #4"]
            loads = [(column, [f"sadd16 {total}, {total}, {{}}"]) for column in columns[1:]]
        else:
            even, odd, *free = free
            lanes, lines = [even, odd, f"{even}, ror #16", f"{odd}, ror #16"], []
            adding = [f"sxtab16 {even}, {even}, {{}}", f"sxtab16 {odd}, {odd}, {{}}, ror #8"]
            loads = [(column, adding) for column in columns]
            if self.takes_halves:
                lines = [f"ldr {even}, [r3]", f"ldr {odd}, [r3, #4]"]
            elif loads:
                loads[0] = (columns[0], [f"sxtb16 {even}, {{}}", f"sxtb16 {odd}, {{}}, ror #8"])
            if self.leaves_halves:
                kept = [f"str {odd}, [r3, #4]", f"str {even}, [r3], #16"]
                return lines + _batched(loads, [*free, "r2"]) + kept
        if self.from_zero:
            stores = [
                line
                for lane in lanes[:outputs]
                for line in (f"sxth {free[0]}, {lane}", f"str {free[0]}, [r3], #4")
            ]
            return lines + _batched(loads, free) + stores
        loads += [("r2", [f"sxtah {{0}}, {{0}}, {lane}", "str {}, [r3], #4"]) for lane in lanes[:outputs]]
        return lines + _batched(loads, free)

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
        columns, values, free = self._registers()
        sums, free = free[: outputs * (1 + self.wide)], free[outputs * (1 + self.wide) :]
        loads = []
        for index, column in enumerate(columns):
            value, side = values[index // 2], "tb"[index % 2]
            if self.wide:
                halves = zip("bt", sums[::2], sums[1::2], strict=False)
                uses = [f"smlal{half}{side} {low}, {high}, {{}}, {value}" for half, low, high in halves]
            else:
                uses = self._narrow_products(column, value, side, sums, free)
            loads.append((column, uses))
        # One write-back for all, since loads that each write one base back do not overlap on silicon.
        lines = [f"ldr {total}, [r2, #{4 * index}]" for index, total in enumerate(sums)][:0:-1]
        lines.append(f"ldr {sums[0]}, [r2], #{4 * len(sums)}")
        lines += _batched(loads, free[:-1] if self.weight_bytes == 1 and len(free) > 1 else free)
        return lines + [f"str {total}, [r3], #4" for total in sums]

    def _word(self, outputs: int) -> list[str]:
        if self.spikes and (self.events or self.takes_halves):
            return self._spike_word(outputs)
        if self.leaves_halves:
            return ["str r2, [r3, #4]", "str r2, [r3], #16"]  # `start` is null
        return ["str r2, [r3], #4"] * outputs if self.from_zero else self._graded_word(outputs)

    def _addresses(self) -> list[str]:
        columns, values, _ = self._registers()
        lines = [moved("ldm", "r0", columns), f"movw r12, #{self.column_bytes // 8}"] if columns else []
        for index, value in enumerate(values):
            first, second = (*columns, columns[-1])[2 * index : 2 * index + 2]
            lines.append(f"pkhtb {value}, {first}, {second}, asr #16")
        return lines + [f"smlabb {column}, {column}, r12, r1" for column in columns]

    def _turns(self) -> tuple[int, int]:
        """Turns of the loop, and words in each, chosen to leave few words over."""
        words = self.outputs // self.per_word
        if words <= 1.5 * self.unrolled:
            return 0, 0
        each = min(range(self.unrolled, self.unrolled // 2, -1), key=lambda length: words % length)
        return words // each, each

    def body(self) -> list[str]:
        (turns, words), lines = self._turns(), self._addresses()
        if turns:
            turn_bytes = words * self.per_word * (8 if self.wide else 4)
            lines += [*added("r0", "r3", turns * turn_bytes), "str r0, [sp]", ".p2align 2", "1:"]
            lines += [*self._word(self.per_word) * words, "ldr r0, [sp]", "cmp r3, r0", "bne 1b"]
        whole, rest = divmod(self.outputs - turns * words * self.per_word, self.per_word)
        return lines + self._word(self.per_word) * whole + (self._word(rest) if rest else [])

    def cycles(self) -> float:
        along = self.outputs / self.per_word * cycles_of(self._word(self.per_word))
        return CALL_CYCLES + 3 * self.events + along + 6 * self._turns()[0]

    def call(self, routines: Routines, *arguments: str) -> str:
        kind = "spikes" if self.spikes else "events"
        start = "zero" if self.from_zero or self.leaves_halves else "start"
        if self.takes_halves:
            start += ", the half-width sums"
        sums = "half-width sums" if self.leaves_halves else "sums"
        summary = f"{self.outputs} {sums}: {start} and the columns of {self.events} {kind}"
        role = f"add_{self.events}_{kind}"
        routine = routines.add(role, summary, PARAMETERS, lambda saved: replace(self, saved=saved).body(), 4)
        return f"{routine}({', '.join(arguments)});"
