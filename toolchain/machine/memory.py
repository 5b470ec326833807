"""Memories, as a board's file gives them and as the emulator maps them."""

from typing import Literal, NamedTuple

from ndtc.machine.description import WORD_LIMIT, Description, Word

MAX_MEMORY_BYTES = 1 << 28
MAX_WAIT_STATES = 1000
MAX_CACHE_BYTES = 1 << 20
_LINES = (4, 8, 16, 32, 64)


class Cache(Description, frozen=True):
    """Hits are free, and the line that was used longest ago makes room.

    Describe a cache that evicts at random by one of its ways alone, which never hits where the chip misses.
    """

    size: Word  # bytes
    ways: Word | None = None  # by default, any line can go anywhere


class MemoryTiming(Description, frozen=True, kw_only=True):
    """What it costs to read a memory. Writes are buffered, and cost nothing more.

    A read brings `line` bytes and takes `wait_states` more cycles than the core's table says. With none
    given, the memory's timing is not described, and is taken as 0. Code is fetched a line at a time, and with
    `prefetch` the next line is read while this one runs. Data waits at each load that no cache holds.
    `cache` holds both code and data; `code_cache` and `data_cache` hold one each.

    `fetch` is how code that runs from here reaches the core:
    - "own_bus": beside the data, at no cost.
    - "shared_bus": each word of code takes a turn of one cycle, and so does each word of data, unless
      the memory holds only code.
    - "system_bus": a word of code takes two turns, and any word of data one. So it is from 0x2000_0000 up
      on a Cortex-M4.
    - "never": the memory holds data only.
    """

    wait_states: Word | None = None
    line: Word = 4
    prefetch: bool = False
    cache: Cache | None = None
    code_cache: Cache | None = None
    data_cache: Cache | None = None
    fetch: Literal["own_bus", "shared_bus", "system_bus", "never"] = "own_bus"

    def __post_init__(self) -> None:
        if (self.wait_states or 0) > MAX_WAIT_STATES:
            raise ValueError(f"wait_states must be at most {MAX_WAIT_STATES:,}")
        if self.line not in _LINES:
            raise ValueError(f"line must be one of {', '.join(map(str, _LINES))} bytes")
        if self.cache and (self.code_cache or self.data_cache):
            raise ValueError("cache holds both code and data, so leave out code_cache and data_cache")
        for name in ("cache", "code_cache", "data_cache"):
            if cache := getattr(self, name):
                sets, ways = self.shape(cache)
                if not 0 < sets * ways * self.line == cache.size <= MAX_CACHE_BYTES or sets & (sets - 1):
                    raise ValueError(
                        f"{name}.size must be line times ways times a power of 2, "
                        f"and at most {MAX_CACHE_BYTES:,} bytes"
                    )

    def shape(self, cache: Cache) -> tuple[int, int]:
        """How many sets the cache has, and how many lines in each."""
        lines = cache.size // self.line
        ways = lines if cache.ways is None else cache.ways
        return lines // max(ways, 1), ways


class Region(NamedTuple):
    origin: int
    size: int
    writable: bool = True
    timing: MemoryTiming = MemoryTiming()

    @property
    def end(self) -> int:
        return self.origin + self.size


class Memory(MemoryTiming, frozen=True):
    origin: Word
    size: Word

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.origin % 8:
            raise ValueError("origin must be a multiple of 8")
        if not 0 < self.size <= MAX_MEMORY_BYTES or self.end > WORD_LIMIT:
            raise ValueError(f"size must be 1 to {MAX_MEMORY_BYTES:,} bytes, within 32-bit addresses")

    @property
    def end(self) -> int:
        return self.origin + self.size

    def region(self, *, writable: bool) -> Region:
        return Region(self.origin, self.size, writable, self)
