"""The chip, as `hardware/spinnaker2.toml` describes it."""

from typing import NamedTuple

from ndtc.machine.core import load_core
from ndtc.machine.description import Description, convert, hardware_text, parse


class Level(Description, frozen=True):
    clock_hz: int
    joules_per_cycle: float
    idle_watts: float


class Energy(Description, frozen=True):
    source: str
    levels: tuple[Level, ...]


class Chip(Description, frozen=True):
    core: str
    clock_hz: int
    timer_hz: int
    interrupt_cycles: int
    network_cycles: int
    columns: int
    rows: int
    absent_quads: tuple[tuple[int, int], ...]
    monitor_quad: tuple[int, int]
    code_bytes: int
    sram_bytes: int
    stack_bytes: int
    error_log_address: int
    first_address: int
    energy: Energy


CHIP = convert(parse(hardware_text("spinnaker2.toml")), Chip)
CORE = load_core(CHIP.core)
# A key is a link's number above an index. See `links.h`.
INDEX_BITS = 20


class Seat(NamedTuple):
    """A PE's quad, and its number within that."""

    x: int
    y: int
    pe: int


def _seats() -> list[Seat]:
    taken = [*CHIP.absent_quads, CHIP.monitor_quad]
    quads = [(x, y) for y in range(1, CHIP.rows + 1) for x in range(1, CHIP.columns + 1)]
    return [Seat(x, y, pe) for x, y in quads if (x, y) not in taken for pe in range(4)]


SEATS = _seats()
# What the regions of one PE can hold.
REGION_BYTES = CHIP.sram_bytes - CHIP.stack_bytes - CHIP.first_address
