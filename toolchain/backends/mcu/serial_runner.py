"""A decoder on a real board, or under QEMU, at the other end of a serial port."""

import logging
import struct

import numpy as np
from msgspec.structs import replace

from ndtc.backends.mcu.emulated import library_for
from ndtc.backends.mcu.serial_link import Kind, Link
from ndtc.backends.mcu.serial_update import send_block
from ndtc.backends.runner import Advance, Runner, Trace
from ndtc.container import Compiled
from ndtc.machine import GENERIC_BOARD
from ndtc.machine.board import Board, load_board
from ndtc.machine.core import cores
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

PROTOCOL_VERSION = 1
GREETING = struct.Struct("<3I32s")  # protocol version, core, clock in Hz, the decoder's hash
CYCLES_BYTES = 4


class SerialRunner(Runner):
    """Cycles come from the board's own counter, and are None where it has none.

    `board` has the core and clock that the firmware reports.
    """

    def __init__(self, compiled: Compiled, board: Board | PathLike, port: str, starts: bool = True) -> None:
        """Unless it `starts` the board's decoder, that may be another, and is left as it is."""
        self.board = self._deployed_for = load_board(board)
        if self.board.uart is None:
            raise NdtcError(f"the description of {self.board.name} has no [uart] table, which a port needs")
        self._notes: dict[str, str] = {}
        self._digest, self._is_updatable = compiled.digest, compiled.updatable
        self._outputs = compiled.quantized.output.size
        self._takes_counts = compiled.takes_counts
        inputs = compiled.quantized.input.size
        self._channels = np.arange(inputs, dtype="<u2" if inputs > 1 << 8 else "u1")
        self._link = Link(str(port), self.board.uart.baud)
        try:
            if starts:
                self.reset()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._link.close()

    def reset(self) -> None:
        # The board may have been flashed again since the last reset.
        self._check_greeting(self._link.request(Kind.HELLO, answer_bytes=GREETING.size))
        self._link.request(Kind.RESET)

    def update(self, compiled: Compiled, keep_state: bool) -> None:
        library = library_for(compiled, self._deployed_for)
        with self._link.aside():
            send_block(self._link, library, keep_state)
            self._digest = compiled.digest
            self._check_digest(self._link.request(Kind.HELLO, answer_bytes=GREETING.size))

    def step(self, row: np.ndarray) -> np.ndarray:
        expected = CYCLES_BYTES + 4 * self._outputs
        answer = self._link.request(*self._shortest_request(row), expected)
        if len(answer) != expected:
            raise NdtcError(f"the board at {self._link.url} answered {len(answer)} bytes, not {expected}")
        self.last_cycles = int.from_bytes(answer[:CYCLES_BYTES], "little") or None
        return np.frombuffer(answer, "<f4", offset=CYCLES_BYTES).astype(np.float32)

    def run(self, inputs: np.ndarray, advance: Advance | None = None) -> Trace:
        outputs = np.empty((len(inputs), self._outputs), np.float32)
        cycles = np.zeros(len(inputs), np.int64)
        resent_before = self._link.resent_frames
        for index, row in enumerate(inputs):
            outputs[index] = self.step(row)
            cycles[index] = self.last_cycles or 0
            if advance:
                advance(1)
        details = {"port": self._link.url, "resent_frames": self._link.resent_frames - resent_before}
        return Trace(outputs, cycles if cycles.all() else None, details=details | self._notes)

    def _shortest_request(self, row: np.ndarray) -> tuple[Kind, bytes]:
        if not self._takes_counts:
            return Kind.STEP_BIN, row.astype("<f4").tobytes()
        if len(row) <= 1 << 16 and int(row.sum()) * self._channels.itemsize < len(row):
            return Kind.STEP_EVENTS, self._channels.repeat(row).tobytes()
        return Kind.STEP_BIN, row.tobytes()

    def _check_digest(self, greeting: bytes) -> None:
        where = f"the board at {self._link.url}"
        if len(greeting) != GREETING.size or GREETING.unpack(greeting)[0] != PROTOCOL_VERSION:
            raise NdtcError(f"{where} has firmware from another version of ndtc; deploy and flash it again")
        *_, digest = GREETING.unpack(greeting)
        if digest.hex() != self._digest:
            raise NdtcError(
                f"{where} holds another decoder ({digest.hex()[:12]}, not {self._digest[:12]}); "
                "flash this one with ndtc deploy --flash"
                + (", or send it with ndtc update" if self._is_updatable else "")
            )

    def _check_greeting(self, greeting: bytes) -> None:
        self._check_digest(greeting)
        where, (_, number, clock_hz, _) = f"the board at {self._link.url}", GREETING.unpack(greeting)
        board, core = self.board, next((core for core in cores().values() if core.number == number), None)
        if core is None:
            raise NdtcError(f"{where} has a core that this ndtc does not know; deploy and flash it again")
        if (core, clock_hz) == (board.core, board.clock_hz):
            return
        if core == board.core and clock_hz == board.at_reset().clock_hz:
            self.board = board.at_reset()
            note = (
                f"{clock_hz / 1e6:g} MHz, not {board.clock_hz / 1e6:g}: its PLL did not lock, as under QEMU"
            )
            self._notes["board_clock"] = note
            logging.getLogger("ndtc").warning("%s runs at %s", where, note)
            return
        if board.name != GENERIC_BOARD:
            raise NdtcError(
                f"{where} is a {core.name} at {clock_hz / 1e6:g} MHz, but {board.name} is a "
                f"{board.core.name} at {board.clock_hz / 1e6:g} MHz; "
                "give the --target that it was deployed for"
            )
        self.board = replace(board, core=core, clock_hz=clock_hz, energy=None)
