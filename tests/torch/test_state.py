"""The ways in which a step module keeps state."""

import copy
from collections import deque

import numpy as np
import pytest
import torch
from torch import nn
from torch_checks import CALIB, UNSEEN, Model, assert_captured, capture, count, counts, stepped

from ndtc import NdtcError
from ndtc.passes import fold

pytestmark = pytest.mark.usefixtures("short_checks")


def leaky_in_place(self, x):
    self.h.mul_(0.9).add_(self.fc(x))
    return self.h


def starts_from_the_first_bin(self, x):
    self.last = x if self.last is None else 0.8 * self.last + 0.2 * x
    return self.fc(self.last)


def baseline_from_the_first_bin(self, x):
    if self.last is None:
        self.last = x.clone()
    return self.fc(x - self.last)


def growing_mean(self, x):
    self.rows = torch.cat([self.rows, x])[-7:]
    return self.fc(self.rows.mean(0, keepdim=True))


def growing_spread(self, x):
    self.rows = torch.cat([self.rows, x])[-7:]
    return self.fc(self.rows.std(0, unbiased=False) + self.rows.amax(0))


def growing_filter(self, x):
    self.last = x[..., None] if self.last is None else torch.cat([self.last, x[..., None]], -1)[..., -9:]
    taps = torch.linspace(0.1, 1, 9)[-self.last.shape[-1] :]
    return self.fc((self.last * taps).sum(-1) + self.last @ taps)


def growing_for_ever(self, x):
    self.rows = torch.cat([self.rows, x])
    return self.fc(self.rows[-5:].sum(0))


def bounded_deque(self, x):
    self.recent.append(x)
    return self.fc(torch.stack(list(self.recent)).sum(0))


def python_sum(self, x):
    self.recent.append(x)
    return self.fc(sum(self.recent))


def long_delay(self, x):
    self.frames.append(x)
    return self.fc(x - (self.frames.pop(0) if len(self.frames) > 40 else 0))


def padded_with_the_first_bin(self, x):
    self.frames = [*self.frames[1:], x] if self.frames else [x] * 4
    return self.wide(torch.cat(self.frames, 1))


def logs_its_outputs(self, x):
    self.frames.append(self.fc(x))
    self.t += 1
    return self.frames[-1]


def ring(self, x):
    self.ring[self.t % 9] = x[0]
    self.t += 1
    return self.fc(self.ring.sum(0))


def ring_with_a_tensor_pointer(self, x):
    self.ring[self.n] = x[0]
    self.n = (self.n + 1) % 9
    return self.fc(self.ring.mean(0))


def rolled(self, x):
    self.ring = self.ring.roll(-1, 0)
    self.ring[-1] = x[0]
    return self.fc(self.ring[0] - 2 * self.ring[4])


def waits(self, x):
    self.t += 1
    self.h = self.h * 0.5 + self.fc(x)
    return self.h if self.t > 30 else -torch.ones(1, 2)


def waits_on_a_tensor(self, x):
    self.n += 1
    return self.fc(x) * (2 if self.n > 30 else 1) / self.n


def every_third_bin(self, x):
    if self.t % 3 == 0:
        self.h = self.fc(x)
    self.t += 1
    return self.h


def restarts_each_trial(self, x):
    self.t += 1
    if self.t == 25:
        self.t, self.h = 0, torch.zeros(1, 2)
    self.h = 0.9 * self.h + self.fc(x)
    return self.h


def running_mean(self, x):
    self.t += 1
    self.h = self.h + (self.fc(x) - self.h) / self.t
    return self.h


def bias_corrected(self, x):
    self.t += 1
    self.h = 0.99 * self.h + 0.01 * self.fc(x)
    return self.h / (1 - 0.99**self.t)


def caches_its_weight(self, x):
    if self.last is None:
        self.last = self.fc.weight.tanh()
    return x @ self.last.T


def adjusts_its_weight(self, x):
    self.fc.weight.data.clamp_(-0.3, 0.3)
    self.fc.weight.data = self.fc.weight.data * (torch.arange(6) > 1)
    return self.fc(x)


def answers_a_batch_late(self, x):
    answer, self.last = self.last, self.fc(x)
    return torch.zeros(len(x), 2) if answer is None else answer


def learns(self, x):
    y = self.fc(x)
    self.fc.weight.data += 0.001 * y.T @ (x - y @ self.fc.weight)
    return y


def inner_loop(self, x):
    for _ in range(3):
        self.h = torch.tanh(self.h + self.fc(x))
    return self.h


def in_a_dict(self, x):
    self.kept["h"] = self.kept.get("h", 1.0) * 0.7 + self.fc(x)
    return self.kept["h"]


def kalman(self, x):
    spread = 0.81 * self.spread + torch.eye(2)
    gain = spread @ torch.linalg.inv(spread + 2 * torch.eye(2))
    self.spread = spread - gain @ spread
    self.h = 0.9 * self.h + (self.fc(x) - 0.9 * self.h) @ gain.T
    return self.h


def stateful(function):
    return Model(
        function,
        **{"fc": nn.Linear(6, 2), "wide": nn.Linear(24, 2), "h": torch.ones(1, 2), "last": None, "kept": {}},
        **{"rows": torch.zeros(0, 6), "recent": deque(maxlen=8), "frames": [], "ring": torch.zeros(9, 6)},
        **{"t": 0, "n": torch.tensor(0), "spread": torch.eye(2)},
    )


@pytest.mark.parametrize(
    "function",
    [
        *(
            leaky_in_place,
            starts_from_the_first_bin,
            baseline_from_the_first_bin,
            growing_mean,
            growing_spread,
        ),
        *(
            growing_for_ever,
            bounded_deque,
            python_sum,
            long_delay,
            padded_with_the_first_bin,
            logs_its_outputs,
        ),
        restarts_each_trial,
        *(ring, ring_with_a_tensor_pointer, rolled, waits, waits_on_a_tensor, every_third_bin, running_mean),
        *(
            adjusts_its_weight,
            answers_a_batch_late,
            growing_filter,
            bias_corrected,
            caches_its_weight,
            in_a_dict,
        ),
    ],
)
def test_state_in_attributes(function):
    module = stateful(function)
    inputs = counts(700, 3)
    assert count(assert_captured(module, stepped(module, inputs), inputs), "linear") == 1


@pytest.mark.parametrize("function", [inner_loop, kalman, learns])
def test_loops_and_changing_weights(function):
    module = stateful(function)
    assert_captured(module, stepped(module))


@pytest.mark.parametrize("function", [growing_mean, growing_for_ever, bounded_deque, python_sum, ring])
def test_windows_become_sliding_sums(function):
    assert count(fold(capture(stateful(function), CALIB), 0.5), "window_sum") == 1


class Passed(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.lstm, self.fc = nn.GRUCell(6, 5), nn.LSTMCell(6, 5), nn.Linear(5, 2)
        self.stack = nn.LSTM(6, 5, 2, batch_first=True)

    def optional(self, x, h=None):
        h = self.gru(x, h)
        return self.fc(h), h

    def required(self, x, h):
        h = self.gru(x, h * 1)
        return self.fc(h), h

    def defaulted(self, x, h=torch.zeros(1, 5)):  # noqa: B008
        return self.optional(x, h)

    def from_a_number(self, x, h=0):
        h = self.gru(x, h + torch.zeros(1, 5))
        return self.fc(h), h

    def starred(self, x, *state):
        return self.optional(x, *state)

    def conditioned(self, x, c=None):
        return self.gru(x, c)

    def state_first(self, x, h=None):
        h = self.gru(x, h)
        return h, h * 2

    def pair(self, x, state):
        h, c = state
        h, c = self.lstm(x, (h, c))
        return self.fc(h), (h, c)

    def apart(self, x, h, c):
        h, c = self.lstm(x, (h, c))
        return self.fc(h), c, h

    def stacked(self, x, hidden=None, mask=None):
        y, hidden = self.stack(x, hidden)
        return {"velocity": self.fc(y[:, -1]), "hidden": hidden}


def carried(call, state, inputs=UNSEEN):
    outputs = []
    with torch.no_grad():
        for row in torch.tensor(inputs):
            output, state = call(row[None], state)
            outputs.append(output.numpy().ravel())
    return np.stack(outputs)


@pytest.mark.parametrize(
    "step",
    [
        "optional",
        "required",
        "defaulted",
        "from_a_number",
        "starred",
        "conditioned",
        "state_first",
        "pair",
        "apart",
        "stacked",
    ],
)
def test_state_passed_back(step):
    module = Passed()
    zeros = (torch.zeros(1, 5), torch.zeros(1, 5))
    expected = {
        "state_first": lambda: carried(lambda x, h: module.state_first(x, h)[::-1], None),
        "conditioned": lambda: carried(lambda x, _: (module.conditioned(x), None), None),
        "pair": lambda: carried(module.pair, zeros),
        "apart": lambda: carried(module.pair, zeros),
        "stacked": lambda: carried(lambda x, h: module.stacked(x[None], h).values(), None),
    }.get(step, lambda: carried(module.optional, None))()
    options = {"state_first": {"state": {"h": "0"}, "result": "1"}, "conditioned": {"state": {}}}.get(
        step, {}
    )
    if options:
        with pytest.raises(NdtcError, match="ways that give different outputs"):
            capture(module, CALIB, step=step)
    assert count(assert_captured(module, expected, step=step, **options), "select") == 0


def test_the_initial_state_comes_from_the_module():
    class Learnt(Passed):
        forward = Passed.required

        def init_hidden(self, batch_size):
            return torch.full((batch_size, 5), 0.5)

    module = Learnt()
    assert_captured(module, carried(module, module.init_hidden(1)))


def test_bare_cells():
    gru, lstm = nn.GRUCell(6, 3), nn.LSTMCell(6, 3)
    assert_captured(gru, carried(lambda x, h: (gru(x, h),) * 2, None))
    assert_captured(lstm, carried(lambda x, state: (lstm(x, state)[0], lstm(x, state)), None))


@pytest.mark.parametrize("shape", [(6,), (1, 6), (1, 1, 6), (1, 6, 1)])
def test_input_shapes(shape):
    def picky(self, x):
        assert x.shape == shape
        return leaky_in_place(self, x.reshape(1, 6))

    module = stateful(picky)
    assert_captured(module, stepped(module, shape=shape))


def test_none_while_a_window_fills_is_zeros():
    def silent(self, x):
        self.recent.append(x)
        return self.fc(sum(self.recent)) if len(self.recent) == 8 else None

    module = stateful(silent)
    expected = stepped(
        Model(lambda self, x: torch.zeros(2) if (y := self.inner(x)) is None else y, inner=module)
    )
    assert_captured(module, expected)


def test_a_used_module_starts_afresh_and_is_left_as_it_was():
    class Resettable(Model):
        def reset(self):
            self.h = torch.zeros(1, 2)

    module = Resettable(inner_loop, fc=nn.Sequential(nn.Linear(6, 2), nn.Dropout()), h=torch.zeros(1, 2))
    expected = stepped(module)
    left, weights = module(torch.ones(1, 6)), copy.deepcopy(module.state_dict())
    generator = torch.get_rng_state()
    assert_captured(module, expected)
    assert module.h is left and module.training and torch.equal(generator, torch.get_rng_state())
    assert all(map(torch.equal, weights.values(), module.state_dict().values(), strict=True))
