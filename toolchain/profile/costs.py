"""Running a target, and its cycles, latency, memory and energy."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from ndtc.backends.runner import Runner, Trace
from ndtc.codegen import generate
from ndtc.codegen.library import Stage
from ndtc.container import Compiled
from ndtc.machine.board import Board, load_board
from ndtc.machine.deadline import ALLOWANCE, is_on_time
from ndtc.machine.description import WORD_LIMIT
from ndtc.machine.memory import MAX_MEMORY_BYTES, Memory
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.progress import progress
from ndtc.targets import open_runner

if TYPE_CHECKING:
    from ndtc.backends.mcu.emulated import EmulatedRunner

NOT_BOARDS = ("float", "reference", "host", "spinnaker2")


@dataclass
class TargetRun:
    """What a target did. Figures that it cannot give stay None."""

    name: str
    trace: Trace
    stages: tuple[Stage, ...] = ()
    clock_hz: float | None = None
    worst_case: int | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    estimated_worst_case: int | None = None  # for several PEs, where there is no proof
    joules_per_step: float | None = None
    energy_source: str | None = None
    on_board: Trace | None = None  # the same steps through a port, where `trace` is the emulator's

    def figures(self, bin_s: float | None) -> dict[str, Any]:
        cycles = _spread(self.trace.cycles) | {"worst_case": self.worst_case}
        latency = {
            f"{key}_s": None if count is None or not self.clock_hz else count / self.clock_hz
            for key, count in cycles.items()
        }
        energy = None
        if self.joules_per_step is not None:
            watts = self.joules_per_step / bin_s if bin_s else None
            energy = {
                "joules_per_step": self.joules_per_step,
                "mean_watts": watts,
                "source": self.energy_source,
            }
        measured = (
            None if self.on_board is None or self.on_board.cycles is None else _spread(self.on_board.cycles)
        )
        return {
            "clock_hz": self.clock_hz,
            "cycles": cycles | {"measured": measured},
            "latency": latency | self._deadline(bin_s),
            "memory": dict.fromkeys(("flash", "ram", "fits")) | self.memory,
            "energy": energy,
            "details": (self.on_board or self.trace).details,
        }

    def _deadline(self, bin_s: float | None) -> dict[str, Any]:
        found: dict[str, Any] = dict.fromkeys(("basis", "longest_s", "allowance", "share_of_bin", "on_time"))
        emulated, measured = self.trace.cycles, self.on_board and self.on_board.cycles
        if emulated is None or not self.clock_hz:
            return found
        basis = "bound" if self.worst_case else "estimate" if self.estimated_worst_case else "seen"
        longest = max(self.worst_case or self.estimated_worst_case or 0, int(emulated.max()))
        # A board that is slower than the model, as wait states make it, is as much slower at its worst.
        allowance = ALLOWANCE if measured is None else max(ALLOWANCE, float((measured / emulated).max()))
        found |= {"basis": basis, "longest_s": longest / self.clock_hz, "allowance": allowance}
        if bin_s:
            found["share_of_bin"] = found["longest_s"] / bin_s
            found["on_time"] = basis != "seen" and is_on_time(longest, self.clock_hz, bin_s, allowance)
        return found


def _spread(cycles: np.ndarray | None) -> dict[str, Any]:
    if cycles is None:
        return {"mean": None, "max": None}
    return {"mean": float(cycles.mean()), "max": int(cycles.max())}


def run_target(
    compiled: Compiled,
    inputs: np.ndarray,
    target: PathLike,
    port: str | None,
    pes: int | None,
    cc: str | None,
) -> TargetRun:
    name = str(target)
    if name not in NOT_BOARDS and pes is None:
        return _run_board(compiled, inputs, target, port, cc)
    with open_runner(compiled, target, port=port, pes=pes, cc=cc) as runner:
        trace = _trace(runner, inputs, name)
    library = generate(compiled.quantized, "host") if name == "host" else getattr(runner, "library", None)
    run = TargetRun(name, trace, library.stages if library else ())
    details = trace.details = dict(trace.details)
    run.clock_hz, run.worst_case = details.pop("clock_hz", None), details.pop("worst_case", None)
    run.estimated_worst_case = details.pop("estimated_worst_case", None)
    if memory := details.pop("memory", None):
        run.memory = {"fits": True} | memory
    if energy := details.pop("energy", None):
        run.joules_per_step, run.energy_source = energy["joules_per_step"], energy["source"]
    return run


def _trace(runner: Runner, inputs: np.ndarray, where: str) -> Trace:
    with progress(f"Running on {where}", len(inputs)) as advance:
        return runner.run(inputs, advance)


def _run_board(
    compiled: Compiled, inputs: np.ndarray, target: PathLike, port: str | None, cc: str | None
) -> TargetRun:
    from ndtc.backends.mcu.emulated import EmulatedRunner
    from ndtc.emulator import Unbounded

    board, on_board = load_board(target), None
    if port is not None:
        with open_runner(compiled, target, port=port) as remote:
            on_board = _trace(remote, inputs, port)
            board = getattr(remote, "board", board)  # any chip may answer for the generic target
    try:
        runner = EmulatedRunner(compiled, board, cc)
    except NdtcError:
        # What a decoder that is too large would cost is still worth knowing. Any other fault comes again.
        runner = EmulatedRunner(compiled, _with_room(board), cc)
    with runner:
        trace = _trace(runner, inputs, board.name)
        try:
            worst_case = runner.worst_case()
        except Unbounded as error:
            worst_case, trace.details["no_worst_case"] = None, str(error)
    run = TargetRun(
        board.name, trace, runner.library.stages, board.clock_hz, worst_case, _memory(runner, board)
    )
    run.on_board = on_board
    if board.energy is not None and trace.cycles is not None:
        run.joules_per_step = board.energy.joules_per_cycle * float(trace.cycles.mean())
        run.energy_source = f"{board.energy.joules_per_cycle * 1e12:.4g} pJ a cycle. {board.energy.source}"
    return run


def _with_room(board: Board) -> Board:
    def grown(memory: Memory, other: Memory) -> Memory:
        limit = other.origin if other.origin > memory.origin else WORD_LIMIT
        return Memory(memory.origin, max(memory.size, min(limit - memory.origin, MAX_MEMORY_BYTES // 4)))

    return replace(board, flash=grown(board.flash, board.ram), ram=grown(board.ram, board.flash))


def _memory(runner: "EmulatedRunner", board: Board) -> dict[str, Any]:
    from elftools.elf.elffile import ELFFile

    from ndtc.build.image import STATE_SYMBOL

    image = runner.image
    with image.elf.open("rb") as file:
        elf: Any = ELFFile(file)
        code = elf.get_section_by_name(".text")["sh_size"]
        state = elf.get_section_by_name(".symtab").get_symbol_by_name(STATE_SYMBOL)[0]["st_size"]
    return {
        "flash": image.flash,
        "ram": image.ram,
        "stack": image.stack,
        "flash_size": board.flash.size,
        "ram_size": board.ram.size,
        "fits": image.flash <= board.flash.size and image.ram <= board.ram.size,
        "flash_map": {"weights and tables": image.flash - code, "code": code},
        "ram_map": {"decoder state": state, "stack": image.stack, "buffers": image.ram - state - image.stack},
    }
