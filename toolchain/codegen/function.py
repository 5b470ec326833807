"""One stage of the step, as a C function being written."""

import textwrap

import numpy as np

from ndtc.codegen.schedule import slice_start, viewed
from ndtc.codegen.storage import Array, Storage
from ndtc.codegen.tables import Tables, indices
from ndtc.codegen.text import BYTES, Names, array_declaration, comment_text, indented, literal, whole_words
from ndtc.graph import Node


class Function:
    """The arrays that the body mentions become its parameters."""

    def __init__(self, layer: str, storage: Storage, tables: Tables, names: Names) -> None:
        self.layer, self.storage, self.tables, self.names = layer, storage, tables, names
        self.body: list[str] = []
        self._writes: dict[Array, bool] = {}
        self.locals: dict[str, int] = {}  # the bytes of each array that the body declares

    def local(self, ctype: str, name: str, size: int) -> str:
        """The declaration of an array."""
        self.locals[name] = max(self.locals.get(name, 0), whole_words(ctype, size) * BYTES[ctype])
        return array_declaration(ctype, name, size)

    def read(self, node: Node) -> str:
        if node.op == "const":
            return self.tables.add(self.layer, "constants", node["value"])
        array = self.storage.arrays[node]
        self._writes.setdefault(array, False)
        return array.name

    def write(self, node: Node) -> str:
        array = self.storage.arrays[node]
        self._writes[array] = True
        return array.name

    def ctype(self, node: Node) -> str:
        return self.storage.arrays[viewed(node)].ctype

    def pointer(self, node: Node) -> str:
        """To a stored vector or a slice of one."""
        start = slice_start(node)
        return self.read(viewed(node)) + (f" + {start}" if start else "")

    def starts_on_a_word(self, node: Node) -> bool:
        array = self.storage.arrays[viewed(node)]
        width = BYTES[array.ctype]
        return width >= 4 or (array.aligned and slice_start(node) * width % 4 == 0)

    def element(self, node: Node, i: str = "i") -> str:
        if node.op == "const" and node.size == 1:
            return literal(node["value"][0])
        array, start = self.read(viewed(node)), slice_start(node)
        steps = np.unique(np.diff(node["index"])).tolist() if node.op == "gather" else [1]
        if node.size == 1 or steps == [0]:
            return f"{array}[{start}]"
        if len(steps) > 1:
            return f"{array}[{self.tables.add(self.layer, 'order', indices(node['index']))}[{i}]]"
        return f"{array}[{f'{start} + ' * bool(start)}{f'{steps[0]} * ' * (steps != [1])}{i}]"

    def definition(self, name: str, summary: str) -> str:
        parameters = ", ".join(
            f"{'' if written else 'const '}{array.ctype} *NDTC_RESTRICT {array.name}".replace(" ", "\0")
            for array, written in self._writes.items()
        )
        head = f"NDTC_INLINE\0void\0{name}({parameters})"
        signature = textwrap.fill(head, 110, subsequent_indent="    ", break_long_words=False).replace(
            "\0", " "
        )
        return "\n".join(
            [
                f"/* {comment_text(self.layer or 'decoder')}: {summary} */",
                signature,
                "{",
                *indented(self.body),
                "}",
            ]
        )

    def call(self, name: str) -> str:
        return f"{name}({', '.join(array.address for array in self._writes)});"
