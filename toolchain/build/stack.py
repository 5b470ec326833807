"""The deepest that a program's stack can go, from the compiler's frame sizes and the call graph."""

import re
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import capstone
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_RELOC_TYPE_ARM
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import Symbol, SymbolTableSection

from ndtc.support.errors import NdtcError

CALLS = {ENUM_RELOC_TYPE_ARM[name] for name in ("R_ARM_THM_CALL", "R_ARM_THM_JUMP24", "R_ARM_THM_JUMP19")}
RESERVATION = re.compile(r"(?:sub\S* sp, (?:sp, )?#|str.*\[sp, #-)(\w+)(?:\]!)?")
Function = tuple[Path, int]  # an object file and the function's own section in it


def symbols_of(elf: ELFFile) -> list[Symbol]:
    table = elf.get_section_by_name(".symtab")
    return list(table.iter_symbols()) if isinstance(table, SymbolTableSection) else []


def deepest_stack(objects: Iterable[Path], roots: Iterable[str]) -> int:
    """Bytes of stack that any of the functions `roots` can need.

    The objects were compiled with `-ffunction-sections -fstack-usage`, and call nothing through a pointer.
    """
    frames: dict[Function, int] = {}
    calls: dict[Function, set[Function | str]] = {}
    exported: dict[str, Function] = {}
    for path in objects:
        sizes = _frame_sizes(path.with_suffix(".su"))
        with path.open("rb") as file:
            elf = ELFFile(file)
            symbols = symbols_of(elf)
            for symbol in symbols:
                if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_shndx"] != "SHN_UNDEF":
                    function = (path, symbol["st_shndx"])
                    size = sizes.get(symbol.name.split(".")[0]) or _pushed(
                        elf.get_section(function[1]).data()
                    )
                    frames[function] = max(frames.get(function, 0), size)
                    if symbol["st_info"]["bind"] != "STB_LOCAL":
                        exported[symbol.name] = function
            for section in elf.iter_sections():
                if isinstance(section, RelocationSection) and (path, section["sh_info"]) in frames:
                    relocations = section.iter_relocations()
                    callees = [symbols[r["r_info_sym"]] for r in relocations if r["r_info_type"] in CALLS]
                    calls[path, section["sh_info"]] = {
                        callee.name if callee["st_shndx"] == "SHN_UNDEF" else (path, callee["st_shndx"])
                        for callee in callees
                    }

    def resolved(callees: Iterable[Function | str]) -> list[Function]:
        # A name that nothing defines is left for the linker to report.
        found = (exported.get(callee) if isinstance(callee, str) else callee for callee in callees)
        return [callee for callee in found if callee in frames]

    graph = {function: resolved(calls.get(function, ())) for function in frames}
    depth: dict[Function, int] = {}
    try:
        for function in TopologicalSorter(graph).static_order():
            depth[function] = frames[function] + max((depth[callee] for callee in graph[function]), default=0)
    except CycleError as error:
        raise NdtcError(f"{error.args[1][0][0].stem}.c is recursive, so its stack has no bound") from None
    return max((depth[root] for root in resolved(roots)), default=0)


def _pushed(code: bytes) -> int:
    """All that a function pushes or reserves. A compiler reports nothing for one written in assembly."""
    disassembler = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    disassembler.skipdata = True
    total = 0
    for _, _, mnemonic, operands in disassembler.disasm_lite(code, 0):
        if "push" in mnemonic:
            total += sum(8 if name.startswith("d") else 4 for name in operands.strip("{}").split(", "))
        elif amount := RESERVATION.fullmatch(f"{mnemonic} {operands}"):
            total += int(amount[1], 0)
    return total


def _frame_sizes(report: Path) -> dict[str, int]:
    """By name. GCC's specialised copies of a function, such as `f.constprop`, count as the largest."""
    sizes: dict[str, int] = {}
    for line in report.read_text(encoding="utf-8").splitlines() if report.exists() else ():
        place, size, _ = line.split("\t")
        name = place.rpartition(":")[2].split(".")[0]
        sizes[name] = max(sizes.get(name, 0), int(size))
    return sizes
