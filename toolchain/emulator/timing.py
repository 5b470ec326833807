"""The price of an instruction in cycles, from a core's table in `hardware/cores/`."""

from functools import lru_cache

from ndtc.emulator.disassembly import Instruction
from ndtc.emulator.operation import PC, S0, Operation, names
from ndtc.machine.core import Core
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
        if not name.startswith(("ldr", "str")) or name in ("ldrd", "strd"):
            return "pop_return" if PC in operation.results else "transfer"
        return "load" if operation.loads else "store" if access.index is None else "store_indexed"
    if name == "vmov" and min(operation.registers) < S0 and not operation.moves_double:
        return "float_core_move"
    return _KINDS.get(name, "float_move" if name.startswith("v") else "simple")


class Pricing:
    def __init__(self, core: Core) -> None:
        self._name, self._timing = core.name, core.timing

    def price(self, instruction: Instruction) -> int:
        """Cycles for one instruction alone, as if its condition held, and before any refill."""
        operation = instruction.operation
        kind = _kind(operation)
        if kind not in self._timing.cycles:
            raise NdtcError(
                f"{self._name} has no {operation.name.upper()} instruction, found at "
                f"{instruction.address:#x}; choose the target that the firmware was built for"
            )
        words = len(operation.registers) if kind in ("transfer", "pop_return") else 0
        return self._timing.cycles[kind] + self._timing.per_word * words

    def falling_through(self, first: Instruction, second: Instruction | None) -> int:
        """Cycles added, or saved, when `second` runs straight after `first`."""
        if not first.may_fall_through or first.target == first.end:
            return self._timing.refill
        if second is None:
            return 0
        before, after = first.operation, second.operation
        kind = _kind(before)
        if kind in _FLOAT_ARITHMETIC:
            # A multiply-add reads its addend, which is not among its sources, a cycle late.
            converts_in_place = after.name == "vcvt" and not after.sources
            used = after.registers if converts_in_place else after.sources
            return self._timing.float_stall if before.results[0] in used else 0
        if kind in _SINGLE_LOADS and after.access and _kind(after) in _SINGLE_ACCESSES:
            needed = before.results[0] in (after.access.base, after.access.index)
            return (
                0 if needed or self._timing.cycles.get(_kind(after), 1) == 1 else -self._timing.load_overlap
            )
        return 0

    def prices(self, run: list[Instruction]) -> list[int]:
        """Cycles for each of consecutive instructions. What leaving the last one adds is not included."""
        joins = [0, *map(self.falling_through, run, run[1:], strict=False)]
        return [self.price(instruction) + join for instruction, join in zip(run, joins, strict=False)]
