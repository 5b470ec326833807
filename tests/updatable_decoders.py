"""Small architectures, each with the weights of several days."""

from functools import cache

import numpy as np
import torch
from torch import nn

import ndtc
from ndtc.models.egru import EGRUDecoder

CHANNELS = 21


class ZScoredGRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(CHANNELS, 6), nn.Linear(6, 2)
        self.register_buffer("mean", torch.zeros(CHANNELS))
        self.register_buffer("spread", torch.ones(CHANNELS))

    def forward(self, x, h=None):
        h = self.cell((x - self.mean) / self.spread, h)
        return self.head(h), h


class Window(nn.Module):
    """A perceptron on the sum of the last bins, with a leaky output."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(CHANNELS, 9), nn.ReLU(), nn.Linear(9, 2))
        self.decay = nn.Parameter(torch.full((2,), 0.5))
        self.register_buffer("bins", torch.zeros(6, CHANNELS))
        self.register_buffer("level", torch.zeros(1, 2))

    def forward(self, x):
        self.bins = torch.cat([self.bins[1:], x])
        self.level = self.decay * self.level + self.layers(self.bins.sum(0, keepdim=True))
        return self.level


def counts_of(day, steps=300):
    """From the second day on, some channels are dead."""
    random = np.random.default_rng(day)
    rates = random.uniform(0.05, 0.4 + day / 4, CHANNELS) * (random.random(CHANNELS) > 0.15 * bool(day))
    return random.poisson(rates, (steps, CHANNELS)).astype(np.uint8)


@torch.no_grad()
def model_of(kind, day):
    """The first day's has zeros, ones and repeats, which a fixed decoder would build into its code."""
    torch.manual_seed(day)
    model = {"gru": ZScoredGRU, "window": Window, "egru": lambda: EGRUDecoder(CHANNELS, None, 3)}[
        kind
    ]().eval()
    if kind == "egru" and not day:
        model.cell.thr.fill_(0.1)
    if kind == "gru" and day:
        counts = torch.from_numpy(counts_of(day)).float()
        model.mean.copy_(counts.mean(0))
        model.spread.copy_(counts.std(0) + 1e-6)
    if kind == "window":
        model.layers[0].weight[day::3] = 0
        model.decay.add_(0.2 * bool(day) * torch.rand(2))
    return model


@cache
def decoder_of(kind, day):
    options = {"like": decoder_of(kind, 0)} if day else {"updatable": True, "tolerance": 0.99}
    return ndtc.export(model_of(kind, day), counts_of(day), **options)


def stepped(stream, counts):
    return np.array([stream.step(row) for row in counts])
