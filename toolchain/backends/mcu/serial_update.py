"""Sending new weights to a running board."""

import struct

from ndtc.backends.mcu.serial_link import Kind, Link, Refused
from ndtc.codegen.library import Library
from ndtc.support.errors import NdtcError
from ndtc.support.progress import progress

DESCRIPTION = struct.Struct("<8sII")  # layout, a block's length, the longest part
LAYOUT, CRC = slice(8, 16), slice(4, 8)  # in a block
SHORTEST_PART = 32
# After this many parts in a row have passed at once, longer ones are tried.
CLEAN_PARTS = 8


def send_block(link: Link, library: Library, keep_state: bool) -> None:
    """Whatever goes wrong, the board has either its old weights or all of the new."""
    where = f"the board at {link.url}"
    try:
        description = link.request(Kind.DESCRIBE_BLOCK, answer_bytes=DESCRIPTION.size)
    except Refused:
        description = b""
    if len(description) != DESCRIPTION.size:
        raise NdtcError(
            f"{where} takes no updates: its decoder was not exported with --updatable, or deploy found "
            "no room for a second block"
        )
    layout, _, longest = DESCRIPTION.unpack(description)
    block = next(
        (each for each in (library.block, *library.other_blocks.values()) if each[LAYOUT] == layout), None
    )
    if block is None:
        raise NdtcError(
            f"{where} has other code, and keeps its decoder; export with --like the decoder that it was "
            "deployed from, and use the --target and the version of ndtc that deployed it"
        )
    if not longest:
        raise NdtcError(f"{where} has room for one update, and holds one; restart it, then update it")
    _send_parts(link, block, longest)
    if any(link.request(Kind.SWITCH_BLOCK, block[CRC] + bytes([keep_state]), answer_bytes=4)):
        raise NdtcError(
            f"{where} found the block damaged, and keeps its decoder; it may have restarted; update again"
        )


def _send_parts(link: Link, block: bytes, longest: int) -> None:
    """On a noisy line a short part is likelier to pass, and on a clean one a long part is quicker."""
    offset, size, clean = 0, min(SHORTEST_PART, longest), CLEAN_PARTS
    with progress("Sending the weights", len(block)) as advance:
        while part := block[offset : offset + size]:
            resent = link.resent_frames
            link.request(Kind.BLOCK_PART, offset.to_bytes(4, "little") + part)
            advance(len(part))
            offset, clean = offset + len(part), clean + 1 if link.resent_frames == resent else 0
            if not clean:
                size = max(size // 2, SHORTEST_PART)
            size = min(2 * size if clean >= CLEAN_PARTS else size, longest)
