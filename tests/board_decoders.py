"""Exported decoders for the board tests, each with its input and what the reference answers."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from neurobench_models import trained
from torch import nn
from voltage_decoders import voltage_case

import ndtc
from ndtc.models.checkpoints import load_decoder
from ndtc.models.closed_loop import demo_files
from ndtc.models.sscdl import SSCDL

STEPS = 1000


class Leaky(nn.Module):
    """With no bias, its state decays through the subnormal floats, and so do its first outputs."""

    def __init__(self):
        super().__init__()
        self.drive, self.head = nn.Linear(13, 36, bias=False), nn.Linear(36, 5)
        self.register_buffer("level", torch.zeros(1, 36))

    def forward(self, x):
        drive = self.drive(x)
        self.level = 0.3 * self.level + drive * torch.sigmoid(drive)
        return torch.cat([self.level[:, :8] / 3, self.head(torch.relu(self.level - 0.5))], dim=1)


class OddSizes(nn.Module):
    """Its narrow arrays are no whole number of words, and one layer reads from the middle of a word."""

    def __init__(self):
        super().__init__()
        self.now, self.past, self.part = nn.Linear(133, 31), nn.Linear(133, 31), nn.Linear(67, 31)
        self.hidden, self.head = nn.Linear(31, 45), nn.Linear(45, 7)
        self.register_buffer("window", torch.zeros(3, 133))

    def forward(self, x):
        drive = self.now(x) + self.past(self.window[:1]) + self.part(x[:, 3:70])
        self.window = torch.cat([self.window[1:], x])
        return self.head(torch.relu(self.hidden(torch.relu(drive - 0.3))))


class Maps(nn.Module):
    """Convolutions over a grid of odd size, and attention among their maps."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 6, 3, padding=1), nn.Conv2d(6, 4, (2, 3), stride=2, groups=2)

    def forward(self, x):
        maps = self.second(self.first(x.reshape(1, 1, 7, 9)).relu()).reshape(4, -1)
        return ((maps @ maps.T).softmax(dim=1) @ maps).reshape(1, -1)


def _case(model, calibration, **options):
    decoder = ndtc.export(model, calibration, **options)
    inputs = decoder.checked_inputs(calibration)[:STEPS]
    return SimpleNamespace(decoder=decoder, inputs=inputs, expected=decoder.run(inputs, target="reference"))


@cache
def case(name, data=None):
    """`egru-2` and `snn2` are other people's trained models, from `data`. The rest need no files."""
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    match name:
        case "egru-2":
            stem = data / "egru" / "track1_neuron1"
            return _case(load_decoder(f"{stem}.pth"), f"{stem}_trace.npz")
        case "snn2":
            return _case(trained("snn2", data), data / "neurobench" / "snn2_trace.npz")
        case "demo":
            checkpoint, recording = demo_files()
            return _case(load_decoder(checkpoint), recording)
        case "sscdl":
            counts = random.poisson(random.uniform(0, 2, 96), (STEPS, 96))
            model = SSCDL(bin_s=0.05).eval()
            model.preprocessing.calibrate(counts)
            return _case(model, counts)
        case "features":
            model = nn.Sequential(nn.Linear(7, 9), nn.Tanh(), nn.Linear(9, 3))
            return _case(model, random.standard_normal((STEPS, 7)).astype(np.float32))
        case "floats":
            features = random.standard_normal((STEPS, 13)).astype(np.float32)
            return _case(Leaky(), features, tolerance=1 - 1e-11)
        case "voltage":
            return voltage_case("uneven")
        case "maps":
            return _case(Maps(), random.poisson(1.0, (STEPS, 63)))
        case "odd sizes":
            return _case(OddSizes(), random.poisson(0.15, (STEPS, 133)))


def extreme_inputs(example, steps=100):
    ordinary, rng = example.inputs[:steps], np.random.default_rng(0)
    if ordinary.dtype == np.int16:
        return np.concatenate(
            [example.inputs[:900], rng.choice(np.int16([-32768, 32767]), (300, ordinary.shape[1]))]
        )
    limits = [0, 1, 255] if ordinary.dtype == np.uint8 else [1e-39, 0, -3e38, 3e38, 1e-45, -1e10, 1, -0.0]
    held = [np.full_like(ordinary, limit) for limit in limits]
    mixed = rng.choice(limits, ordinary.shape).astype(ordinary.dtype)
    return np.concatenate([*held[:2], ordinary, *held[2:], mixed, ordinary])


def same_bits(a, b):
    return a.shape == b.shape and a.tobytes() == b.tobytes()
