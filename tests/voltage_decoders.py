"""Decoders exported with `--from-voltage`, each with the files that it came from."""

import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from click.testing import CliRunner
from torch import nn

import ndtc
from ndtc.cli import cli

# The rate, the channels, and the options of `ndtc features`.
KINDS = {
    "counts": (30_000, 12, "--bin 0.004"),
    "uneven": (19_531, 7, "--bin 0.003 --power --band 300:5000 --order 3 --reference average"),
}
_folder = tempfile.TemporaryDirectory()


def voltage(rate, channels, seconds=0.3):
    """Spikes come at a rate that follows the velocity."""
    rng = np.random.default_rng(0)
    vel = np.sin(np.arange(int(seconds * rate))[:, None] / rate * [40.0, 63.0])
    spikes = rng.random((len(vel), channels)) < (120 + 50 * vel @ rng.uniform(-1, 1, (2, channels))) / rate
    return {
        "samples": (rng.normal(900, 5, spikes.shape) - 90 * spikes).astype(np.int16),
        "rate_hz": rate,
        "vel": vel,
    }


@cache
def voltage_case(kind):
    rate, channels, options = KINDS[kind]
    raw, day, arrays = (
        Path(_folder.name, f"{kind}.npz"),
        Path(_folder.name, f"{kind}-day.npz"),
        voltage(rate, channels),
    )
    np.savez(raw, channels=[f"e{at}" for at in range(channels)], **arrays)
    result = CliRunner().invoke(cli, ["features", str(raw), "-o", str(day), *options.split()])
    assert result.exit_code == 0, result.output
    features = np.load(day)["counts"]
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(features.shape[1], 24), nn.ReLU(), nn.Linear(24, 2))
    decoder = ndtc.export(model, day, from_voltage=True)
    expected = ndtc.export(model, day).run(features, "reference")
    return SimpleNamespace(
        decoder=decoder, model=model, raw=raw, day=day, inputs=arrays["samples"], expected=expected
    )
