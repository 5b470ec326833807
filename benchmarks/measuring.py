"""Ours and the peers, on the same emulator and the same inputs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import structs
from peers import cmsis_dsp, emx
from peers.building import link_peer, settings
from torch import nn

import ndtc
from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.container import Compiled
from ndtc.emulator import Machine, read_elf
from ndtc.frontends.convention import Options
from ndtc.frontends.pytorch import read_module
from ndtc.graph import Graph
from ndtc.graph.interpreter import Interpreter
from ndtc.machine.board import Board, load_board
from ndtc.machine.core import Core, load_core
from ndtc.metrics import r2
from ndtc.passes import tidy
from ndtc.passes.fold_affine import fold_affine

PEERS: dict[str, Callable[[Graph], tuple[list[str], list[str]]]] = {
    "CMSIS-DSP float32": cmsis_dsp.program,
    "emx-onnx-cgen": emx.program,
}
# The peers are dense, so their cycles hardly depend on the input.
PEER_STEPS = 8


@dataclass(frozen=True)
class Result:
    cycles: float  # mean for a step
    flash: int
    ram: int
    agreement: float  # R² against the float model
    built_by: str = "clang -O2"


@dataclass(frozen=True)
class OurResult:
    summary: Result
    outputs: np.ndarray
    most: int
    worst_case: int | None


def kept(name: str, export: Callable[[], ndtc.Decoder]) -> ndtc.Decoder:
    """An export, from the folder `NDTC_BENCH_EXPORTS` if that is set. Empty it when exporting changes."""
    if not (folder := os.environ.get("NDTC_BENCH_EXPORTS")):
        return export()
    path = Path(folder, f"{name}.ndtc")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        export().save(path)
    return ndtc.load(path)


def core_board(core: str) -> Board:
    """A core with ample memory and no wait states."""
    return structs.replace(load_board("cortex-m4"), core=load_core(core))


def measure_ours(
    decoder: Compiled, inputs: np.ndarray, board: Board | str = "cortex-m4", bounded: bool = True
) -> OurResult:
    runner = EmulatedRunner(decoder, board)
    trace, bound = runner.run(inputs), runner.worst_case() if bounded else None
    if trace.outputs.tobytes() != Interpreter(decoder.quantized).run(inputs).tobytes():
        raise AssertionError(f"the outputs on {runner.board.core.name} are not the reference's")
    if bound and trace.cycles.max() > bound:
        raise AssertionError(f"a step took {trace.cycles.max()} cycles, above the worst case of {bound}")
    agreement = r2(Interpreter(decoder.source).run(inputs), trace.outputs)
    summary = Result(trace.cycles.mean(), runner.image.flash, runner.image.ram, agreement)
    return OurResult(summary, trace.outputs, int(trace.cycles.max()), bound)


def peer_graph(graph: Graph) -> Graph:
    """The float network with its batch norms and scales folded, as anyone would hand it to a compiler."""
    return tidy(fold_affine(tidy(replace(graph, activations=()))))


def network_graph(network: nn.Module, inputs: np.ndarray) -> Graph:
    return peer_graph(read_module(network, Options(), {}, inputs[:200]).graph)


def measure_peers(graph: Graph, inputs: np.ndarray, board: Board | str = "cortex-m4") -> dict[str, Result]:
    """Each peer at the compiler setting that makes it fastest."""
    inputs = inputs[:PEER_STEPS].astype(np.float32)
    expected = Interpreter(graph).run(inputs)
    core, results = load_board(board).core, {}
    for name, program in PEERS.items():
        sources, flags = program(graph)
        tried = [
            replace(
                _run_peer(link_peer(sources, core, setting, flags), core, inputs, expected),
                built_by=" ".join(setting),
            )
            for setting in settings(core)
        ]
        results[name] = min(tried, key=lambda result: result.cycles)
        if results[name].agreement < 0.99:
            raise AssertionError(f"{name} does not compute the model: R² is {results[name].agreement:.3f}")
    return results


def _run_peer(elf: Path, core: Core, inputs: np.ndarray, expected: np.ndarray) -> Result:
    program = read_elf(elf)
    machine = Machine(program, core)
    source, sink = machine.allocate(inputs.nbytes), machine.allocate(expected.nbytes)
    machine.write(source, inputs.tobytes())
    arguments = [0, source, sink] + np.arange(len(inputs))[:, None] * [
        0,
        inputs[0].nbytes,
        expected[0].nbytes,
    ]
    cycles = machine.call_each("decoder_step", arguments)
    outputs = machine.view(sink, expected.nbytes).view(np.float32).reshape(expected.shape)
    flash = sum(len(data) for _, data in program.segments)
    return Result(
        cycles.mean(), flash, sum(map(len, program.variables)) + machine.stack_used, r2(expected, outputs)
    )
