"""Export takes the one way of calling that a model leaves open, or lists them with their options."""

import re
import shlex
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from click.testing import CliRunner
from torch import nn
from torch_checks import CALIB, UNSEEN, Model, assert_captured, capture, stepped, whole

import ndtc
from ndtc import NdtcError
from ndtc.cli import cli

pytestmark = pytest.mark.usefixtures("short_checks")
ROWS = torch.tensor(UNSEEN)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.out = nn.Linear(6, 5), nn.Linear(5, 2)
        self.cell, self.gru = nn.GRUCell(6, 5), nn.GRU(6, 5, batch_first=True)


def net_with(forward):
    return type("Net", (Net,), {"forward": forward})()


def looped(module, *state):
    outputs = []
    with torch.no_grad():
        for row in ROWS:
            y, *state = module(row[None], *state)
            outputs.append(y[0])
    return torch.stack(outputs).numpy()


def windows(length):
    """As (time, lag, channel), oldest first."""
    return F.pad(ROWS, (0, 0, length - 1, 0)).unfold(0, length, 1).transpose(1, 2)


def exported(module, **options):
    return ndtc.export(module, UNSEEN, **options)


def assert_gives(decoder, expected):
    expected = torch.as_tensor(expected).detach()
    np.testing.assert_allclose(decoder.run(UNSEEN, target="float"), expected, rtol=1e-4, atol=2e-5)


class Scriptable(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out, self.level = nn.GRUCell(6, 5), nn.Linear(5, 2), torch.zeros(1, 2)

    def forward(self, x, h: torch.Tensor | None = None):
        h = self.cell(x, h)
        self.level = 0.5 * self.level + self.out(h)
        return self.level, h


def test_a_scripted_module_keeps_both_kinds_of_state():
    module = Scriptable()
    scripted = torch.jit.script(module)
    assert_captured(scripted, looped(module))
    assert not scripted.level.any()


@dataclass(slots=True)
class Carry:
    h: torch.Tensor
    steps: int


def in_an_object(self, x, carry=None):
    carry = carry or Carry(torch.zeros(1, 5), 0)
    h = self.cell(x, carry.h)
    return self.out(h) * (carry.steps > 3), Carry(h, carry.steps + 1)


def in_a_growing_list(self, x, past=()):
    past = [*past, x][-3:]
    return self.out(self.a(sum(past))), past


def with_a_counter(self, x, h=None, t=0):
    h = self.cell(x, h)
    return self.out(h) * (t > 3), h, t + 1


@pytest.mark.parametrize("forward", [in_an_object, in_a_growing_list, with_a_counter])
def test_state_that_is_more_than_tensors(forward):
    module = net_with(forward)
    assert_captured(module, looped(module))


def test_state_among_keywords_that_no_signature_shows():
    def forward(self, x, **keywords):
        h = self.cell(x, keywords.get("previous"))
        return self.out(h), h

    module = net_with(forward)
    assert_captured(module, looped(lambda x, h=None: module(x, previous=h)))


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x, temperature=1.0: F.softmax(self.a(x) / temperature, dim=1),
        lambda self, x, temperature=1.0: ((self.a(x) / temperature).softmax(1), self.a(x) / temperature),
        lambda self, x, h=None: (self.a(x), x.sum()) if h is None else h.nothing(),
        lambda self, x: self.a(x).argmax(1),
        lambda self, x: self.a(x)[:, :2],
        lambda self, x: self.out(self.a(x / (1 + x.sum()))),
        lambda self, x: self.a(x - x.roll(1, 1)).flatten(),
    ],
)
def test_ordinary_models_of_one_bin_need_no_option(forward):
    module = net_with(forward)
    del module.gru
    with torch.no_grad():
        results = [module(row[None]) for row in ROWS]
    assert_captured(module, np.stack([(y[0] if isinstance(y, tuple) else y).flatten() for y in results]))


def test_a_model_without_a_batch_axis():
    module = net_with(lambda self, x: self.a(x).softmax(0))
    assert_captured(module, stepped(module, shape=(-1,)), window=1)


def test_a_step_with_a_recurrent_layer_is_not_taken_for_a_sequence():
    def forward(self, x):
        y, self.h = self.gru(x, self.h)
        self.level = 0.9 * self.level + self.out(y)
        return self.level

    module = net_with(forward)
    module.h, module.level = None, 0
    assert_captured(module, stepped(module))


def test_state_goes_from_window_to_window_where_nothing_else_uses_it():
    class Windowed(nn.Module):
        def __init__(self):
            super().__init__()
            self.lags, self.cell = nn.Parameter(torch.rand(4, 6, 3)), nn.GRUCell(3, 2)

        def forward(self, x, h=None):
            h = self.cell(torch.einsum("btc,tco->bo", x, self.lags), h)
            return h * 2, h

    module, rows = Windowed(), iter(windows(4))
    assert_captured(module, looped(lambda _, h=None: module(next(rows)[None], h)))


def attending(self, x):
    z = self.a(x)
    return self.out((z @ z.transpose(-1, -2)).softmax(-1) @ z)


def integrating(self, x):
    return self.a((x - x.mean()) / (x.std() + 1)).cumsum(-2)


@pytest.mark.parametrize(
    "forward", [attending, integrating, lambda self, x: self.a(x - x.mean(0, keepdim=True))]
)
def test_statistics_over_the_sequence_do_not_become_those_of_a_bin(forward):
    module = net_with(forward)
    del module.gru
    with pytest.raises(NdtcError, match="future"):
        capture(module, CALIB)


def masked(self, x, mask=None):
    h = self.a(x) if mask is None else self.a(x) * mask
    return self.out(h), h


def resting(self, x, v=-0.65):
    v = 0.9 * v + self.a(x)
    return self.out(v), v


def state_first(self, x, h=None):
    h = self.cell(x, h)
    return h, self.out(h)


def swapped(module):
    return looped(lambda *given: module(*given)[::-1])


def flat(order):
    return lambda module: module(order(windows(4)).flatten(1))


AMBIGUOUS = {
    "a mask": (masked, lambda module: module(ROWS)[0]),
    "a resting potential": (resting, looped),
    "state before the output": (state_first, swapped),
    "the sole result": (lambda self, x, h=None: self.cell(x, h), lambda m: looped(lambda *a: (m(*a),) * 2)),
    "a window": (lambda self, x: self.out(self.gru(x)[0][:, -1]), lambda module: module(windows(7))),
    "a pool over time": (lambda self, x: self.a(x).mean(1), lambda module: module(windows(7))),
    "a stream": (lambda self, x: self.out(self.gru(x)[0][:, -1]), lambda m: m.out(m.gru(ROWS)[0])),
    "newest first": (lambda self, x: self.wide(x.flatten(1)), flat(lambda x: x.flip(1))),
    "by channel": (lambda self, x: self.wide(x.flatten(1)), flat(lambda x: x.transpose(1, 2))),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_two_readings_are_refused_and_an_option_or_the_loops_outputs_pick_one(name, monkeypatch, tmp_path):
    forward, loop = AMBIGUOUS[name]
    module = net_with(forward)
    module.wide = nn.Linear(24, 2)
    with torch.no_grad():
        expected = torch.as_tensor(loop(module)).numpy()
    with pytest.raises(NdtcError, match="--expect") as refusal:
        exported(module)
    assert_gives(exported(module, expect=expected[:100]), expected)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        ndtc, "export", lambda _, *a, export=ndtc.export, **options: export(module, *a, **options)
    )
    np.save("x.npy", UNSEEN)
    right = []
    for words in re.findall("`(.*?)`", str(refusal.value)):
        done = CliRunner().invoke(
            cli, shlex.split(f"export m --calib x.npy -o d.ndtc {words}".replace(" N", " 7"))
        )
        assert done.exit_code == 0, done.output
        outputs = ndtc.load("d.ndtc").run(UNSEEN, target="float")
        right.append(outputs.shape == expected.shape and np.allclose(outputs, expected, atol=1e-4))
    assert right.count(True) == 1


def test_expect_finds_a_flattened_window_and_another_result():
    wiener = nn.Linear(24, 2)
    expected = flat(lambda x: x.flip(1).transpose(1, 2))(wiener)
    decoder = exported(wiener, expect=expected)
    assert_gives(decoder, expected)
    assert "(1, 6 × 4) is the last 4 bins, by channel newest first" in decoder.provenance["call"]
    both = net_with(lambda self, x: (self.a(x), self.a(x).tanh()))
    assert_gives(exported(both, expect=both(ROWS)[1]), both(ROWS)[1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda y: y.roll(1, 0), "the closest agrees to R² -"),
        (lambda y: y * 1.1, r"the closest agrees to R² 0\.9"),
        (lambda y: torch.cat([y, y], 1), "it has 4 outputs a bin, and the model gives 2"),
        (lambda y: torch.cat([y, y]), "a row for each"),
        (lambda y: y * 0, "never changes"),
        (lambda y: __file__, "numpy.save"),
    ],
)
def test_outputs_that_no_reading_gives(change, cause):
    module = nn.Linear(6, 2)
    with pytest.raises(NdtcError, match=cause):
        exported(module, expect=change(module(ROWS).detach()))


def test_a_fixed_argument():
    def forward(self, x, day, h=None):
        h = self.cell(x + self.days.index_select(0, day), h)
        return self.out(h), h

    module = net_with(forward)
    module.days = nn.Parameter(torch.randn(3, 6))
    with pytest.raises(NdtcError, match="--arg day=VALUE"):
        exported(module)
    decoder = exported(module, arguments={"day": 1})
    assert_gives(decoder, looped(lambda x, h=None: module(x, torch.tensor([1]), h)))
    assert decoder.provenance["call"] == (
        "r = model(x, h=r[1], day=1), where x of shape (1, 6) is one bin, and y is r[0]; 2 outputs"
    )


def test_strided_patches_after_a_days_layer_need_only_the_day():
    def forward(self, x, day):
        patches = (x @ self.days[day]).unfold(1, 14, 4).flatten(2)
        return self.out(self.patched(patches)[0])

    module = net_with(forward)
    module.days, module.patched = nn.Parameter(torch.randn(3, 6, 6)), nn.GRU(84, 5, batch_first=True)
    with pytest.raises(NdtcError, match="--arg day=VALUE"):
        exported(module)
    outputs = exported(module, arguments={"day": 1}).run(ROWS, target="float")
    np.testing.assert_allclose(outputs[13::4], module(ROWS[None], 1)[0].detach(), atol=1e-5)


def test_the_users_own_object_is_checked_and_not_a_copy():
    module = nn.Sequential(nn.Linear(6, 2))
    level = [torch.zeros(1, 2)]

    def smooth(self, x):  # a copy would share this closure with the original
        level[0] = 0.5 * level[0] + x
        return level[0]

    module.append(Model(smooth))
    module.__deepcopy__ = lambda memo: nn.Linear(6, 2)
    decoder = exported(module)
    assert not level[0].any()
    assert_gives(decoder, looped(lambda x: (module(x),)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(dtype):
    module = nn.GRU(6, 3).to(dtype)
    decoder = exported(module)
    assert module.weight_hh_l0.dtype == dtype
    assert_gives(decoder, module.float()(ROWS)[0])


class Cursor(nn.Linear):
    def __init__(self):
        super().__init__(6, 2)
        self.register_buffer("position", torch.ones(1, 2))

    def forward(self, x):
        self.position = self.position + super().forward(x)
        return self.position


class Placed(Cursor):
    def __init__(self, start=1.0):
        super().__init__()
        self.position = self.position * start


class Sized(Cursor):
    def __init__(self, size):
        super().__init__()


@pytest.mark.parametrize("batch", [1, 32])
def test_state_left_by_validation_gives_way_to_a_fresh_constructions(batch):
    module = nn.Sequential(nn.Identity(), Cursor())
    expected = stepped(module)
    with torch.inference_mode():
        left = module(torch.rand(batch, 6))
    assert_gives(exported(module), expected)
    assert module[1].position is left


def test_state_that_may_be_a_setting_is_asked_about():
    module = Placed(3.0)
    with pytest.raises(NdtcError, match="`--start fresh` or `--start held`"):
        exported(module)
    assert_gives(exported(module, start="held"), stepped(module))
    assert_gives(exported(module, start="fresh"), stepped(module) - 2)
    for shift in (0, 2):
        assert_gives(exported(module, expect=stepped(module) - shift), stepped(module) - shift)


def test_statistics_that_adapt_may_have_been_fitted():
    class Adapting(nn.Module):
        def __init__(self):
            super().__init__()
            self.mean = torch.zeros(6)

        def forward(self, x):
            self.mean = 0.99 * self.mean + 0.01 * x.mean(0)
            return x - self.mean

    module = Adapting()
    module.mean = ROWS.mean(0)
    with pytest.raises(NdtcError, match="--start held"):
        exported(module)
    assert_gives(exported(module, start="held"), stepped(module))


def test_state_that_nothing_can_reset_is_printed():
    module = Sized(2)
    assert "starts from the position = [1, 1] that it holds" in exported(module).provenance["call"]
    module(torch.rand(32, 6))
    with pytest.raises(NdtcError, match="'position' for a whole batch"):
        exported(module)


def test_an_error_from_deep_inside_names_its_layer_and_reason():
    def fails(self, x):
        raise ValueError("the gains " + "of every electrode " * 20 + "were never fitted")

    with pytest.raises(NdtcError, match=r"never fitted \(layer '1', test_conventions.py:\d+\)"):
        capture(nn.Sequential(nn.Linear(6, 2), Model(fails)), CALIB)


def test_export_prints_the_call_and_the_task_score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.py").write_text("import torch\ntorch.manual_seed(0)\nnet = torch.nn.GRU(6, 2)\n")
    torch.manual_seed(0)
    np.savez("x.npz", counts=UNSEEN, vel=whole(nn.GRU(6, 2), lambda x: x, lambda y: y[0]))
    done = CliRunner().invoke(cli, shlex.split("export m.py:net --calib x.npz -o d.ndtc"))
    call = "r = model(x, hx=r[1]), where x of shape (1, 6) is one bin, and y is r[0]; 2 outputs"
    assert call in done.output and "R² 1.000 on the calibration data's vel" in done.output
    assert ndtc.load("d.ndtc").provenance["call"] == call
