"""Putting a library together."""

import math
import re
from collections import Counter
from itertools import chain, repeat

import numpy as np

from ndtc.codegen import loops, updates
from ndtc.codegen.block import MAGIC, POINTER, UpdatableTables, build_for, layout_hash, words
from ndtc.codegen.code_memory import QUICK, CodeMemory
from ndtc.codegen.detector.feed import with_feed
from ndtc.codegen.dots import with_dots, write_dots
from ndtc.codegen.function import Function
from ndtc.codegen.kernels.routines import Routines
from ndtc.codegen.labels import Labels
from ndtc.codegen.late_gathers import gather_late
from ndtc.codegen.library import Library, Method, Stage
from ndtc.codegen.operations import DOTS, SEND
from ndtc.codegen.products import with_lists, write_product
from ndtc.codegen.schedule import schedule
from ndtc.codegen.stack_bound import stack_bound
from ndtc.codegen.storage import Storage
from ndtc.codegen.tables import Tables
from ndtc.codegen.text import Names
from ndtc.codegen.turns import in_turn
from ndtc.container.encoding import graph_digest
from ndtc.detector import Detector
from ndtc.graph import Graph, Node, ops
from ndtc.graph.bounds import bounds
from ndtc.graph.parameters import is_updatable, skeleton
from ndtc.machine.core import Processor, load_processor
from ndtc.recordings.side import SideInputs
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import firmware_sources, render_firmware

INCLUDED = ("ndtc_kernels.h", "ndtc_activations.h", "ndtc_checks.h", "ndtc_sections.h")
# Included only where a stage uses one of these.
OPTIONAL = {
    "ndtc_events.h": "NDTC_(LIST|COLUMN|PASSES|SPIKE_RUNS)",
    "ndtc_maps.h": "ndtc_axis|NDTC_(PAIR_ROW|DOTS)",
}
HEADERS = (*INCLUDED, *OPTIONAL, "ndtc_assembly.h", "ndtc_floats.h", "ndtc_math.h", "ndtc_bounds.h")
ENTRIES = ["state", "reset", "step", "step_events", "step_row", "input_t", "weights_intact", "floats_exact"]
ENTRIES += ["saved_state", "save_state", "restore_state", *updates.ENTRIES, *updates.NAMES]
# What the step and the kernels' macros call their own variables.
RESERVED = (
    "state",
    "input",
    "output",
    "events",
    "sum",
    "sums",
    "total",
    "channel",
    "column",
    "columns",
    "first",
    "pixel",
    "tap",
    "copy",
    "pairs",
)
# The library's folder is on its user's include path, where one of these would hide a standard header.
C_HEADERS = """assert complex ctype errno features fenv float inttypes limits locale math memory setjmp signal
    stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib string strings time unistd wchar"""


def _check_name(name: str) -> None:
    taken = name.lower().startswith("ndtc") or name.lower() in ("main", *C_HEADERS.split())
    if taken or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise NdtcError(
            f"{name!r} cannot name a library: use up to 40 letters, digits and underscores, "
            "starting with a letter, and neither ndtc's prefix nor a standard header's name"
        )


def _layer_of(nodes: list[Node]) -> str:
    return Counter(node.layer for node in nodes).most_common(1)[0][0]


def _heat(product: Node, method: Method) -> float:
    """How often a usual step reads each weight. A convolution reads them again for each pixel."""
    return product.size / len(product["weight"]) * (product["density"] if method.skips_zero_inputs else 1)


def generate(
    graph: Graph,
    core: Processor | str,
    name: str = "decoder",
    loaded_above: float = math.inf,
    code: CodeMemory = QUICK,
    detector: Detector | None = None,
    side: SideInputs | None = None,
) -> Library:
    """C for a quantized graph. It runs anywhere with the same bits; `core` and `code` decide its tuning."""
    _check_name(name)
    core = load_processor(core)
    plan = schedule(with_lists(with_dots(gather_late(graph)), core, code))
    known = bounds(plan.graph)
    names = Names(*RESERVED, POINTER, *(f"{name}_{entry}" for entry in ENTRIES))
    tables = UpdatableTables(names, name) if is_updatable(graph) else Tables(names, loaded_above)
    routines = Routines(name, names)
    labels = Labels(plan.graph)
    storage = Storage(plan, known, names, tables, labels)
    if side:
        storage.add_side(sum(side.sizes))
    style = loops.LoopStyle.of(plan.graph, core)
    stages, functions, calls = [], [], []
    local_bytes = [5 * side.width] if side else []  # the row, and the counts of `step_events`
    heat: dict[str, float] = {}

    def finish(
        function: Function, layer: str, role: str, kernel: str, shape: str, method: Method | None = None
    ) -> None:
        stages.append(Stage(names.new(function.layer, role), layer, kernel, method))
        functions.append(function.definition(stages[-1].function, f"{shape}, {kernel}"))
        calls.append(function.call(stages[-1].function))
        local_bytes.append(sum(function.locals.values()))

    for nodes in plan.stages:
        layer, node = _layer_of(nodes), nodes[0]
        function = Function(layer or labels.layer(node), storage, tables, names, labels)
        if node.op.product:
            chosen = write_product(function, node, known, core, code, routines)
            shape = f"{node.inputs[0].size} to {node.size}"
            finish(function, layer, "product", chosen.description, shape, chosen.method)
            heat |= dict.fromkeys(tables.named_in(functions[-1]), _heat(node, chosen.method))
            continue
        if node.op is SEND:
            loops.write_send(function, node)
        elif node.op.elementwise:
            loops.write_loop(function, nodes, known, style)
        elif node.op is ops.CONCAT:
            loops.write_concat(function, node)
        elif node.op is DOTS:
            write_dots(function, node)
        else:
            loops.write_reduction(function, node)
        kernel = {ops.CONCAT: "copy", ops.REDUCE: "reduce", DOTS: "dots", SEND: "send"}.get(
            node.op, "element-wise"
        )
        shape = f"{node.size} values" if node.size > 1 else "1 value"
        finish(function, layer, kernel.replace("-", ""), kernel, shape)
    for memory in storage.late:
        function = Function(labels.layer(memory), storage, tables, names, labels)
        loops.write_copy(function, memory, plan.graph.updates[memory])
        finish(function, memory.layer, "keep", "copy", f"{memory.size} values for a later step")

    thresholds = detector and tables.add_data("detector", "levels", np.array(detector.thresholds, np.int32))
    # Code whose weights are loaded later is shared by decoders, so it cannot vouch for one.
    digest = graph_digest(graph, detector) if math.isinf(loaded_above) else ""
    files, blocks = {f"{name}_weights.h": tables.header()}, {}
    if isinstance(tables, UpdatableTables):
        code_names = [stage.kernel for stage in stages], routines.instructions()
        blocks = updates.blocks_of(graph, detector, tables, code_names, digest)
        files = {
            f"{name}_tables.h": tables.header(),
            **updates.block_files(name, blocks, is_loaded=not digest),
        }
    block = blocks[build_for(core)].data if blocks else b""
    if routines:
        files[f"{name}_kernels.h"] = routines.header()
    counts = graph.input.dtype == "int32"
    computed = [
        *(stage[0] for stage in plan.stages),
        *(plan.graph.updates[memory] for memory in storage.late),
    ]
    parts: list[list[tuple[int, list[str]]]] = [[] for _ in range(max(plan.phases) + 1)]
    for phase, node, lines in zip(chain(plan.phases, repeat(-1)), computed, calls, strict=False):
        parts[phase].append((plan.rates.of(node), lines))
    phases = [in_turn(part, plan.rates) for part in parts]
    phases[-1] += storage.advances
    for lines in phases:
        text = "".join(lines)
        unused = [
            f"(void){each};" for each in ("state", "input", "output") if not re.search(rf"\b{each}\b", text)
        ]
        lines[:0] = [*storage.declarations, "", *unused] if storage.declarations else unused
    fields = [" ".join(field) for field in storage.fields]
    state_layout = layout_hash(skeleton(graph) if blocks and digest else digest, fields)
    values = {
        "name": name,
        "NAME": name.upper(),
        "counts": side.counts if side else counts,
        "side": side,
        "thresholds": thresholds,
        "inputs": side.channels if side else graph.input.size,
        "outputs": graph.output.size,
        "digest": digest,
        "block_bytes": len(block),
        "stack": stack_bound(plan.graph, storage.stack_bytes + sum(local_bytes), routines.stack_bytes),
    }
    headers = [*INCLUDED, *(each for each, use in OPTIONAL.items() if re.search(use, "".join(functions)))]
    if any(node.op is SEND for node in graph.nodes):
        headers.append("links.h")
    files[f"{name}.c"] = render_firmware(
        "library/decoder.c.j2",
        headers=[*headers, *files],
        functions=functions,
        reset=updates.with_pointer(storage.reset, name) or (["(void)state;"] if storage.fields else []),
        phases=[updates.with_pointer(lines, name) for lines in phases],
        magic=words(MAGIC)[0],
        refill=updates.refill_values(graph, storage) if blocks and digest else None,
        state_layout=words(state_layout),
        checksums=tables.checksums(),
        **values,
    )
    files[f"{name}.h"] = render_firmware("library/decoder.h.j2", fields=fields, **values)
    files |= firmware_sources(*HEADERS)
    loaded = b"".join(table.tobytes() for table in tables.loaded().values())
    library = Library(
        name,
        files,
        graph.input.size,
        graph.output.size,
        np.uint8 if counts else np.float32,
        tuple(stages),
        loaded if digest else loaded or block,
        heat,
        state_layout=state_layout,
        side=side,
        block=block,
        other_blocks={
            build: data for build, each in updates.distinct(blocks).items() if (data := each.data) != block
        },
    )
    return with_feed(library, detector, core) if detector else library
