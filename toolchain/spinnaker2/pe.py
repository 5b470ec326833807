"""One PE on the emulator, booted from its `.mem` text as a loader would boot it."""

import ctypes
from collections.abc import Iterable
from functools import cache
from importlib import resources

import numpy as np

from ndtc.build.native import load_native
from ndtc.emulator import Machine, Program, Region
from ndtc.spinnaker2.chip import CHIP, CORE, SEATS, Seat
from ndtc.spinnaker2.manifest import from_mem
from ndtc.support.errors import NdtcError

# As in `chip.h`.
TIMER_BASE, COMMS_BASE = 0xE100_0000, 0xE200_0000
TIMER_IRQ, PACKET_IRQ, START_IRQ = 0, 6, 23
QUAD_REGISTERS, QUAD_STRIDE, IRQ_FT = 0xF200_0000, 1 << 19, 0x40
NVIC_ISER = 0xE000_E100
SYSTEM_CONTROL = Region(0xE000_E000, 0x1000)
EXIT_VALUE, RAN_WELL = CHIP.code_bytes, 0xCAFEBABE
# No step sends more values than a PE has bytes.
MOST_PACKETS = CHIP.sram_bytes


class _Devices(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("cycles", "entered")),
        ("until_tick", ctypes.c_int64),
        ("packets", ctypes.c_void_p),
        *((name, ctypes.c_uint32) for name in ("sent", "room", "payload", "timer_load", "timer_control")),
        ("id", ctypes.c_uint32),
    )


@cache
def _library() -> ctypes.CDLL:
    source = resources.files(__package__).joinpath("devices.c").read_text(encoding="utf-8")
    return load_native({"devices.c": source})


class EmulatedPE:
    def __init__(self, mem: str, name: str, seat: Seat = SEATS[0]) -> None:
        program = Program(from_mem(mem), name=name)
        data = Region(CHIP.code_bytes, CHIP.sram_bytes - CHIP.code_bytes)
        self._vectors = np.frombuffer(program.read(0, 4 * (17 + START_IRQ)), "<u4").tolist()
        quad = seat.x << 3 | seat.y
        registers = Region(QUAD_REGISTERS + quad * QUAD_STRIDE, 0x400)
        self._start_mask = registers.origin + IRQ_FT + 4 * seat.pe
        regions = [Region(0, CHIP.code_bytes, writable=False), data, SYSTEM_CONTROL, registers]
        self.name, self.machine = name, Machine(program, CORE, regions, self._vectors[0], data.origin)
        self.period = 0  # of the timer, in cycles
        self._outbox = np.empty((MOST_PACKETS, 3), np.uint32)
        self.devices = _Devices(*self.machine.clock, 0, self._outbox.ctypes.data, 0, MOST_PACKETS)
        self.devices.id = quad << 2 | seat.pe
        native, context = _library(), ctypes.byref(self.devices)
        self.machine.map_device(TIMER_BASE, 0x1000, native.timer_read, native.timer_write, context)
        self.machine.map_device(COMMS_BASE, 0x1000, native.comms_read, native.comms_write, context)

    def start(self, writes: Iterable[tuple[int, bytes]]) -> None:
        """Write the regions, run from reset until the program sleeps, and raise the start interrupt."""
        for address, data in writes:
            self.machine.write(address, data)
        self.machine.run_until_asleep(self._vectors[1])
        if self._word(EXIT_VALUE) != RAN_WELL:
            raise NdtcError(f"{self.name} rejects its table of regions; deploy the decoder again")
        if not self._word(self._start_mask) & self._word(NVIC_ISER) >> START_IRQ & 1:
            raise NdtcError(f"{self.name} leaves the start interrupt masked; deploy the decoder again")
        self.interrupt(START_IRQ, 0)
        self.period = self.devices.timer_load * CHIP.clock_hz // CHIP.timer_hz

    def _word(self, address: int) -> int:
        return int.from_bytes(self.machine.read(address, 4), "little")

    def interrupt(self, irq: int, now: int) -> int:
        """Run a handler, `now` cycles after the tick. Returns when it ends."""
        self.devices.until_tick = self.period - now - CHIP.interrupt_cycles
        return now + CHIP.interrupt_cycles + self.machine.call(self._vectors[16 + irq])

    def ticks(self, count: int) -> np.ndarray:
        """The cycles of each of `count` ticks, for a PE that talks to no other."""
        self.devices.until_tick = self.period - CHIP.interrupt_cycles
        calls = self.machine.call_each(self._vectors[16 + TIMER_IRQ], np.zeros((count, 1), np.uint32))
        return calls + CHIP.interrupt_cycles

    def take_packets(self) -> np.ndarray:
        """Rows of key, payload, and cycles from the start of the handler that sent it."""
        count, self.devices.sent = self.devices.sent, 0
        return self._outbox[:count].copy()
