"""A board's complete firmware: start-up, the serial server and a decoder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from ndtc.build.cross import link_program
from ndtc.build.stack import symbols_of
from ndtc.codegen.library import Library
from ndtc.machine.board import Board
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import firmware_sources, render_firmware

STATE_SYMBOL = "ndtc_served_state"
SERVER_FILES = ("mcu/frames.h", "mcu/frames.c", "mcu/server.h", "mcu/server.c")
DIGEST_BYTES = 32


@dataclass(frozen=True)
class Image:
    """Sizes are in bytes, and cover the whole firmware."""

    elf: Path
    binary: bytes  # what goes into flash, from its origin
    ram: int  # with the stack
    stack: int  # the most that it can use
    code: int  # of the flash
    state: int  # of the RAM

    @property
    def flash(self) -> int:
        return len(self.binary)


def digest_bytes(digest: str) -> bytes:
    """A decoder's hash as the firmware reports it."""
    return bytes.fromhex(digest).ljust(DIGEST_BYTES, b"\0")[:DIGEST_BYTES]


def server_sources(library: Library, board: Board, digest: str) -> dict[str, str]:
    """The decoder and the server around it: all of the firmware that touches no register."""
    served = render_firmware(
        "mcu/served.h.j2",
        library=library,
        takes_counts=library.input_dtype is np.uint8,
        digest=digest_bytes(digest),
        board=board,
    )
    sources = {f"library/{name}": text for name, text in library.files.items()}
    sources |= {f"mcu/{name}": text for name, text in firmware_sources(*SERVER_FILES).items()}
    return sources | {"mcu/served.h": served}


def build_image(library: Library, board: Board, digest: str = "", cc: str | None = None) -> Image:
    """Link the firmware, which names its decoder by the hash `digest`. It is refused if it does not fit."""
    sources = server_sources(library, board, digest)
    sources |= {f"mcu/{name}": text for name, text in firmware_sources("mcu/mcu.h", "mcu/startup.c").items()}
    sources["mcu/main.c"] = render_firmware(
        "mcu/main.c.j2", uart=board.uart, counts_cycles=board.core.has("cycle_counter")
    )
    elf = link_program(
        sources,
        board.core,
        ["ndtc_start", f"{library.name}_step", f"{library.name}_reset", STATE_SYMBOL],
        symbols={"ndtc_flash_origin": board.flash.origin, "ndtc_ram_origin": board.ram.origin},
        cc=cc,
    )
    image = _measure(elf, board)
    _check_fit(image, board)
    return image


def _measure(path: Path, board: Board) -> Image:
    binary = bytearray()
    with path.open("rb") as file:
        elf = ELFFile(file)
        for segment in elf.iter_segments("PT_LOAD"):
            if segment["p_filesz"]:
                offset = segment["p_paddr"] - board.flash.origin
                binary.extend(bytes(offset - len(binary)) + segment.data())
        symbols = {symbol.name: symbol for symbol in symbols_of(elf)}
        code = next(section["sh_size"] for section in elf.iter_sections() if section.name == ".text")
    end, stack = symbols["ndtc_bss_end"]["st_value"], symbols["ndtc_stack_bytes"]["st_value"]
    return Image(path, bytes(binary), end - board.ram.origin, stack, code, symbols[STATE_SYMBOL]["st_size"])


def _check_fit(image: Image, board: Board) -> None:
    excesses = [
        f"{needed:,} bytes of {memory}, {needed - size:,} more than its {size:,}"
        for memory, needed, size in [
            ("flash", image.flash, board.flash.size),
            (f"RAM (of which {image.stack:,} are stack)", image.ram, board.ram.size),
        ]
        if needed > size
    ]
    if excesses:
        raise NdtcError(
            f"the decoder does not fit {board.name}: it needs {', and '.join(excesses)}; export it with "
            "--optimize size or --max-loss, make the model smaller, or choose a larger board"
        )
