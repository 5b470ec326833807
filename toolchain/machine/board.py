"""Board descriptions: the shipped ones in `hardware/boards/`, or a user's own TOML file."""

import dataclasses
import tomllib
import types
import typing
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

if typing.TYPE_CHECKING:
    from ndtc.emulator import Region

MAX_FILE_BYTES = 1 << 16
MAX_MEMORY_BYTES = 1 << 28
WORD_LIMIT = 1 << 32


@dataclass(frozen=True)
class Memory:
    origin: int
    size: int

    def __post_init__(self) -> None:
        if self.origin % 8:
            raise ValueError("origin must be a multiple of 8")
        if not 0 < self.size <= MAX_MEMORY_BYTES or self.end > WORD_LIMIT:
            raise ValueError(f"size must be 1 to {MAX_MEMORY_BYTES:,} bytes, within 32-bit addresses")

    @property
    def end(self) -> int:
        return self.origin + self.size


@dataclass(frozen=True)
class Access:
    """One thing that the firmware does to a 32-bit register."""

    address: int
    write: int | None = None
    set: int | None = None
    clear: int | None = None
    until_set: int | None = None
    until_clear: int | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in dataclasses.astuple(self)) != 2:
            raise ValueError("needs exactly one of write, set, clear, until_set and until_clear")
        if self.address % 4:
            raise ValueError("address must be a multiple of 4")


@dataclass(frozen=True)
class Uart:
    baud: int
    setup: tuple[Access, ...]
    receive_data: int
    before_receive: tuple[Access, ...]
    send_data: int
    after_send: tuple[Access, ...]
    interrupt: int | None = None  # lets the core sleep until a byte arrives
    source: str = ""

    def __post_init__(self) -> None:
        if not self.baud:
            raise ValueError("baud must be above 0")
        if (self.interrupt or 0) >= 240:
            raise ValueError("interrupt must be below 240")


@dataclass(frozen=True)
class ChipId:
    """A register that tells the chip from others."""

    address: int
    mask: int
    value: int


@dataclass(frozen=True)
class Probe:
    target: str  # pyOCD's name for the chip
    identity: tuple[ChipId, ...] = ()
    source: str = ""


@dataclass(frozen=True)
class Energy:
    joules_per_cycle: float
    source: str


@dataclass(frozen=True)
class Board:
    name: str
    core: Literal["cortex-m4", "cortex-m0"]
    clock_hz: int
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
    def regions(self) -> "list[Region]":
        """The memories, as the emulator takes them."""
        from ndtc.emulator import Region

        return [
            Region(self.flash.origin, self.flash.size, False),
            Region(self.ram.origin, self.ram.size, True),
        ]


def board_names() -> list[str]:
    files = resources.files("ndtc.hardware.boards").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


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
        return _convert({"name": Path(target).stem} | table, Board, "")
    except OSError as error:
        raise NdtcError(f"cannot read the board file {target}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NdtcError(f"the board file {target} is not valid TOML: {error}") from error
    except ValueError as error:
        raise NdtcError(f"board file {target}: {error}; see docs/boards.md") from error


def _read(path: Path) -> dict[str, Any]:
    if path.exists() and not path.is_file():
        raise ValueError("it is not an ordinary file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def _shipped(name: str) -> dict[str, Any]:
    text = resources.files("ndtc.hardware.boards").joinpath(f"{name}.toml").read_text(encoding="utf-8")
    return _inherit(tomllib.loads(text))


def _inherit(table: dict[str, Any]) -> dict[str, Any]:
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


def _convert(value: Any, kind: Any, field: str) -> Any:
    """`value` from a TOML file as the annotated type `kind`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return _convert(value, arguments[0], field)
    if dataclasses.is_dataclass(kind):
        expected = "a table"
        if isinstance(value, dict):
            return _convert_table(value, kind, field)
    elif origin is tuple:
        expected = "a list"
        if isinstance(value, list):
            return tuple(_convert(item, arguments[0], f"{field}[{i}]") for i, item in enumerate(value))
    elif origin is Literal:
        expected = " or ".join(map(repr, arguments))
        if isinstance(value, str) and value.lower() in arguments:
            return value.lower()
    elif kind is int:
        expected = "a whole number that fits 32 bits"
        if type(value) in (int, float) and 0 <= value < WORD_LIMIT and value == int(value):
            return int(value)
    elif kind is float:
        expected = "a number above 0"
        if type(value) in (int, float) and 0 < value < WORD_LIMIT:
            return float(value)
    else:
        expected = "text"
        if isinstance(value, str):
            return value
    raise ValueError(f"{field} must be {expected}, not {value!r:.40}")


def _convert_table(table: dict[str, Any], kind: Any, field: str) -> Any:
    prefix = f"{field}." if field else ""
    known = {entry.name: entry for entry in dataclasses.fields(kind)}
    for key in table:
        if key not in known:
            raise ValueError(f"unknown field {prefix + key!r:.60}, expected one of {', '.join(known)}")
    for name, entry in known.items():
        if name not in table and entry.default is dataclasses.MISSING:
            raise ValueError(f"{prefix}{name} is missing")
    values = {key: _convert(value, known[key].type, prefix + key) for key, value in table.items()}
    try:
        return kind(**values)
    except ValueError as error:
        raise ValueError(f"{field}: {error}" if field else str(error)) from None
