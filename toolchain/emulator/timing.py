"""The price of an instruction in cycles, from a core's table in `hardware/cores/`."""

from collections.abc import Sequence
from functools import lru_cache

from ndtc.emulator.disassembly import Disassembly, Instruction
from ndtc.emulator.hazards import addresses, early_operands, folds, late_results, shifts_constant
from ndtc.emulator.operation import PC, S0, Operation, names
from ndtc.machine.core import Core
from ndtc.machine.memory import Region
from ndtc.support.errors import NdtcError

_MULTIPLY_ADDS = names("vmla vmls vnmla vnmls vfma vfms vfnma vfnms")
_KINDS = (
    dict.fromkeys(names("mul mla mls smull umull smlal umlal umaal"), "multiply")
    | dict.fromkeys(names("sdiv udiv"), "divide")
    | dict.fromkeys(names("b bx blx cbz cbnz"), "branch")
    | dict.fromkeys(names("tbb tbh"), "table_branch")
    | dict.fromkeys(names("mrs msr cpsid cpsie dmb dsb isb"), "system")
    | dict.fromkeys(names("vadd vsub vmul vnmul vcvt vcvtr vcvtb vcvtt"), "float")
    | dict.fromkeys(_MULTIPLY_ADDS, "float_multiply_add")
    | dict.fromkeys(names("vdiv vsqrt"), "float_divide")
    | {"bl": "call"}
)
_TURNS = {"own_bus": 0, "shared_bus": 1, "system_bus": 2}
_UNDESCRIBED = Region(0, 0)
_FLOAT_ARITHMETIC = names("float float_multiply_add float_divide")
_SINGLE_LOADS = names("load float_load")
_SINGLE_ACCESSES = _SINGLE_LOADS | names("store store_indexed float_store")


@lru_cache(maxsize=1 << 16)
def _kind(operation: Operation) -> str:
    """The row of the timing table."""
    name, access = operation.name, operation.access
    if access and (operation.loads or operation.stores):
        if name in ("vldr", "vstr") and not operation.moves_double:
            return "float_load" if operation.loads else "float_store"
        if PC in operation.results:
            return "pop_return"
        if not name.startswith(("ldr", "str")) or name in ("ldrd", "strd"):
            return "transfer"
        return "load" if operation.loads else "store" if access.index is None else "store_indexed"
    if name == "vmov" and min(operation.registers) < S0 and not operation.moves_double:
        return "float_core_move"
    return _KINDS.get(name, "float_move" if name.startswith("v") else "simple")


class Pricing:
    def __init__(
        self, core: Core, code: Disassembly, regions: Sequence[Region], objects: Sequence[int]
    ) -> None:
        self._name, self._timing, self._code, self._regions = core.name, core.timing, code, regions
        self._shares_bus = any(region.timing.fetch != "own_bus" for region in regions)
        self._code_alone = [
            region
            for region in regions
            if region.timing.fetch == "shared_bus"
            and not any(region.origin <= at < region.end for at in objects)
        ]

    def source(self, address: int) -> Region:
        """The memory that holds this code."""
        return next((each for each in self._regions if each.origin <= address < each.end), _UNDESCRIBED)

    def price(self, instruction: Instruction) -> int:
        """Cycles for one instruction alone, as if its condition held, and before any refill."""
        return max(self._in_core(instruction), self._on_bus(instruction))

    def _on_bus(self, instruction: Instruction) -> int:
        """The turns that it takes on a bus that carries both code and data."""
        turns, operation = self._turns_to_fetch(instruction.address), instruction.operation
        if not turns:
            return 0
        access = operation.access
        meets_data = access and (
            access.base == PC or self.source(instruction.address) not in self._code_alone
        )
        return turns * instruction.size // 4 + (len(operation.registers) if meets_data else 0)

    def _turns_to_fetch(self, address: int) -> int:
        fetch = self.source(address).timing.fetch if self._shares_bus else "own_bus"
        if fetch == "never":
            raise NdtcError(
                f"there is code at {address:#x}, in a memory that holds data only; link it elsewhere"
            )
        return _TURNS[fetch]

    def _in_core(self, instruction: Instruction) -> int:
        operation = instruction.operation
        kind = _kind(operation)
        if kind not in self._timing.cycles:
            raise NdtcError(
                f"{self._name} has no {operation.name.upper()} instruction, found at "
                f"{instruction.address:#x}; choose the target that the firmware was built for"
            )
        words = len(operation.registers) if kind in ("transfer", "pop_return") else 0
        cycles = self._timing.cycles[kind] + self._timing.per_word * words
        if operation.sets_flags and (operation.name == "mul" or shifts_constant(operation)):
            cycles += self._timing.result_stall
        return cycles

    def falling_through(self, first: Instruction, second: Instruction | None) -> int:
        """Cycles added, or saved, when `second` runs straight after `first`."""
        if not first.may_fall_through or first.target == first.end:
            return self._timing.refill
        if second is None:
            return 0
        stall = self._stall(first.operation, second.operation)
        if folds(first, second):
            stall -= self._timing.folding
        if turns := self._on_bus(second):
            return max(self._in_core(second) + stall, turns) - self.price(second)
        return stall

    def leaving(self, last: Instruction, previous: Instruction | None) -> int:
        """Cycles added when `last` jumps. With no `previous`, the most that they can be."""
        tests_at_once = previous is None or (folds(previous, last) and previous.operation.sets_flags)
        return self._timing.refill + (self._timing.folding if last.condition and tests_at_once else 0)

    def landing(self, address: int) -> int:
        """Cycles added by a jump to `address`."""
        return max(self._turns_to_fetch(address) - 1, 0) + self._split_target(address)

    def _split_target(self, address: int) -> int:
        """The cost if one fetch there does not bring all that could issue."""
        if not (address & 2 and self._timing.split_target and (first := self._code.at(address))):
            return 0
        second = self._code.after(first)
        return self._timing.split_target if first.size == 4 or (second and folds(first, second)) else 0

    def _stall(self, before: Operation, after: Operation) -> int:
        timing, kind = self._timing, _kind(before)
        if kind in _FLOAT_ARITHMETIC:
            # A multiply-add reads its addend, which is not among its sources, a cycle late.
            converts_in_place = after.name == "vcvt" and not after.sources
            used = after.registers if converts_in_place else after.sources
            return timing.float_stall if before.results[0] in used else 0
        if timing.result_stall:
            return 0 if early_operands(after).isdisjoint(late_results(before)) else timing.result_stall
        if not after.access:
            return 0
        needed = any(register in before.results for register in addresses(after))
        if not before.access:
            return timing.address_stall if needed else 0
        if kind not in _SINGLE_ACCESSES or _kind(after) not in _SINGLE_ACCESSES:
            return 0
        both_move_base = before.access.step and after.access.step and before.access.base == after.access.base
        takes_one_cycle = timing.cycles.get(_kind(after), 1) == 1
        if kind in _SINGLE_LOADS:
            return 0 if needed or both_move_base or takes_one_cycle else -timing.load_overlap
        return timing.address_stall if both_move_base and takes_one_cycle else 0

    def prices(self, run: list[Instruction]) -> list[int]:
        """Cycles for each of consecutive instructions. What leaving the last one adds is not included."""
        joins = [0, *map(self.falling_through, run, run[1:], strict=False)]
        return [self.price(instruction) + join for instruction, join in zip(run, joins, strict=False)]

    def line_needs(self, address: int) -> list[int]:
        """For each line of slow memory from `address` through the next branch, the cycles before it."""
        source, cycles, needs = self.source(address), 0, list[int]()
        run, line = self._code.to_branch(address) if source.timing.wait_states else [], source.timing.line
        for instruction, price in zip(run, self.prices(run), strict=True):
            cycles += price
            lines = (min(instruction.end, source.end) - 1) // line - address // line + 1
            needs += [cycles - self.price(instruction)] * (lines - len(needs))
        return needs
