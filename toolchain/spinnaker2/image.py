"""One PE's program, and where its regions lie."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ndtc.build.cross import link_program
from ndtc.codegen import generate
from ndtc.codegen.library import Library
from ndtc.emulator import Program, read_elf
from ndtc.machine.description import hardware_text
from ndtc.spinnaker2.chip import CHIP, CORE, INDEX_BITS, REGION_BYTES
from ndtc.spinnaker2.parts import Part
from ndtc.support.firmware_files import firmware_sources, render_firmware

TABLE_BYTES = 48
WEIGHTS_ADDRESS = CHIP.first_address + TABLE_BYTES
# Alone on a PE, a table this small stays in the code, where the compiler can fold it in.
SMALL_TABLE_BYTES = 128
QUEUE_PACKETS = 256
# Handlers run on top of the idle loop's frame and the core's own.
INTERRUPT_STACK_BYTES = 256
ENTRIES = ("ndtc_start", "ndtc_on_tick", "ndtc_on_start")
LINK_SCRIPT = hardware_text("spinnaker2.ld")
SUPPORT_FILES = ("mcu/mcu.h", "spinnaker2/chip.h", "spinnaker2/links.h")


def aligned(size: int) -> int:
    return math.ceil(size / 16) * 16


def input_stride(library: Library) -> int:
    """In values. Each row starts on a word."""
    return library.inputs + -library.inputs % (4 // np.dtype(library.input_dtype).itemsize)


@dataclass(frozen=True)
class Image:
    part: Part
    library: Library
    sources: dict[str, str]
    elf: Path
    program: Program

    @property
    def code_bytes(self) -> int:
        return self.program.address("ndtc_code_end")

    @property
    def stack_bytes(self) -> int:
        return max(CHIP.stack_bytes, self.program.address("ndtc_stack_bytes") + INTERRUPT_STACK_BYTES)

    @property
    def keys(self) -> np.ndarray:
        return np.array([send["link"] << INDEX_BITS | send["first"] for send in self.part.sends], "<u4")

    def region_sizes(self, rows: int) -> dict[str, int]:
        """In the order of `region_table` in `pe.c`."""
        library = self.library
        return {
            "weights": len(library.loaded),
            "settings": 16,
            "keys": self.keys.nbytes,
            "status": 16,
            "state": math.ceil(self.program.address("ndtc_state_bytes") / 4) * 4,
            "queue": 4 + 8 * QUEUE_PACKETS if self.part.receives else 0,
            "inputs": rows * input_stride(library) * np.dtype(library.input_dtype).itemsize,
            "outputs": rows * library.outputs * 4,
        }

    def data_bytes(self, rows: int = 1) -> int:
        """What counts against `REGION_BYTES`, with inputs and outputs for `rows` steps."""
        regions = sum(map(aligned, self.region_sizes(rows).values()))
        return TABLE_BYTES + regions + self.stack_bytes - CHIP.stack_bytes

    @property
    def fits(self) -> bool:
        return self.code_bytes <= CHIP.code_bytes and self.data_bytes() <= REGION_BYTES

    @property
    def most_rows(self) -> int:
        return 1 + (REGION_BYTES - self.data_bytes()) // max(
            1, (self.data_bytes(17) - self.data_bytes()) // 16
        )


def pe_sources(part: Part, library: Library, senders: Mapping[int, int]) -> dict[str, str]:
    """`pe.c` includes the library. `senders` counts each link's PEs."""
    closings = [0] * (1 + max((link["phase"] for link in part.receives), default=0))
    for link in part.receives:
        closings[link["phase"]] += senders[link["link"]]
    sources = dict(library.files)
    sources["part.inc"] = sources.pop("part.c")
    sources["pe.c"] = render_firmware(
        "spinnaker2/pe.c.j2",
        name=library.name,
        links=part.receives,
        closings=closings,
        input_stride=input_stride(library),
        first_address=CHIP.first_address,
    )
    return sources | firmware_sources(*SUPPORT_FILES, "mcu/startup.c")


def build_image(part: Part, senders: Mapping[int, int], cc: str | None = None) -> Image:
    """Weights are not in the C, so the PEs of a layer often share one cached build."""
    library = generate(part.graph, CORE, "part", 0 if part.receives or part.sends else SMALL_TABLE_BYTES)
    sources = pe_sources(part, library, senders)
    keep = (*ENTRIES, "ndtc_on_packets") if part.receives else ENTRIES
    symbols = dict.fromkeys(("ndtc_loaded", "ndtc_weights"), WEIGHTS_ADDRESS)
    elf = link_program(sources, CORE, keep, script=LINK_SCRIPT, symbols=symbols, cc=cc)
    return Image(part, library, sources, elf, read_elf(elf))
