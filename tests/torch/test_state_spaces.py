"""State-space models: complex recurrences, and the parallel forms that they are trained in."""

import numpy as np
import pytest
import snntorch
import torch
from torch import nn
from torch_checks import CALIB, CHANNELS, UNSEEN, Model, capture, stepped, whole

from ndtc import NdtcError
from ndtc.graph import Interpreter


class Lru(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.nu, self.theta = form, nn.Parameter(-1 - torch.rand(5)), nn.Parameter(-torch.rand(5))
        self.b_re, self.b_im = nn.Parameter(torch.randn(5, CHANNELS)), nn.Parameter(torch.randn(5, CHANNELS))
        self.c = nn.Parameter(torch.randn(2, 5, dtype=torch.cfloat))
        self.h = torch.zeros(1, 5, dtype=torch.cfloat)

    def advanced(self, x, h):
        pole = torch.exp(-torch.exp(self.nu) + 1j * torch.exp(self.theta))
        b = (self.b_re + 1j * self.b_im) * torch.sqrt(1 - pole.abs() ** 2)[:, None]
        return pole * h + x.tanh().to(torch.cfloat) @ b.T

    def forward(self, x, h=None):
        if self.form == "attribute":
            self.h = self.advanced(x, self.h)
            return (self.h @ self.c.T).real
        if self.form == "argument":
            h = self.advanced(x, self.h if h is None else h)
            return (h @ self.c.conj().T).imag + h.abs()[:, :2], h
        states = [self.h]
        for row in x.unbind(1):
            states.append(self.advanced(row, states[-1]))
        return torch.einsum("btn,on->bto", torch.stack(states[1:], 1), self.c).real


def agrees(module, wanted, **options):
    got = Interpreter(capture(module, CALIB, **options)).run(UNSEEN)
    np.testing.assert_allclose(got, wanted, atol=1e-4 * abs(wanted).max())


@pytest.mark.parametrize("form", ["attribute", "argument", "sequence"])
@torch.no_grad()
def test_a_complex_diagonal_recurrence_is_pairs_of_reals(form):
    torch.manual_seed(0)
    module, h, outputs = Lru(form), None, []
    if form == "argument":
        for row in torch.tensor(UNSEEN):
            y, h = module(row[None], h)
            outputs.append(y[0].numpy())
    agrees(
        module, np.array(outputs) if outputs else stepped(module) if form == "attribute" else whole(module)
    )


def test_a_decaying_kernel_over_the_whole_past_becomes_its_recurrence():
    leaky = snntorch.StateLeaky(beta=torch.linspace(0.7, 0.99, CHANNELS), channels=CHANNELS)
    module = Model(lambda self, x: self.leaky(x)[1], leaky=leaky)
    agrees(module, whole(module, lambda x: x[:, None], lambda y: y[:, 0]))


def test_snntorchs_parallel_leaky_neuron_streams():
    torch.manual_seed(0)
    module = snntorch.LeakyParallel(CHANNELS, 8, beta=torch.linspace(0.5, 0.9, 8))
    agrees(module, whole(module, lambda x: x[:, None], lambda y: y[:, 0]), time_axis=0)


def fft_convolution(self, x):
    length = x.shape[1]
    kernel = torch.fft.rfft(0.9 ** torch.arange(length), 2 * length)[:, None]
    return torch.fft.irfft(torch.fft.rfft(self.fc(x), 2 * length, dim=1) * kernel, dim=1)[:, :length]


def doubling_scan(self, x):
    h, reach = self.fc(x), 1
    while reach < x.shape[1]:
        h, reach = h + 0.999**reach * nn.functional.pad(h, (0, 0, reach, 0))[:, :-reach], 2 * reach
    return h


@pytest.mark.parametrize("function", [fft_convolution, doubling_scan])
def test_a_parallel_form_is_told_to_be_recurrent(function):
    with pytest.raises(NdtcError, match="recurrent form"):
        capture(Model(function, fc=nn.Linear(CHANNELS, 2)), CALIB, time_axis=1)


@pytest.mark.parametrize("observes", [False, True])
def test_fake_quantization_is_sent_through_onnx(observes):
    layer = torch.ao.quantization.FakeQuantize()
    layer.enable_observer(observes)
    with pytest.raises(NdtcError, match="write the model as ONNX"):
        capture(nn.Sequential(nn.Linear(CHANNELS, 2), layer), CALIB)
