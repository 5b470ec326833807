"""Reading and editing 32-bit Arm object files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

_SECTION = np.dtype(
    [(field, "<u4") for field in ("name", "type", "flags", "at", "offset", "size", "link", "info", "align")]
    + [("entry", "<u4")]
)
_SYMBOL = np.dtype([("name", "<u4"), ("place", "<u8"), ("info", "u1"), ("other", "u1"), ("section", "<u2")])
_SYMBOLS, _RELOCATIONS = 2, 9
_WRITE, _ALLOCATE, _EXECUTE = 1, 2, 4


class Section(NamedTuple):
    name: str
    size: int
    alignment: int
    is_code: bool
    is_writable: bool

    @property
    def room(self) -> int:
        """With the most padding that can come before it."""
        return self.size + self.alignment - 1


class ObjectFile:
    """A file that ndtc's own build wrote. pyelftools cannot write, and reads fifty times more slowly."""

    def __init__(self, path: Path) -> None:
        self._path, self._content = path, bytearray(path.read_bytes())
        offset = int.from_bytes(self._content[32:36], "little")
        count, names = np.frombuffer(self._content, "<u2", 2, 48).tolist()
        self._headers = np.frombuffer(self._content, _SECTION, count, offset)
        self._names = self._headers[names]

    @property
    def sections(self) -> list[Section]:
        """Those that take memory."""
        return [
            Section(
                self._text(self._names, header["name"]),
                int(header["size"]),
                max(int(header["align"]), 1),
                bool(header["flags"] & _EXECUTE),
                bool(header["flags"] & _WRITE),
            )
            for header in self._headers
            if header["flags"] & _ALLOCATE and header["size"]
        ]

    def export_only(self, names: set[str]) -> None:
        """Make every other definition local, so that it neither replaces a program's own nor is replaced."""
        (table,) = (header for header in self._headers if header["type"] == _SYMBOLS)
        symbols, strings = self._entries(table, _SYMBOL), self._headers[table["link"]]
        for symbol in symbols[table["info"] :]:
            if symbol["section"] and self._text(strings, symbol["name"]) not in names:
                symbol["info"] &= 15
        is_global = symbols["info"] > 15
        order = np.argsort(is_global, kind="stable")  # locals must come first
        symbols[:] = symbols[order]
        table["info"] = np.count_nonzero(~is_global)
        moved_to = np.argsort(order).astype(np.uint32)
        for header in self._headers[self._headers["type"] == _RELOCATIONS]:
            targets = self._entries(header, np.dtype("<u4"))[1::2]
            targets[:] = moved_to[targets >> 8] << 8 | targets & 255
        self._path.write_bytes(self._content)

    def _entries(self, header: np.void, kind: np.dtype) -> np.ndarray:
        return np.frombuffer(self._content, kind, header["size"] // kind.itemsize, header["offset"])

    def _text(self, strings: np.void, at: int) -> str:
        start = int(strings["offset"] + at)
        return self._content[start : self._content.index(0, start)].decode()
