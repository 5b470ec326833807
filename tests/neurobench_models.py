"""NeuroBench's primate-reaching baselines as stateful step modules, to load its checkpoints into."""

import snntorch as snn
import torch
from torch import nn

CHECKPOINTS = {"snn2": "snn2_indy_20160622_01.pt", "ann2d": "ann2d_indy_20160622_01.pth"}


class SNN2(nn.Module):
    """Two layers of leaky neurons. The second never resets, and its membrane is the output."""

    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(96, 50, bias=False)
        self.lif1 = snn.Leaky(beta=0.96, reset_mechanism="zero")
        self.fc_out = nn.Linear(50, 2, bias=False)
        self.lif_out = snn.Leaky(beta=0.96, reset_mechanism="none")
        self.hidden = self.readout = None

    def forward(self, counts):
        spikes, self.hidden = self.lif1(self.fc1(counts), self.hidden)
        _, self.readout = self.lif_out(self.fc_out(spikes), self.readout)
        return self.readout


class ANN2D(nn.Module):
    """A perceptron on the sum of the last 50 bins, silent until it has seen that many."""

    def __init__(self, bins=50):
        super().__init__()
        self.bins = bins
        self.fc1, self.fc2, self.fc3 = nn.Linear(96, 32), nn.Linear(32, 48), nn.Linear(48, 2)
        self.batchnorm1, self.batchnorm2 = nn.BatchNorm1d(32), nn.BatchNorm1d(48)
        self.activation = nn.ReLU()
        self.dropout = nn.Dropout(0.5)
        self.register_buffer("window", torch.zeros(0, 96), persistent=False)

    def forward(self, counts):
        self.window = torch.cat([self.window, counts])[-self.bins :]
        if len(self.window) < self.bins:
            return torch.zeros(1, 2)
        x = self.window.sum(dim=0, keepdim=True)
        x = self.batchnorm1(self.activation(self.dropout(self.fc1(x))))
        x = self.batchnorm2(self.activation(self.dropout(self.fc2(x))))
        return self.fc3(x)


def trained(name, data):
    """`snn2` or `ann2d` with its published weights, from the folder of test data."""
    from ndtc.frontends.pytorch.loading import load_weights

    module = {"snn2": SNN2, "ann2d": ANN2D}[name]()
    load_weights(module, data / "neurobench" / CHECKPOINTS[name])
    return module.eval()
