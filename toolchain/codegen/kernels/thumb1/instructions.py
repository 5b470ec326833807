"""What takes several instructions where only eight registers can be named and immediates have eight bits."""

import re
from collections.abc import Sequence
from itertools import count

from ndtc.codegen.kernels.routines import ONE_FEWER, Routines, listed
from ndtc.codegen.tables import WITH_THUMB

# Only `mov`, `add` and `cmp` reach these. The first three are what the build leaves of r8 to r11.
HIGH = (*ONE_FEWER[4:], "r12", "lr")
TAKEN_BRANCH = 3


def instructions(text: str) -> list[str]:
    """Semicolons part them, as do lines."""
    return [part.strip() for part in re.split("[;\n]", text) if part.strip()]


def constant(register: str, value: int) -> list[str]:
    """With no literal pool, which a build for execute-only memory forbids."""
    shift = max(0, value.bit_length() - 8)
    lines, rest = [f"movs {register}, #{value >> shift}"], value % 2**shift
    while shift:
        lower = max(0, rest.bit_length() - 8)
        lines += [f"lsls {register}, #{shift - lower}", *[f"adds {register}, #{rest >> lower}"] * bool(rest)]
        shift, rest = lower, rest % 2**lower
    return lines


def moved(destination: str, source: str) -> list[str]:
    return [] if destination == source else [f"mov {destination}, {source}"]


def loaded(pointer: str, registers: Sequence[str]) -> str:
    """The pointer moves on, unless it is loaded itself."""
    return f"ldm {pointer}{'' if pointer in registers else '!'}, {listed(registers)}"


def repeated_unless_equal(body: list[str], label: int) -> list[str]:
    """A conditional branch reaches back 256 bytes. This also uses the next label."""
    if len(body) < 120:
        return [f"{label}:", *body, f"bne {label}b"]
    return [f"{label}:", *body, f"beq {label + 1}f", f"b {label}b", f"{label + 1}:"]


def cycles_of(lines: Sequence[str]) -> int:
    """When no branch is taken."""

    def price(line: str) -> int:
        if "{" in line:
            return 2 + line.partition("{")[2].count(",")
        return 0 if line.endswith(":") else 1 + line.startswith(("ldr", "str"))

    return sum(map(price, lines))


def routine(
    routines: Routines,
    role: str,
    summary: str,
    parameters: Sequence[str],
    body: list[str],
    frame: int = 0,
    result: str = "void",
) -> str:
    """The name of a routine that has `frame` bytes at sp. It ends at a line `return`, or its last."""
    named = set(re.findall(r"\w+", " ".join(body)))
    high = [register for register in HIGH[:3] if register in named]
    spare = [f"r{number}" for number, _ in zip(count(4), high)]
    low = [register for register in ONE_FEWER[:4] if register in named or register in spare]
    pushed = 4 * (len(low) + len(high) + 1)
    room = frame + (pushed + frame) % 8  # sp stays a multiple of 8
    entry, leaving = [f"push {listed([*low, 'lr'])}"], [f"pop {listed([*low, 'pc'])}"]
    if high:
        entry += [*(f"mov {to}, {of}" for to, of in zip(spare, high, strict=True)), f"push {listed(spare)}"]
        restored = (f"mov {to}, {of}" for to, of in zip(high, spare, strict=True))
        leaving = [f"pop {listed(spare)}", *restored, *leaving]
    if room:
        entry, leaving = [*entry, f"sub sp, #{room}"], [f"add sp, #{room}", *leaving]
    end = body.index("return") if "return" in body else len(body)
    lines = [*entry, *body[:end], *leaving, *body[end + 1 :]]
    return routines.define(role, summary, parameters, lines, pushed + room, result, WITH_THUMB)
