"""Strided, windowed, state-space and side-input models, with seeded weights, on Poisson counts."""

from collections.abc import Iterator

import numpy as np
import torch
from classical import against_peers
from torch import Tensor, nn
from torch.nn import functional

import ndtc

CHANNELS, UNITS = 96, 48


class Speech(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.days = nn.Parameter(torch.eye(CHANNELS) + 0.02 * torch.randn(3, CHANNELS, CHANNELS))
        self.gru, self.out = nn.GRU(14 * CHANNELS, UNITS, 2, batch_first=True), nn.Linear(UNITS, 41)

    def forward(self, x: Tensor, day: int) -> Tensor:
        return self.out(self.gru(functional.softsign(x @ self.days[day]).unfold(1, 14, 4).flatten(2))[0])


class Tcn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv1d(32 if k else CHANNELS, 32, 3, dilation=2**k) for k in range(4))
        self.out = nn.Linear(32, 8)

    def forward(self, x: Tensor) -> Tensor:
        for k, layer in enumerate(self.layers):
            x = layer(functional.pad(x, (2 << k, 0))).relu()
        return self.out(x[..., -1])


class Lru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.poles = torch.polar(0.7 + 0.25 * torch.rand(UNITS), torch.rand(UNITS))
        self.b = nn.Parameter(0.1 * torch.randn(CHANNELS, UNITS, dtype=torch.cfloat))
        self.c = nn.Parameter(0.1 * torch.randn(UNITS, 2, dtype=torch.cfloat))
        self.h = torch.zeros(1, UNITS, dtype=torch.cfloat)

    def forward(self, x: Tensor) -> Tensor:
        self.h = self.poles * self.h + x.to(torch.cfloat) @ self.b
        return (self.h @ self.c).real


class Refit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell, self.out = nn.GRUCell(CHANNELS + 2, UNITS), nn.Linear(UNITS, 2)

    def forward(self, x: Tensor, cursor: Tensor, h: Tensor | None = None) -> tuple[Tensor, Tensor]:
        h = self.cell(torch.cat([x, cursor], 1), h)
        return self.out(h), h


def _exported() -> Iterator[tuple[str, ndtc.Decoder, np.ndarray]]:
    random = np.random.default_rng(0)
    day = {"counts": random.poisson(0.3, (1000, CHANNELS)), "cursor": random.normal(size=(1000, 2))}
    for name, make, options in (
        ("Speech GRU, stride 4", Speech, {"arguments": {"day": 1}}),
        ("Causal TCN on 64 bins", Tcn, {"window": 64}),
        ("LRU, 48 complex states", Lru, {}),
        ("GRU with the cursor as a side input", Refit, {"side": ["cursor"]}),
    ):
        torch.manual_seed(0)
        decoder = ndtc.export(make(), day, **options)
        yield name, decoder, decoder.checked_inputs(day)


def summary() -> str:
    return against_peers(_exported())


if __name__ == "__main__":
    print(summary())
