"""Timing one function of any firmware."""

from collections.abc import Sequence
from typing import NamedTuple

from ndtc.emulator.machine import DEFAULT_LIMIT, Machine
from ndtc.emulator.program import Program
from ndtc.machine import DEFAULT_CORE
from ndtc.machine.core import Core
from ndtc.machine.memory import Region
from ndtc.support.errors import NdtcError

BUFFER_BYTES = 1 << 20


class Timing(NamedTuple):
    cycles: int
    stack: int  # bytes, the set-up's included
    result: int


def time_function(
    program: Program,
    function: str,
    arguments: Sequence[int | str] = (),
    core: Core | str = DEFAULT_CORE,
    regions: Sequence[Region] = (),
    setup: Sequence[str] = (),
    limit: int | None = None,
) -> Timing:
    """Call the functions in `setup` and then `function`, all with the same arguments.

    An argument is an integer, a symbol, or "buffer" for zeroed memory, as are those left out.
    """
    for name in (*setup, function):
        program.check_function(name)
    for argument in arguments:
        if isinstance(argument, int) and not -(1 << 31) <= argument < 1 << 32:
            raise NdtcError(f"the argument {argument} does not fit a 32-bit register")
    machine = Machine(program, core, regions, limit=limit or DEFAULT_LIMIT)
    words = [
        machine.allocate(BUFFER_BYTES) if argument == "buffer" else machine.address(argument)
        for argument in (*arguments, *["buffer"] * (4 - len(arguments)))
    ]
    for name in setup:
        machine.call(name, *words)
    return Timing(machine.call(function, *words), machine.stack_used, machine.result)
