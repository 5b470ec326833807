"""Memories, as a board's file gives them and as the emulator maps them."""

from typing import NamedTuple

from ndtc.machine.description import WORD_LIMIT, Description, Word

MAX_MEMORY_BYTES = 1 << 28


class Region(NamedTuple):
    origin: int
    size: int
    writable: bool = True

    @property
    def end(self) -> int:
        return self.origin + self.size


class Memory(Description, frozen=True):
    origin: Word
    size: Word

    def __post_init__(self) -> None:
        if self.origin % 8:
            raise ValueError("origin must be a multiple of 8")
        if not 0 < self.size <= MAX_MEMORY_BYTES or self.end > WORD_LIMIT:
            raise ValueError(f"size must be 1 to {MAX_MEMORY_BYTES:,} bytes, within 32-bit addresses")

    @property
    def end(self) -> int:
        return self.origin + self.size
