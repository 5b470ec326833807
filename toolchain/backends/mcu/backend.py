"""A board as a target."""

import io
import math
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
from intelhex import IntelHex

from ndtc.backends.backend import Backend, Measurement, Order, Platform, trace_of
from ndtc.backends.folder import write_deployment
from ndtc.backends.mcu.deployment import BoardDeployment, describe_time
from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.backends.mcu.fed import FedRunner, with_buffer
from ndtc.backends.mcu.serial_runner import SerialRunner
from ndtc.backends.runner import Runner, Trace
from ndtc.build.image import Image, check_fit, excesses
from ndtc.container import Compiled
from ndtc.emulator import Unbounded
from ndtc.machine.board import Board, load_board
from ndtc.machine.deadline import ALLOWANCE, CHEAPER_DETECTOR, is_on_time
from ndtc.recordings.voltage import Voltage
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import render_firmware


class Mcu(Backend):
    """The board's firmware on the emulator or, given a port, the real board at the other end."""

    takes = ("port", "cc", "flash")

    @cached_property
    def board(self) -> Board:
        return load_board(self.name)

    def open(self, compiled: Compiled) -> Runner:
        if self.port is not None:
            return SerialRunner(compiled, self.board, self.port)
        if compiled.detector:
            return self._fed(compiled)
        return EmulatedRunner(compiled, self.board, self.cc)

    def _fed(self, compiled: Compiled) -> FedRunner:
        """With no schedule, which takes longer to prove than most runs last."""
        runner = FedRunner(compiled, self.board, self.cc, "decoder")
        check_fit(runner.image, self.board)
        return runner

    def run_voltage(self, compiled: Compiled, voltage: Voltage, features: np.ndarray) -> Trace:
        if self.port is not None:  # a serial line is far too slow for voltage
            return self.run(compiled, features)
        return self._fed(compiled).run_voltage(voltage)

    def measure(self, compiled: Compiled, inputs: np.ndarray) -> Measurement:
        if compiled.detector:
            raise NdtcError(
                "this decoder's cycles are mostly its detector's, so profile it on raw voltage; "
                "--target host scores it on features"
            )
        return self.measure_voltage(compiled, None, inputs)

    def measure_voltage(
        self, compiled: Compiled, voltage: Voltage | None, features: np.ndarray
    ) -> Measurement:
        board, on_board = self.board, None
        if self.port is not None:
            with SerialRunner(compiled, board, self.port) as remote:
                on_board = trace_of(remote, features, self.port)
                board = remote.board  # any chip may answer for the generic target
        # What a decoder that is too large would cost is still worth knowing.
        runner = _emulated(compiled, board, self.cc, must_fit=False)
        if voltage and isinstance(runner, FedRunner):
            trace = runner.run_voltage(voltage)
            if on_board:
                on_board.cycles = None
                on_board.details["voltage"] = (
                    "the board was sent features, so only the emulator ran the detector"
                )
        else:
            trace = trace_of(runner, features, board.name)
        found = Measurement(
            board.name,
            trace,
            runner.library.stages,
            board.clock_hz,
            memory=_memory(runner.image, board),
            on_board=on_board,
            voltage=asdict(runner.schedule) if runner.schedule else {},
            memory_timing=board.has_memory_timing,
            # A board that has reported its clock and counted its own cycles needs no description of them.
            untimed="" if on_board and on_board.cycles is not None else board.untimed,
        )
        try:
            found.worst_case = runner.worst_case()
        except Unbounded as error:
            trace.details["no_worst_case"] = str(error)
        if (energy := board.energy) and trace.cycles is not None:
            found.joules_per_step = energy.joules_per_cycle * float(trace.cycles.mean())
            found.sleep_watts = energy.sleep_watts
            found.energy_source = f"{energy.joules_per_cycle * 1e12:.4g} pJ a cycle. {energy.source}"
        return found

    def deploy(self, compiled: Compiled, order: Order) -> BoardDeployment:
        """Write `library/`, `prebuilt/` and, if the board has an image, `firmware.elf`, `.hex` and `.bin`."""
        board, connected = self.board, None
        if order.flash:
            from ndtc.backends.mcu.flash import find_probe, flash_image  # pyOCD is slow to import

            connected = find_probe(board, order.probe)
        runner = _emulated(compiled, board, self.cc, order.name)
        worst_case = _worst_case(runner, compiled.bin_s, order.allow_late)
        image = runner.image
        images: dict[str, bytes | str] = {f"prebuilt/{order.name}.o": image.object_file.read_bytes()}
        if board.image:
            images["firmware.elf"] = image.elf.read_bytes()
            images["firmware.hex"] = _intel_hex(image.binary, board.flash.origin)
            images["firmware.bin"] = image.binary
        if runner.schedule:
            images[f"library/{order.name}_buffer.h"] = render_firmware(
                "detector/buffer.h.j2", name=order.name, board=board, schedule=runner.schedule
            )
        files = write_deployment(order.folder, compiled, runner.library, images)
        if connected:
            flash_image(image.binary, board, connected)
        probe = connected.unique_id if connected else None
        return BoardDeployment(
            board.name,
            order.folder,
            files,
            board,
            image,
            worst_case,
            compiled.bin_s,
            probe,
            runner.schedule,
            len(runner.library.block),
        )

    def update(self, compiled: Compiled, keep_state: bool, folder: Path | None) -> str:
        if self.port is None:
            raise NdtcError("an update goes to a running board; give its --port")
        with SerialRunner(compiled, self.board, self.port, starts=False) as remote:
            remote.update(compiled, keep_state)
        return (
            f"the board at {self.port} now reports decoder {compiled.digest}, "
            f"with its state {'kept' if keep_state else 'reset'}\n"
            "The update is in RAM: after a restart the board has the weights that were flashed."
        )

    def platform(self) -> Platform:
        return Platform(self.board.core, self.board.regions, self.board.clock_hz)


def _emulated(
    compiled: Compiled, board: Board, cc: str | None, name: str = "decoder", must_fit: bool = True
) -> EmulatedRunner:
    return (with_buffer if compiled.detector else EmulatedRunner)(compiled, board, cc, name, must_fit)


def _memory(image: Image, board: Board) -> dict[str, object]:
    variables = {"decoder state": image.state, "stack": image.stack}
    variables["buffers"] = image.variables - image.state - image.stack
    copies = {kind: size for kind in image.placed if (size := image.copied(kind))}
    return {
        "flash": image.flash,
        "ram": image.ram,
        "stack": image.stack,
        "flash_size": board.flash.size,
        "ram_size": board.ram_size,
        "fits": not excesses(image, board),
        "flash_map": {"weights and tables": image.flash - image.code, "code": image.code},
        "ram_map": variables | copies,
        "placed": image.placed,
    }


def _worst_case(runner: EmulatedRunner, bin_s: float | None, allow_late: bool) -> int | None:
    board = runner.board
    if board.untimed and bin_s is not None and not allow_late:
        raise NdtcError(
            f"cannot tell whether the decoder is on time: {board.untimed}; see docs/boards.md; "
            "--allow-late deploys it unchecked"
        )
    try:
        cycles = runner.worst_case()
    except Unbounded as error:
        if allow_late:
            return None
        raise NdtcError(f"cannot bound the worst case: {error}; --allow-late deploys it unchecked") from error
    if bin_s is not None and not is_on_time(cycles, board.clock_hz, bin_s) and not allow_late:
        faster = "" if board.core.has("fpu") else " or a core with an FPU"
        cheaper = f"{faster}, wider bins, or fewer weights (export --max-loss)"
        if runner.schedule:
            cheaper = f", {CHEAPER_DETECTOR}"
        megahertz = math.ceil(cycles * ALLOWANCE / bin_s / 1e6)
        raise NdtcError(
            f"the decoder can miss its deadline on {board.name}: its worst case is "
            f"{describe_time(cycles, board, bin_s)}, and a chip may take {ALLOWANCE - 1:.0%} more; "
            f"it needs a clock of {megahertz:,} MHz{cheaper}; --allow-late deploys it anyway"
        )
    return cycles


def _intel_hex(binary: bytes, origin: int) -> str:
    records, text = IntelHex(), io.StringIO()
    records.frombytes(binary, origin)
    records.write_hex_file(text)
    return text.getvalue()
