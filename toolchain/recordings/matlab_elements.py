"""Checking the structure of a MATLAB v5 file.

SciPy's reader trusts each element's type and dimensions: a damaged one can crash it or take all memory.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from ndtc.support.archives import MAX_ARRAY_BYTES, check_size

MAX_CELLS = 1_000_000
MAX_NESTING = 64
HEADER_BYTES = 128
MATRIX, COMPRESSED = 14, 15
DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
CELL, STRUCT, OBJECT, CHAR, SPARSE, FUNCTION, OPAQUE = 1, 2, 3, 4, 5, 16, 17
COMPLEX_FLAG = 0x800


def checked_v5(name: str) -> bytes:
    """The file with its variables inflated. Raises ValueError where it is damaged."""
    check_size(name, Path(name).stat().st_size)
    file = memoryview(Path(name).read_bytes())
    order = "<" if file[126:128] == b"IM" else ">"
    parts: list[bytes | memoryview] = [file[:HEADER_BYTES]]
    total = 0
    try:
        for kind, body in _elements(file[HEADER_BYTES:], order):
            if kind == COMPRESSED:
                kind, size = struct.unpack(f"{order}II", zlib.decompressobj().decompress(body[:4096], 8))
                check_size(f"{name}: its variables", total + size, MAX_ARRAY_BYTES)
                inflater = zlib.decompressobj()
                body = memoryview(inflater.decompress(body, size + 16))[8 : 8 + size]
                if not inflater.eof:
                    raise ValueError("a compressed variable is not of the size that it declares")
            total += len(body)
            _check_matrix(kind, body, order, 0)
            parts += [struct.pack(f"{order}II", kind, len(body)), body]
    except (struct.error, zlib.error) as error:
        raise ValueError(error) from error
    return b"".join(parts)


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    position = 0
    while position < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, position)
        if kind >> 16:  # up to four bytes share a word pair with their tag
            kind, size, start, room = kind & 0xFFFF, kind >> 16, position + 4, 4
        else:
            start, room = position + 8, size if kind == COMPRESSED else -(-size // 8) * 8
        if size > room or start + size > len(data):
            raise ValueError("it is cut short")
        yield kind, data[start : start + size]
        position = start + room


def _check_matrix(kind: int, body: memoryview, order: str, depth: int) -> None:
    if kind != MATRIX or depth > MAX_NESTING:
        raise ValueError("a variable is not an array")
    if not body:
        return
    parts = list(_elements(body, order))
    if len(parts) < 3 or len(parts[0][1]) != 8:
        raise ValueError("an array's header is incomplete")
    flags = struct.unpack_from(f"{order}I", parts[0][1])[0]
    category = flags & 0xFF
    if not CELL <= category <= OPAQUE:
        raise ValueError(f"an array is of the unknown class {category}")
    if category == OPAQUE:
        data, nested = 4, 1
    else:
        shape = struct.unpack(f"{order}{len(parts[1][1]) // 4}i", parts[1][1])
        count = math.prod(shape)
        if not shape or min(shape) < 0:
            raise ValueError(f"an array has shape {shape}")
        if category in (STRUCT, OBJECT):
            data = 5 if category == STRUCT else 6
            name_length = struct.unpack(f"{order}i", parts[data - 2][1])[0]
            nested = count * (len(parts[data - 1][1]) // max(name_length, 1))
        elif category in (CELL, FUNCTION):
            data, nested = 3, count if category == CELL else 1
        else:
            data, nested = (6 if category == SPARSE else 4) + bool(flags & COMPLEX_FLAG), 0
        if category != SPARSE and count > max(len(body), MAX_CELLS if category in (STRUCT, CHAR) else 0):
            raise ValueError(f"an array declares shape {shape} in {len(body)} bytes")
    if len(parts) != data + nested or any(kind not in DATA_TYPES for kind, _ in parts[:data]):
        raise ValueError("an array does not hold what its header declares")
    for kind, child in parts[data:]:
        _check_matrix(kind, child, order, depth + 1)
