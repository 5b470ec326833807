"""A lab's decoder, with nothing in it for ndtc's sake."""

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self, channels=32, units=16):
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.cell = nn.GRUCell(channels, units)
        self.velocity = nn.Linear(units, 2)

    def forward(self, counts, h=None):
        h = self.cell(counts - self.mean, h)
        return self.velocity(h), h
