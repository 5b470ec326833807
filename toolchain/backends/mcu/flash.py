"""Programming a board through a debug probe, with pyOCD."""

from pyocd.core import exceptions
from pyocd.core.helpers import ConnectHelper
from pyocd.core.session import Session
from pyocd.core.soc_target import SoCTarget
from pyocd.flash.loader import MemoryLoader
from pyocd.probe.debug_probe import DebugProbe

from ndtc.machine.board import Board, ChipId, Probe
from ndtc.support.errors import NdtcError
from ndtc.support.progress import progress

CPUID, PART_NUMBER_MASK, PART_NUMBER_SHIFT = 0xE000_ED00, 0xFFF0, 4
# These outrank a pyocd.yaml, which is still read for such things as the probe's frequency.
OPTIONS = {
    "auto_unlock": False,  # unlocking erases the whole chip
    "chip_erase": "sector",
    "keep_unwritten": True,  # also what shares the image's last sector
    "cache.enable_memory": False,  # so that reading back asks the chip
}
FAILURES = (exceptions.Error, OSError)


def find_probe(board: Board, unique_id: str | None = None) -> DebugProbe:
    """The one probe that is plugged in, or whose ID contains `unique_id`. It never waits for one."""
    _described(board)
    try:
        probes = ConnectHelper.get_all_connected_probes(blocking=False, unique_id=unique_id)
    except FAILURES as error:
        raise NdtcError(f"cannot look for debug probes: {error}") from error
    if not probes:
        which = f" with {unique_id!r} in its ID" if unique_id else ""
        raise NdtcError(f"no debug probe{which} is connected; plug the board in, or leave out --flash")
    if len(probes) > 1:
        found = ", ".join(f"{probe.unique_id} ({probe.description})" for probe in probes)
        raise NdtcError(f"{len(probes)} debug probes are connected: {found}; choose one with --probe ID")
    return probes[0]


def flash_image(binary: bytes, board: Board, probe: DebugProbe) -> None:
    """Check the chip, program only the sectors that `binary` covers, read it back, and start it."""
    chip = _described(board).target
    try:
        session = Session(probe, options=OPTIONS | {"target_override": chip})
    except exceptions.TargetSupportError as error:
        raise NdtcError(f"pyOCD does not know the chip {chip} yet; run: pyocd pack install {chip}") from error
    except FAILURES as error:
        raise NdtcError(f"cannot set up pyOCD: {error}") from error
    try:
        with session:
            target = session.target
            assert target is not None
            _check_chip(target, board)
            _check_memory_map(target, board.flash.origin, len(binary), chip)
            # From here on, a failure must not start a half-written image.
            session.options["resume_on_disconnect"] = False
            target.reset_and_halt()
            _program(session, board.flash.origin, binary)
            _read_back(target, board.flash.origin, binary)
            session.options["resume_on_disconnect"] = True
            target.reset()
    except FAILURES as error:
        raise NdtcError(
            f"flashing {board.name} through probe {probe.unique_id} failed: {error or type(error).__name__}; "
            "check its power and wiring, and that the chip is not protected (ndtc never unlocks one)"
        ) from error


def _described(board: Board) -> Probe:
    if board.probe is None:
        raise NdtcError(f"{board.name} cannot be flashed: its description has no [probe] table")
    return board.probe


def _check_chip(target: SoCTarget, board: Board) -> None:
    if target.is_locked():
        raise NdtcError("the chip is locked; unlocking erases all of it, so that is left to you")
    core = ChipId(CPUID, PART_NUMBER_MASK, board.core.part_number << PART_NUMBER_SHIFT)
    for register in (core, *_described(board).identity):
        try:
            value = target.read32(register.address) & register.mask
        except exceptions.TransferFaultError:
            value = None
        if value != register.value:
            found = "cannot be read" if value is None else f"holds {value:#x}, not {register.value:#x}"
            raise NdtcError(
                f"the connected chip is not that of {board.name}: its ID register at {register.address:#x} "
                f"{found}; nothing was written, so check --target and --probe"
            )


def _check_memory_map(target: SoCTarget, origin: int, size: int, chip: str) -> None:
    address = origin
    while address < origin + size:
        region = target.memory_map.get_region_for_address(address)
        if region is None or not (region.is_flash or region.is_writable):
            raise NdtcError(
                f"the image, {origin:#x} to {origin + size:#x}, is outside the memory of {chip} from "
                f"{address:#x}; nothing was written, so check [flash] in the board's description"
            )
        address = region.end + 1


def _program(session: Session, origin: int, binary: bytes) -> None:
    with progress("flashing", 1.0) as advance:
        shown = 0.0

        def report(fraction: float) -> None:
            nonlocal shown
            advance(fraction - shown)
            shown = fraction

        MemoryLoader(session, progress=report).add_data(origin, list(binary)).commit()


def _read_back(target: SoCTarget, origin: int, binary: bytes) -> None:
    found = target.read_memory_block8(origin, len(binary))
    wrong = [offset for offset, (a, b) in enumerate(zip(found, binary, strict=True)) if a != b]
    if wrong:
        raise NdtcError(
            f"the read-back failed: {len(wrong):,} of {len(binary):,} bytes differ, the first at "
            f"{origin + wrong[0]:#x}; the core is left halted, so check for write protection and flash again"
        )
