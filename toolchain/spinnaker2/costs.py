"""What each population costs on a PE, measured by running two slices of it on the emulator."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ndtc.build.cross import link_program
from ndtc.codegen import generate
from ndtc.codegen.library import Library
from ndtc.codegen.operations import RECEIVE
from ndtc.emulator import Machine, Program, Region, read_elf
from ndtc.graph import Graph, Node
from ndtc.graph.parameters import varies
from ndtc.spinnaker2.chip import CORE, REGION_BYTES
from ndtc.spinnaker2.parts import Slicer
from ndtc.spinnaker2.populations import Population, Populations

SMALL_SLICE = 8
REPEATS = 8


class Cost(NamedTuple):
    usual: float  # cycles, at the calibration data's activity
    busy: float  # cycles, with every input of every product active
    data: float  # bytes
    code: float


@dataclass(frozen=True)
class Costs:
    """A row for each population, and a column for each field of `Cost`."""

    fixed: np.ndarray  # on each PE that holds any of it
    per_unit: np.ndarray


def weight_bytes(node: Node) -> int:
    """The least that any kernel stores."""
    weight = node["weight"]
    return (
        weight.nbytes
        if varies(node)
        else min(weight.nbytes, int(np.count_nonzero(weight)) * (weight.itemsize + 1))
    )


def _slice_sizes(populations: Populations, population: Population) -> list[int]:
    """A few units, and about as many as fill a PE."""
    products = [node for node in populations.feeding(population) if node.op.product]
    memories = [node for node in population.nodes if node.op.memory]
    total = sum(map(weight_bytes, products)) + sum(4 * n.size * n.attrs.get("steps", 1) for n in memories)
    most = math.ceil(population.size / max(1, total / REGION_BYTES))
    least = SMALL_SLICE if most > SMALL_SLICE else 1
    return sorted({min(least, most), max(most, min(2, population.size))})


def _probe(populations: Populations, population: Population, units: int, compact: bool) -> Graph:
    """The slice in one phase. It keeps what it would send, and what it would receive is in its state."""
    graph = Slicer(populations, {population: range(units)}).part(population.exports, compact).graph

    def rule(node: Node, _: Node) -> Node | None:
        if node.op is RECEIVE:
            return Node(RECEIVE, (), node.size, node.dtype, {**node.attrs, "phase": 0})
        return None

    return graph.rewrite(rule)


def _driver(name: str, graph: Graph, density: dict[int, float], input_density: float) -> str:
    """C that fills the slice's inputs, as sparsely as in calibration or all active."""
    fills = [("input", graph.input, input_density)]
    fills += [(f"state->link{n['link']}", n, density[n["link"]]) for n in graph.nodes if n.op is RECEIVE]
    lines = "".join(
        f"for (int i = 0; i < {node.size}; i++) {array}[i] = busy || "
        f"((uint32_t)(i + seed) * 2654435761u >> 22) < {round(share * 1024)};\n"
        for array, node, share in fills
    )
    return (
        f'#include "part.inc"\nconst uint32_t {name}_bytes = sizeof({name}_state);\n'
        f"void {name}_fill({name}_state *state, {name}_input_t *input, int busy, int seed)\n"
        f"{{\n{lines}}}\n"
    )


# Sending is priced apart, by the plan. Here it only keeps the values alive.
_NO_LINKS = """#include <stdint.h>
static const uint32_t ndtc_first_keys[4096];
#define ndtc_send_int32(key, value) __asm__ volatile("" : : "r"(value))
#define ndtc_send_float32(key, value) __asm__ volatile("" : : "t"(value))
#define ndtc_close_link(key) (void)(key)
"""
LOADED_ADDRESS = 0x1000_0000


def _run(machine: Machine, name: str, library: Library, buffers: list[int]) -> tuple[float, float]:
    # With zeros for weights that an update may replace, the plan does not depend on them.
    machine.write(LOADED_ADDRESS, bytes(len(library.block)) or library.loaded)
    means = []
    for busy in (0, 1):
        machine.call(f"{name}_reset", buffers[0])
        cycles = []
        for seed in range(REPEATS):
            machine.call(f"{name}_fill", *buffers[:2], busy, 977 * seed)
            cycles.append(machine.call(f"{name}_step", *buffers))
        means.append(float(np.mean(cycles)))
    return means[0], means[1]


def _code_bytes(program: Program, names: list[str]) -> dict[str, int]:
    return {
        name: sum(each.end - each.start for each in program.functions if each.name.startswith(f"{name}_"))
        for name in names
    }


def measure(populations: Populations, compact: bool) -> Costs:
    density = {link: populations.density(node) for node, link in populations.links.items()}
    sizes = [_slice_sizes(populations, population) for population in populations.all]
    sources: dict[str, str] = {}
    probes: dict[str, Library] = {}
    for population, slices in zip(populations.all, sizes, strict=True):
        for units in slices:
            name, graph = f"probe{len(probes)}", _probe(populations, population, units, compact)
            library = probes[name] = generate(graph, CORE, name, 0)
            files = {**library.files, "links.h": _NO_LINKS}
            files["part.inc"] = files.pop(f"{name}.c")
            files["probe.c"] = _driver(name, graph, density, populations.density(populations.graph.input))
            sources |= {f"{name}/{file}": text for file, text in files.items()}
    keep = [f"{name}_{entry}" for name in probes for entry in ("step", "reset", "fill", "bytes")]
    symbols = {"ndtc_flash_origin": 0, "ndtc_ram_origin": 0x2000_0000, "ndtc_loaded": LOADED_ADDRESS}
    program = read_elf(link_program(sources, CORE, keep, symbols=symbols))
    machine = Machine(
        program, CORE, [Region(LOADED_ADDRESS, 4 + max(len(p.loaded) for p in probes.values()))]
    )
    state = {name: int(machine.view(f"{name}_bytes", 4).view("<u4")[0]) for name in probes}
    widest = 4 * max(node.size for node in populations.graph.nodes)
    buffers = [machine.allocate(size) for size in (max(state.values()), widest, widest)]
    code = _code_bytes(program, list(probes))
    measured = iter(
        Cost(*_run(machine, name, library, buffers), len(library.loaded) + state[name], code[name])
        for name, library in probes.items()
    )
    fixed, per_unit = [], []
    for slices in sizes:
        points = np.array([next(measured) for _ in slices])
        slope = np.maximum(points[-1] - points[0], 0) / max(1, slices[-1] - slices[0])
        slope = np.minimum(slope, points[-1] / slices[-1]) * [1, 1, 1, 0]
        fixed.append(points[-1] - slope * slices[-1])
        per_unit.append(slope)
    return Costs(np.array(fixed), np.array(per_unit))
