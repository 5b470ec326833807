"""Writes a decoder out as a C library and a board's firmware, and flashes it."""

import io
import math
from pathlib import Path
from typing import Any

from intelhex import IntelHex

from ndtc.backends.deployment import Deployment, describe_time
from ndtc.backends.folder import write_deployment
from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.codegen import generate
from ndtc.container import Compiled
from ndtc.emulator import Unbounded
from ndtc.machine.board import Board, load_board
from ndtc.machine.deadline import ALLOWANCE, is_on_time
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

__all__ = ["Deployment", "deploy"]


def deploy(
    compiled: Compiled,
    target: Board | PathLike,
    folder: PathLike,
    *,
    name: str = "decoder",
    cc: str | None = None,
    pes: int | None = None,
    flash: bool = False,
    probe: str | None = None,
    allow_late: bool = False,
) -> Any:
    """Write `folder/library/` and, for a board, `folder/firmware.elf`, `.hex` and `.bin`.

    Nothing is written for a decoder that does not fit or, unless `allow_late`, can miss its bin width.
    The result prints as a report, and has `summary()`: for `host` and boards, it is a `Deployment`.
    """
    kind = target.lower() if isinstance(target, str) else None
    if kind in ("float", "reference"):
        raise NdtcError(f"the target {kind} runs in Python and has no C; deploy to host or to a board")
    if pes is not None and kind != "spinnaker2":
        raise NdtcError("--pes only applies to --target spinnaker2")
    if probe is not None and not flash:
        raise NdtcError("--probe chooses what to flash through; add --flash")
    if flash and kind in ("host", "spinnaker2"):
        raise NdtcError(f"--flash needs a microcontroller board, not --target {kind}")
    if kind == "spinnaker2":
        from ndtc import spinnaker2

        return spinnaker2.deploy(compiled, folder, name=name, pes=pes, cc=cc, allow_late=allow_late)
    if kind == "host":
        library = generate(compiled.quantized, "host", name)
        return Deployment(Path(folder), write_deployment(folder, compiled, library, {}))

    board, connected = load_board(target), None
    if flash:
        from ndtc.backends.mcu.flash import find_probe, flash_image

        connected = find_probe(board, probe)
    runner = EmulatedRunner(compiled, board, cc, name)
    worst_case = _worst_case(runner, compiled.bin_s, allow_late)
    image = runner.image
    images: dict[str, bytes | str] = {
        "firmware.elf": image.elf.read_bytes(),
        "firmware.hex": _intel_hex(image.binary, board.flash.origin),
        "firmware.bin": image.binary,
    }
    files = write_deployment(folder, compiled, runner.library, images)
    if connected:
        flash_image(image.binary, board, connected)
    probe_id = connected.unique_id if connected else None
    return Deployment(Path(folder), files, board, image, worst_case, compiled.bin_s, probe_id)


def _worst_case(runner: EmulatedRunner, bin_s: float | None, allow_late: bool) -> int | None:
    board = runner.board
    try:
        cycles = runner.worst_case()
    except Unbounded as error:
        if allow_late:
            return None
        raise NdtcError(f"cannot bound the worst case: {error}; --allow-late deploys it unchecked") from error
    if bin_s is not None and not is_on_time(cycles, board.clock_hz, bin_s) and not allow_late:
        faster = "" if board.core.has("fpu") else " or a core with an FPU"
        megahertz = math.ceil(cycles * ALLOWANCE / bin_s / 1e6)
        raise NdtcError(
            f"the decoder can miss its deadline on {board.name}: its worst case is "
            f"{describe_time(cycles, board, bin_s)}, and a chip may take {ALLOWANCE - 1:.0%} more; "
            f"it needs a clock of {megahertz:,} MHz"
            f"{faster}, wider bins, or fewer weights (export --max-loss); --allow-late deploys it anyway"
        )
    return cycles


def _intel_hex(binary: bytes, origin: int) -> str:
    records, text = IntelHex(), io.StringIO()
    records.frombytes(binary, origin)
    records.write_hex_file(text)
    return text.getvalue()
