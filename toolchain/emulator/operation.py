"""What a Thumb instruction does to registers and memory, parsed from its assembly text."""

import re
from dataclasses import dataclass
from functools import lru_cache

SP, LR, PC = 13, 14, 15
S0 = 16
REGISTER_COUNT = S0 + 64
_REGISTERS = (
    {f"r{n}": (n,) for n in range(13)}
    | {name: (n,) for n, name in enumerate(("sb", "sl", "fp", "ip", "sp", "lr", "pc"), 9)}
    | {f"s{n}": (S0 + n,) for n in range(32)}
    | {f"d{n}": (S0 + 2 * n, S0 + 2 * n + 1) for n in range(32)}
)


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MAY_SET_FLAGS = names("adc add and asr bic eor lsl lsr mov mul mvn orn orr ror rrx rsb sbc sub")
COMPARISONS = names("cmp cmn tst teq")
BRANCHES = names("b bl blx bx cbz cbnz tbb tbh")
_NO_RESULT = COMPARISONS | BRANCHES | names("msr vmsr vcmp vcmpe pld pli")
_TWO_RESULTS = names(
    "smull umull smlal umlal umaal smlald smlaldx smlsld smlsldx smlalbb smlalbt smlaltb smlaltt"
)
_LOADS = ("ldr", "ldm", "pop", "vldr", "vldm", "vpop")
_STORES = ("str", "stm", "push", "vstr", "vstm", "vpush")
_LISTS = ("ldm", "stm", "pop", "push", "vldm", "vstm", "vpop", "vpush")
_SHIFTS = names("lsl lsr asr ror rrx")
_TOKEN = re.compile(r"[^\s,\[\]{}!]+")
_INTEGER = re.compile(r"#?(-?(?:0x[0-9a-f]+|\d+))")


@dataclass(frozen=True, slots=True)
class Access:
    """Memory at `base + (index << scale) + offset`. Afterwards `step` is added to the base."""

    base: int
    index: int | None
    scale: int
    offset: int
    step: int
    width: int  # bytes for each register


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    name: str  # without condition, width, data type or the S that sets flags
    sets_flags: bool
    registers: tuple[int, ...]  # as written, apart from those of the address; a double is two singles
    numbers: tuple[int, ...]
    shift: tuple[str, int] | None  # of the last register
    access: Access | None
    results: tuple[int, ...]
    loads: bool
    stores: bool
    moves_double: bool

    @property
    def branches(self) -> bool:
        return self.name in BRANCHES or PC in self.results

    @property
    def sources(self) -> tuple[int, ...]:
        """The registers written after the results."""
        return self.registers[len(self.results) :]


@lru_cache(maxsize=1 << 16)
def parse(name: str, operands: str) -> Operation:
    sets_flags = name in COMPARISONS
    if name.endswith("s") and name[:-1] in _MAY_SET_FLAGS:
        name, sets_flags = name[:-1], True
    before, bracket, address = operands.partition("[")
    registers, numbers, shift = _operands(before)
    access = None
    if name.startswith(_LISTS):
        access, registers = _list_access(name, registers, "!" in operands)
    elif bracket and registers and name == "vmov":
        # Half of a double, written d0[1].
        registers = _operands(re.sub(r"d(\d+)\[(\d)]", lambda m: f"s{2 * int(m[1]) + int(m[2])}", operands))[
            0
        ]
    elif bracket:
        access = _single_access(name, address)
    loads, stores = name.startswith(_LOADS), name.startswith(_STORES)
    if loads:
        count = len(registers)
    elif name in _NO_RESULT or (stores and not name.startswith("strex")):
        count = 0
    else:
        count = 2 if name in _TWO_RESULTS or (name == "vmov" and len(registers) == 4) else 1
    double = name in ("vldr", "vstr", "vmov") and (len(registers) == 2 if name != "vmov" else "[" in operands)
    return Operation(
        name, sets_flags, registers, numbers, shift, access, registers[:count], loads, stores, double
    )


def _operands(text: str) -> tuple[tuple[int, ...], tuple[int, ...], tuple[str, int] | None]:
    registers: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()
    kind = None
    for token in _TOKEN.findall(text):
        if token in _REGISTERS:
            registers += _REGISTERS[token]
        elif token in _SHIFTS:
            kind = token
        elif match := _INTEGER.fullmatch(token):
            numbers += (int(match[1], 0),)
    if kind is None:
        return registers, numbers, None
    if kind == "rrx":
        return registers, numbers, (kind, 1)
    return registers, numbers[:-1], (kind, numbers[-1] if numbers else 0)


def _list_access(name: str, registers: tuple[int, ...], writes_back: bool) -> tuple[Access, tuple[int, ...]]:
    if name.endswith(("push", "pop")):
        base, writes_back = SP, True
    else:
        base, registers = registers[0], registers[1:]
    size = 4 * len(registers)
    offset, step = (-size, -size) if name.endswith(("push", "db")) else (0, size)
    return Access(
        base, index=None, scale=0, offset=offset, step=step if writes_back else 0, width=4
    ), registers


def _single_access(name: str, text: str) -> Access | None:
    inside, _, after = text.partition("]")
    registers, numbers, shift = _operands(inside)
    if not registers:
        return None
    offset = numbers[0] if numbers else 0
    step = offset if "!" in after else sum(_operands(after)[1])
    index = registers[1] if len(registers) > 1 else None
    width = {"b": 1, "h": 2}.get(name.removesuffix("t")[-1], 4)
    return Access(registers[0], index, shift[1] if shift else 0, offset, step, width)
