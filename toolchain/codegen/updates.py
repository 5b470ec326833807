"""The C that checks an updatable decoder's block and switches to it."""

import zlib

from ndtc.codegen.block import HEADER, POINTER, Block, UpdatableTables, words
from ndtc.codegen.selftest import expected_outputs
from ndtc.codegen.storage import Storage
from ndtc.codegen.text import BYTES
from ndtc.detector import Detector
from ndtc.graph import Graph
from ndtc.graph.parameters import running_sums, skeleton
from ndtc.support.firmware_files import render_firmware

ENTRIES = ("use_weights", "weights_in_use")
NAMES = ("block", "header", "status", "fields", "built_in", "in_use", "check", "refill")


def detector_code(detector: Detector | None) -> object:
    """Its settings, but for the thresholds, which are in the block."""
    return detector and {name: value for name, value in detector.encoded().items() if name != "thresholds"}


def blocks_of(
    graph: Graph, detector: Detector | None, tables: UpdatableTables, kernels: object, digest: str
) -> dict[str, Block]:
    """No name enters the layout's hash, so a block serves any `--name`. One PE's part has no digest."""
    code = skeleton(graph) if digest else (), kernels, detector_code(detector)
    answer = zlib.crc32(expected_outputs(graph).astype("<f4").tobytes()) if digest else 0
    return tables.blocks(code, answer, digest)


def distinct(blocks: dict[str, Block]) -> dict[str, Block]:
    """Without the builds that the next one stands for."""
    following = [*(block.layout for block in list(blocks.values())[1:]), None]
    pairs = zip(blocks.items(), following, strict=False)
    return {build: block for (build, block), other in pairs if block.layout != other}


def with_pointer(lines: list[str], name: str) -> list[str]:
    """A function's lines, after the one reading of which block is in use, if they need it."""
    is_read = any(f"{POINTER}->" in line or f"({POINTER}" in line for line in lines)
    return [f"const {name}_fields *const {POINTER} = {name}_in_use;", *lines] if is_read else lines


def block_files(name: str, blocks: dict[str, Block], is_loaded: bool) -> dict[str, str]:
    """The block's type, which is code; and the weights that the library starts with, which are not."""
    values = {"name": name, "blocks": distinct(blocks), "words": words, "header_bytes": HEADER.size}
    files = {f"{name}_layout.h": render_firmware("library/layout.h.j2", is_loaded=is_loaded, **values)}
    return (
        files
        if is_loaded
        else files | {f"{name}_weights.h": render_firmware("library/weights.h.j2", **values)}
    )


def refill_values(graph: Graph, storage: Storage) -> dict[str, object] | None:
    """What it takes to feed a running sum's window again, and to leave the rest of the state as it was."""
    if not (sums := running_sums(graph)):
        return None
    ((total, window),) = sums
    others = [storage.arrays[memory] for memory in graph.memories if memory not in (total, window)]
    return {
        "total": storage.arrays[total],
        "first": storage.first_values[total],
        "oldest": storage.arrays[window].address,
        "steps": window["steps"],
        "others": [(each, each.size * BYTES[each.ctype]) for each in others],
        "has_turn": any(field.startswith("turn;") for _, field in storage.fields),
    }
