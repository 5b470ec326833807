"""The constant arrays of a library."""

import math
import re
import zlib
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from ndtc.codegen.text import C_TYPES, Names, literal

# The conditions under which a table is compiled, and their opposites, which start with "!".
ALWAYS, WITH_DSP, WITH_FPU = "1", "NDTC_ARM_DSP", "NDTC_ARM_DSP_FPU"
WITH_THUMB = "NDTC_ARM_THUMB"

# The builds that differ in their tables, in the order that they are tested for, and what holds in each.
BUILDS = {
    WITH_FPU: {WITH_THUMB, WITH_DSP, WITH_FPU},
    WITH_DSP: {WITH_THUMB, WITH_DSP, f"!{WITH_FPU}"},
    WITH_THUMB: {WITH_THUMB, f"!{WITH_DSP}", f"!{WITH_FPU}"},
    ALWAYS: {f"!{WITH_THUMB}", f"!{WITH_DSP}", f"!{WITH_FPU}"},
}


@dataclass
class Table:
    name: str
    values: np.ndarray
    conditions: set[str] = field(default_factory=set)

    @property
    def condition(self) -> str:
        return next(iter(self.conditions)) if len(self.conditions) == 1 else ALWAYS

    def rows(self) -> str:
        values = self.values
        if values.dtype == np.uint32:
            words, per_line = [f"0x{word:08x}" for word in values.tolist()], 8
        elif values.dtype.itemsize <= 2:
            words, per_line = list(map(str, values.tolist())), 16
        else:
            words, per_line = list(map(literal, values)), 8
        return "".join(f"    {', '.join(words[i : i + per_line])},\n" for i in range(0, len(words), per_line))

    def definition(self) -> str:
        values, rows = self.values, self.rows()
        declaration = f"static NDTC_CONST {C_TYPES[values.dtype.name]} {self.name}[{values.size}]"
        return f'NDTC_SECTION(NDTC_WEIGHTS ".{self.name}")\n{declaration} = {{\n{rows}}};\n'


class Tables:
    """Those of more than `loaded_above` bytes are left out of the C, for a host to load on a Cortex-M4."""

    block_type = ""  # in C, of an updatable decoder's weights

    def __init__(self, names: Names, loaded_above: float = math.inf) -> None:
        self._names, self._loaded_above = names, loaded_above
        self._tables: dict[tuple[str, bytes], Table] = {}

    def add(self, layer: str, role: str, values: np.ndarray, condition: str = ALWAYS) -> str:
        """The name of an array with these values. Equal arrays are stored once."""
        values = values.ravel() if values.size else np.zeros(1, values.dtype)
        key = (values.dtype.name, values.tobytes())
        if key not in self._tables:
            self._tables[key] = Table(self._names.new(layer, role), values)
        self._tables[key].conditions.add(condition)
        return self._tables[key].name

    def add_data(
        self, layer: str, role: str, values: np.ndarray, condition: str = ALWAYS, owner: Hashable = None
    ) -> str:
        """As `add`, for values that depend on the weights. They may be those of one `owner` alone."""
        return self.add(layer, role, values, condition)

    def named_in(self, code: str) -> list[str]:
        words = set(re.findall(r"\w+", code))
        return [table.name for table in self._tables.values() if table.name in words]

    def loaded(self) -> dict[str, np.ndarray]:
        """In the order of the struct `ndtc_loaded`: widest first, and each a whole number of words."""
        tables = sorted(self._tables.values(), key=lambda table: -table.values.itemsize)
        return {
            table.name: np.pad(table.values, (0, -table.values.nbytes % 4 // table.values.itemsize))
            for table in tables
            if table.values.nbytes > self._loaded_above and any(each[0] != "!" for each in table.conditions)
        }

    def checksums(self) -> dict[str, tuple[list[str], int]]:
        """For each of `BUILDS` that differs from the next: its tables' names, and their CRC-32."""
        checksums = {}
        for build, holding in BUILDS.items():
            tables = [table for table in self._tables.values() if table.condition in (ALWAYS, *holding)]
            little = (table.values.astype(table.values.dtype.newbyteorder("<")) for table in tables)
            checksums[build] = [table.name for table in tables], zlib.crc32(b"".join(map(bytes, little)))
        following = [*list(checksums.values())[1:], None]
        return {
            build: own
            for (build, own), other in zip(checksums.items(), following, strict=True)
            if own != other
        }

    def header(self) -> str:
        sections: dict[str, list[str]] = {ALWAYS: []}
        for table in self._tables.values():
            if table.values.nbytes <= self._loaded_above:
                sections.setdefault(table.condition, []).append(table.definition())
        if loaded := self.loaded():
            fields = "".join(f"    {C_TYPES[a.dtype.name]} {name}[{a.size}];\n" for name, a in loaded.items())
            sections[ALWAYS].append(f"extern const struct NDTC_ALIGNED {{\n{fields}}} ndtc_loaded;\n")
            sections[ALWAYS].append("".join(f"#define {name} ndtc_loaded.{name}\n" for name in loaded))
        parts = ["/* The decoder's constants, generated by ndtc. */\n", *sections.pop(ALWAYS)]
        for condition, definitions in sections.items():
            parts += [f"#if {condition}\n", *definitions, "#endif\n"]
        return "\n".join(parts)


def indices(values: np.ndarray) -> np.ndarray:
    """Positions, in the smallest type that holds them."""
    return values.astype(np.min_scalar_type(int(values.max(initial=0))))
