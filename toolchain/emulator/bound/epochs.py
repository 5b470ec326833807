"""Which lookups in a cache are sure to hit, whatever it held at the start."""

from collections import Counter
from typing import Protocol


class Path(Protocol):
    cycles: int
    paid: dict[
        Epochs, tuple[int, int]
    ]  # an epoch, and a bit for each of its lines that the path has paid for


class Epochs:
    """The lookups of all paths, in the order of the analysis, cut into epochs whose lines fit the cache.

    Any one path makes some of those lookups, in that order. The oldest line makes room, so in an epoch the
    path misses each line at most once.
    """

    def __init__(self, sets: int, ways: int, wait_states: int) -> None:
        self._sets, self._ways, self._wait_states = sets, ways, wait_states
        self._epoch = 0
        self._bits: dict[tuple[tuple, int], int] = {}
        self._in_set: Counter[tuple[tuple, int]] = Counter()
        self._depths: Counter[tuple] = Counter()  # for each base, the most lines that it has in a set

    def touch(self, path: Path, base: tuple, line: int, wait: int) -> None:
        """Look up the line that is so far from an unknown `base`. A miss costs `wait`."""
        bit = self._bits.get((base, line)) or self._admit(base, line)
        if not (paid := self._paid(path)) & bit:
            path.paid[self] = self._epoch, paid | bit
            path.cycles += wait

    def share(self, a: Path, b: Path) -> None:
        """Let each pay now for the lines that only the other has, so that later turns of a loop need not."""
        both = self._paid(a) | self._paid(b)
        for path in (a, b):
            path.cycles += self._wait_states * (both & ~self._paid(path)).bit_count()
            path.paid[self] = self._epoch, both

    def _paid(self, path: Path) -> int:
        epoch, paid = path.paid.get(self, (0, 0))
        return paid if epoch == self._epoch else 0

    def _admit(self, base: tuple, line: int) -> int:
        place = base, line % self._sets
        # Nothing is known of how the sets of two bases line up, so their depths add.
        if self._in_set[place] == self._depths[base] and self._depths.total() == self._ways:
            self._epoch += 1
            for each in (self._bits, self._in_set, self._depths):
                each.clear()
        self._in_set[place] += 1
        self._depths[base] = max(self._depths[base], self._in_set[place])
        bit = self._bits[base, line] = 1 << len(self._bits)
        return bit
