"""Board descriptions: the shipped ones in `hardware/boards/`, or a user's own TOML file."""

import re
import tomllib
from itertools import combinations
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ndtc.machine import GENERIC_BOARD
from ndtc.machine.core import Core, cores
from ndtc.machine.description import (
    Description,
    Positive,
    Table,
    Word,
    convert,
    hardware_text,
    parse,
    shipped_names,
)
from ndtc.machine.memory import Memory, Region
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

MAX_FILE_BYTES = 1 << 16


class Access(Description, frozen=True):
    """One thing that the firmware does to a 32-bit register."""

    address: Word
    write: Word | None = None
    set: Word | None = None
    clear: Word | None = None
    until_set: Word | None = None
    until_clear: Word | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in msgspec.structs.astuple(self)) != 2:
            raise ValueError("needs exactly one of write, set, clear, until_set and until_clear")
        if self.address % 4:
            raise ValueError("address must be a multiple of 4")


class Uart(Description, frozen=True):
    baud: Word
    setup: tuple[Access, ...]
    receive_data: Word
    before_receive: tuple[Access, ...]
    send_data: Word
    after_send: tuple[Access, ...]
    interrupt: Word | None = None  # lets the core sleep until a byte arrives
    source: str = ""

    def __post_init__(self) -> None:
        if not self.baud:
            raise ValueError("baud must be above 0")
        if (self.interrupt or 0) >= 240:
            raise ValueError("interrupt must be below 240")


class ChipId(Description, frozen=True):
    """A register that tells the chip from others."""

    address: Word
    mask: Word
    value: Word


class Probe(Description, frozen=True):
    target: str  # pyOCD's name for the chip
    identity: tuple[ChipId, ...] = ()
    source: str = ""


class Energy(Description, frozen=True):
    joules_per_cycle: Positive
    source: str
    sleep_watts: Positive | None = None  # between steps


class Pll(Description, frozen=True):
    """How the firmware gets from the clock that the chip starts at, with no wait states, to `clock_hz`."""

    setup: tuple[Access, ...]  # after the UART's. Empty where something else starts the clock
    undo: tuple[Access, ...] = ()  # after a wait that ran out
    reset_hz: Word = 0
    reset_energy: Energy | None = None
    source: str = ""

    def __post_init__(self) -> None:
        if self.setup and not self.reset_hz:
            raise ValueError("setup needs reset_hz, the clock that is left if a wait runs out")


class Ram(Memory, frozen=True):
    spare: bool = False  # nothing is placed in it


class Board(Description, frozen=True):
    name: str
    core: Core
    clock_hz: Word
    flash: Memory
    ram: Memory  # holds the stack and the variables
    memories: dict[str, Ram] = msgspec.field(default_factory=dict)  # further RAMs
    description: str = ""
    source: str = ""
    qemu: str | None = None
    image: bool = True  # whether `deploy` writes firmware, beside the library
    pll: Pll | None = None
    uart: Uart | None = None
    probe: Probe | None = None
    energy: Energy | None = None
    untimed: str = ""  # why its cycles say nothing of time: what its file leaves out

    def __post_init__(self) -> None:
        if not self.clock_hz:
            raise ValueError("clock_hz must be above 0")
        for name in self.memories:
            if name in ("flash", "ram") or not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name):
                raise ValueError(
                    f"memories has {name!r:.40}; a name is up to 32 small letters, digits and underscores, "
                    "and neither flash nor ram"
                )
        memories = {"flash": self.flash, "ram": self.ram, **self.memories}
        for (name, one), (other_name, other) in combinations(memories.items(), 2):
            if one.origin < other.end and other.origin < one.end:
                raise ValueError(f"{name} and {other_name} overlap")
        if self.flash.fetch == "never":
            raise ValueError('flash.fetch cannot be "never", as the firmware starts there')

    @property
    def rams(self) -> dict[str, Memory]:
        """Those that the firmware may use."""
        return {"ram": self.ram} | {name: ram for name, ram in self.memories.items() if not ram.spare}

    @property
    def ram_size(self) -> int:
        return sum(ram.size for ram in self.rams.values())

    @property
    def regions(self) -> list[Region]:
        """The memories, as the emulator takes them."""
        rams = (self.ram, *self.memories.values())
        return [self.flash.region(writable=False), *(ram.region(writable=True) for ram in rams)]

    @property
    def has_memory_timing(self) -> bool:
        return self.flash.wait_states is not None

    def at_reset(self) -> Board:
        """The chip as it runs before `pll.setup`."""
        if not self.pll or not self.pll.reset_hz:
            return self
        flash = Memory(self.flash.origin, self.flash.size, wait_states=0)
        return replace(self, clock_hz=self.pll.reset_hz, flash=flash, pll=None, energy=self.pll.reset_energy)

    def summary(self) -> dict[str, object]:
        """Ready for JSON."""
        return msgspec.to_builtins(self) | {"core": self.core.name}


def board_names() -> list[str]:
    return shipped_names("boards")


def load_board(target: PathLike | Board) -> Board:
    """A shipped board by name, or the board that a `.toml` file describes."""
    if isinstance(target, Board):
        return target
    try:
        if Path(target).suffix.lower() == ".toml":
            table = _inherit(_read(Path(target)))
        elif str(target).lower() in board_names():
            target = str(target).lower()
            table = _shipped(target)
        else:
            raise NdtcError(
                f"unknown target {str(target)!r}: give one that `ndtc targets` lists, or a board's .toml file"
            )
        if "core" in table:
            table["core"] = _core(table["core"])
        return convert({"name": Path(target).stem} | table, Board)
    except OSError as error:
        raise NdtcError(f"cannot read the board file {target}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NdtcError(f"the board file {target} is not valid TOML: {error}") from error
    except ValueError as error:
        raise NdtcError(f"board file {target}: {error}; see docs/boards.md") from error


def _read(path: Path) -> Table:
    if path.exists() and not path.is_file():
        raise ValueError("it is not an ordinary file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return parse(path.read_text(encoding="utf-8-sig"))


def _shipped(name: str) -> Table:
    return parse(hardware_text(f"boards/{name}.toml"))


def _inherit(table: Table) -> Table:
    """Fill in what the table leaves out from the shipped board that it names as `base`."""
    name = table.pop("base", None)
    if name is None:
        return table
    if name not in board_names():
        raise ValueError(f"base must be one of {', '.join(board_names())}, not {name!r}")
    base = load_board(name)
    # A UART's set-up is written for one clock, and `pll.setup` ends by changing the shipped one's rate.
    own_uart = _gives(table, "uart.setup")
    slow = base.at_reset()
    clock_hz = table.get("clock_hz", slow.clock_hz if own_uart and "pll" not in table else base.clock_hz)
    if not isinstance(clock_hz, int):
        clock_hz = base.clock_hz  # refused later, with the other fields
    if clock_hz <= slow.clock_hz and "pll" not in table:
        base = slow
    inherited = base.summary() | {"untimed": _left_out(table, base, clock_hz, own_uart)}
    del inherited["name"]
    if name != GENERIC_BOARD and clock_hz != base.clock_hz:
        inherited["energy"] = None  # published for another clock
    if (own_uart or clock_hz != base.clock_hz) and not _gives(table, "pll.setup"):
        inherited["pll"] = None
    return _merged(inherited, table)


def _left_out(table: Table, base: Board, clock_hz: int, own_uart: bool) -> str:
    """What a file must still say, for a verdict at its clock. Under the chip's own, figures are safe."""
    faster = clock_hz > base.clock_hz and base.name != GENERIC_BOARD
    unstarted = (own_uart or clock_hz != base.clock_hz) if base.pll else faster and base.image
    needs = {"flash.wait_states": faster, "pll.setup": unstarted}
    missing = [field for field, needed in needs.items() if needed and not _gives(table, field)]
    if not missing:
        return ""
    change = f"clock_hz = {clock_hz:_}" if clock_hz != base.clock_hz else "its own uart.setup"
    return f"the board file gives {base.name} {change}, but no {' and no '.join(missing)} to go with it"


def _gives(table: Table, field: str) -> bool:
    outer, inner = field.split(".")
    return isinstance(table.get(outer), dict) and inner in table[outer]


def _merged(base: Table, changes: Table) -> Table:
    return base | {
        key: _merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }


def _core(name: object) -> Core:
    if str(name).lower() not in cores():
        raise ValueError(f"core must be one of {', '.join(cores())}, not {name!r:.40}")
    return cores()[str(name).lower()]
