"""The price of an instruction in cycles, from a core's table in `hardware/cores/`."""

import tomllib
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import resources

from ndtc.emulator.disassembly import Instruction
from ndtc.emulator.operation import PC, S0, Operation, names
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


@dataclass(frozen=True, eq=False)
class Core:
    name: str
    unicorn_model: str
    refill: int
    load_overlap: int
    float_stall: int
    per_word: int
    cycles: dict[str, int]

    def price(self, instruction: Instruction) -> int:
        """Cycles for one instruction alone, as if its condition held, and before any refill."""
        operation = instruction.operation
        kind = _kind(operation)
        if kind not in self.cycles:
            raise NdtcError(
                f"{self.name} has no {operation.name.upper()} instruction, found at "
                f"{instruction.address:#x}; choose the target that the firmware was built for"
            )
        words = len(operation.registers) if kind in ("transfer", "pop_return") else 0
        return self.cycles[kind] + self.per_word * words

    def falling_through(self, first: Instruction, second: Instruction | None) -> int:
        """Cycles added, or saved, when `second` runs straight after `first`."""
        if not first.may_fall_through or first.target == first.end:
            return self.refill
        if second is None:
            return 0
        before, after = first.operation, second.operation
        kind = _kind(before)
        if kind in _FLOAT_ARITHMETIC:
            # A multiply-add reads its addend, which is not among its sources, a cycle late.
            converts_in_place = after.name == "vcvt" and not after.sources
            used = after.registers if converts_in_place else after.sources
            return self.float_stall if before.results[0] in used else 0
        if kind in _SINGLE_LOADS and after.access and _kind(after) in _SINGLE_ACCESSES:
            needed = before.results[0] in (after.access.base, after.access.index)
            return 0 if needed or self.cycles.get(_kind(after), 1) == 1 else -self.load_overlap
        return 0

    def prices(self, run: list[Instruction]) -> list[int]:
        """Cycles for each of consecutive instructions. What leaving the last one adds is not included."""
        joins = [0, *map(self.falling_through, run, run[1:])]
        return [self.price(instruction) + join for instruction, join in zip(run, joins, strict=False)]


@cache
def load_core(name: str) -> Core:
    files = resources.files("ndtc.hardware").joinpath("cores").iterdir()
    tables = {file.name.removesuffix(".toml"): file for file in files if file.name.endswith(".toml")}
    if name not in tables:
        raise NdtcError(f"there is no timing table for the core {name!r}; use {' or '.join(sorted(tables))}")
    return Core(name, **tomllib.loads(tables[name].read_text(encoding="utf-8")))
