"""The abstract machine: registers, flags, the words on the stack, and the cycles so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ndtc.emulator.bound.epochs import Epochs
from ndtc.emulator.bound.flags import UNKNOWN, Flags, join_flags
from ndtc.emulator.bound.values import LOST, MASK, Value, hint_of, join, unknown
from ndtc.emulator.operation import PC, REGISTER_COUNT, SP

# Made-up addresses, in a part of the map that holds no memory.
STACK = range(0xD000_0000, 0xD800_0000)
STACK_TOP = 0xD400_0000
ARGUMENTS = range(0xC000_0000, 0xC800_0000)
_ARGUMENT = 0xC400_0000
# A pointer whose hint is smaller than this is a bare index, so it could point anywhere.
SMALLEST_ADDRESS = 0x400
_RECORD_BYTES = 0xC0_0000

# Of an argument: its value, or some of the words that it points to by their offsets, or nothing.
Known = int | dict[int, int] | None


class Marker(NamedTuple):
    most: int
    counts_turns: bool  # or else exit tests


def looser(a: Marker | None, b: Marker | None) -> Marker | None:
    return a and b and Marker(max(a.most, b.most), a.counts_turns or b.counts_turns)


@dataclass(slots=True)
class State:
    registers: list[Value]
    flags: Flags = UNKNOWN
    words: dict[int, Value] = field(default_factory=dict)
    pushed: dict[int, Value] = field(default_factory=dict)  # no array overlaps these
    frames: tuple[int, ...] = ()  # the stack pointer on entry to each active function, innermost first
    cycles: int = 0
    marker: Marker | None = None
    tests_passed: int = 0  # in the innermost loop
    phase: int = 0  # differs between paths that parted before the last test of an interleaved loop's counter
    paid: dict[Epochs, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def on_entry(cls, arguments: Sequence[Known] = ()) -> State:
        registers = [unknown(_ARGUMENT) for _ in range(4)] + [None] * (REGISTER_COUNT - 4)
        registers[SP] = STACK_TOP
        words: dict[int, Value] = {}
        for register, known in enumerate(arguments):
            if isinstance(
                known, dict
            ):  # only the stack's words are followed, so it lies in the caller's frame
                registers[register] = origin = STACK_TOP + (register + 1) * _RECORD_BYTES
                words |= {origin + offset: word for offset, word in known.items()}
            elif known is not None:
                registers[register] = known
        return cls(registers, words=words)

    def copy(self) -> State:
        return State(
            self.registers.copy(),
            self.flags,
            self.words.copy(),
            self.pushed.copy(),
            self.frames,
            self.cycles,
            self.marker,
            self.tests_passed,
            self.phase,
            self.paid.copy(),
        )

    def absorb(self, other: State) -> State:
        """Become a state that stands for both."""
        made: dict[tuple, tuple] = {}
        pairs = zip(self.registers, other.registers, strict=True)
        self.registers = [a if a is b else join(a, b, made) for a, b in pairs]
        self.words = _join_words(self.words, other.words, made)
        self.pushed = _join_words(self.pushed, other.pushed, made)
        self.flags = join_flags(self.flags, other.flags)
        if self.paid != other.paid:
            for cache in self.paid | other.paid:
                cache.share(self, other)
        self.cycles = max(self.cycles, other.cycles)
        self.phase = max(self.phase, other.phase)
        self.tests_passed = min(self.tests_passed, other.tests_passed)
        if self.marker != other.marker:
            self.marker = looser(self.marker, other.marker)
        return self

    def named(self, register: int) -> Value:
        """The register's value, named if need be, so that its copies are known to be equal."""
        value = self.registers[register]
        if value is None:
            value = self.registers[register] = unknown()
        return value

    def assume_zero(self, value: Value) -> None:
        """Compilers reuse a register that a test has shown to be constant, even as a loop's count."""
        if type(value) is tuple and len(value[0]) == 1 and value[0][0][1] in (1, MASK):
            ((name, sign),), offset = value
            for register, word in enumerate(self.registers[:PC]):
                if type(word) is tuple and len(word[0]) == 1 and word[0][0][0] == name:
                    self.registers[register] = (word[1] - word[0][0][1] * sign * offset) & MASK

    def forget(self, address: int, size: int) -> None:
        for word in range(address & ~3, address + size, 4):
            self.words.pop(word, None)
            self.pushed.pop(word, None)

    def store_somewhere(self, pointer: Value) -> None:
        """Allow for a store whose address depends on data.

        It stays inside one array, so it can hit only the locals of that array's frame, from the array up.
        Compilers keep their spilled registers below the arrays.
        """
        hint = hint_of(pointer)
        if hint in STACK:
            top = next((frame for frame in self.frames if frame > hint), STACK.stop)
            runs_down = any(factor > 0x7FFF_FFFF for _, factor in pointer[0])
            reach = range(self._frame_floor(hint) if runs_down else hint & ~3, top)
        elif hint < SMALLEST_ADDRESS:
            reach = STACK
        else:
            return
        for address in [
            address for address, word in self.words.items() if word is not LOST and address in reach
        ]:
            if type(self.words[address]) is int:
                self.words[address] = LOST
            else:
                del self.words[address]

    def _frame_floor(self, address: int) -> int:
        return max((frame for frame in self.frames if frame <= address), default=STACK.start)

    def leave_frame(self) -> None:
        floor, self.frames = self.frames[0], self.frames[1:]
        for memory in (self.words, self.pushed):
            for address in [address for address in memory if address < floor]:
                del memory[address]


def _join_words(a: dict[int, Value], b: dict[int, Value], made: dict[tuple, tuple]) -> dict[int, Value]:
    if a == b:
        return a
    return {key: word if word is b[key] else join(word, b[key], made) for key, word in a.items() if key in b}
