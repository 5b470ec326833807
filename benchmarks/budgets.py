"""Cycles, flash and RAM of seeded decoders, which the tests hold to their recorded values.

python benchmarks/budgets.py    records them again
"""

import json
from pathlib import Path

import decoders
import numpy as np
from torch import nn

import ndtc
from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.models.checkpoints import load_decoder
from ndtc.models.closed_loop import demo_files
from ndtc.models.sscdl import SSCDL
from ndtc.support.files import write_file

RECORD = Path(__file__).with_suffix(".json")
CASES = {
    "demo": ("demo", "speed", "cortex-m4"),
    "demo on the M0": ("demo", "speed", "microbit"),
    "sscdl": ("sscdl", "speed", "cortex-m4"),
    "mlp for size": ("mlp", "size", "cortex-m4"),
    **{kind: (kind, "speed", "cortex-m4") for kind in decoders.KINDS},
}


def _model(kind: str) -> tuple[nn.Module, np.ndarray]:
    if kind == "demo":
        checkpoint, recording = demo_files()
        return load_decoder(checkpoint), recording.counts
    counts = decoders.spike_counts(600, 96, 0.5 if kind == "sscdl" else 0.15)
    if kind != "sscdl":
        return decoders.build(kind, counts, [45, 23]), counts
    model = decoders.seeded(SSCDL(), seed=0)
    model.preprocessing.calibrate(counts)
    return model, counts


def measure(case: str) -> dict[str, int]:
    kind, optimize, board = CASES[case]
    model, counts = _model(kind)
    runner = EmulatedRunner(ndtc.export(model, counts, optimize=optimize), board)
    return {
        "cycles in 500 steps": int(runner.run(counts[:500]).cycles.sum()),
        "worst case": runner.worst_case(),
        "flash": runner.image.flash,
        "ram": runner.image.ram,
    }


if __name__ == "__main__":
    write_file(RECORD, json.dumps({case: measure(case) for case in CASES}, indent=2) + "\n")
