"""What data-processing instructions do to the abstract machine."""

import operator
from collections.abc import Callable
from functools import lru_cache

from ndtc.emulator.bound import flags
from ndtc.emulator.bound.state import State
from ndtc.emulator.bound.values import (
    LOST,
    MASK,
    Value,
    add,
    hint_of,
    multiply,
    outcome,
    scale,
    signed,
    subtract,
)
from ndtc.emulator.operation import COMPARISONS, PC, Operation

Effect = Callable[[State], None]
Reader = Callable[[State], Value]


def _half(word: int) -> int:
    return (word & 0x7FFF) - (word & 0x8000)


_SHIFTS: dict[str, Callable[[int, int], int]] = {
    "lsl": lambda a, b: a << (b & 255),
    "lsr": lambda a, b: a >> (b & 255),
    "asr": lambda a, b: signed(a) >> (b & 255),
    "ror": lambda a, b: (a | a << 32) >> (b & 31),
}
_BINARY: dict[str, Callable[[int, int], int]] = _SHIFTS | {
    "and": operator.and_,
    "eor": operator.xor,
    "orr": operator.or_,
    "bic": lambda a, b: a & ~b,
    "orn": lambda a, b: a | ~b,
    "udiv": lambda a, b: b and a // b,
    "sdiv": lambda a, b: b and int(signed(a) / signed(b)),
    "movt": lambda a, b: a & 0xFFFF | b << 16,
    "smmul": lambda a, b: signed(a) * signed(b) >> 32,
    "smulbb": lambda a, b: _half(a) * _half(b),
}
_UNARY: dict[str, Callable[[int], int]] = {
    "mvn": operator.invert,
    "uxtb": lambda a: a & 0xFF,
    "uxth": lambda a: a & 0xFFFF,
    "sxtb": lambda a: (a & 0x7F) - (a & 0x80),
    "sxth": _half,
    "clz": lambda a: 32 - a.bit_length(),
}
_TESTS = {"tst": "and", "teq": "eor"}
_SUMS = {"add", "addw", "cmn"}
_DIFFERENCES = {"sub", "subw", "cmp", "rsb"}
# Their last register is added to something that the analysis does not follow.
_ACCUMULATING = ("smlab", "smlat")


@lru_cache(maxsize=1 << 16)
def arithmetic_effect(operation: Operation) -> Effect | None:
    name, registers = operation.name, operation.registers
    if name in ("mov", "movw", "vmov") and len(registers) + len(operation.numbers) == 2:
        if name != "vmov" or not operation.numbers:
            return _assignment(operation, _last_operand(operation))
    elif name == "vmov" and len(registers) == 4:
        return _move_pair(*registers)
    if name in _SUMS or name in _DIFFERENCES:
        return _addition(operation)
    if name in ("mul", "mla", "mls"):
        return _assignment(operation, _product(operation))
    if name in _BINARY or name in _TESTS:
        return _assignment(operation, _binary(operation))
    if name in _UNARY:
        return _assignment(operation, _exact(_UNARY[name], _last_operand(operation)))
    if name == "ubfx":
        low, width = operation.numbers
        field = _exact(lambda a: a >> low & ~(-1 << width), lambda state: state.registers[registers[1]])
        return _assignment(operation, field)
    if name in ("uxtab", "uxtah", "sxtab", "sxtah"):
        extended = _exact(_UNARY[name.replace("a", "")], _last_operand(operation))
        return _assignment(operation, lambda state: add(state.named(registers[1]), extended(state)))
    if name.startswith(_ACCUMULATING):
        return _assignment(operation, lambda state: add(state.registers[registers[-1]], None))
    if name in ("umull", "smull"):
        return _long_product(operation)
    return _clobber(operation)


def _long_product(operation: Operation) -> Effect:
    """Compilers divide by a constant with one."""
    low, high, first, second = operation.registers
    extend = signed if operation.name == "smull" else int

    def effect(state: State) -> None:
        a, b = state.registers[first], state.registers[second]
        if type(a) is int and type(b) is int:
            state.registers[high], state.registers[low] = divmod(extend(a) * extend(b) % (1 << 64), 1 << 32)
        else:
            state.registers[high] = state.registers[low] = LOST if {type(a), type(b)} <= {int, str} else None

    return effect


def _clobber(operation: Operation) -> Effect | None:
    results = operation.results
    changes_flags = operation.sets_flags or operation.name in ("vmrs", "msr")

    # What is made of constants alone is no data, so no marker may bound a loop that it controls.
    sources = (operation.sources or results) if results and max(operation.registers) < PC else ()

    def effect(state: State) -> None:
        registers, value = state.registers, LOST if sources else None
        for register in sources:
            if type(registers[register]) not in (int, str):
                value = None
                break
        for register in results:
            registers[register] = value
        if changes_flags:
            state.flags = flags.of_result(value, None, None)

    return effect if results or changes_flags else None


def _move_pair(first: int, second: int, *sources: int) -> Effect:
    def effect(state: State) -> None:
        state.registers[first], state.registers[second] = map(state.named, sources)

    return effect


def _last_operand(operation: Operation) -> Reader:
    if operation.numbers:
        constant = operation.numbers[0] & MASK
        return lambda state: constant
    register = operation.registers[-1]
    if operation.shift is None:
        return lambda state: state.named(register)
    kind, amount = operation.shift
    if kind == "lsl":
        return lambda state: scale(state.named(register), 1 << amount)
    if kind == "rrx":
        return lambda state: None
    return _exact(lambda a: _SHIFTS[kind](a, amount), lambda state: state.registers[register])


def _first_register(operation: Operation) -> int:
    """The left operand, which is also the result in the forms with two operands."""
    return operation.registers[-1 if operation.numbers else -2]


def _exact(function: Callable[[int], int], read: Reader) -> Reader:
    def compute(state: State) -> Value:
        value = read(state)
        return function(value) & MASK if type(value) is int else LOST if value is LOST else None

    return compute


def _binary(operation: Operation) -> Reader:
    name, first, read = operation.name, _first_register(operation), _last_operand(operation)
    name = _TESTS.get(name, name)
    function = _BINARY[name]

    def compute(state: State) -> Value:
        a, b = state.named(first), read(state)
        if type(b) is int:
            if type(a) is int:
                return function(a, b) & MASK
            if name == "and" and type(a) is tuple and all(b < factor & -factor for _, factor in a[0]):
                return a[1] & b
            if name == "lsl":
                return scale(a, 1 << (b & 255))
        if {type(a), type(b)} <= {int, str}:
            return LOST
        # Compilers index an aligned array with ORR.
        return outcome(name, a, b, max(hint_of(a), hint_of(b)) if name == "orr" else 0)

    return compute


def _product(operation: Operation) -> Reader:
    if operation.name == "mul":
        a, b = operation.registers[-2:]
        return lambda state: multiply(state.named(a), state.named(b))
    _, a, b, c = operation.registers
    combine = add if operation.name == "mla" else subtract
    return lambda state: combine(state.named(c), multiply(state.named(a), state.named(b)))


def _assignment(operation: Operation, compute: Reader) -> Effect:
    result = operation.registers[0]

    def assign(state: State) -> None:
        state.registers[result] = compute(state)

    def assign_and_test(state: State) -> None:
        value = compute(state)
        state.flags = flags.of_result(value, state.flags.c if keeps_carry else None, state.flags.v)
        if operation.results:
            state.registers[result] = value

    small = all(0 <= number < 256 for number in operation.numbers)
    keeps_carry = small and operation.name not in _SHIFTS and operation.shift is None
    return assign_and_test if operation.sets_flags else assign


def _addition(operation: Operation) -> Effect:
    first, read = _first_register(operation), _last_operand(operation)
    combine, test = (add, flags.of_sum) if operation.name in _SUMS else (subtract, flags.of_difference)
    result = None if operation.name in COMPARISONS else operation.registers[0]
    reverse, sets_flags = operation.name == "rsb", operation.sets_flags

    def effect(state: State) -> None:
        a, b = state.named(first), read(state)
        if reverse:
            a, b = b, a
        value = combine(a, b)
        if sets_flags:
            state.flags = test(a, b, value)
        if result is not None:
            state.registers[result] = value

    return effect
