"""Strides, delays and sliding windows: the model's own outputs, at the cost of the work that is due."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import ndtc
from ndtc.metrics import r2

COUNTS = np.random.default_rng(0).poisson(0.8, (200, 8)).astype(np.uint8)
X = torch.tensor(COUNTS).float()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Speech(nn.Module):
    def __init__(self, patch=14, stride=4, units=40):
        super().__init__()
        self.days = nn.Parameter(torch.eye(8) + 0.2 * torch.randn(3, 8, 8))
        self.unfold = nn.Unfold((patch, 1), stride=stride)
        self.start = nn.Parameter(0.1 * torch.randn(2, 1, units))
        self.gru, self.out = nn.GRU(8 * patch, units, 2, batch_first=True), nn.Linear(units, 5)

    def forward(self, x, day):
        x = functional.softsign(torch.einsum("btd,bdk->btk", x, self.days.index_select(0, day.view(1))))
        patches = self.unfold(x.permute(0, 2, 1)[..., None]).permute(0, 2, 1)
        return self.out(self.gru(patches, self.start)[0])


class Guarded(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.cell, self.out, self.first = nn.GRUCell(8 * 6, 48), nn.Linear(48, 2), first
        self.bins, self.h, self.y, self.t = torch.zeros(6, 8), torch.full((48,), 0.2), torch.zeros(2), 0

    def forward(self, x):
        self.bins, self.t = torch.cat([self.bins[1:], x.view(1, 8)]), self.t + 1
        if self.t >= self.first and self.t % 3 == 2:
            self.h = self.cell(self.bins.flatten(), self.h)
            self.y = self.out(self.h)
        return self.y


class Tcn(nn.Module):
    def __init__(self, last_only):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv1d(16 if k else 8, 16, 3, dilation=2**k) for k in range(3))
        self.out, self.last_only = nn.Linear(16, 3), last_only

    def forward(self, x):
        for layer in self.layers:
            x = layer(functional.pad(x, (2 * layer.dilation[0], 0))).relu()
        return self.out(x[..., -1] if self.last_only else x.transpose(1, 2))


def held(answers, first, stride):
    return np.concatenate([np.zeros((first, answers.shape[1])), answers.repeat(stride, axis=0)])[: len(X)]


def firmware(decoder, wanted):
    """The cycles of each step, once the firmware is shown to give these outputs, and the reference's bits."""
    np.testing.assert_allclose(decoder.run(COUNTS, target="float"), wanted, atol=2e-5)
    reference = decoder.run(COUNTS, target="reference")
    assert r2(wanted, reference) > 0.998
    assert np.array_equal(decoder.run(COUNTS, target="host"), reference)
    return decoder.profile(COUNTS[:96], target="cortex-m4").step_cycles[48:]


def test_a_speech_decoder_needs_only_its_day_and_pays_for_one_step_in_four():
    model = Speech()
    decoder = ndtc.export(model, COUNTS, arguments={"day": 1})
    cycles = firmware(decoder, held(model(X[None], torch.tensor(1))[0].numpy(), 13, 4))
    assert "new in bin 14 and then every 4 bins" in decoder.provenance["call"]
    assert cycles.mean() < 1.15 * cycles.max() / 4
    full_step = sum(each.numel() for each in [*model.gru.parameters(), model.out.weight] if each.ndim == 2)
    dense = decoder.profile(COUNTS, target="reference")["operations"]["dense"]
    assert dense == pytest.approx(8 * 8 + full_step / 4, rel=0.07)


def test_each_stride_of_a_stack_runs_at_its_own_rate():
    model = nn.Sequential(
        nn.Conv1d(8, 32, 5, stride=2), nn.Tanh(), nn.Conv1d(32, 32, 3), nn.ReLU(), nn.MaxPool1d(3),
        nn.Conv1d(32, 40, 4),
    )  # fmt: skip
    cycles = firmware(ndtc.export(model, COUNTS), held(model(X.T).T.numpy(), 30, 6))
    idle, some, busy = (np.sort(cycles[:6])[place] for place in (2, 4, 5))
    assert idle < 0.15 * some and some < 0.7 * busy


@pytest.mark.parametrize("first", [0, 14])
def test_work_behind_a_counter_costs_little_in_the_other_bins(first):
    model = Guarded(first)
    decoder = ndtc.export(model, COUNTS)
    cycles = firmware(decoder, torch.stack([model(x) for x in X]).numpy())
    assert np.median(cycles) < 0.1 * cycles.max()


def test_a_centred_filter_streams_late_if_the_user_asks():
    model = nn.Sequential(nn.Conv1d(8, 8, 21, padding="same", groups=8), nn.Tanh(), nn.Conv1d(8, 2, 1))
    with pytest.raises(ndtc.NdtcError, match="looks 10 bins into the future; give --delay 10"):
        ndtc.export(model, COUNTS)
    wanted = model(X.T).T.numpy()
    firmware(ndtc.export(model, COUNTS, delay=10, expect=wanted), held(wanted, 10, 1))


def test_a_causal_net_on_a_window_costs_what_its_streaming_form_does():
    windowed, streaming = Tcn(last_only=True), Tcn(last_only=False)
    streaming.load_state_dict(windowed.state_dict())
    wanted = windowed(functional.pad(X.T, (31, 0)).unfold(1, 32, 1).transpose(0, 1)).numpy()
    cycles = firmware(ndtc.export(windowed, COUNTS, window=32), wanted)
    assert (
        cycles.mean() < 1.1 * firmware(ndtc.export(streaming, COUNTS), streaming(X.T[None])[0].numpy()).mean()
    )


@pytest.mark.parametrize("padding", [0, 1])
def test_a_window_classifier_can_answer_every_fourth_bin(padding):
    convolution = nn.Conv1d(8, 12, 3, padding=padding)
    model = nn.Sequential(convolution, nn.ELU(), nn.AvgPool1d(4), nn.Flatten(), nn.Linear(12 * 7, 24))
    wanted = model(functional.pad(X.T, (29, 0)).unfold(1, 30, 1).transpose(0, 1)).numpy()
    cycles = firmware(ndtc.export(model, COUNTS, window=30, every=4), held(wanted[3::4], 3, 4))
    assert np.median(cycles) < 0.5 * cycles.max()
