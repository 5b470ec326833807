"""The states that wait at the blocks of one call, and the loops that are being run around them."""

from collections import Counter
from dataclasses import dataclass, field

from ndtc.emulator.bound.flow import Loop
from ndtc.emulator.bound.state import Marker, State
from ndtc.emulator.bound.values import subtract

RETURN = -1


@dataclass(slots=True)
class Turning:
    """A loop that is being run.

    Compilers may split `for (...) { if (!x[i]) continue; ... }` into a loop that skips zeros inside another
    with the same counter. Such an outer loop is `interleaved`: the inner one makes one turn for each of its
    own, and states whose counters differ are not joined, but held for a later turn.
    """

    loop: Loop
    marker: Marker | None
    left: bool = False  # in this turn, some path has left the loop
    counted: bool = False  # in this turn, constants have decided an exit test
    counters: set[int] = field(default_factory=set)  # the registers of such tests
    interleaved: bool = False
    held: list[tuple[int, State]] = field(default_factory=list)

    def out_of_step(self, a: State, b: State) -> bool:
        gaps = (subtract(a.registers[counter], b.registers[counter]) for counter in self.counters)
        # Within one phase, the counter's register may be lent to something else.
        return a.phase != b.phase and any(type(gap) is int and gap for gap in gaps)


@dataclass(slots=True)
class Frontier:
    return_address: int
    waiting: dict[int, State]  # by the block that each is about to run
    loops: list[Turning] = field(default_factory=list)
    stays: Counter[int] = field(
        default_factory=Counter
    )  # how often constants kept each exit test in its loop

    def send(self, address: int, state: State) -> None:
        earlier = self.waiting.get(address)
        for turning in reversed(self.loops):
            if address not in turning.loop.members:
                turning.left = True
            elif not earlier:
                break
            elif turning.interleaved and turning.out_of_step(earlier, state):
                turning.held.append((address, state))
                return
        self.waiting[address] = earlier.absorb(state) if earlier else state

    def interleave(self) -> bool:
        """Have the loop around the innermost one take over its counters, if there is such a loop."""
        if len(self.loops) < 2:
            return False
        self.loops[-2].interleaved = True
        self.loops[-2].counters |= self.loops[-1].counters
        return True

    def inside(self, loop: Loop) -> list[State]:
        return [state for address, state in self.waiting.items() if address in loop.members]


@dataclass(slots=True)
class SeparatePaths(Frontier):
    """Paths that stay apart until they return."""

    paths: list[tuple[int, State]] = field(default_factory=list)

    def send(self, address: int, state: State) -> None:
        if address == RETURN:
            Frontier.send(self, address, state)
        else:
            self.paths.append((address, state))
