"""Seeded spiking nets on data that export never saw. `python tests/spiking_nets.py 0 50` tries many."""

import sys
from itertools import pairwise

import numpy as np
import snntorch as snn
import torch
from scipy.signal import lfilter
from torch import nn

import ndtc
from ndtc.models.egru import EGRUDecoder
from ndtc.quantize.agreement import agreement

KINDS = ("Leaky", "Synaptic", "RLeaky", "LIF", "ALIF", "EGRU")
CALIBRATION_BINS, FRESH_BINS, LEAST_AGREEMENT = 3_000, 20_000, 0.995


class Adaptive(nn.Module):
    """Hand-written neurons that reset to zero. Each spike raises the threshold by `adaptation`."""

    def __init__(self, decay, adaptation):
        super().__init__()
        self.decay, self.adaptation = decay, adaptation
        self.reset()

    def reset(self):
        self.membrane = self.trace = torch.zeros(1, 1)

    def forward(self, x):
        membrane = self.decay * self.membrane + x
        spikes = (membrane > 1 + self.adaptation * self.trace).float()
        self.membrane, self.trace = membrane * (1 - spikes), 0.97 * self.trace + spikes
        return spikes


class Integrator(nn.Module):
    def __init__(self, decay):
        super().__init__()
        self.decay = decay
        self.reset()

    def reset(self):
        self.membrane = torch.zeros(1, 1)

    def forward(self, x):
        self.membrane = self.decay * self.membrane + x
        return self.membrane


def _neurons(kind, size, pick):
    decay = pick([0.5, 0.8, 0.9, 0.95, 0.99])
    options = {"init_hidden": True, "reset_mechanism": pick(["subtract", "zero"])}
    if kind == "Leaky":
        return snn.Leaky(decay, **options)
    if kind == "Synaptic":
        return snn.Synaptic(pick([0.5, 0.8]), decay, **options)
    if kind == "RLeaky":
        return snn.RLeaky(decay, linear_features=size, **options)
    return Adaptive(decay, 0.2 * (kind == "ALIF"))


def _recording(random, channels, rate, counts):
    """Channels that are tuned to three slow signals."""
    bins = CALIBRATION_BINS + FRESH_BINS
    signals = lfilter([0.3], [1, -0.95], random.normal(size=(bins, 3)), axis=0)
    tuning = signals @ random.normal(0, random.choice([0, 0.3]), (3, channels))
    if counts:
        return random.poisson(rate * np.exp(tuning))
    return np.float32(rate**0.5 * (tuning + random.normal(size=tuning.shape)))


@torch.no_grad()
def spiking_net(seed):
    """Its description, a step module, and a recording of which the first bins are for calibration."""
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def pick(options):
        return options[random.integers(len(options))]

    kind, rate, counts = KINDS[seed % len(KINDS)], pick([0.05, 0.3, 1.5]), pick([True, True, False])
    sizes = [pick([16, 48, 96]), *(pick([12, 32, 64, 128]) for _ in range(pick([1, 1, 2, 3])))]
    inputs = _recording(random, sizes[0], rate, counts)
    if kind == "EGRU":
        sizes, output = sizes[:2], "linear"
        module = EGRUDecoder(sizes[0], None, sizes[1], 2)
        module.cell.thr.uniform_(0, pick([0.1, 0.4]))
    else:
        layers, output = [], pick(["membrane", "membrane", "linear", "spikes"])
        for before, size in pairwise(sizes):
            dense = nn.Linear(before, size)
            dense.weight *= pick([1, 2, 4]) * (1 if layers else rate**-0.5 / 2)
            layers += [dense, _neurons(kind, size, pick)]
        if output != "spikes":
            layers.append(nn.Linear(sizes[-1], 2))
        module = nn.Sequential(*layers, *([Integrator(0.9)] if output == "membrane" else []))
    name = f"{kind} {'-'.join(map(str, sizes))}, {'counts' if counts else 'features'} at {rate}, {output}"
    return name, module.eval(), inputs


def agreements(seed):
    """The net's description, the agreement that export reports, and the agreement on fresh bins."""
    name, module, inputs = spiking_net(seed)
    decoder = ndtc.export(module, inputs[:CALIBRATION_BINS])
    reported = decoder.provenance["agreement"]
    expected, actual = (decoder.run(inputs[CALIBRATION_BINS:], target) for target in ("float", "host"))
    return name, reported["value"], agreement(expected, actual, reported["measure"] != "R²").value


if __name__ == "__main__":
    least = 1.0
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        description, claimed, fresh = agreements(number)
        print(f"seed {number}: reported {claimed:.5f}, fresh {fresh:.5f}  {description}", flush=True)
        least = min(least, fresh)
    sys.exit(least < LEAST_AGREEMENT)
