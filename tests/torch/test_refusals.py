"""What cannot be captured faithfully is refused, in one line that says where."""

import inspect
import random
from collections import deque

import numpy as np
import pytest
import torch
from torch import nn
from torch_checks import CALIB, Model, capture, counts

from ndtc.support.errors import NdtcError

calls = 0


def refusal(module, calib=CALIB, **options):
    with pytest.raises(NdtcError) as caught:
        capture(module, calib, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def swallowed(self, x):
    try:
        return x * float(x.max() > 1000)
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda self, x: x if x.sum() < 1e9 else -x, "control flow"),
        (lambda self, x: x * min(x.max().item(), 1e-9), "control flow"),
        (lambda self, x: x if torch.equal(x, x + 1) else -x, "control flow"),
        (lambda self, x: x * (len(x[x > 1e9]) + 1), "depends on the input"),
        (lambda self, x: x * (x > 1e9).nonzero().numel(), "depends on the input"),
        (lambda self, x: x + torch.from_numpy(x.numpy() > 1e9), "out of PyTorch"),
        (lambda self, x: x + float(np.max(np.asarray(x)) > 1e9), "out of PyTorch"),
        (lambda self, x: x + (x.tolist()[0][0] > 1e9), "out of PyTorch"),
        (lambda self, x: x + torch.tensor([x.max() > 1e9]), "torch.stack"),
        (lambda self, x: x + 1e-9 * torch.randn_like(x), "random"),
        (lambda self, x: nn.functional.dropout(x, 1e-9), "random"),
        (lambda self, x: x.sort().values, "sort"),
        (lambda self, x: torch.fft.rfft(x).abs(), "fft"),
        (lambda self, x: x.half().float(), "float16"),
        (lambda self, x: (x.abs().byte() + 1).float(), "uint8"),
        (lambda self, x: x[:, x.argmax(1)], "index"),
    ],
)
def test_the_layer_and_its_line_are_named(function, cause):
    message = refusal(nn.Sequential(nn.Linear(6, 6), Model(function)))
    assert cause in message
    assert f"layer '1' (test_refusals.py:{inspect.getsourcelines(function)[1]})" in message


def test_a_model_cannot_swallow_the_refusal():
    assert "control flow" in refusal(Model(swallowed))


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_randomness_from_outside_pytorch(draw):
    assert "random numbers" in refusal(Model(lambda self, x: x * (draw() < 2)))


def counting(late):
    def forward(self, x):
        self.t += 1
        self.n += 1
        self.seconds += 0.004
        self.log.append(x)
        return -x if late(self) else x

    return Model(forward, t=0, n=torch.tensor(0), seconds=0.0, log=[], minutes=7, rate=6000)


@pytest.mark.parametrize(
    "late",
    [
        lambda self: self.t > 50_000,
        lambda self: self.t == 123_457,
        lambda self: self.t % 77_777 == 0,
        lambda self: self.t % (self.minutes * self.rate) == 0,
        lambda self: self.t**0.5 > 2000,
        lambda self: self.n > 50_000,
        lambda self: self.n % 9_001 == 0,
        lambda self: self.seconds > 600,
        lambda self: len(self.log) > 20_000,
    ],
)
def test_behaviour_that_changes_long_after_any_check(late):
    assert "changes by about step" in refusal(counting(late))


def test_a_delay_longer_than_any_check():
    def queued(self, x):
        self.queue.append(x)
        return x + (self.queue[0] if len(self.queue) == self.queue.maxlen else 0)

    def shifted(self, x):
        self.line = torch.cat([self.line[1:], x[:, :1]])
        return x + self.line[0]

    assert "cannot export faithfully" in refusal(Model(queued, queue=deque(maxlen=9000)))
    assert "still filling" in refusal(Model(shifted, line=torch.zeros(9000, 1)))
    padded = nn.Sequential(nn.ConstantPad1d((9000, 0), 0.0), nn.Conv1d(6, 1, 2, dilation=9000))
    chomped = Model(lambda self, x: self.conv(x)[..., : x.shape[-1]], conv=nn.Conv1d(6, 1, 2, 1, 9000, 9000))
    assert "reaches back 9,000" in refusal(padded) and "reaches back 9,000" in refusal(chomped)


def test_a_loop_over_time_that_changes_late():
    def looped(self, x):
        h, outputs = 0, []
        for t, row in enumerate(x):
            h = row if t % 5000 == 0 else 0.9 * h + row
            outputs.append(h)
        return torch.stack(outputs)

    assert "at step 5000" in refusal(Model(looped))


def test_a_counter_outside_the_module():
    class Global(nn.Module):
        def forward(self, x):
            global calls
            calls += 1
            return x if calls < 10**7 else -x

    assert "'calls'" in refusal(Global())


def test_a_window_that_never_stops_growing():
    def everything(self, x):
        self.rows = torch.cat([self.rows, x])
        return self.rows.mean(0)

    assert "must repeat" in refusal(Model(everything, rows=torch.zeros(0, 6)))


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda self, x: self.fc(self.both(x)[0]), "layer 'both' (test_refusals.py:"),
        (lambda self, x: self.gru(self.centred(x.transpose(1, 2)).transpose(1, 2))[0], "layer 'centred'"),
        (lambda self, x: self.fc(x.roll(-1, 1)), "layer 'fc'"),
        (lambda self, x: self.gru(x - x.mean(1, keepdim=True))[0], "test_refusals.py:"),
        (lambda self, x: self.gru(x.flip(1))[0].flip(1), "test_refusals.py:"),
    ],
)
def test_a_look_into_the_future(function, named):
    layers = {
        "both": nn.GRU(6, 3, batch_first=True, bidirectional=True),
        "gru": nn.GRU(6, 2, batch_first=True),
    }
    message = refusal(Model(function, **layers, fc=nn.Linear(6, 2), centred=nn.Conv1d(6, 6, 3, padding=1)))
    assert "future" in message and named in message


def test_passing_state_back_does_not_hide_a_look_ahead():
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.gru = nn.Conv1d(6, 4, 3, padding=1), nn.GRU(4, 3, batch_first=True)

        def forward(self, x, h=None):
            return self.gru(self.conv(x.transpose(1, 2)).transpose(1, 2), h)

    assert "layer 'conv'" in refusal(Centred())
    assert "bidirectional" in refusal(nn.LSTM(6, 3, bidirectional=True))


def test_one_output_for_many_bins_needs_the_window():
    assert "--window" in refusal(
        Model(lambda self, x: self.gru(x)[0][:, -1], gru=nn.GRU(6, 2, batch_first=True))
    )
    assert "--window" in refusal(
        Model(lambda self, x: self.gru(x)[0][:, : 2 * x.shape[1] // 3], gru=nn.GRU(6, 2, batch_first=True))
    )


@pytest.mark.parametrize("layer", [nn.Linear, nn.GRU, nn.LSTMCell, lambda *sizes: nn.Conv1d(*sizes, 3)])
def test_a_wrong_channel_count(layer):
    assert refusal(layer(96, 4), counts(9, 0, 90)) == "the model takes 96 channels, and the data has 90"


def test_other_mistakes():
    broken = nn.Linear(6, 2)
    broken.weight.data[0, 0] = torch.nan
    assert "'weight' holds NaN" in refusal(broken)
    assert "no such method" in refusal(nn.Linear(6, 2), step="advance")
    assert "no forward()" in refusal(nn.Module())
    assert "returns str" in refusal(Model(lambda self, x: "left"))
    assert "ZeroDivisionError" in refusal(Model(lambda self, x: x * (1 // 0)))
