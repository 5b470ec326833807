"""A board's firmware on the emulator, fed voltage as a converter's DMA would."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.backends.mcu.schedule import Schedule, bounded_schedule
from ndtc.backends.runner import Trace
from ndtc.build.image import check_fit
from ndtc.codegen.detector.layout import block_frames, state_bytes
from ndtc.container import Compiled
from ndtc.detector import Detector
from ndtc.emulator import Unbounded
from ndtc.machine.board import Board
from ndtc.recordings.voltage import Voltage
from ndtc.recordings.voltage.source import CHUNK_SAMPLES, stretches
from ndtc.support.progress import progress

PLACEMENT_SLACK = 2048  # for the alignment of what start-up copies into RAM


class FedRunner(EmulatedRunner):
    """Calls the library's `feed`, a block at a time. `reserved` bytes of RAM are kept free of weights."""

    def __init__(
        self, compiled: Compiled, board: Board, cc: str | None, name: str, reserved: int = 0
    ) -> None:
        super().__init__(compiled, board, cc, name, must_fit=False, reserved=reserved)
        assert compiled.detector is not None
        self.detector: Detector = compiled.detector
        self._feed, self._block_frames = f"{name}_feed", block_frames(self.detector)
        self._frames = self._spent = 0

    def bounded(self) -> Schedule:
        return bounded_schedule(self.program, self._feed, self.detector, self.board)

    def worst_case(self) -> int:
        """Cycles that the calls of no bin can exceed."""
        return (self.schedule or self.bounded()).bin_cycles

    @cached_property
    def _places(self) -> tuple[int, int, int, int]:
        """The state, the frames, the outputs, and how many frames they have room for."""
        machine, detector = self.machine, self.detector
        room = max(CHUNK_SAMPLES // detector.channels // self._block_frames, 1) * self._block_frames
        state = machine.allocate(self.image.state + state_bytes(detector) + 8)
        machine.call(f"{self.library.name}_voltage_reset", state)
        outputs = machine.allocate((detector.whole_bins(room) + 2) * self.library.outputs * 4)
        return state, machine.allocate(room * detector.channels * 2), outputs, room

    def reset(self) -> None:
        super().reset()
        self.machine.call(f"{self.library.name}_voltage_reset", self._places[0])
        self._frames = self._spent = 0

    def feed(self, samples: np.ndarray) -> Trace:
        """The outputs of the bins that these frames complete, and the cycles of the calls that made each."""
        traces = [self._feed_some(samples[part]) for part in stretches(len(samples), self._places[3])]
        return _joined(traces, self.library.outputs)

    def _feed_some(self, samples: np.ndarray) -> Trace:
        state, frames, outputs, _ = self._places
        detector, width, first = self.detector, self.library.outputs, self._frames
        starts = np.arange(0, len(samples), self._block_frames)
        self._frames += len(samples)
        bins = range(detector.whole_bins(first) + 1, detector.whole_bins(self._frames) + 1)
        completing = [(detector.first_frame(each) - 1 - first) // self._block_frames for each in bins]
        rows = np.searchsorted(completing, np.arange(len(starts)))
        counts = np.minimum(self._block_frames, len(samples) - starts)
        columns = (
            np.full_like(starts, state),
            frames + starts * samples[0].nbytes,
            counts,
            outputs + rows * width * 4,
        )
        self.machine.write(frames, samples.tobytes())
        cycles = self.machine.call_each(self._feed, np.column_stack(columns).astype(np.uint32))
        totals = np.bincount(rows, cycles, len(bins) + 1).astype(np.int64)
        totals[0] += self._spent
        self._spent = int(totals[-1])
        written = (
            self.machine.view(outputs, max(len(bins), 1) * width * 4).view(np.float32).reshape(-1, width)
        )
        return Trace(written[: len(bins)].copy(), totals[:-1])

    def run_voltage(self, voltage: Voltage) -> Trace:
        """From the first frame to the block that completes the last bin."""
        detector, block, traces = self.detector, self._block_frames, []
        end = -(-detector.first_frame(detector.whole_bins(voltage.frames)) // block) * block
        held = np.empty((0, detector.channels), np.int16)
        self.reset()
        self.machine.track_stages(
            f"{self.library.name}_step", [stage.function for stage in self.library.stages]
        )
        with progress(f"Running on {self.board.name}", voltage.frames) as advance:
            for chunk in voltage.chunks(0, end):
                held = np.concatenate([held, chunk])
                whole, held = np.split(held, [len(held) - len(held) % block])
                traces.append(self.feed(whole))
                advance(len(chunk))
        traces.append(self.feed(held))
        return replace(_joined(traces, self.library.outputs), stage_cycles=self.machine.stage_cycles())


def _joined(traces: list[Trace], width: int) -> Trace:
    outputs = np.concatenate([np.empty((0, width), np.float32), *(each.outputs for each in traces)])
    cycles = [each.cycles for each in traces if each.cycles is not None]
    return Trace(outputs, np.concatenate([np.empty(0, np.int64), *cycles]))


def with_buffer(
    compiled: Compiled, board: Board, cc: str | None, name: str = "decoder", must_fit: bool = True
) -> FedRunner:
    """With its schedule, where there is a bound, and with the detector and the buffer counted in its RAM.

    Those come before room for updates. They can push weights out to flash, which needs more buffer.
    """
    reserved = 0
    while True:
        runner = FedRunner(compiled, board, cc, name, reserved)
        with suppress(Unbounded):  # `worst_case` will say why
            runner.schedule = runner.bounded()
        image, own = runner.image, state_bytes(runner.detector)
        needed = own + (runner.schedule.buffer_bytes if runner.schedule else 0)
        copies = sum(sizes.get("ram", 0) for sizes in image.placed.values())
        can_yield = copies or image.spare_blocks
        if not can_yield or needed <= max(
            reserved, board.ram.size - image.variables - copies - PLACEMENT_SLACK
        ):
            break
        reserved = needed
    runner.image = replace(image, variables=image.variables + needed, state=image.state + own)
    if must_fit:
        check_fit(runner.image, board)
    return runner
