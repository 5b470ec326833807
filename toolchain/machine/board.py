"""Board descriptions: the shipped ones in `hardware/boards/`, or a user's own TOML file."""

import tomllib
from pathlib import Path

import msgspec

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


class Board(Description, frozen=True):
    name: str
    core: Core
    clock_hz: Word
    flash: Memory
    ram: Memory
    description: str = ""
    source: str = ""
    qemu: str | None = None
    uart: Uart | None = None
    probe: Probe | None = None
    energy: Energy | None = None

    def __post_init__(self) -> None:
        if not self.clock_hz:
            raise ValueError("clock_hz must be above 0")
        if self.flash.origin < self.ram.end and self.ram.origin < self.flash.end:
            raise ValueError("flash and ram overlap")

    @property
    def regions(self) -> list[Region]:
        """The memories, as the emulator takes them."""
        return [
            Region(self.flash.origin, self.flash.size, writable=False),
            Region(self.ram.origin, self.ram.size),
        ]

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
    return _inherit(parse(hardware_text(f"boards/{name}.toml")))


def _inherit(table: Table) -> Table:
    """Fill in what the table leaves out from the shipped board that it names as `base`."""
    base = table.pop("base", None)
    if base is None:
        return table
    if base not in board_names():
        raise ValueError(f"base must be one of {', '.join(board_names())}, not {base!r}")
    merged = _shipped(base)
    for key, value in table.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_tables else value
    return merged


def _core(name: object) -> Core:
    if str(name).lower() not in cores():
        raise ValueError(f"core must be one of {', '.join(cores())}, not {name!r:.40}")
    return cores()[str(name).lower()]
