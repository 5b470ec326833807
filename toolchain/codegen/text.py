"""C's names, numbers and comments. A user's text never becomes code here."""

import re
import textwrap

import numpy as np

from ndtc.graph.bounds import Interval

C_TYPES = {
    "float32": "float",
    **{f"{u}int{bits}": f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
BYTES = {ctype: np.dtype(name).itemsize for name, ctype in C_TYPES.items()}


def narrowest(interval: Interval) -> str:
    if interval.within(0, 255):
        return "uint8_t"
    return "int16_t" if interval.within(-(2**15), 2**15 - 1) else "int32_t"


def whole_words(ctype: str, size: int) -> int:
    """The length of an array of at least `size` values after which the next starts on a word."""
    return size + -size % max(1, 4 // BYTES[ctype])


def array_declaration(ctype: str, name: str, size: int) -> str:
    """Of a local array. Kernels read narrow ones a word at a time."""
    alignment = "NDTC_ALIGNED " if BYTES[ctype] < 4 else ""
    return f"{alignment}{ctype} {name}[{size}];"


def literal(value: np.generic | int) -> str:
    if isinstance(value, np.floating):
        return f"{value!s}f"  # the shortest digits that give this float32 back
    return "INT32_MIN" if value == -(2**31) else str(value)


def string_literal(text: str) -> str:
    plain = re.sub(rb"[^A-Za-z0-9 _.-]", lambda match: b"\\%03o" % match[0][0], text.encode(errors="replace"))
    return f'"{plain.decode()}"'


def comment_text(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9 _.,:+#()\[\]-]", "_", text)[:70]


def commented(line: str, remark: str) -> str:
    return f"{line} /* {remark} */" if remark else line


def wrapped_call(head: str, arguments: list[str]) -> list[str]:
    """The lines of `head(arguments)`, broken only between arguments."""
    text = ", ".join(part.replace(" ", "\0") for part in arguments)
    text = "{}({})".format(head.replace(" ", "\0"), text)
    lines = textwrap.wrap(text, 110, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def counted(size: int | str, body: list[str], index: str = "i", start: int = 0) -> list[str]:
    return [f"for (int32_t {index} = {start}; {index} < {size}; {index}++) {{", *indented(body), "}"]


def indented(lines: list[str]) -> list[str]:
    return [line if line.startswith("#") or not line else f"    {line}" for line in lines]


class Names:
    """Hands out identifiers, each once."""

    def __init__(self, *reserved: str, outer: Names | None = None) -> None:
        """With `outer`, these are a function's own: they may recur in another, but hide no outer one."""
        self._outer, self._taken = outer, set(reserved)
        self._taken_inside: set[str] = set()

    def new(self, layer: str, role: str) -> str:
        """The role comes last, so that no name is a keyword or, in lower case, a usual macro."""
        stem = re.sub(r"[^a-z0-9]+", "_", layer.lower())[:32].strip("_")
        if stem[:1].isdigit() or stem.startswith("ndtc"):
            stem = f"layer_{stem}"
        name = base = f"{stem}_{role}" if stem else role
        repeats, others = 1, self._outer._taken if self._outer else self._taken_inside
        while name in self._taken or name in others:
            repeats += 1
            name = f"{base}_{repeats}"
        self._taken.add(name)
        if self._outer:
            self._outer._taken_inside.add(name)
        return name
