"""The emulated address space, backed by NumPy arrays so that the host reads and writes it in place."""

from collections.abc import Callable, Iterable

import numpy as np

from ndtc.emulator.program import Program
from ndtc.machine.memory import Region
from ndtc.support.errors import NdtcError

PAGE = 1024
LARGEST_SPACE = 1 << 30
# The architecture's window for external RAM, where code may run and few chips have anything.
_SCRATCH = range(0x6000_0000, 0xA000_0000)


class Memory:
    def __init__(
        self, attach: Callable[[int, np.ndarray, bool], None], program: Program, regions: Iterable[Region]
    ) -> None:
        """Map `regions`, and whatever of the program lies outside them."""
        self._attach = attach
        self._name = program.name
        self._arrays: list[tuple[Region, np.ndarray]] = []
        self._mapped = 0
        wanted = [*regions, *(Region(each.start, len(each)) for each in program.variables)]
        wanted += [Region(address, len(data), writable=False) for address, data in program.segments]
        for region in _whole_pages(wanted):
            self._map(region)
        for address, data in program.segments:
            self.view(address, len(data))[:] = np.frombuffer(data, np.uint8)

    def allocate(self, size: int, writable: bool = True) -> int:
        """Map new memory, with an unmapped page on each side."""
        size = _round_up(max(size, 1))
        origin = _SCRATCH.start
        for region in sorted(region for region, _ in self._arrays):
            if region.origin - PAGE < origin + size and origin < region.end + PAGE:
                origin = region.end + PAGE
        self._map(Region(origin, size, writable))
        return origin

    def view(self, address: int, size: int) -> np.ndarray:
        found = self.rest(address)[:size]
        if len(found) < size:
            raise NdtcError(f"{self._name} has no memory for {size} bytes at {address:#x}")
        return found

    def rest(self, address: int) -> np.ndarray:
        """From `address` to the end of its region."""
        for region, array in self._arrays:
            if region.origin <= address < region.end:
                return array[address - region.origin :]
        return np.empty(0, np.uint8)

    def _map(self, region: Region) -> None:
        self._mapped += region.size
        if self._mapped > LARGEST_SPACE or region.end > 1 << 32:
            raise NdtcError(
                f"{self._name} needs {region.size} bytes at {region.origin:#x}; the emulator maps at most "
                f"{LARGEST_SPACE >> 20} MiB in all, at 32-bit addresses"
            )
        array = np.zeros(region.size, np.uint8)
        self._attach(region.origin, array, region.writable)
        self._arrays.append((region, array))


def _round_up(address: int) -> int:
    return -(-address // PAGE) * PAGE


def _whole_pages(regions: Iterable[Region]) -> list[Region]:
    """Regions grown to page boundaries, and joined where they then overlap."""
    joined: list[Region] = []
    for region in sorted((region for region in regions if region.size), key=lambda region: region.origin):
        origin, end, writable = region.origin // PAGE * PAGE, _round_up(region.end), region.writable
        if joined and (
            origin < joined[-1].end or (origin, writable) == (joined[-1].end, joined[-1].writable)
        ):
            last = joined.pop()
            origin, end, writable = last.origin, max(end, last.end), writable or last.writable
        joined.append(Region(origin, end - origin, writable))
    return joined
