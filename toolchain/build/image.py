"""A board's complete firmware: start-up, the serial server and a decoder."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from ndtc.build.cross import Units, executable, link, stack_bytes
from ndtc.build.objects import ObjectFile
from ndtc.build.placement import place
from ndtc.build.stack import symbols_of
from ndtc.codegen import updates
from ndtc.codegen.library import Library
from ndtc.machine.board import Board
from ndtc.support.cache import cached
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import firmware_sources, render_firmware

STATE_SYMBOL, BLOCKS_SYMBOL = "ndtc_served_state", "ndtc_served_blocks"
SERVER_FILES = ("mcu/frames.h", "mcu/frames.c", "mcu/server.h", "mcu/server.c")
UPDATE_FILES = ("mcu/updates.h", "mcu/updates.c")
DIGEST_BYTES = 32
ENTRIES = ("step", "reset", "step_events", "weights_intact", "floats_exact", "save_state", "restore_state")
VOLTAGE_ENTRIES = (
    "feed",
    "voltage_reset",
    "frames_left",
    "thresholds",
    "detector_reset",
    "detector_scan",
    "detector_take",
)


@dataclass(frozen=True)
class Image:
    """Sizes are in bytes, and cover the whole firmware."""

    elf: Path
    object_file: Path  # the library and all that it calls, as the ELF was linked from it
    binary: bytes  # what goes into flash, from its origin
    variables: int  # with the stack
    stack: int  # the most that it can use
    code: int  # of the flash
    state: int  # of the variables
    placed: dict[str, dict[str, int]]  # for a step's "code" and "weights", how much each memory holds
    spare_blocks: int  # in RAM, for updates; they are among the variables

    @property
    def flash(self) -> int:
        return len(self.binary)

    def copied(self, kind: str) -> int:
        """From flash to a RAM, at start-up."""
        return sum(size for memory, size in self.placed[kind].items() if memory != "flash")

    @property
    def ram(self) -> int:
        """In all of the board's RAMs."""
        return self.variables + sum(map(self.copied, self.placed))


def digest_bytes(digest: str) -> bytes:
    """A decoder's hash as the firmware reports it."""
    return bytes.fromhex(digest).ljust(DIGEST_BYTES, b"\0")[:DIGEST_BYTES]


def server_sources(library: Library, board: Board, digest: str, spare_blocks: int = 0) -> dict[str, str]:
    """The decoder and the server around it: all of the firmware that touches no register."""
    served = render_firmware(
        "mcu/served.h.j2",
        library=library,
        takes_counts=library.input_dtype is np.uint8,
        digest=digest_bytes(digest),
        board=board,
        spare_blocks=spare_blocks,
    )
    sources = {f"library/{name}": text for name, text in library.files.items()}
    sources |= {
        f"mcu/{name}": text
        for name, text in firmware_sources(*SERVER_FILES, *(UPDATE_FILES if spare_blocks else ())).items()
    }
    return sources | {"mcu/served.h": served}


def build_image(
    library: Library, board: Board, digest: str = "", cc: str | None = None, must_fit: bool = True
) -> Image:
    """Link the firmware, which names its decoder by the hash `digest`.

    Updates take turns in two blocks of RAM. With one there can be one update, until the board restarts.
    """
    most = min(2, board.ram.size // len(library.block)) if library.block else 0
    for spare_blocks in range(most, -1, -1):
        image = _build(library, board, digest, cc, spare_blocks)
        if not excesses(image, board) and image.variables + library.reserved <= board.ram.size:
            break
    if must_fit:
        check_fit(image, board)
    return image


def starts_in_ram(board: Board, spare_blocks: int) -> bool:
    """Whether start-up copies the built-in weights from a slow flash into a spare block."""
    return bool(spare_blocks and board.flash.wait_states and board.image and board.uart)


def _build(library: Library, board: Board, digest: str, cc: str | None, spare_blocks: int) -> Image:
    sources = server_sources(library, board, digest, spare_blocks)
    sources |= {f"mcu/{name}": text for name, text in firmware_sources("mcu/mcu.h", "mcu/startup.c").items()}
    in_ram = starts_in_ram(board, spare_blocks)
    sources["mcu/main.c"] = render_firmware(
        "mcu/main.c.j2", board=board, uart=board.uart, starts_in_ram=in_ram
    )
    units = Units(sources, board.core, cc)
    recipe = [source.read_bytes() for source in sorted(Path(__file__).parent.glob("*.py"))]
    scripts = firmware_sources("mcu/program.ld.j2", "mcu/object.ld.j2").values()
    key: list[str | bytes] = [
        *units.key,
        *recipe,
        *scripts,
        repr((board.flash, board.rams, library.heat, library.reserved)),
    ]

    def build(folder: Path) -> Path:
        elf = _link(folder, units.compile(folder), library, board)
        cached(key, ".o", lambda other: Path(shutil.copy(elf.with_suffix(".o"), other)))
        return elf

    elf = cached(key, ".elf", build)
    object_file = cached(key, ".o", lambda folder: build(folder).with_suffix(".o"))
    return _measure(elf, object_file, board, spare_blocks)


def check_fit(image: Image, board: Board) -> None:
    if needs := excesses(image, board):
        raise NdtcError(
            f"the decoder does not fit {board.name}: it needs {', and '.join(needs)}; export it with "
            "--optimize size or --max-loss, make the model smaller, or choose a larger board"
        )


def _link(folder: Path, objects: list[Path], library: Library, board: Board) -> Path:
    """The ELF file, and beside it the decoder's object file, from which it is linked."""
    step, reset, *_ = entries = [f"{library.name}_{entry}" for entry in ENTRIES]
    keep = ["ndtc_start", step, reset, STATE_SYMBOL]
    timed = [step]
    if library.side:
        entries += [library.row_step, *(f"{library.name}_set_{each}" for each in library.side.names)]
    if library.block:
        updating = [f"{library.name}_{entry}" for entry in updates.ENTRIES]
        entries, keep = entries + updating, [*keep, *updating, BLOCKS_SYMBOL]
    if library.detector:
        timed, fed = [f"{library.name}_feed"], [f"{library.name}_{entry}" for entry in VOLTAGE_ENTRIES]
        entries, keep = entries + fed, keep + fed[:2]
    stack = stack_bytes(folder, objects, keep)
    everything = (section for name in objects for section in ObjectFile(folder / name).sections)
    variables = stack + sum(section.room for section in everything if section.is_writable)

    decoder = [name for name in objects if name.parent.name != "mcu"]
    used = link(folder, "step.o", decoder, timed, render_firmware("mcu/object.ld.j2", blocks=[]), "-r", "-S")
    blocks = place(ObjectFile(used).sections, library.heat, board, variables + library.reserved)
    whole = link(folder, "a.o", decoder, entries, render_firmware("mcu/object.ld.j2", blocks=blocks), "-r")
    ObjectFile(whole).export_only(set(entries))

    rest = [name for name in objects if name.parent.name != "library"]
    origins = {"ndtc_flash_origin": board.flash.origin, "ndtc_ram_origin": board.ram.origin}
    options = executable(keep[0], origins | {"ndtc_stack_bytes": stack})
    script = render_firmware("mcu/program.ld.j2", blocks=blocks)
    return link(folder, "a.elf", [Path(whole.name), *rest], keep, script, *options)


def _measure(path: Path, object_file: Path, board: Board, spare_blocks: int) -> Image:
    binary = bytearray()
    with path.open("rb") as file:
        elf = ELFFile(file)
        for segment in elf.iter_segments("PT_LOAD"):
            if segment["p_filesz"]:
                offset = segment["p_paddr"] - board.flash.origin
                binary.extend(bytes(offset - len(binary)) + segment.data())
        symbols = {symbol.name: symbol for symbol in symbols_of(elf)}
    sections = ObjectFile(path).sections
    sizes = {section.name: section.size for section in sections}
    memories = ("flash", *board.rams)
    return Image(
        path,
        object_file,
        bytes(binary),
        variables=symbols["ndtc_bss_end"]["st_value"] - board.ram.origin,
        stack=symbols["ndtc_stack_bytes"]["st_value"],
        code=sum(section.size for section in sections if section.is_code),
        state=symbols[STATE_SYMBOL]["st_size"],
        placed={
            kind: {name: size for name in memories if (size := sizes.get(f".{kind}_{name}"))}
            for kind in ("code", "weights")
        },
        spare_blocks=spare_blocks,
    )


def excesses(image: Image, board: Board) -> list[str]:
    """Code and weights move to a RAM only where it has room, so they never overfill one."""
    return [
        f"{needed:,} bytes of {memory}, {needed - size:,} more than its {size:,}"
        for memory, needed, size in [
            ("flash", image.flash, board.flash.size),
            (f"RAM (of which {image.stack:,} are stack)", image.variables, board.ram.size),
        ]
        if needed > size
    ]
