"""The most that a path can wait for memory, by the rules of memories.h."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from ndtc.emulator.bound.epochs import Epochs
from ndtc.emulator.bound.state import ARGUMENTS, SMALLEST_ADDRESS, STACK, State
from ndtc.emulator.bound.values import Value, hint_of, is_listed, low_bits, unknown
from ndtc.emulator.operation import SP, Operation
from ndtc.emulator.timing import Pricing
from ndtc.machine.memory import Region

Charge = Callable[[State, Value], None]
_FETCH_AHEAD = 3
_STACK_BASE = unknown()[0]


class _SlowMemory:
    def __init__(self, region: Region) -> None:
        self.region, timing = region, region.timing
        self.line, self.wait_states = timing.line, timing.wait_states or 0
        code, data = timing.cache or timing.code_cache, timing.data_cache
        self.code = Epochs(*timing.shape(code), self.wait_states) if code else None
        own = Epochs(*timing.shape(data), self.wait_states) if data else None
        self.data = self.code if timing.cache else own

    def fetches(self, address: int, needs: list[int]) -> list[tuple[int, int]]:
        """Each line of a run, and the longest wait for it. Its read began while the one before ran."""
        ahead = [after - before for before, after in pairwise(needs)]
        if not self.region.timing.prefetch:
            ahead = [min(cycles, _FETCH_AHEAD) for cycles in ahead]
        waits = [min(max(self.wait_states + 1 - cycles, 0), self.wait_states) for cycles in (0, *ahead)]
        return list(enumerate(waits, address // self.line))

    def read(self, state: State, address: Value, width: int, count: int) -> None:
        terms, offset = address if type(address) is tuple else ((), address)
        if self.data is None:
            straddles = (low_bits(address) | offset) & (width - 1)
            state.cycles += self.wait_states * count * (2 if straddles else 1)
            return
        # Lines are counted from the one that the terms point into, and they may point up to its end.
        stride = min([self.line, *(factor & -factor for _, factor in terms)])
        if not (low_bits(address) | offset) & (width - 1):
            stride = max(stride, width)
        for start in range(offset, offset + width * count, width):
            for line in range(start // self.line, (start + width - 1 + self.line - stride) // self.line + 1):
                self.data.touch(state, terms, line, self.wait_states)


class Waits:
    def __init__(
        self, regions: Sequence[Region], pricing: Pricing, unaligned: int, objects: Sequence[int]
    ) -> None:
        # Where memory starts at 0, smaller hints than this are offsets, and no table's address.
        self._floor = min([SMALLEST_ADDRESS, *(address // 2 for address in objects if address)])
        self._regions, self._pricing, self._unaligned = regions, pricing, unaligned
        self._slow = {region.origin: _SlowMemory(region) for region in regions if region.timing.wait_states}
        self._runs: dict[int, tuple[_SlowMemory | None, list[tuple[int, int]]]] = {}
        self._listed: set[int] = set()  # the origins of those that arrays on the stack have pointers into
        self.has_caches = any(memory.code or memory.data for memory in self._slow.values())

    def fetch(self, state: State, address: int, latest: int = -1) -> None:
        """Wait for the code from `address` to the next branch. `latest` is the last byte that was fetched."""
        if not self._slow:
            return
        if address not in self._runs:
            needs = self._pricing.line_needs(address)
            memory = self._slow[self._pricing.source(address).origin] if needs else None
            self._runs[address] = memory, memory.fetches(address, needs) if memory else []
        memory, fetches = self._runs[address]
        if memory:
            for line, wait in fetches[latest // memory.line == address // memory.line :]:
                if memory.code:
                    memory.code.touch(state, (), line, wait)
                else:
                    state.cycles += wait

    def charge_for(self, operation: Operation) -> Charge | None:
        """What adds the waits of a load or a store, given its address."""
        if not operation.access:
            return None
        width, count = operation.access.width, max(len(operation.registers), 1)
        # Other accesses fault if they are not aligned.
        single = count == 1 and operation.name.startswith(("ldr", "str"))
        mask = width - 1 if single and self._unaligned else 0
        reads = not operation.stores and bool(self._slow)
        lists = operation.stores and width == 4 and operation.access.base != SP and bool(self._slow)

        def charge(state: State, address: Value) -> None:
            if odd := mask and mask & (
                address if type(address) is int else low_bits(address) | hint_of(address)
            ):
                state.cycles += self._unaligned * (2 if width == 4 and odd & 1 else 1)
            if reads:
                self._read(state, address, width, count)
            elif lists and hint_of(address) in STACK:
                for register in operation.sources:
                    self._list(hint_of(state.registers[register]))

        return charge if mask or reads or lists else None

    def _home(self, hint: int) -> Region | None:
        return next((each for each in self._regions if each.origin <= hint < each.end), None)

    def _list(self, hint: int) -> None:
        if hint >= self._floor and (home := self._home(hint)):
            self._listed.add(home.origin)

    def _read(self, state: State, address: Value, width: int, count: int) -> None:
        if type(address) not in (int, tuple):
            address = unknown()
        hint, known, slow = hint_of(address), type(address) is int, self._slow
        home = self._home(hint) if known or hint >= self._floor else None
        if hint in STACK or hint in ARGUMENTS:
            origins = [origin for origin in slow if slow[origin].region.writable]
            address = (_STACK_BASE, address) if known else address
        elif home or known:
            origins = [home.origin] if home and home.origin in slow else []
        elif is_listed(address):
            origins = [origin for origin in slow if origin in self._listed or slow[origin].region.writable]
        else:
            origins = list(slow)
        for origin in origins:
            slow[origin].read(state, address, width, count)
