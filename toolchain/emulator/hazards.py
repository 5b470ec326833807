"""What an instruction needs of the one before it. A core's table says what each need costs."""

from functools import lru_cache

from ndtc.emulator.disassembly import Instruction
from ndtc.emulator.operation import COMPARISONS, LR, S0, Operation, names

_ARITHMETIC = names("adc add and bic eor orn orr rsb sbc sub")
_UPDATING = _ARITHMETIC | names("asr lsl lsr ror")  # with two operands, the result is also the first
_MULTIPLIES = ("mul", "mla", "mls", "smu", "sml", "smm", "umu", "uml", "umaal", "usad")
_TWO_STAGES = (
    *_MULTIPLIES,
    *("sdiv", "udiv", "sel", "pkh", "sxta", "uxta", "q", "uq", "sh", "uh"),
    *("sadd", "ssub", "sasx", "ssax", "uadd", "usub", "uasx", "usax"),
)


def addresses(operation: Operation) -> tuple[int | None, ...]:
    """The registers from which it forms an address."""
    return (operation.access.base, operation.access.index) if operation.access else ()


@lru_cache(maxsize=1 << 16)
def early_operands(operation: Operation) -> frozenset[int | None]:
    """The registers that it reads at once: all but a store's data and a multiply-add's sum."""
    name, registers = operation.name, operation.registers
    if operation.access:
        return frozenset(addresses(operation))
    if name.startswith(_MULTIPLIES) and len(registers) == 4:
        return frozenset(registers[2:] if len(operation.results) == 2 else registers[1:3])
    in_place = name in _UPDATING and len(registers) + len(operation.numbers) == 2
    return frozenset(registers if in_place or name in ("bfi", "bfc", "movt") else operation.sources)


@lru_cache(maxsize=1 << 16)
def late_results(operation: Operation) -> tuple[int, ...]:
    """The core registers that it writes in a second stage, on a core that has one."""
    results = tuple(register for register in operation.results if register < S0)
    if operation.loads:
        return results[-1:]
    shifted = operation.shift is not None and not (operation.shift[0] == "lsl" and operation.shift[1] <= 3)
    shifted &= not operation.name.startswith(("sxt", "uxt"))  # there, a rotation only picks bytes
    late = shifted or shifts_constant(operation) or operation.name.startswith((*_TWO_STAGES, "vmov"))
    return results if late else ()


def shifts_constant(operation: Operation) -> bool:
    """Whether its immediate is neither a byte nor a pattern of one."""
    if operation.name not in _ARITHMETIC | COMPARISONS or not operation.numbers:
        return False
    value = operation.numbers[0] & 0xFFFF_FFFF
    low, high = value & 0xFF, value & 0xFF00
    return value not in (low, low * 0x10001, high * 0x10001, low * 0x1010101)


def folds(first: Instruction, second: Instruction) -> bool:
    """Whether `second` can issue with `first`, on a core that pairs 16-bit instructions."""
    return first.size == second.size == 2 and _is_foldable(second) and not _is_foldable(first)


def _is_foldable(instruction: Instruction) -> bool:
    operation = instruction.operation
    return operation.name in ("b", "nop", "it") or (operation.name == "bx" and operation.registers == (LR,))
