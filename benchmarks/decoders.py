"""Seeded decoders of each kind, and inputs for them. Weights come from NumPy, whose streams are stable."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ndtc.models.egru import EGRUDecoder

KINDS = ("mlp", "gru", "lstm", "egru", "lif")
FIRING_SHARE = 0.175


class Recurrent(nn.Module):
    def __init__(self, cell: nn.GRUCell | nn.LSTMCell, outputs: int) -> None:
        super().__init__()
        self.cell, self.head = cell, nn.Linear(cell.hidden_size, outputs)
        self.reset()

    def reset(self) -> None:
        self.h, self.c = torch.zeros(1, self.cell.hidden_size), torch.zeros(1, self.cell.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.cell, nn.LSTMCell):
            self.h, self.c = self.cell(x, (self.h, self.c))
        else:
            self.h = self.cell(x, self.h)
        return self.head(self.h)


class Spiking(nn.Module):
    """A layer of LIF neurons that reset to zero, read out by leaky integrators."""

    def __init__(self, inputs: int, units: int, outputs: int) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(inputs, units), nn.Linear(units, outputs)
        self.thr = nn.Parameter(torch.ones(units))
        self.reset()

    def reset(self) -> None:
        self.membrane, self.y = torch.zeros(1, len(self.thr)), torch.zeros(1, len(self.thr))
        self.readout = torch.zeros(1, self.head.out_features)

    def forward(self, x: Tensor) -> Tensor:
        membrane = 0.9 * self.membrane + self.hidden(x)
        spikes = (membrane > self.thr).float()
        self.membrane, self.y = membrane * (1 - spikes), spikes
        self.readout = 0.9 * self.readout + self.head(spikes)
        return self.readout


def perceptron(sizes: Sequence[int]) -> nn.Sequential:
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def spike_counts(steps: int, channels: int, density: float, seed: int = 0) -> np.ndarray:
    """Poisson counts, of which the share `density` is not zero."""
    counts = np.random.default_rng(seed).poisson(-np.log1p(-min(density, 0.99)), (steps, channels))
    return np.maximum(counts, density >= 1).astype(np.uint8)


@torch.no_grad()
def seeded(model: nn.Module, seed: int) -> nn.Module:
    random = np.random.default_rng(seed)
    for name, parameter in model.named_parameters():
        # The EGRU's kernels have their inputs first.
        fan_in = len(parameter) if "kernel" in name else parameter[0].numel()
        reach = (3 / fan_in) ** 0.5 if parameter.ndim > 1 else 0.1
        parameter.copy_(torch.from_numpy(random.uniform(-reach, reach, parameter.shape)))
    return model.eval()


@torch.no_grad()
def firing_share(model: nn.Module, inputs: np.ndarray) -> float:
    model.reset()
    shares = []
    for row in torch.from_numpy(inputs).float().split(1):
        model(row)
        shares.append((model.y != 0).float().mean().item())
    model.reset()
    return float(np.mean(shares))


@torch.no_grad()
def set_firing(model: nn.Module, inputs: np.ndarray, share: float = FIRING_SHARE) -> nn.Module:
    """Bisect the threshold, which all units share, until about `share` of them fire."""
    threshold = model.cell.thr if isinstance(model, EGRUDecoder) else model.thr
    low, high = 0.0, 1.0 if isinstance(model, EGRUDecoder) else 4.0
    for _ in range(8):
        threshold.fill_(middle := (low + high) / 2)
        low, high = (middle, high) if firing_share(model, inputs[:200]) > share else (low, middle)
    return model


def build(kind: str, inputs: np.ndarray, widths: Sequence[int], outputs: int = 2, seed: int = 0) -> nn.Module:
    """Only a perceptron uses more than the first of `widths`."""
    channels, units = inputs.shape[1], widths[0]
    match kind:
        case "mlp":
            return seeded(perceptron([channels, *widths, outputs]), seed)
        case "gru" | "lstm":
            cell = (nn.GRUCell if kind == "gru" else nn.LSTMCell)(channels, units)
            return seeded(Recurrent(cell, outputs), seed)
        case "egru":
            return set_firing(seeded(EGRUDecoder(channels, None, units, outputs), seed), inputs)
    return set_firing(seeded(Spiking(channels, units, outputs), seed), inputs)
