"""Instructions at addresses, decoded once each."""

from collections.abc import Callable
from typing import NamedTuple

import capstone

from ndtc.emulator.operation import Operation, parse

_CONDITIONS = ("eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le")
_CONDITIONAL_BRANCHES = {"b" + condition for condition in _CONDITIONS}
_BATCH = 64
_LONGEST_IT_BLOCK = 18


class Instruction(NamedTuple):
    address: int
    end: int
    operation: Operation
    condition: str | None

    @property
    def size(self) -> int:
        return self.end - self.address

    @property
    def may_fall_through(self) -> bool:
        operation = self.operation
        return not operation.branches or self.condition is not None or operation.name in ("cbz", "cbnz")

    @property
    def target(self) -> int | None:
        """Where a direct branch goes."""
        operation = self.operation
        return operation.numbers[0] if operation.name in ("b", "bl", "cbz", "cbnz") else None


class Disassembly:
    """`read(address, size)` gives code, or as much of it as there is."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = read
        self._capstone = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
        self._known: dict[int, Instruction] = {}

    def at(self, address: int) -> Instruction | None:
        if address not in self._known:
            self._decode_from(address)
        return self._known.get(address)

    def after(self, instruction: Instruction) -> Instruction | None:
        """What it can run on into. Whatever follows a jump may be data, and is left alone."""
        return self.at(instruction.end) if instruction.may_fall_through else None

    def to_branch(self, address: int) -> list[Instruction]:
        """The instructions from `address` through the next branch."""
        run: list[Instruction] = []
        while not (run and run[-1].operation.branches) and (instruction := self.at(address)):
            run.append(instruction)
            address = instruction.end
        return run

    def _decode_from(self, start: int) -> None:
        """Decode up to a branch, since data may follow it, and never stop inside an IT block."""
        conditional = 0
        code = self._read(start, _BATCH + _LONGEST_IT_BLOCK)
        for address, size, mnemonic, operands in self._capstone.disasm_lite(code, start):
            if operands.startswith("q"):
                return  # Capstone also decodes NEON, which no Cortex-M has
            name, condition = mnemonic.partition(".")[0], None
            if conditional or name in _CONDITIONAL_BRANCHES:
                if name[-2:] in _CONDITIONS and name != "bkpt":
                    name, condition = name[:-2], name[-2:]
                conditional = max(conditional - 1, 0)
            elif name.startswith("it"):
                name, conditional = "it", len(name) - 1
            instruction = Instruction(address, address + size, parse(name, operands), condition)
            self._known.setdefault(address, instruction)
            if not conditional and (not instruction.may_fall_through or instruction.end >= start + _BATCH):
                return
