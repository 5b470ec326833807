"""What any instruction does to the abstract machine, apart from branching."""

from ndtc.emulator.bound import flags
from ndtc.emulator.bound.arithmetic import Effect, arithmetic_effect
from ndtc.emulator.bound.state import STACK, State
from ndtc.emulator.bound.values import LISTED, LOST, MASK, Value, add, hint_of, join, scale, unknown
from ndtc.emulator.bound.waits import Charge
from ndtc.emulator.disassembly import Instruction
from ndtc.emulator.operation import PC, SP, Access, Operation
from ndtc.emulator.program import Program


def effect_of(instruction: Instruction, program: Program, charge: Charge | None = None) -> Effect | None:
    """The effect if the instruction's condition holds."""
    operation = instruction.operation
    if operation.access and operation.loads:
        effect: Effect | None = _load(operation, operation.access, program, charge)
    elif operation.access and operation.stores:
        effect = _store(operation, operation.access, charge, certain=True)
    elif operation.access and operation.name in ("tbb", "tbh"):
        return _table_branch(instruction, operation.access, program, charge)
    elif operation.name == "adr":
        address = ((instruction.address + 4) & ~3) + operation.numbers[0]
        return lambda state: state.registers.__setitem__(operation.registers[0], address)
    else:
        effect = arithmetic_effect(operation)
    read = operation.registers if operation.name == "add" else operation.sources
    if effect is None or PC not in (*read, operation.access and operation.access.base):
        return effect
    counter = instruction.address + 4
    if operation.access or operation.numbers:
        counter &= ~3

    def with_counter(state: State) -> None:
        state.registers[PC] = counter
        effect(state)

    return with_counter


def conditional_effect_of(instruction: Instruction, program: Program, charge: Charge | None) -> Effect | None:
    operation, effect = instruction.operation, effect_of(instruction, program, charge)
    if effect is None or instruction.condition is None:
        return effect
    holds, access = flags.HOLDS[instruction.condition], operation.access
    changed = operation.results + ((access.base,) if access and access.step else ())
    perhaps = _store(operation, access, charge, certain=False) if access and operation.stores else effect

    def conditional(state: State) -> None:
        verdict = holds(state.flags)
        if verdict:
            effect(state)
        elif verdict is None:
            before, flags_before = [state.registers[register] for register in changed], state.flags
            perhaps(state)
            state.flags = flags.join_flags(flags_before, state.flags)
            for register, value in zip(changed, before, strict=True):
                state.registers[register] = join(value, state.registers[register], {})

    return conditional


def _address(state: State, access: Access, charge: Charge | None) -> Value:
    """Where the access goes. This also moves the base on."""
    address = base = state.named(access.base)
    if access.step:
        state.registers[access.base] = add(base, access.step)
    if access.index is not None:
        address = add(base, scale(state.named(access.index), 1 << access.scale))
    if access.offset:
        address = add(address, access.offset)
    if charge:
        charge(state, address)
    return address


def _load(operation: Operation, access: Access, program: Program, charge: Charge | None) -> Effect:
    results, width = operation.results, access.width
    is_signed, pops = operation.name.startswith("ldrs"), access.base == SP and access.step > 0

    def effect(state: State) -> None:
        address, registers = _address(state, access, charge), state.registers
        if type(address) is not int:
            listed = may_list and hint_of(address) in STACK
            for register in results:
                registers[register] = unknown(traits=LISTED) if listed else None
        elif address in STACK:
            for register in results:
                word = state.pushed.pop(address, None) if pops else state.pushed.get(address)
                if word is None:
                    word = state.words.get(address)
                # Only the compiler's own slots are reached through the stack pointer alone.
                registers[register] = None if width < 4 or (word is LOST and access.base != SP) else word
                if word is None and may_list:
                    registers[register] = unknown(traits=LISTED)
                address += 4
        else:
            data = _constant(program, address, size)
            for offset, register in zip(offsets, results, strict=True):
                piece = data[offset : offset + width]
                known = len(piece) == width
                registers[register] = (
                    int.from_bytes(piece, "little", signed=is_signed) & MASK if known else None
                )

    may_list = width == 4 and access.base != SP
    size = width * len(results)
    offsets = range(0, size, width)
    return effect


def _table_branch(
    instruction: Instruction, access: Access, program: Program, charge: Charge | None
) -> Effect:
    def effect(state: State) -> None:
        state.registers[PC] = instruction.end
        address = _address(state, access, charge)
        entry = _constant(program, address, access.width) if type(address) is int else b""
        state.registers[PC] = instruction.end + 2 * int.from_bytes(entry, "little") if entry else None

    return effect


def _constant(program: Program, address: int, size: int) -> bytes:
    return b"" if any(address in each for each in program.variables) else program.read(address, size)


def _store(operation: Operation, access: Access, charge: Charge | None, certain: bool) -> Effect:
    sources, size = operation.sources, access.width * len(operation.sources)
    keeps = certain and access.width == 4 and not operation.results
    pushes = access.base == SP and access.step < 0

    def effect(state: State) -> None:
        words = [state.named(each) if access.base == SP else state.registers[each] for each in sources]
        address = _address(state, access, charge)
        for register in operation.results:
            state.registers[register] = None
        if type(address) is not int:
            state.store_somewhere(address)
        elif address in STACK:
            state.forget(address, size)
            if keeps and not address & 3:
                memory = state.pushed if pushes else state.words
                for word in words:
                    if word is not None:
                        memory[address] = word
                    address += 4

    return effect
