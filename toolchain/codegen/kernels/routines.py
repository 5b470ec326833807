"""Assembly routines that C can call. `ndtc_assembly.h` says how they are kept from the compiler's flags."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ndtc.codegen.tables import WITH_DSP
from ndtc.codegen.text import Names
from ndtc.support.firmware_files import render_firmware

# The registers that a routine may use once it has saved them, in ascending order.
Saved = tuple[str, ...]
SAVED: Saved = ("r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11")
# Where the build reserves one of r8 to r10. The assembler gives these names to the others.
ONE_FEWER: Saved = (*SAVED[:4], "hi0", "hi1", "hi2")


def listed(registers: Sequence[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def added(destination: str, source: str, amount: int) -> list[str]:
    """`destination = source + amount`, in pieces that an instruction can hold."""
    op, rest, lines = "add" if amount >= 0 else "sub", abs(amount), []
    while rest > 4095:
        piece = rest & (0xFF << (rest.bit_length() - 8))
        lines.append(f"{op} {destination}, {source}, #{piece}")
        source, rest = destination, rest - piece
    if rest or source != destination:
        lines.append(f"{op}w {destination}, {source}, #{rest}")
    return lines


def as_words(values: np.ndarray) -> np.ndarray:
    """Rows of integers as rows of little-endian words, padded with zeros."""
    padding = -values.shape[-1] % max(1, 4 // values.itemsize)
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, padding)])
    return np.ascontiguousarray(padded, values.dtype.newbyteorder("<")).view("<u4")


def _framed(body: list[str], frame: int) -> tuple[list[str], int]:
    """The body between its entry and its return, and the bytes of stack that it then takes."""
    named = set(re.findall(r"\w+", " ".join(body)))
    saved = [register for register in (*SAVED, *ONE_FEWER[4:]) if register in named]
    pushed = 4 * len(saved) + 4
    room = frame + (pushed + frame) % 8  # sp stays a multiple of 8
    end = body.index("return") if "return" in body else len(body)
    lines = [f"push {listed([*saved, 'lr'])}", *added("sp", "sp", -room), *body[:end]]
    lines += [*added("sp", "sp", room), f"pop {listed([*saved, 'pc'])}", *body[end + 1 :]]
    spans = re.findall(r"vpush \{s(\d+)(?:-s(\d+))?", " ".join(body))
    return lines, pushed + room + sum(4 * (int(last or first) - int(first) + 1) for first, last in spans)


@dataclass(frozen=True)
class _Routine:
    name: str
    condition: str
    definition: str
    stack_bytes: int


class Routines:
    """The assembly of one library. Layers of one shape share a routine."""

    def __init__(self, library: str, names: Names) -> None:
        self._library, self._names = library, names
        self._routines: dict[tuple[str, ...], _Routine] = {}

    def __bool__(self) -> bool:
        return bool(self._routines)

    @property
    def stack_bytes(self) -> int:
        """The most that one takes. None calls another."""
        return max((routine.stack_bytes for routine in self._routines.values()), default=0)

    def add(
        self,
        role: str,
        summary: str,
        parameters: Sequence[str],
        body: Callable[[Saved], list[str]],
        frame: int,
        result: str = "void",
        condition: str = WITH_DSP,
    ) -> str:
        """The name of a routine that has `frame` bytes at sp. It ends at a line `return`, or its last."""
        usual, usual_stack = _framed(body(SAVED), frame)
        lines, stack = _framed(body(ONE_FEWER), frame)
        if usual != [re.sub(r"hi(\d)", lambda high: SAVED[4 + int(high[1])], line) for line in lines]:
            lines = [".if .Lndtc_reserved == 0", *usual, ".else", *lines, ".endif"]
        return self.define(role, summary, parameters, lines, max(stack, usual_stack), result, condition)

    def define(
        self,
        role: str,
        summary: str,
        parameters: Sequence[str],
        lines: list[str],
        stack_bytes: int,
        result: str,
        condition: str,
    ) -> str:
        """The name of a routine whose `lines` hold its entry and its return."""
        key = (*parameters, *lines)
        if key not in self._routines:
            # The linker sees this name, so it starts with the library's.
            name = self._names.new("", f"{self._library}_{role}")
            text = "".join(f'\n    "{line}\\n"' for line in lines)
            definition = (
                f"/* {summary} */\nNDTC_KERNEL {result} {name}({', '.join(parameters)});\n"
                f"NDTC_ASSEMBLY({name},{text})\n"
            )
            self._routines[key] = _Routine(name, condition, definition, stack_bytes)
        return self._routines[key].name

    def instructions(self) -> list[tuple[str, ...]]:
        """Of each routine, without its name."""
        return list(self._routines)

    def header(self) -> str:
        sections: dict[str, list[str]] = {}
        for routine in self._routines.values():
            sections.setdefault(routine.condition, []).append(routine.definition)
        return render_firmware("library/kernels.h.j2", sections=sections)
