"""An updatable decoder's weights: one block of data with a header. docs/updates.md defines it."""

import hashlib
import json
import struct
import zlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from ndtc.codegen.tables import ALWAYS, BUILDS, WITH_DSP, WITH_FPU, WITH_THUMB, Table, Tables
from ndtc.codegen.text import C_TYPES, Names
from ndtc.machine.core import Processor

MAGIC = b"NDW1"
# After the magic and the CRC of all that follows: layout, length, the self-test's answer, and digest.
HEADER = struct.Struct("<4sI8sII32s")
CHECKED_FROM = 8
WIDTHS = (8, 4, 2, 1)
POINTER = "weights"


def layout_hash(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts, default=bytes.hex, sort_keys=True).encode()).digest()[:8]


def words(data: bytes) -> list[str]:
    return [f"0x{word:08X}u" for word in np.frombuffer(data, "<u4").tolist()]


def build_for(core: Processor) -> str:
    """Which of `BUILDS` ndtc's own compiler makes for a core."""
    if core.has("thumb2", "dsp"):
        return WITH_FPU if core.has("fpu") else WITH_DSP
    return WITH_THUMB if core.has("thumb") else ALWAYS


@dataclass(frozen=True)
class Block:
    """For the builds whose kernels want their weights in one order."""

    fields: list[Table]  # widest first, each a whole number of words
    layout: bytes
    answer: int
    digest: bytes

    @property
    def runs(self) -> list[tuple[int, int]]:
        """The bytes of each stretch of equally wide values, and that width."""
        sizes = (sum(f.values.nbytes for f in self.fields if f.values.itemsize == width) for width in WIDTHS)
        return [(size, width) for size, width in zip(sizes, WIDTHS, strict=True) if size]

    @property
    def declarations(self) -> list[str]:
        return [f"{C_TYPES[each.values.dtype.name]} {each.name}[{each.values.size}];" for each in self.fields]

    @property
    def data(self) -> bytes:
        body = b"".join(
            each.values.astype(each.values.dtype.newbyteorder("<")).tobytes() for each in self.fields
        )
        whole = HEADER.pack(MAGIC, 0, self.layout, HEADER.size + len(body), self.answer, self.digest) + body
        return MAGIC + zlib.crc32(whole[CHECKED_FROM:]).to_bytes(4, "little") + whole[CHECKED_FROM:]


class UpdatableTables(Tables):
    """Only what no update changes, such as a curve, stays an array of its own."""

    def __init__(self, names: Names, library: str) -> None:
        super().__init__(names)
        self.block_type = f"{library}_fields"
        self._fields: dict[Hashable, Table] = {}
        self._field_names = Names("header", "padding")

    def add_data(
        self, layer: str, role: str, values: np.ndarray, condition: str = ALWAYS, owner: Hashable = None
    ) -> str:
        # Arrays that are equal only by chance must not share a field.
        key = owner or (layer, role, values.dtype.name, values.tobytes())
        if key not in self._fields:
            padded = np.pad(values.ravel(), (0, -values.nbytes % 4 // values.itemsize))
            self._fields[key] = Table(self._field_names.new(layer or "model", role), padded)
        self._fields[key].conditions.add(condition)
        return f"{POINTER}->{self._fields[key].name}"

    def blocks(self, code: Iterable[object], answer: int, digest: str) -> dict[str, Block]:
        """For each of `BUILDS`. All have one length, which a header states. `code` is what reads them."""
        # Small fields come first, where an instruction's offset reaches them.
        fields = sorted(self._fields.values(), key=lambda each: (-each.values.itemsize, each.values.size))
        held = {
            build: [each for each in fields if each.condition in (ALWAYS, *holding)]
            for build, holding in BUILDS.items()
        }
        sizes = {build: sum(each.values.nbytes for each in own) for build, own in held.items()}
        length, blocks = max(sizes.values()) // 8 * 8 + 8, {}
        for build, own in held.items():
            own.append(Table("padding", np.zeros(length - sizes[build], np.uint8)))
            shapes = [(each.values.dtype.name, each.values.size, each.condition) for each in own]
            blocks[build] = Block(own, layout_hash(code, shapes), answer, bytes.fromhex(digest))
        return blocks
