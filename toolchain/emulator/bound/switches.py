"""Where a jump through a table can go."""

from ndtc.emulator.bound.effects import conditional_effect_of
from ndtc.emulator.bound.state import State
from ndtc.emulator.disassembly import Disassembly, Instruction
from ndtc.emulator.operation import PC
from ndtc.emulator.program import Program

_MOST_CASES = 1024


def cases(test: Instruction, guard: Instruction, code: Disassembly, program: Program) -> dict[int, list[int]]:
    """If `test` and `guard` keep an index inside a table: the address of the jump, and its targets."""
    comparison = test.operation
    start = {"hi": guard.end, "ls": guard.target}.get(guard.condition or "")
    if start is None or comparison.name != "cmp" or test.condition or not comparison.numbers:
        return {}
    run = code.to_branch(start)
    if not run or not 0 <= comparison.numbers[0] < _MOST_CASES:
        return {}
    jump = run[-1]
    if not (PC in jump.operation.results or jump.operation.name in ("tbb", "tbh")):
        return {}
    effects = [effect for each in run if (effect := conditional_effect_of(each, program, None))]
    targets = set()
    for index in range(comparison.numbers[0] + 1):
        state = State.on_entry()
        state.registers[comparison.registers[0]] = index
        for effect in effects:
            effect(state)
        if type(state.registers[PC]) is not int or jump.condition:
            return {}
        targets.add(state.registers[PC] & ~1)
    return {jump.address: sorted(targets)}
