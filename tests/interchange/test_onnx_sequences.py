import numpy as np
import onnx
import pytest
import torch
from onnx_files import COUNTS, exported, graph_of, streamed
from torch import nn
from torch.nn import functional

from ndtc import NdtcError
from ndtc.graph import Interpreter

SEQUENCE = torch.from_numpy(COUNTS)[None]
ANY_LENGTH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "time"}}}


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.onnx"


class Model(nn.Module):
    def __init__(self, run, **layers):
        super().__init__()
        self.run, self.out = run, nn.Linear(4, 2)
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x, *states):
        return self.run(self, x, *states)


def convolved(conv, x, before, after=0):
    return conv(functional.pad(x.transpose(1, 2), (before, after))).transpose(1, 2)


def weight_count(graph):
    return sum(node["weight"].size for node in graph.nodes if node.op == "linear")


@pytest.mark.parametrize(
    ("kind", "length", "options"),
    [
        *((kind, 7, {}) for kind in (nn.GRU, nn.LSTM, nn.RNN)),
        *((kind, 12, {"dynamo": True}) for kind in (nn.GRU, nn.RNN)),  # it unrolls an RNN
        (nn.LSTM, 7, ANY_LENGTH),
        (nn.GRU, 1, {}),
    ],
)
def test_single_steps_equal_one_run_of_the_sequence(path, kind, length, options):
    model = Model(
        lambda m, x: m.out(m.rnn(torch.relu(convolved(m.conv, x, 4)))[0]),
        conv=nn.Conv1d(5, 6, 3, dilation=2),
        rnn=kind(6, 4, num_layers=2, batch_first=True),
    )
    exported(path, model, SEQUENCE[:, :length], **options)
    graph = graph_of(path, COUNTS)
    np.testing.assert_allclose(Interpreter(graph).run(COUNTS), model(SEQUENCE)[0].detach(), atol=1e-5)
    matrices = sum(weight.numel() for weight in model.parameters() if weight.ndim > 1)
    assert weight_count(graph) == matrices


def test_time_first_with_states_in_and_out(path):
    def run(m, x, h, c):
        y, (h, c) = m.rnn(x, (h, c))
        return m.out(y), h, c

    model, zeros = Model(run, rnn=nn.LSTM(5, 4)), torch.zeros(2, 1, 1, 4)
    exported(path, model, SEQUENCE[0, :9, None], *zeros)
    np.testing.assert_allclose(
        streamed(path), model(SEQUENCE[0, :, None], *zeros)[0][:, 0].detach(), atol=1e-5
    )


@pytest.mark.parametrize("options", [{}, ANY_LENGTH, {"dynamo": True}])
def test_an_answer_for_the_last_bin_may_be_a_windows_or_a_streams(path, options):
    def run(m, x):
        y, (final, _) = m.rnn(x)
        return m.out(torch.relu(y[:, -1]) + final[0]), final

    model = Model(run, rnn=nn.LSTM(5, 4, batch_first=True))
    exported(path, model, SEQUENCE[:, :3], **options)
    expected = [model(SEQUENCE[:, : end + 1])[0][0].detach() for end in range(len(COUNTS))]
    with pytest.raises(NdtcError, match=r"`--window [3N]`.*`--window all`"):
        streamed(path)
    np.testing.assert_allclose(streamed(path, window="all"), expected, atol=1e-5)
    windows = functional.pad(SEQUENCE[0], (0, 0, 2, 0)).unfold(0, 3, 1).transpose(1, 2)
    np.testing.assert_allclose(streamed(path, window=3), model(windows)[0].detach(), atol=1e-5)


def test_a_fixed_window_slides_over_the_recording(path):
    model = Model(lambda m, x: m.out(torch.relu(m.fc(x.flatten(1)))), fc=nn.Linear(30, 4))
    exported(path, model, SEQUENCE[:, :6])
    windows = functional.pad(SEQUENCE[0], (0, 0, 5, 0)).unfold(0, 6, 1).transpose(1, 2)
    np.testing.assert_allclose(streamed(path), model(windows).detach(), atol=1e-5)


def test_a_window_lets_a_model_look_ahead_within_it(path):
    model = Model(lambda m, x: m.rnn(x - x.mean(1, keepdim=True))[0], rnn=nn.GRU(5, 4, batch_first=True))
    exported(path, model, SEQUENCE, **ANY_LENGTH)
    windows = functional.pad(SEQUENCE[0], (0, 0, 3, 0)).unfold(0, 4, 1).transpose(1, 2)
    np.testing.assert_allclose(streamed(path, window=4), model(windows)[:, -1].detach(), atol=1e-5)


def test_a_loop_over_time_is_rolled_up_again(path):
    def run(m, x):
        v, outputs = torch.zeros(1, 4), []
        for step in range(x.shape[1]):
            v = 0.9 * v + m.fc(x[:, step])
            outputs.append(m.out((v > 0.5).float()))
            v = v - (v > 0.5).float()
        return torch.stack(outputs, 1)

    model = Model(run, fc=nn.Linear(5, 4))
    exported(path, model, SEQUENCE[:, :12])
    np.testing.assert_allclose(streamed(path), model(SEQUENCE)[0].detach(), atol=1e-5)
    assert weight_count(graph_of(path, COUNTS)) == 28


@pytest.mark.parametrize(("dilation", "padding"), [(1, 0), (25, 50)])
def test_convolutions_without_padding_or_longer_than_the_example(path, dilation, padding):
    model = Model(lambda m, x: convolved(m.conv, x, padding), conv=nn.Conv1d(5, 4, 3, dilation=dilation))
    expected = model(SEQUENCE)[0].detach()
    exported(path, model, SEQUENCE[:, :8])
    np.testing.assert_allclose(streamed(path)[-len(expected) :], expected, atol=1e-5)


def test_channels_first_with_the_padding_cut_off_afterwards(path):
    def run(m, x):
        y = m.first(x)[..., :-2].relu()
        return y + m.second(y)[..., :-8].tanh()

    model = Model(run, first=nn.Conv1d(5, 4, 3, padding=2), second=nn.Conv1d(4, 4, 3, 1, 8, 4, groups=2))
    exported(path, model, SEQUENCE[:, :30].mT)
    np.testing.assert_allclose(streamed(path), model(SEQUENCE.mT)[0].T.detach(), atol=1e-5)


def test_a_batch_built_into_the_model_is_refused(path):
    model = Model(lambda m, x: m.fc(x) + torch.ones(3, 1, 4), fc=nn.Linear(5, 4))
    with pytest.raises(NdtcError, match="export it with a batch of 1"):
        graph_of(exported(path, model, SEQUENCE[:, :1].repeat(3, 1, 1)), COUNTS)


def test_as_many_bins_as_channels_needs_the_time_axis(path):
    model = Model(lambda m, x: m.rnn(x)[0], rnn=nn.GRU(5, 4, batch_first=True))
    exported(path, model, SEQUENCE[:, :5])
    with pytest.raises(NdtcError, match="--time-axis"):
        graph_of(path, COUNTS)
    np.testing.assert_allclose(streamed(path, time_axis=1), model(SEQUENCE)[0].detach(), atol=1e-5)


@pytest.mark.parametrize("options", [{}, ANY_LENGTH])
@pytest.mark.parametrize(
    ("run", "layer", "message"),
    [
        (
            lambda m, x: m.layer(x)[0],
            nn.GRU(5, 4, batch_first=True, bidirectional=True),
            "'layer'.*bidirectional",
        ),
        (lambda m, x: convolved(m.layer, x, 2, 2), nn.Conv1d(5, 4, 5), "layer 'layer' looks 2 bins into the"),
        (lambda m, x: x - x.mean(1, keepdim=True), nn.Identity(), "looks into the future"),
    ],
)
def test_what_cannot_stream_is_refused(path, options, run, layer, message):
    exported(path, Model(run, layer=layer), SEQUENCE[:, :16], **options)
    with pytest.raises(NdtcError, match=message):
        graph_of(path, COUNTS)


@pytest.mark.parametrize("options", [{}, ANY_LENGTH])
def test_a_stride_over_time_streams(path, options):
    model = Model(lambda m, x: convolved(m.layer, x, 1), layer=nn.Conv1d(5, 4, 2, stride=2))
    exported(path, model, SEQUENCE[:, :16], **options)
    np.testing.assert_allclose(streamed(path), model(SEQUENCE)[0].detach().repeat_interleave(2, 0), atol=1e-5)


def test_both_variants_of_gru_are_told_apart(path):
    model = Model(lambda m, x: m.rnn(x)[0], rnn=nn.GRU(5, 4, batch_first=True))
    file = onnx.load(exported(path, model, SEQUENCE[:, :10]))
    (gru,) = (node for node in file.graph.node if node.op_type == "GRU")
    next(each for each in gru.attribute if each.name == "linear_before_reset").i = 0
    onnx.save(file, path)
    assert abs(streamed(path) - model(SEQUENCE)[0].detach().numpy()).max() > 0.01
    gru.metadata_props.add(key="namespace", value="rnn: GRU/gru: aten.gru.input")
    onnx.save(file, path)
    with pytest.raises(NdtcError, match=r"a GRU that nn\.GRU does not compute"):
        graph_of(path, COUNTS)


def test_a_position_embedding_fixes_an_axis_that_is_declared_to_have_any_length(path):
    model = Model(lambda m, x: m.out((m.fc(x) + m.position).tanh().sum(1)), fc=nn.Linear(5, 4))
    model.position = nn.Parameter(torch.rand(1, 6, 4))
    exported(path, model, SEQUENCE[:, :6], **ANY_LENGTH)
    windows = functional.pad(SEQUENCE[0], (0, 0, 5, 0)).unfold(0, 6, 1).transpose(1, 2)
    np.testing.assert_allclose(streamed(path), model(windows).detach(), atol=1e-5)
