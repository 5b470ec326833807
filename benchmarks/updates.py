"""What updatable decoders cost, and whether other weights fit their code. For docs/updates.md.

python benchmarks/updates.py [--sets 10] [WORKLOAD ...]
"""

import copy
import time
import warnings
from collections.abc import Iterator

import click
import decoders
import numpy as np
import torch
from cmsis_nn import CYCLES, WORKLOADS
from tables import row, table
from torch import nn
from workloads import data_file, workload

import ndtc
from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.models.checkpoints import load_decoder
from ndtc.recordings import load_recording

CELLS = ("gru", "lstm")
# Cycles are a real chip's. The updates go to one whose RAM takes any number of them.
CHIP, ROOMY = "stm32f405", "cortex-m4"
STEPS, CHECKED_STEPS = 1000, 100
NOISE, DEAD_SHARE = 0.2, 0.1


def _first_day(name: str) -> tuple[nn.Module, np.ndarray, np.ndarray]:
    """The model, its calibration counts, and those that it is measured on."""
    if name in CELLS:
        counts = decoders.spike_counts(3000, 96, 0.15)
        return decoders.build(name, counts, [45]), counts, counts
    given = workload(name)
    return given.model, given.calibration.counts, given.inputs


@torch.no_grad()
def _other_days(name: str, sets: int) -> Iterator[tuple[nn.Module, np.ndarray]]:
    """Seeded models are seeded anew, and trained ones perturbed. Every second day has dead channels."""
    first, counts, later = _first_day(name)
    for day in range(1, sets):
        random = np.random.default_rng(day)
        inputs = (later if day % 3 else counts) * (random.random(counts.shape[1]) >= DEAD_SHARE * (day % 2))
        if name == "egru-2" and day == 1:
            stem = "egru/track1_neuron2"
            yield (
                load_decoder(data_file(f"{stem}.pth")),
                load_recording(data_file(f"{stem}_trace.npz")).counts,
            )
        elif name in (*CELLS, "egru-64"):
            kind, units = ("egru", 64) if name == "egru-64" else (name, 45)
            yield decoders.build(kind, inputs, [units], seed=day), inputs
        else:
            model = copy.deepcopy(first)
            for weights in model.parameters():
                weights.mul_(torch.from_numpy(random.normal(1, NOISE, weights.shape)))
            if name == "sscdl":
                model.preprocessing.calibrate(inputs)
            yield model, inputs


def _row(name: str, sets: int) -> list[object]:
    model, counts, measured = _first_day(name)
    fixed, first = (ndtc.export(model, counts, updatable=updatable) for updatable in (False, True))
    rows, runner = first.checked_inputs(measured[:STEPS]), EmulatedRunner(first, ROOMY)
    chip = EmulatedRunner(first, CHIP)
    cycles, own = EmulatedRunner(fixed, CHIP).run(rows).cycles.mean(), chip.run(rows).cycles.mean()
    fitting, seconds = 1, []
    for day, (other, inputs) in enumerate(_other_days(name, sets), 1):
        started = time.process_time()
        try:
            new = ndtc.export(other, inputs, like=first)
        except ndtc.NdtcError as error:
            click.echo(f"{name}, set {day}: {error}", err=True)
            continue
        seconds.append(time.process_time() - started)
        runner.update(new, keep_state=False)
        expected = new.run(rows[:CHECKED_STEPS], "reference")
        assert runner.run(rows[:CHECKED_STEPS]).outputs.tobytes() == expected.tobytes()
        fitting += 1
    # Export has compared the code of each. Building it takes long, so the last stands for all.
    assert fitting == 1 or EmulatedRunner(new, ROOMY).worst_case() == runner.worst_case()
    return [
        f"`{name}`",
        round(cycles),
        round(own),
        f"{own / cycles - 1:+.1%}",
        f"{CYCLES[CHIP][name] / own:.1f}×" if name in WORKLOADS else "",
        len(chip.library.block),
        chip.image.spare_blocks,
        f"{fitting} of {sets}",
        f"{np.median(seconds):.1f}" if seconds else "",
    ]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*WORKLOADS, *CELLS]))
@click.option("--sets", default=10, help="How many sets of weights, counting the first.")
def main(names: tuple[str, ...], sets: int) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    heads = [
        "Workload",
        "Fixed",
        "Updatable",
        "More",
        "Against CMSIS-NN",
        "Block",
        "Spare blocks",
        "Sets that fit",
    ]
    click.echo(table([*heads, "`--like` (s)"], []))
    for name in names or (*WORKLOADS, *CELLS):
        click.echo(row(_row(name, sets)))


if __name__ == "__main__":
    main()
