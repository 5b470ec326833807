"""One stage of the step, as a C function being written."""

import numpy as np

from ndtc.codegen.block import POINTER
from ndtc.codegen.labels import Labels
from ndtc.codegen.schedule import slice_start, viewed
from ndtc.codegen.storage import Array, Storage
from ndtc.codegen.tables import Tables, indices
from ndtc.codegen.text import (
    BYTES,
    Names,
    array_declaration,
    comment_text,
    commented,
    indented,
    literal,
    whole_words,
    wrapped_call,
)
from ndtc.graph import Node, ops
from ndtc.graph.parameters import varies


class Function:
    """The arrays that the body mentions become its parameters."""

    def __init__(self, layer: str, storage: Storage, tables: Tables, names: Names, labels: Labels) -> None:
        self.layer, self.storage, self.tables, self.labels = layer, storage, tables, labels
        self.names = Names(outer=names)
        self.declarations: list[str] = []
        self.body: list[str] = []
        self.locals: dict[str, int] = {}  # the bytes of each array that the body declares
        self._writes: dict[Array, bool] = {}
        self._reads: set[Array] = set()

    def local(self, ctype: str, name: str, size: int) -> str:
        """The declaration of an array."""
        self.locals[name] = max(self.locals.get(name, 0), whole_words(ctype, size) * BYTES[ctype])
        return array_declaration(ctype, name, size)

    def declare(self, ctype: str, layer: str, role: str, value: str, remark: str = "") -> str:
        """The name of a variable that stands before the body."""
        name = self.names.new(layer, role)
        self.declarations.append(commented(f"{ctype} {name} = {value};".replace("* ", "*"), remark))
        return name

    def table(self, constant: Node, layer: str, role: str) -> str:
        if varies(constant):
            return self.tables.add_data(layer, role, constant["value"], owner=constant)
        return self.tables.add(layer, role, constant["value"])

    def scalar(self, constant: Node, layer: str, role: str) -> str:
        return (
            f"{self.table(constant, layer, role)}[0]" if varies(constant) else literal(constant["value"][0])
        )

    def read(self, node: Node) -> str:
        if node.op is ops.CONST:
            return self.table(node, self.layer, "constants")
        array = self.storage.arrays[node]
        self._writes.setdefault(array, False)
        self._reads.add(array)
        return array.name

    def write(self, node: Node) -> str:
        array = self.storage.arrays[node]
        self._writes[array] = True
        return array.name

    def ctype(self, node: Node) -> str:
        return self.storage.arrays[viewed(node)].ctype

    def is_unsigned(self, node: Node) -> bool:
        return viewed(node).op is not ops.CONST and self.ctype(node).startswith("u")

    def pointer(self, node: Node) -> str:
        """To a stored vector or a slice of one."""
        array, start = self.read(viewed(node)), slice_start(node)
        return f"&{array}[{start}]" if start else array

    def starts_on_a_word(self, node: Node) -> bool:
        array = self.storage.arrays[viewed(node)]
        width = BYTES[array.ctype]
        return width >= 4 or (array.aligned and slice_start(node) * width % 4 == 0)

    def element(self, node: Node, i: str = "i") -> str:
        if node.op is ops.CONST and node.size == 1:
            return self.scalar(node, self.layer, "constant")
        array, start = self.read(viewed(node)), slice_start(node)
        steps = np.unique(np.diff(node["index"])).tolist() if node.op is ops.GATHER else [1]
        if node.size == 1 or steps == [0]:
            return f"{array}[{start}]"
        if len(steps) > 1:
            return f"{array}[{self.tables.add(self.layer, 'order', indices(node['index']))}[{i}]]"
        offset = i if steps == [1] else f"({steps[0]} * {i})"
        return f"{array}[{start} + {offset}]" if start else f"{array}[{offset}]"

    @property
    def _reads_block(self) -> bool:
        return any(f"{POINTER}->" in line for line in (*self.declarations, *self.body))

    def definition(self, name: str, summary: str) -> str:
        comment = [f"/* {comment_text(self.layer)}: {summary}"]
        parameters = [f"const {self.tables.block_type} *NDTC_RESTRICT {POINTER}"] if self._reads_block else []
        for array, written in self._writes.items():
            use = "reads" if not written else "updates" if array in self._reads else "writes"
            comment.append(f" *   {use:7} {array.name}[{array.size}]{array.scale and ', '}{array.scale}")
            parameters.append(f"{'' if written else 'const '}{array.ctype} *{array.name}")
        signature = wrapped_call(f"NDTC_INLINE void {name}", parameters)
        return "\n".join([*comment, " */", *signature, "{", *indented([*self.declarations, *self.body]), "}"])

    def call(self, name: str) -> list[str]:
        *lines, last = wrapped_call(
            name, [*([POINTER] if self._reads_block else []), *(array.address for array in self._writes)]
        )
        return [*lines, f"{last};"]
