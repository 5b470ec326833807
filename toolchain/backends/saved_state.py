"""A state as bytes: the name of its layout, a CRC, and its values, as in C's `decoder_saved_state`."""

import zlib

from ndtc.support.errors import NdtcError

LAYOUT_BYTES, HEADER_BYTES = 8, 12


def sealed(layout: bytes, values: bytes) -> bytes:
    return layout + zlib.crc32(values).to_bytes(4, "little") + values


def unsealed(saved: bytes, layout: bytes, size: int) -> bytes:
    values = saved[HEADER_BYTES:]
    if saved[:LAYOUT_BYTES] != layout:
        raise NdtcError("the saved state has another layout: it is of another decoder, or of another target")
    if len(values) != size or sealed(layout, values) != saved:
        raise NdtcError("the saved state is damaged")
    return values
