"""Modules over a time axis, and modules that take a window."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_checks import UNSEEN, Model, assert_captured, capture, count, counts, stepped, whole

from ndtc.support.errors import NdtcError

pytestmark = pytest.mark.usefixtures("short_checks")
CHANNELS_FIRST = {"arrange": lambda x: x.T[None], "restore": lambda y: y[0].T}
TIME_FIRST = {"arrange": lambda x: x[:, None], "restore": lambda y: y[:, 0]}


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    ("kind", "options", "products"),
    [
        (nn.GRU, {}, 3),
        (nn.GRU, {"num_layers": 2, "bias": False, "dropout": 0.5}, 5),
        (nn.LSTM, {"num_layers": 2}, 5),
        (nn.RNN, {"nonlinearity": "relu"}, 3),
    ],
)
def test_recurrent_layers_become_one_step(kind, options, products, batch_first):
    module = Model(
        lambda self, x: self.fc(self.rnn(x)[0]),
        rnn=kind(6, 8, batch_first=batch_first, **options),
        fc=nn.Linear(8, 2),
    )
    graph = assert_captured(module, whole(module, **({} if batch_first else TIME_FIRST)))
    assert (count(graph, "linear"), count(graph, "select")) == (products, 0)
    assert {node.size for node in graph.memories} == {8}


def test_a_bare_lstm_with_a_projection():
    lstm = nn.LSTM(6, 8, proj_size=3)
    assert_captured(lstm, whole(lstm, lambda x: x, lambda y: y[0]))


def looped(self, x):
    decay, drive = torch.sigmoid(self.decay), self.fc(x)
    v, outputs = torch.zeros(x.shape[0], 4), []
    for t in range(x.shape[1]):
        v = decay * v + drive[:, t]
        spikes = (v > 0.5).float()
        v = v - spikes
        outputs.append(spikes + 0.1 * v)
    return torch.stack(outputs, 1)


def filled_in(self, x):
    outputs, h = torch.zeros(x.shape[0], x.shape[1], 4), self.decay[None]
    for t in range(x.shape[1]):
        outputs[:, t] = h = self.cell(x[:, t], h)
    return outputs


def differenced(self, x):
    return self.fc(x - F.pad(x, (0, 0, 2, 0))[:, :-2])


def integrated(self, x):
    return self.fc(x).cumsum(1) / 100


@pytest.mark.parametrize("function", [looped, filled_in, differenced, integrated])
def test_loops_and_shifts_over_time(function):
    module = Model(function, fc=nn.Linear(6, 4), cell=nn.GRUCell(6, 4), decay=nn.Parameter(torch.randn(4)))
    graph = assert_captured(module, whole(module))
    assert count(graph, "select") == 0 and len(graph.nodes) < 40


def test_spikes_that_lag_their_input_are_counted_once():
    def lagging(self, x):
        drive, membrane, record = self.fc(x), torch.zeros(x.shape[0], 4), []
        for t in range(x.shape[1]):
            spikes = torch.zeros_like(membrane)
            spikes[membrane > 0.3] = 1.0
            membrane = (0.9 * membrane + drive[:, t] + self.back(spikes)) * (1 - spikes)
            record.append(spikes)
        return torch.stack(record, 1)

    module = Model(lagging, fc=nn.Linear(6, 4), back=nn.Linear(4, 4))
    graph = assert_captured(module, whole(module))
    assert (count(graph, "linear"), len(graph.activations), len(graph.memories)) == (2, 1, 1)


def test_packed_sequences():
    def packed(self, x):
        outputs, _ = self.gru(nn.utils.rnn.pack_padded_sequence(x, [x.shape[1]], True, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True)[0]

    module = Model(packed, gru=nn.GRU(6, 3, batch_first=True))
    assert_captured(module, whole(module))


def chomped(self, x):
    y = F.relu(self.first(x))[:, :, :-2]
    return self.second(y)[:, :, :-8] + y


CONVOLUTIONS = {
    "padded": lambda: nn.Sequential(nn.ConstantPad1d((4, 0), 0.0), nn.Conv1d(6, 3, 5), nn.BatchNorm1d(3)),
    "chomped": lambda: Model(
        chomped, first=nn.Conv1d(6, 4, 3, padding=2), second=nn.Conv1d(4, 4, 3, 1, 8, 4)
    ),
    "depthwise": lambda: nn.Sequential(nn.ConstantPad1d((2, 0), 1.0), nn.Conv1d(6, 12, 3, groups=6)),
    "replicated": lambda: nn.Sequential(nn.ReplicationPad1d((3, 0)), nn.Conv1d(6, 2, 4)),
    "unpadded": lambda: nn.Sequential(nn.Conv1d(6, 4, 9), nn.ReLU(), nn.Conv1d(4, 2, 9)),
    "far back": lambda: nn.Sequential(nn.ConstantPad1d((90, 0), 0.0), nn.Conv1d(6, 2, 2, dilation=90)),
    "pooled": lambda: nn.Sequential(nn.ConstantPad1d((4, 0), 0.0), nn.AvgPool1d(5, 1), nn.Conv1d(6, 2, 1)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_causal_convolutions(name):
    module = CONVOLUTIONS[name]()
    assert len(assert_captured(module, whole(module, **CHANNELS_FIRST)).nodes) < 40


def test_a_convolution_keeps_its_past_when_only_the_gru_returns_state():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.gru = nn.Conv1d(6, 4, 3), nn.GRU(4, 3, batch_first=True)

        def forward(self, x, h=None):
            return self.gru(self.conv(F.pad(x.transpose(1, 2), (2, 0))).transpose(1, 2), h)

    module = Both()
    assert_captured(module, whole(module, restore=lambda y: y[0][0]))


def test_a_loop_over_a_fixed_number_of_bins_streams():
    module = Model(
        lambda self, x: filled_in(self, x[:, torch.arange(self.bins)]),
        **{"bins": 20, "cell": nn.GRUCell(6, 4), "decay": nn.Parameter(torch.randn(4))},
    )
    assert_captured(module, whole(module, inputs=UNSEEN[:20]), UNSEEN[:20])


def test_time_axis_settles_a_square_layout():
    module = Model(lambda self, x: x.cumsum(2))
    assert_captured(module, whole(module, **CHANNELS_FIRST), time_axis=2)


def test_reductions_over_a_bin_are_not_taken_for_a_look_ahead():
    module = Model(lambda self, x: F.softmax(self.fc(F.normalize(x)), dim=1), fc=nn.Linear(6, 3))
    assert_captured(module, whole(module, lambda x: x, lambda y: y))


def on_windows(module, length, arrange=lambda x: x, inputs=UNSEEN):
    windows = torch.tensor(np.pad(inputs, ((length - 1, 0), (0, 0)))).unfold(0, length, 1).transpose(1, 2)
    with torch.no_grad():
        return module.eval()(arrange(windows)).numpy()


def test_a_window_that_the_layers_give_away():
    module = nn.Sequential(nn.Flatten(), nn.Linear(30, 2))
    assert_captured(module, on_windows(module, 5), lags="oldest-first")
    module = nn.Sequential(nn.Conv1d(6, 4, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(40, 2))
    assert_captured(module, on_windows(module, 10, lambda x: x.transpose(1, 2)))


def test_a_named_window():
    flat = nn.Linear(18, 2)
    assert_captured(flat, on_windows(flat, 3, lambda x: x.flatten(1)), window=3, lags="oldest-first")
    last = Model(
        lambda self, x: self.rnn(x)[0][:, -1], rnn=nn.GRU(6, 3, batch_first=True, bidirectional=True)
    )
    assert_captured(last, on_windows(last, 4), window=4)
    every = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)
    inputs = counts(30, 4)
    assert_captured(every, on_windows(every, 3, inputs=inputs)[:, -1], inputs, window=3)


def normalising(mean, body):
    return Model(lambda m, x: m.body(torch.sqrt(x) - m.mean), mean=mean, body=body)


@pytest.mark.parametrize("kernel", [1, 3])
def test_a_mean_for_each_channel_is_not_broadcast_into_time(kernel):
    body = nn.Sequential(nn.ConstantPad1d((kernel - 1, 0), 0.0), nn.Conv1d(6, 2, kernel))
    module = normalising(torch.rand(1, 6, 1), body)
    assert assert_captured(module, whole(module, **CHANNELS_FIRST)).output.size == 2


@pytest.mark.parametrize(("bins", "channels", "hint"), [(50, 5, "5$"), (6, 50, "time by channels")])
def test_other_channels_are_not_broadcast_against_the_mean(bins, channels, hint):
    module = normalising(torch.rand(6), nn.GRU(6, 3, batch_first=True))
    with pytest.raises(NdtcError, match=f"takes 6 channels.*{hint}"):
        capture(module, counts(bins, 0, channels))


def test_a_bank_of_gains_may_cross_the_input():
    module = Model(
        lambda m, x: m.out(torch.tanh(x * m.gains).reshape(1, -1)),
        gains=torch.rand(3, 1),
        out=nn.Linear(18, 2),
    )
    assert_captured(module, stepped(module))


def test_a_mean_is_not_broadcast_after_a_transpose_either():
    module = Model(
        lambda m, x: m.gru(x.transpose(1, 2) - m.mean)[0],
        mean=torch.rand(6),
        gru=nn.GRU(6, 3, batch_first=True),
    )
    assert_captured(module, whole(module, arrange=lambda x: x.T[None]))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.out((m.embed(x) + m.position).tanh()).sum(1),
        lambda m, x: m.embed((x * m.lags[:, :1, 0]).sum(1)),
        lambda m, x: torch.einsum("btc,tco->bo", x, m.lags),
        lambda m, x: m.embed((x - m.means).abs().sum(1)),
    ],
)
def test_one_bin_is_not_broadcast_over_the_window(function):
    layers = {"embed": nn.Linear(6, 3), "out": nn.Linear(3, 2)}
    constants = {
        "means": torch.rand(5, 6),
        "position": nn.Parameter(torch.rand(1, 5, 3)),
        "lags": nn.Parameter(torch.rand(5, 6, 2)),
    }
    module = Model(function, **layers, **constants)
    windows = F.pad(torch.tensor(UNSEEN), (0, 0, 4, 0)).unfold(0, 5, 1).transpose(1, 2)
    assert_captured(module, module(windows).detach().numpy())


def test_a_time_first_window_and_a_stacked_ensemble_must_be_told_apart():
    module = Model(lambda m, x: (x @ m.stack).tanh().sum(0), stack=nn.Parameter(torch.rand(5, 6, 2)))
    with pytest.raises(NdtcError, match=r"`--window 5`.*`--window 1`"):
        assert_captured(module, None)
    assert_captured(module, stepped(module), window=1)
    windows = F.pad(torch.tensor(UNSEEN), (0, 0, 4, 0)).unfold(0, 5, 1).permute(2, 0, 1)
    assert_captured(module, module(windows).detach().numpy(), window=5)


def test_a_module_that_takes_a_batch_of_bins_has_no_window():
    module = Model(
        lambda m, x: (x[:, None] - m.centres).abs().sum(-1), centres=nn.Parameter(torch.rand(5, 6))
    )
    assert not assert_captured(module, stepped(module)).memories


def test_a_module_that_reads_only_the_last_bin_has_no_window():
    module = Model(lambda m, x: m.out(x[:, -1]), out=nn.Linear(6, 2))
    assert not assert_captured(module, stepped(module, shape=(1, 1, -1))).memories
