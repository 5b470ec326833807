"""What kernels need to know of the memory that their code will run from."""

from typing import NamedTuple

from ndtc.machine.memory import MemoryTiming

# A step seldom runs more code than this, so a cache that is larger keeps it from one step to the next.
STEP_BYTES = 4096
_PADDING_LINES = 2  # a loop may start and end part of the way through a line


class CodeMemory(NamedTuple):
    byte_cycles: float = 0  # to fetch code that a step has not run yet
    loop_bytes: int = 0  # the longest loop that is fetched only once
    shares_bus: bool = False  # with the data

    @staticmethod
    def of(timing: MemoryTiming) -> CodeMemory:
        cache, shares_bus = timing.cache or timing.code_cache, timing.fetch != "own_bus"
        size = cache.size if cache else 0
        if not timing.wait_states or size > STEP_BYTES:
            return CodeMemory(shares_bus=shares_bus)
        loop_bytes = max(0, size - _PADDING_LINES * timing.line)
        return CodeMemory((timing.wait_states + 1) / timing.line, loop_bytes, shares_bus)


QUICK = CodeMemory()
