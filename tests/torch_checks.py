"""Making small modules in a line, and comparing a captured graph with plain PyTorch."""

import copy

import numpy as np
import torch
from torch import nn

from ndtc.frontends.convention import Options
from ndtc.frontends.pytorch import read_module
from ndtc.graph import Interpreter
from ndtc.graph.spec import check

CHANNELS = 6


def counts(steps, seed, channels=CHANNELS):
    return np.random.default_rng(seed).poisson(0.8, (steps, channels)).astype(np.float32)


CALIB, UNSEEN = counts(200, 0), counts(150, 1)


def capture(module, calib, **options):
    return read_module(module, Options(**options), {}, calib).graph


class Model(nn.Module):
    """A module with these attributes, whose forward() is `function(self, x)`."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def stepped(module, inputs=UNSEEN, shape=(1, -1)):
    module = copy.deepcopy(module).eval()
    with torch.no_grad():
        return np.stack([module(torch.tensor(row).reshape(shape)).numpy().flatten() for row in inputs])


def whole(module, arrange=lambda x: x[None], restore=lambda y: y[0], inputs=UNSEEN):
    with torch.no_grad():
        return restore(copy.deepcopy(module).eval()(arrange(torch.tensor(inputs)))).numpy()


def assert_captured(module, expected, inputs=UNSEEN, calib=CALIB, **options):
    """The graph, after checking it against the last rows of outputs that the test worked out itself."""
    graph = capture(module, calib, **options)
    check(graph)
    outputs = Interpreter(graph).run(inputs.reshape(len(inputs), -1))
    assert np.ptp(expected, axis=0).any(), "a constant output would prove nothing"
    np.testing.assert_allclose(outputs[-len(expected) :], expected, rtol=1e-4, atol=2e-5)
    return graph


def count(graph, op):
    return sum(node.op == op for node in graph.nodes)
