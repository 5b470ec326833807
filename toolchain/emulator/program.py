"""Firmware as the emulator sees it: bytes at addresses, and their names."""

import io
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

LARGEST_FILE = 256 << 20
_SYMBOL = struct.Struct("<IIIBBH")
_OBJECT, _FUNCTION, _SECTION, _FILE = 1, 2, 3, 4


class Function(NamedTuple):
    name: str
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Program:
    segments: tuple[tuple[int, bytes], ...]  # initialised data is at both its load and its run address
    symbols: Mapping[str, int] = field(default_factory=dict)  # without the Thumb bit
    name: str = "the firmware"
    variables: tuple[range, ...] = ()  # where writable data lives
    functions: tuple[Function, ...] = ()
    labels: tuple[tuple[str, int], ...] = ()  # every symbol that is no function, repeated names included
    elf: bytes = b""
    objects: tuple[int, ...] = ()  # where each variable and table starts

    def address(self, place: int | str) -> int:
        if not isinstance(place, str):
            return int(place)
        if place not in self.symbols:
            import difflib

            close = difflib.get_close_matches(place, [function.name for function in self.functions], 3)
            hint = f"did you mean {' or '.join(close)}?" if close else "it may have been inlined or stripped"
            raise NdtcError(f"{self.name} has no symbol {place!r}; {hint}")
        return self.symbols[place]

    def check_function(self, name: str) -> None:
        address = self.address(name)
        if all(each.name != name for each in self.functions) and any(
            address in each for each in self.variables
        ):
            raise NdtcError(f"{name} is a variable of {self.name}; give the name of a function")

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes, as loaded."""
        for start, data in self.segments:
            if start <= address < start + len(data):
                return data[address - start : address - start + size]
        return b""

    def function_at(self, address: int) -> Function | None:
        return next((each for each in self.functions if each.start <= address < each.end), None)

    def describe(self, address: int) -> str:
        function = self.function_at(address)
        return f"{address:#x} in {function.name}" if function else f"{address:#x}"


def read_elf(path: PathLike) -> Program:
    path = Path(path)
    if not path.is_file():
        raise NdtcError(f"{path} is not a file; give the path of a linked ELF image")
    if path.stat().st_size > LARGEST_FILE:
        raise NdtcError(f"{path} is larger than the limit of {LARGEST_FILE >> 20} MiB for an ELF image")
    content = path.read_bytes()
    try:
        return _parse(str(path), content)
    except (ELFError, ConstructError, struct.error, ValueError, OverflowError, AssertionError) as error:
        raise NdtcError(f"{path} is not an ELF image, or is damaged ({error}); link it again") from error


def _parse(name: str, content: bytes) -> Program:
    elf = ELFFile(io.BytesIO(content))
    if elf["e_machine"] != "EM_ARM" or elf.elfclass != 32 or not elf.little_endian:
        raise NdtcError(f"{name} is built for {elf.get_machine_arch()}; expected 32-bit little-endian Arm")
    if elf["e_type"] != "ET_EXEC":
        raise NdtcError(f"{name} is an object file or a library; link it into an executable first")

    def piece(offset: int, size: int) -> bytes:
        if size and offset + size > len(content):
            raise ValueError("it ends early")
        return content[offset : offset + size]

    segments, variables, loaded = [], [], 0
    for segment in elf.iter_segments("PT_LOAD"):
        loaded += segment["p_filesz"]
        if loaded > LARGEST_FILE:
            raise ValueError("its segments overlap")
        data = piece(segment["p_offset"], segment["p_filesz"])
        segments += [(address, data) for address in {segment["p_paddr"], segment["p_vaddr"]} if data]
        if segment["p_flags"] & P_FLAGS.PF_W and segment["p_memsz"]:
            variables.append(range(segment["p_vaddr"], segment["p_vaddr"] + segment["p_memsz"]))

    symbols, functions, labels, objects = {}, [], [], []
    if (table := next(elf.iter_sections("SHT_SYMTAB"), None)) is not None:
        header = elf.get_section(table["sh_link"])
        strings = piece(header["sh_offset"], header["sh_size"])
        # Unpacked here, as pyelftools takes fifty times as long. Globals come last, so they win a clash.
        for at, value, size, info, _, section in _SYMBOL.iter_unpack(
            piece(table["sh_offset"], table["sh_size"])
        ):
            if not section or info & 15 in (_SECTION, _FILE):
                continue
            symbol = strings[at : at + 256].partition(b"\0")[0].decode(errors="replace")
            if info & 15 == _FUNCTION:
                value &= ~1
                functions.append(Function(symbol, value, value + size))
            else:
                labels.append((symbol, value))
            if info & 15 == _OBJECT:
                objects.append(value)
            symbols[symbol] = value
    return Program(
        tuple(segments),
        symbols,
        name,
        tuple(variables),
        tuple(functions),
        tuple(labels),
        content,
        tuple(objects),
    )
