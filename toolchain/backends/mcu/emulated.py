"""A board's firmware on the cycle-counting emulator."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ndtc.backends.mcu.schedule import Schedule
from ndtc.backends.runner import Advance, Runner, Trace
from ndtc.backends.saved_state import sealed, unsealed
from ndtc.build.image import BLOCKS_SYMBOL, STATE_SYMBOL, Image, build_image, starts_in_ram
from ndtc.build.placement import code_memory
from ndtc.codegen import generate
from ndtc.codegen.code_memory import CodeMemory
from ndtc.codegen.library import Library
from ndtc.container import Compiled
from ndtc.emulator import Machine, read_elf, worst_case
from ndtc.machine.board import Board, load_board
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

# Steps are taken in blocks of about this many bytes, which bounds memory on a long recording.
BLOCK_BYTES = 1 << 20


def library_for(compiled: Compiled, board: Board, name: str = "decoder") -> Library:
    code = CodeMemory.of(code_memory(board))
    return generate(
        compiled.quantized, board.core, name, code=code, detector=compiled.detector, side=compiled.side
    )


class FirmwareRunner(Runner):
    """Calls the step function of the image that `build_image` links for `library`."""

    def __init__(
        self, library: Library, board: Board, digest: str = "", cc: str | None = None, must_fit: bool = True
    ) -> None:
        self.library, self.board = library, board
        self.image: Image = build_image(library, board, digest, cc, must_fit)
        self.program = read_elf(self.image.elf)
        self._function = library.row_step
        self._block: int | None = None  # the address of the weights in use, after an update

    @cached_property
    def machine(self) -> Machine:
        """Made at first use, since sizes and the worst case need none."""
        bottom = self.board.ram.origin
        flash, ram, *others = self.board.regions
        # An image that does not fit runs on memories that are as large as it needs.
        flash = flash._replace(size=max(flash.size, self.image.flash))
        ram = ram._replace(size=max(ram.size, self.image.variables))
        regions = [flash, ram, *(each for each in others if each.origin >= ram.end or each.end <= bottom)]
        machine = Machine(
            self.program, self.board.core, regions, bottom + self.image.stack, stack_limit=bottom
        )
        machine.call(f"{self.library.name}_reset", machine.address(STATE_SYMBOL))
        if starts_in_ram(self.board, self.image.spare_blocks):
            machine.call("ndtc_start_in_ram", machine.address(STATE_SYMBOL))
            # A lone block stays spare, since the weights that it copies are still in flash.
            self._block = machine.address(BLOCKS_SYMBOL) if self.image.spare_blocks > 1 else None
        return machine

    @cached_property
    def _buffers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each step of a block: its input, its output, and the arguments that point to them."""
        machine, library = self.machine, self.library
        # Each input starts on a word, as the server's does: unaligned loads would cost more.
        input_stride = -(-library.inputs * np.dtype(library.input_dtype).itemsize // 4) * 4
        output_stride = library.outputs * 4
        steps = max(1, BLOCK_BYTES // (input_stride + output_stride))
        inputs, outputs = machine.allocate(steps * input_stride), machine.allocate(steps * output_stride)
        first = [machine.address(STATE_SYMBOL), inputs, outputs]
        arguments = first + np.arange(steps)[:, None] * [0, input_stride, output_stride]
        input_rows = machine.view(inputs, steps * input_stride).view(library.input_dtype).reshape(steps, -1)
        output_rows = machine.view(outputs, steps * output_stride).view(np.float32).reshape(steps, -1)
        return input_rows[:, : library.inputs], output_rows, arguments.astype(np.uint32)

    def worst_case(self) -> int:
        """Cycles that no step can exceed."""
        return worst_case(self.program, f"{self.library.name}_step", self.board.core, self.board.regions)

    def reset(self) -> None:
        self.machine.call(f"{self.library.name}_reset", self.machine.address(STATE_SYMBOL))

    def update(self, compiled: Compiled, keep_state: bool) -> None:
        machine, block = self.machine, library_for(compiled, self.board).block
        if not self.image.spare_blocks:
            raise NdtcError(f"{self.board.name} has no room for a second block, so it takes no updates")
        first = machine.address(BLOCKS_SYMBOL)
        address = first + len(block) if self._block == first and self.image.spare_blocks > 1 else first
        if address == self._block:
            raise NdtcError(f"{self.board.name} has room for one update, and holds one; open a new stream")
        machine.write(address, block)
        if self._use_weights(address, keep_state):
            raise NdtcError("the new weights are for other code")
        self._block = address

    def _use_weights(self, block: int, keep_state: bool) -> int:
        """Its status."""
        arguments = self.machine.address(STATE_SYMBOL), block, len(self.library.block), int(keep_state)
        self.machine.call(f"{self.library.name}_use_weights", *arguments)
        return self.machine.result

    def save_state(self) -> bytes:
        return sealed(self.library.state_layout, self.machine.read(STATE_SYMBOL, self.image.state))

    def restore_state(self, saved: bytes) -> None:
        self.machine.write(STATE_SYMBOL, unsealed(saved, self.library.state_layout, self.image.state))
        if self.library.block:  # switching adds up any running sum again, under the weights in use
            self.machine.call(f"{self.library.name}_weights_in_use")
            self._use_weights(self.machine.result, keep_state=True)

    def run(self, inputs: np.ndarray, advance: Advance | None = None) -> Trace:
        input_rows, output_rows, arguments = self._buffers
        outputs = np.empty((len(inputs), self.library.outputs), np.float32)
        cycles = np.empty(len(inputs), np.int64)
        if self.library.stages:
            self.machine.track_stages(self._function, [stage.function for stage in self.library.stages])
        for start in range(0, len(inputs), len(arguments)):
            block = slice(start, start + len(arguments))
            steps = len(inputs[block])
            input_rows[:steps] = inputs[block]
            cycles[block] = self.machine.call_each(self._function, arguments[:steps], advance)
            outputs[block] = output_rows[:steps]
        return Trace(outputs, cycles, self.machine.stage_cycles() if self.library.stages else {})

    def step(self, row: np.ndarray) -> np.ndarray:
        input_rows, output_rows, arguments = self._buffers
        input_rows[0] = row
        self.last_cycles = self.machine.call(self._function, *arguments[0].tolist())
        return output_rows[0].copy()


class EmulatedRunner(FirmwareRunner):
    """Runs the very ELF file that `deploy` writes for a decoder and a board."""

    schedule: Schedule | None = None  # of one that is fed voltage

    def __init__(
        self,
        compiled: Compiled,
        board: Board | PathLike,
        cc: str | None = None,
        name: str = "decoder",
        must_fit: bool = True,
        reserved: int = 0,
    ) -> None:
        board = load_board(board)
        library = library_for(compiled, board, name)
        super().__init__(replace(library, reserved=reserved), board, compiled.digest, cc, must_fit)
