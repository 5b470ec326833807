"""Rough cycles and sizes of Thumb-2 code, on one core and from one memory. They only choose among kernels."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from ndtc.codegen.code_memory import CodeMemory
from ndtc.codegen.kernels.kernel import Site
from ndtc.machine.core import Core, Timing

CALL_CYCLES, CALL_BYTES = 26, 24  # with the arguments, and saving registers
# What a byte that runs costs the rest of a step, by pushing it out of a small cache.
CROWDING = 0.06

_LOW = "r[0-7]"
_NARROW = re.compile(
    rf"""ldrb\ {_LOW},\ \[{_LOW},\ \#[12]?\d\]
    | (ldr|str)\ {_LOW},\ \[(sp(,\ \#\d+)?|{_LOW}(,\ \#(\d\d?|1[01]\d|12[0-4]))?)\]
    | (ldm|stm)\ {_LOW}!,\ \{{({_LOW},?\ ?)+\}}
    | (add|mov|cmp)\ \w+,\ \w+
    | (adds|subs|movs|orrs|bics|cmp|lsls|lsrs)\ ({_LOW},\ )+(\#\d\d?|{_LOW})
    | (b|beq|bne|cbz|it|ite)\ .*""",
    re.VERBOSE,
)
_LATE = ("ld", "sml", "mla", "sadd", "sxta", "uxta", "pkh")


class Repeat(NamedTuple):
    """A loop that ends with its branch; or, below one turn, lines that a branch before them may skip."""

    turns: float  # in a usual step
    code: Code


type Code = Sequence[str | Repeat]


def flat(code: Code) -> list[str]:
    return [line for part in code for line in (flat(part.code) if isinstance(part, Repeat) else [part])]


class _Instruction(NamedTuple):
    name: str
    size: int
    words: int  # that it moves
    result: str
    needs: frozenset[str]  # at once, so neither a store's data nor a multiply-add's sum


@lru_cache(maxsize=1 << 14)
def _parsed(line: str) -> _Instruction:
    name, *registers = re.findall(r"[a-z]\w*", line)
    size = 2 if _NARROW.fullmatch(line) else 4
    if name in ("ldm", "stm"):
        return _Instruction(name, size, len(registers) - 1, registers[-1], frozenset(registers[:1]))
    needs = registers[2:] if name.startswith("smlal") else registers[1:3]
    return _Instruction(name, size, name.startswith(("ldr", "str")), "".join(registers[:1]), frozenset(needs))


def _instructions(lines: Iterable[str]) -> Iterator[_Instruction]:
    return (_parsed(line) for line in lines if line[0] != "." and line[-1] != ":")


def code_bytes(code: Code) -> int:
    """No fewer than the assembler makes of it, short of a far branch."""
    return sum(each.size for each in _instructions(flat(code)))


@dataclass(frozen=True)
class Pace:
    timing: Timing
    memory: CodeMemory
    byte_price: float

    @staticmethod
    def of(site: Site) -> Pace:
        assert isinstance(site.core, Core)
        return Pace(site.core.timing, site.code, site.byte_price)

    @property
    def loads_in_runs(self) -> bool:
        """Whether a load is quicker after another. If not, its value is late, so work should come between."""
        return bool(self.timing.load_overlap)

    def _straight(self, lines: Iterable[str]) -> float:
        timing, total = self.timing, 0
        for before, each in pairwise(_instructions(["nop", *lines])):
            cycles = max(each.words, 1)
            if each.name in ("ldm", "stm"):
                cycles += timing.cycles["transfer"]
            elif each.name.startswith("ldr"):
                cycles += timing.cycles["load"] - 1 - timing.load_overlap * before.name.startswith("ldr")
            if before.result in each.needs and not before.name.startswith("st"):
                cycles += timing.result_stall * before.name.startswith(_LATE)
                cycles += timing.address_stall * bool(each.words)
            on_bus = each.words + each.size // 4 if self.memory.shares_bus else 0
            total += max(cycles, on_bus)
        return total

    def _cycles(self, code: Code, cold: bool) -> float:
        memory, total = self.memory, 0.0
        for is_straight, parts in groupby(code, lambda part: isinstance(part, str)):
            if is_straight:
                lines = flat(list(parts))
                cycles, size = self._straight(lines), code_bytes(lines) if cold else 0
                total += max(cycles, size * memory.byte_cycles) + CROWDING * size
                continue
            for turns, turn in (part for part in parts if isinstance(part, Repeat)):
                total += min(turns, 1) * self._cycles(turn, cold) + abs(turns - 1) * self.timing.refill
                if turns > 1:
                    total += (turns - 1) * self._cycles(turn, cold and code_bytes(turn) > memory.loop_bytes)
        return total

    def cycles(self, code: Code, calls: float = 1) -> float:
        """Of a routine with this body."""
        cold = self.memory.byte_cycles > 0
        first = self._cycles(code, cold)
        later = self._cycles(code, cold and code_bytes(code) > self.memory.loop_bytes) if calls > 1 else 0
        return calls * CALL_CYCLES + min(calls, 1) * first + max(calls - 1, 0) * later

    def best[T](self, forms: Iterable[T], body: Callable[[T], Code], calls: float = 1) -> T:
        """The form of a routine that is most worth its size."""

        def cost(form: T) -> float:
            code = body(form)
            return self.cycles(code, calls) + self.byte_price * code_bytes(code)

        return min(dict.fromkeys(forms), key=cost)


def turn_lengths(steps: int, limits: Iterable[int]) -> list[int]:
    """For each limit, how many of a loop's steps to put in a turn, so that few are left over."""
    return [max(1, steps // -(-steps // most)) if steps else 1 for most in limits]
