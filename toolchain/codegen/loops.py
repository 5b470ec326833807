"""The stages that are not products: fused element-wise loops, reductions and copies."""

from dataclasses import dataclass
from itertools import accumulate

from ndtc.codegen.block import POINTER
from ndtc.codegen.expressions import Expressions, bare, has_gain
from ndtc.codegen.function import Function
from ndtc.codegen.labels import scale_text
from ndtc.codegen.operations import COPY, LIST
from ndtc.codegen.schedule import viewed
from ndtc.codegen.storage import SHORT
from ndtc.codegen.tables import WITH_DSP
from ndtc.codegen.text import BYTES, C_TYPES, commented, counted, indented
from ndtc.graph import Graph, Node, ops
from ndtc.graph.bounds import Bounds
from ndtc.machine.core import Processor
from ndtc.passes.patterns import is_slice

LONGEST_EXPRESSION, LONGEST_LINE = 70, 110
# In a loop that is unrolled whole, and in one turn of any other; by whether the decoder is compact.
UNROLLED_OPERATIONS = {False: (640, 128), True: (32, 16)}
RARE = 0.25


def _computes_in_floats(node: Node) -> bool:
    """A comparison's result is a float in name only."""
    return node.dtype == "float32" and not node.op.comparison


@dataclass(frozen=True)
class LoopStyle:
    compact: bool
    rare: set[Node]  # comparisons that seldom hold, and so are worth a branch
    soft_floats: bool

    @staticmethod
    def of(graph: Graph, core: Processor) -> LoopStyle:
        products = [node for node in graph.nodes if node.op.product]
        sparse = (
            graph.updates.get(node.inputs[0], node.inputs[0]) for node in products if node["density"] < RARE
        )
        spikes = {x.inputs[0] for x in sparse if x.op is ops.TO_INT and x.inputs[0].op.comparison}
        # A host does better with vector code, which has no branches.
        return LoopStyle(
            compact=any(node["compact"] for node in products),
            rare=set() if core.has("vectors") else spikes,
            soft_floats=not core.has("fpu") and not core.has("vectors"),
        )

    def unrolling(self, nodes: list[Node], stores: int) -> list[str]:
        """A short loop whole; else enough turns to hide its cost, dividing its length where one is near."""
        if self.soft_floats and any(map(_computes_in_floats, nodes)):
            return ["NDTC_UNROLL(1)"]
        size, operations = nodes[0].size, len(nodes) + 2 * stores
        whole, partial = UNROLLED_OPERATIONS[self.compact]
        most = max(1, partial // operations)
        times = next((n for n in range(most, most // 2, -1) if size % n == 0), most)
        return [f"NDTC_UNROLL({size if size * operations <= whole else times})"]


def _definition(head: str, rest: str) -> list[str]:
    return [f"{head} {rest}"] if len(head + rest) < LONGEST_LINE else [head, *indented([rest])]


def write_loop(function: Function, nodes: list[Node], known: Bounds, style: LoopStyle) -> None:
    if [node.op for node in nodes] == [COPY]:
        write_copy(function, nodes[0], nodes[0].inputs[0])
        return
    arrays, size = function.storage.arrays, nodes[0].size
    stored = [node for node in nodes if node in arrays]
    unrolling = style.unrolling(nodes, len(stored))
    expressions = Expressions(function, nodes, stored, known)
    nodes, uses = expressions.nodes, expressions.uses

    def name_of(node: Node) -> str:
        if node in expressions.activations and expressions.activations[node][0].noun != "finite":
            return function.names.new(function.labels.layer(node), expressions.activations[node][0].noun)
        if node in stored:
            return function.names.new("", f"new_{arrays[node].name}")
        return function.names.new(*function.labels.of(node))

    def computed(part: list[Node]) -> list[str]:
        lines = []
        for node in part:
            text = expressions.of(node)
            # What is stored gets a name too, so that every read comes before the first write.
            shared = uses[node] > 1 or (node in stored and len(stored) > 1)
            telling = node in expressions.activations or (
                len(text) > LONGEST_EXPRESSION and node.op is not ops.MUL_HIGH and not has_gain(node)
            )
            if (shared or (telling and uses[node])) and not text.replace("_", "").isalnum():
                ctype, name = "bool" if node.op.comparison else C_TYPES[node.dtype], name_of(node)
                lines += _definition(f"const {ctype} {name} =", commented(f"{bare(text)};", scale_text(node)))
                text = name
            expressions.text[node] = text
        return lines

    def finished(part: list[Node], skipped: Node | None = None) -> list[str]:
        written = [node for node in stored if node is not skipped]
        needed = set(expressions.needed_for(written))
        lines = computed([node for node in part if node in needed])
        return lines + [
            _assignment(function, node, expressions.index, expressions.value(node, node)) for node in written
        ]

    split = next((index + 1 for index, node in enumerate(nodes) if node in style.rare), None)
    if split is None:
        body = finished(nodes)
    else:
        body, spike = computed(nodes[:split]), nodes[split - 1]
        body += [f"if (NDTC_RARELY({bare(expressions.text[spike])})) {{", "    NDTC_KEEP_BRANCH;"]
        expressions.decided[spike] = True
        body += [*indented(finished(nodes[split:])), "} else {"]
        expressions.decided[spike] = False
        # Clearing the spikes beforehand, a word at a time, saves storing each zero.
        read = {arrays.get(viewed(source)) for node in nodes for source in node.inputs}
        cleared = next(
            (n for n in stored if n.op is ops.TO_INT and n.inputs[0] is spike and arrays[n] not in read), None
        )
        if cleared:
            function.body.append(
                f"ndtc_clear({function.write(cleared)}, {cleared.size * BYTES[function.ctype(cleared)]});"
            )
        body += [*indented(finished(nodes[split:], cleared)), "}"]
    frames = [_list_frame(function, node) for node in stored if node.op is LIST]
    function.body += [start for start, _ in frames]
    if compared := _compared_bytes(function, nodes):
        first = "const int32_t i = (4 * word) + byte;"
        same = (
            f"if (ndtc_same_word({', '.join(f'&({each})[4 * word]' for each in compared)})) {{ continue; }}"
        )
        function.body += counted(
            size // 4, [same, "NDTC_UNROLL(4)", *counted(4, [first, *body], "byte")], "word"
        )
        function.body += counted(size, body, start=size // 4 * 4) if size % 4 else []
    else:
        function.body += [*unrolling, *counted(size, body)] if size > 1 else body
    function.body += [end for _, end in frames]


def _compared_bytes(function: Function, loop: list[Node]) -> list[str]:
    """The two arrays of counts whose differences a loop only lists, as that of a sliding sum does."""
    if (
        [node.op for node in loop] != [ops.SUB, LIST]
        or loop[0] in function.storage.arrays
        or loop[0].size <= SHORT
    ):
        return []
    arrays = [x for x in loop[0].inputs if x in function.storage.arrays and x.size > 1]
    counts = [x for x in arrays if function.ctype(x) == "uint8_t"]
    return list(map(function.pointer, counts)) if len(counts) == 2 else []


def _list_frame(function: Function, node: Node) -> tuple[str, str]:
    """The statements before and after a loop that lists events."""
    name, listing = function.write(node), node["listing"]
    if not listing.columns:
        return f"NDTC_LIST_START({name});", f"NDTC_LIST_END({name});"
    table = function.tables.add_data(node.layer, "columns", listing.columns(), WITH_DSP)
    if function.tables.block_type:
        function.declarations.append(f"(void){POINTER}; /* plain C lists no columns */")
    return f"NDTC_COLUMNS_START({name}, &{table}[{listing.first}]);", f"NDTC_COLUMNS_END({name});"


def _assignment(function: Function, node: Node, index: str, value: str) -> str:
    if node.op is LIST:
        arguments = f"{function.write(node)}, {index}, {bare(value)}"
        words = node["listing"].words
        return f"NDTC_COLUMN({arguments}, {words});" if words else f"NDTC_LIST({arguments});"
    ctype = function.ctype(node)
    value = bare(value) if ctype == C_TYPES[node.dtype] else f"({ctype}){value}"
    return f"{function.write(node)}[{index}] = {value};"


def write_copy(function: Function, destination: Node, source: Node, start: int = 0) -> None:
    contiguous = source.op is not ops.CONST and (source.op is not ops.GATHER or is_slice(source))
    if (
        contiguous
        and source.size > SHORT
        and function.ctype(source) == (ctype := function.ctype(destination))
    ):
        place = f"&{function.write(destination)}[{start}]" if start else function.write(destination)
        function.body.append(f"ndtc_copy({place}, {function.pointer(source)}, {source.size * BYTES[ctype]});")
    else:
        index = f"{start} + i" if start else "i"
        function.body += counted(
            source.size, [_assignment(function, destination, index, function.element(source))]
        )


def write_concat(function: Function, node: Node) -> None:
    starts = accumulate((part.size for part in node.inputs), initial=0)
    for part, start in zip(node.inputs, starts, strict=False):
        write_copy(function, node, part, start)


def write_send(function: Function, node: Node) -> None:
    """`links.h` comes with the firmware of the chip."""
    send = f"ndtc_send_{node.dtype}(first + i, {function.element(node.inputs[0])});"
    key = f"const uint32_t first = ndtc_first_keys[{node['slot']}];"
    function.body += [key, *counted(node.size, [send]), "ndtc_close_link(first);"]


def write_reduction(function: Function, node: Node) -> None:
    outer, length, inner = node["shape"]
    block, i = "block" if outer > 1 else "", "i" if inner > 1 else ""

    def place(*terms: tuple[str, int]) -> str:
        parts = [index if stride == 1 else f"({index} * {stride})" for index, stride in terms if index]
        return " + ".join(parts) or "0"

    first, term = (
        function.element(node.inputs[0], place((block, length * inner), (k, inner), (i, 1)))
        for k in ("", "k")
    )
    larger = ops.MAXIMUM.c_for(node.dtype).format("total", term)
    combined = f"total + {term}" if node["kind"] == "sum" else larger
    body = [
        f"{C_TYPES[node.dtype]} total = {first};",
        *counted(length, [f"total = {combined};"], "k", start=1),
        _assignment(function, node, place((block, inner), (i, 1)), "total"),
    ]
    body = counted(inner, body) if i else body
    function.body += counted(outer, body, block) if block else body
