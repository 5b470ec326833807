"""Measure the figures of docs/spinnaker2.md on the emulated chip."""

import os
import tempfile
import time
from collections import ChainMap

import click
import decoders
import numpy as np
import torch
from torch import Tensor, nn
from workloads import exported, workload

import ndtc
from ndtc.backends.runner import Trace
from ndtc.graph import Builder
from ndtc.models.egru import EGRUDecoder
from ndtc.spinnaker2 import open_chip
from ndtc.spinnaker2.chip import CHIP
from ndtc.spinnaker2.emulation import EmulatedChip
from ndtc.spinnaker2.manifest import chip_files
from ndtc.spinnaker2.parts import split
from ndtc.spinnaker2.placement import build_parts
from ndtc.spinnaker2.populations import Populations

STEPS = 300


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def _run(label: str, decoder: ndtc.Decoder, inputs: np.ndarray, pes: int | None = None) -> Trace:
    """Place the decoder with an empty cache, and run it."""
    with tempfile.TemporaryDirectory() as os.environ["NDTC_CACHE"]:
        started, cpu = time.monotonic(), _cpu_seconds()
        chip = open_chip(decoder, pes)
        placing = f"{time.monotonic() - started:.1f} s ({_cpu_seconds() - cpu:.1f} s of CPU)"
        trace = chip.run(inputs)
    del os.environ["NDTC_CACHE"]
    exact = trace.outputs.tobytes() == decoder.run(inputs, target="reference").tobytes()
    click.echo(
        f"{label}: {len(chip.pes)} PEs, critical path {trace.cycles.mean():,.0f} mean and "
        f"{trace.cycles.max():,} max cycles ({trace.cycles.max() / CHIP.clock_hz * 1e3:.3f} ms), "
        f"{trace.details['packets_sent_per_step']:,.0f} packets a step, bit-exact {exact}, "
        f"placed in {placing}"
    )
    return trace


def sscdl() -> None:
    inputs = exported("sscdl").checked_inputs(workload("sscdl").recording)[:2000]
    one, three = (_run("sscdl", exported("sscdl"), inputs, pes).cycles.mean() for pes in (1, 3))
    click.echo(f"sscdl: {one / three:.2f} times shorter on 3 PEs")


@torch.no_grad()
def egru() -> None:
    inputs, random = decoders.spike_counts(STEPS, 96, 0.16), np.random.default_rng(1)
    model = decoders.seeded(EGRUDecoder(96, None, 1024, 2), 0)
    for kernel in (model.cell.kernel, model.cell.recurrent_kernel):
        kernel *= torch.from_numpy(random.random(kernel.shape) < 0.1) * 10**0.5
    decoders.set_firing(model, inputs, 0.1)
    model.bin_s = 0.001
    firing = decoders.firing_share(model, inputs)
    _run(
        f"EGRU of 1,024 units, 90 % pruned, {firing:.1%} firing", ndtc.export(model, inputs, dt=0.001), inputs
    )


class _LifLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.synapses, self.membrane = nn.Linear(256, 192, bias=False), torch.zeros(1, 192)

    def forward(self, x: Tensor) -> Tensor:
        membrane = 0.9 * self.membrane + self.synapses(x)
        spikes = (membrane > 1).float()
        self.membrane = membrane * (1 - spikes)
        return spikes


def lif() -> None:
    inputs = (np.random.default_rng(0).random((STEPS, 256)) < 0.1).astype(np.uint8)
    decoder = ndtc.export(decoders.seeded(_LifLayer(), 0), inputs, tolerance=0.5)
    trace = _run(f"LIF 256 to 192, {decoder.provenance['precision']}", decoder, inputs)
    click.echo(f"LIF: {trace.cycles.sum() / (192 * int(inputs.sum())):.2f} cycles for each synapse reached")


def large() -> None:
    inputs = decoders.spike_counts(STEPS, 96, 0.16)
    model = decoders.seeded(decoders.perceptron([96, 1600, 1600, 1600, 1600, 1200, 2]), 0)
    _run("MLP of 9.8 M weights", ndtc.export(model, inputs, tolerance=0.9, optimize="size"), inputs[:20])


def events() -> None:
    """One PE sends 256 values to another, which adds them up."""
    b = Builder()
    counts = b.input(256, "int32")
    graph = b.graph(counts, b.apply("to_float", b.reduce("sum", b.apply("minimum", counts, 200))))
    populations = Populations(graph)
    sender, *rest = ({population: range(population.size)} for population in populations.all)
    images = build_parts(split(populations, [sender, dict(ChainMap(*rest))]))
    chip = EmulatedChip(chip_files(ndtc.Decoder(graph, graph, graph), images).__getitem__)
    busy = []
    for value in (0, 1):
        chip.run(np.full((1, 256), value, np.uint8))
        busy.append(chip.busy_total)
    send, receive = (busy[1] - busy[0]) / 256
    click.echo(f"An event: {send:.1f} cycles to send and {receive:.1f} to receive")


PARTS = {part.__name__: part for part in (sscdl, egru, lif, large, events)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    for part in parts or PARTS:
        PARTS[part]()


if __name__ == "__main__":
    main()
