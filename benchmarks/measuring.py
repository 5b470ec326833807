"""Ours and the peers, on the same emulator and the same inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from peers import cmsis_dsp, emx
from peers.building import SETTINGS, link_peer
from torch import nn

from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.codegen.library import Method
from ndtc.container import Compiled
from ndtc.emulator import Machine, read_elf
from ndtc.frontends.convention import Options
from ndtc.frontends.pytorch import read_module
from ndtc.graph import Graph
from ndtc.graph.interpreter import Interpreter
from ndtc.metrics import r2
from ndtc.passes import tidy
from ndtc.passes.fold_affine import fold_affine

PEERS: dict[str, Callable[[Graph], tuple[dict[str, str], list[str]]]] = {
    "CMSIS-DSP float32": cmsis_dsp.program,
    "emx-onnx-cgen": emx.program,
}
# The peers are dense, so their cycles hardly depend on the input.
PEER_STEPS = 200
SMALLEST_DENSE_LAYER = 2000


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
    worst_case: int
    dense_cycles_per_mac: float | None  # of the dearest dense layer that is large enough to judge


def measure_ours(decoder: Compiled, inputs: np.ndarray) -> OurResult:
    runner = EmulatedRunner(decoder, "cortex-m4")
    trace, bound = runner.run(inputs), runner.worst_case()
    if trace.cycles.max() > bound:
        raise AssertionError(f"a step took {trace.cycles.max()} cycles, above the worst case of {bound}")
    agreement = r2(Interpreter(decoder.source).run(inputs), trace.outputs)
    macs = {node.layer: node["weight"].size for node in decoder.quantized.nodes if node.op == "linear"}
    dense = [
        trace.stage_cycles[stage.function] / len(inputs) / macs[stage.layer]
        for stage in runner.library.stages
        if stage.method is Method.DENSE and macs.get(stage.layer, 0) >= SMALLEST_DENSE_LAYER
    ]
    summary = Result(trace.cycles.mean(), runner.image.flash, runner.image.ram, agreement)
    return OurResult(summary, trace.outputs, int(trace.cycles.max()), bound, max(dense, default=None))


def peer_graph(network: nn.Module, inputs: np.ndarray) -> Graph:
    """The float network with its batch norms and scales folded, as anyone would hand it to a compiler."""
    graph = read_module(network, Options(), {}, inputs[:PEER_STEPS]).graph
    return tidy(fold_affine(tidy(replace(graph, activations=()))))


def measure_peers(graph: Graph, inputs: np.ndarray) -> dict[str, Result]:
    """Each peer at the compiler setting that makes it fastest."""
    inputs = inputs[:PEER_STEPS].astype(np.float32)
    expected = Interpreter(graph).run(inputs)
    results = {}
    for name, program in PEERS.items():
        sources, flags = program(graph)
        tried = [
            replace(
                _run_peer(link_peer(sources, setting, flags), inputs, expected), built_by=" ".join(setting)
            )
            for setting in SETTINGS
        ]
        results[name] = min(tried, key=lambda result: result.cycles)
        if results[name].agreement < 0.99:
            raise AssertionError(f"{name} does not compute the model: R² is {results[name].agreement:.3f}")
    return results


def _run_peer(elf: Path, inputs: np.ndarray, expected: np.ndarray) -> Result:
    program = read_elf(elf)
    machine = Machine(program)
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
