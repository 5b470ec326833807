"""Short runs of Thumb-2 that several kernels use."""

from collections.abc import Sequence

from ndtc.codegen.kernels.routines import listed

LARGEST_OFFSET = 4095  # of a load or a store


def word_load(register: str, base: str, offset: int, size: int, scratch: str) -> list[str]:
    """Load a word of an array of `size` bytes, with zeros where the array has ended."""
    left, place = size - offset, f"{register}, [{base}, #{offset}]"
    if left == 3:
        third = [
            f"ldrb {scratch}, [{base}, #{offset + 2}]",
            f"orr {register}, {register}, {scratch}, lsl #16",
        ]
        return [f"ldrh {place}", *third]
    load = {1: "ldrb", 2: "ldrh"}.get(left, "ldr")
    return [f"{load} {place}"]


def constant(register: str, value: int) -> list[str]:
    low = f"movw {register}, #{value & 0xFFFF}"
    return [low, f"movt {register}, #{value >> 16}"] if value >> 16 else [low]


def moved(op: str, pointer: str, registers: Sequence[str]) -> str:
    """`ldm` or `stm`, advancing the pointer."""
    if len(registers) == 1:
        return f"{op[:2]}r {registers[0]}, [{pointer}], #4"
    return f"{op} {pointer}!, {listed(registers)}"
