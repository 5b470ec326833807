"""What is known of the routines that compilers call, in their own support libraries and in ours."""

import re

from ndtc.emulator.disassembly import Instruction
from ndtc.emulator.program import Program

_BLOCK_COPY = re.compile(r"(__aeabi_)?mem(cpy|move|set|clr)[48]?")
_DIVISION = re.compile(r"__(u?(div|mod|divmod)si[34]|aeabi_u?idiv(mod)?)")
_PURE = re.compile(r"ndtc_pure_\d+")  # see ndtc_bounds.h
_BITS = {
    re.compile(r"__((mul|div)sf3|aeabi_f(mul|div))"): 32,
    re.compile(r"__(u?(div|mod|divmod)di[34]|(mul|div)df3|aeabi_d(mul|div))"): 64,
}


def block_copies(program: Program) -> set[int]:
    return {each.start for each in program.functions if _BLOCK_COPY.fullmatch(each.name)}


def helpers(program: Program) -> set[int]:
    """Arithmetic that touches no memory of the caller's, so that one bound serves every call."""
    # A constant quotient may be the count of a loop.
    divisions = {each.start for each in program.functions if "idiv" in each.name}
    named = {each.start for each in program.functions if each.name.startswith("__aeabi_")}
    marked = (program.function_at(address) for name, address in program.labels if _PURE.fullmatch(name))
    named |= {each.start for each in marked if each}
    return named - divisions - block_copies(program)


def most_turns(program: Program, loop: list[Instruction]) -> int | None:
    """For a loop that divides or normalises, each turn of which settles at least one bit."""
    for function in program.functions:
        if function.start <= loop[0].address < function.end:
            if _DIVISION.fullmatch(function.name):
                # Unrolled, it doubles the quotient and adds the carry once for each bit.
                sums = [each.operation.registers for each in loop if each.operation.name == "adc"]
                return 32 // max(map(sums.count, sums), default=1)
            for names, bits in _BITS.items():
                if names.fullmatch(function.name):
                    return bits
    return None
