from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx_files import COUNTS, exported, graph_of, streamed, written
from torch import nn

from ndtc import NdtcError
from ndtc.frontends.onnx.evaluation import OPERATORS


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.onnx"


class Cells(nn.Module):
    """Its output and states are all of one size."""

    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTMCell(5, 4), nn.GRU(4, 4)
        activations = [nn.ELU(), nn.GELU(), nn.SiLU(), nn.PReLU(), nn.Softplus(), nn.Hardswish(), nn.Mish()]
        self.head = nn.Sequential(
            nn.LayerNorm(4), nn.Linear(4, 6), nn.BatchNorm1d(6), *activations, nn.Linear(6, 4)
        )

    def forward(self, x, h, c, g, v):
        h, c = self.lstm(x, (h, c))
        y, g = self.gru(h[None], g)
        v = 0.9 * v + x[:, :4]
        spikes = (v > 2).float()
        return self.head(y[0] + spikes), h, c, g, v - spikes * v


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_step_function_from_either_exporter_matches_pytorch(path, dynamo):
    model, states = Cells(), [torch.zeros(shape) for shape in ((1, 4), (1, 4), (1, 1, 4), (1, 4))]
    exported(path, model, torch.zeros(1, 5), *states, dynamo=dynamo)
    expected, (h, c, g, v) = [], states
    for row in torch.from_numpy(COUNTS):
        y, h, c, g, v = model(row[None], h, c, g, v)
        expected.append(y[0].detach())
    np.testing.assert_allclose(streamed(path), expected, atol=1e-5)
    assert {"lstm", "gru", "head.0"} <= {node.layer for node in graph_of(path, COUNTS).nodes}


@pytest.mark.parametrize("batch", [1, 3])
def test_images_are_taken_from_flat_rows(path, batch):
    model = nn.Sequential(
        *(
            nn.Conv2d(2, 4, 3, padding=1, groups=2),
            nn.GroupNorm(2, 4),
            nn.ReLU6(),
            nn.MaxPool2d(2, ceil_mode=True),
        ),
        *(nn.AvgPool2d(2, 1, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3), nn.LogSoftmax(1)),
    )
    exported(path, model, torch.zeros(batch, 2, 5, 6))
    expected = model(torch.from_numpy(COUNTS.reshape(-1, 2, 5, 6))).detach()
    np.testing.assert_allclose(streamed(path, COUNTS.reshape(-1, 60)), expected, atol=1e-5)


def test_names_pair_states_before_order_does(path):
    written(
        path,
        """(float[1,5] x, float[1,5] a, float[1,5] b) => (float[1,5] b_out, float[1,5] new_a, float[1,5] y) {
            new_a = Relu(x)  b_out = Relu(a)  y = Relu(b) }""",
    )
    assert np.array_equal(streamed(path)[2:], COUNTS[:-2])


@pytest.mark.parametrize(("size", "outcome"), [(2, None), (5, "`--state h=b`.*`--state h=a`")])
def test_a_state_that_comes_first_is_paired_only_where_there_is_no_doubt(path, size, outcome):
    text = "(float[1,5] x, float[1,5] h) => (float[] a, float[] b) { a = Add(x, h) b = MatMul(a, w) }"
    written(path, text, w=COUNTS[:5, :size])
    if outcome:
        with pytest.raises(NdtcError, match=outcome):
            graph_of(path, COUNTS)
    state = {"h": "a"} if outcome else None
    assert np.array_equal(streamed(path, state=state), COUNTS.cumsum(0) @ COUNTS[:5, :size])


UNARY = """Abs Ceil Celu Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu LogSoftmax Mish Neg
    Relu Round Selu Sigmoid Sign Softmax Softplus Softsign Tanh ThresholdedRelu Dropout Flatten Transpose
    Squeeze Sin Cos Asinh ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare Trilu
    ReduceLogSumExp"""
SNIPPETS = [
    *(f"y = {op}(u)" for op in UNARY.split()),
    *(f"y = {op}(p)" for op in ("Sqrt", "Log", "Reciprocal")),
    *(f"y = {op}(u, p)" for op in ("Add", "Sub", "Mul", "Div", "Sum", "Mean", "Max", "Min", "Mod <fmod=1>")),
    *(
        f"t = {op}(x, one) y = Where(t, u, p)"
        for op in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
    ),
    *(
        f"a = Less(one, u) b = Cast <to=9> (x) c = {op}(a, b) y = CastLike(c, x)"
        for op in ("And", "Or", "Xor")
    ),
    "a = IsNaN(x) b = Not(a) y = Where(b, x, u)",
    "a = Cast <to=7> (u) y = Cast <to=1> (a)",
    "y = Pow(p, u)",
    "y = PRelu(u, row)",
    "y = Clip(u, , one)",
    "y = CumSum <exclusive=1, reverse=1> (u, axis)",
    "a = QuantizeLinear(u, scale) y = DequantizeLinear(a, scale)",
    "y = Gemm <alpha=0.5, beta=2.0, transB=1> (u, square, row)",
    "a = Transpose(u) y = Gemm <transB=1> (a, a, u)",
    "y = MatMul(u, row)",
    "a = Transpose(u) y = MatMul(square, a)",
    "a, b = Split <axis=1, num_outputs=2> (u) y = Concat <axis=-1> (b, a)",
    "a = SplitToSequence <axis=1> (u) y = SequenceAt(a, axis)",
    "y = Gather <axis=1> (u, index)",
    "y = GatherElements <axis=1> (u, index)",
    "a = Transpose(u) b = Transpose(index) y = GatherND(a, b)",
    "a = Transpose(u) b = Transpose(index) c = GatherND(a, b) d = Neg(c) y = ScatterND(a, b, d)",
    'y = Pad <mode = "reflect"> (u, pads)',
    "a = Neg(pads) y = Pad(u, a, one)",
    "a = Shape(u) b = Tile(u, a) c = Expand(one, a) d = ConstantOfShape(a) y = Concat <axis=1> (b, c, d)",
    "a = Size(u) b = Range(axis, a, axis) c = ReduceProd(b) d = Cast <to=1> (c) y = Mul(u, d)",
    "a = Constant <value_ints=[-1]> () b = Constant <value_ints=[-9]> () y = Slice(u, a, b, a, a)",
    "a = Constant <value_ints=[0, -1, 1]> () b = Reshape(u, a) y = GlobalMaxPool(b)",
    'y = Conv <auto_pad="SAME_LOWER", strides=[2]> (line, kernel)',
    "y = AveragePool <kernel_shape=[2], pads=[1, 0], strides=[2], ceil_mode=1> (line)",
    "y = MaxPool <kernel_shape=[2], dilations=[2]> (line)",
    "y = GlobalAveragePool(line)",
    "y = InstanceNormalization(line, single, single)",
    "y = BatchNormalization(u, row, row, row, row)",
    "y = LayerNormalization(u, row)",
    "y = RMSNormalization(u, row)",
    "y = GroupNormalization <num_groups=1> (line, single, single)",
    "y = Swish(u)",
    "a = Less(scale, one) y = If(a) <then_branch=t () => (float[1,5] r) { r = Neg(u) }, "
    "else_branch=e () => (float[1,5] s) { s = Atan(u) }>",
]
PRELUDE = """(float[1,5] x) => (float[] y)
    <float one={1}, float scale={0.3}, float[1] single={2}, int64 axis={1},
    int64[1,2] index={3,0}, int64[4] pads={0,2,0,1}, int64[1] first={0}, float[1,1,2] kernel={1,-2}> {
    u = Sub(x, row)  p = Add(x, scale)  line = Unsqueeze(u, first)"""


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_operators_agree_with_onnxruntime(path, snippet):
    row, square = np.linspace(0.3, 2.1, 5, dtype=np.float32), COUNTS[:5] - 1
    written(path, f"{PRELUDE} {snippet} }}", opset=24, row=row, square=square)
    assert np.ptp(streamed(path, COUNTS[:20]), axis=0).any()  # reading it is what compares the two


def test_every_operator_has_a_test():
    text = " ".join([PRELUDE, *SNIPPETS, "GRU( LSTM( RNN("]).replace("(", " ").split()
    assert set(OPERATORS) <= set(text)


def test_a_graph_that_differs_from_onnxruntime_is_refused(path):
    text = "(float[1,5] x) => (int64[1,5] y) <int64 two={2}> { a = Cast <to=7> (x) y = Div(a, two) }"
    with pytest.raises(NdtcError, match="differs from onnxruntime"):
        graph_of(written(path, text), COUNTS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float[1,5] x) => (float[] y) { y = Atan(x) }", "'Atan' node 'y': the operator is not supported"),
        ("(float[1,7] x) => (float[] y) { y = Neg(x) }", r"shape \(1, 7\), but the data has 5 channels"),
        ("(float[1,5] x, float[3] h) => (float[] y) { y = Neg(x) }", "input 'h' is neither"),
        ("(float[1,5] x) => (float[] y) { y = Add(x, z) }", "reads 'z'"),
        ("(float[1,5] x) => (float[] y) <float[2] w={1,2}> { y = Add(x, w) }", "does not fit its inputs"),
        (
            "(float[1,5] x) => (float[] y) { i = Cast <to=7> (x) y = Gather(x, i) }",
            "indices depend on the input",
        ),
        (
            "(float[1,5] x) => (float[] y) { m = ReduceMax(x) c = Cast <to=9> (m) y = If(c) "
            "<then_branch=t () => (float[] a) { a = Neg(x) }, "
            "else_branch=e () => (float[] b) { b = Abs(x) }> }",
            "control flow",
        ),
        ("(float[1,5] x, float[100000,100000] h) => (float[] y) { y = Neg(x) }", "limit"),
        ("(float[1,5] x) => (float[] y) <int64[2] s={99999,99999}> { y = ConstantOfShape(s) }", "limit"),
        ("(float[1,5] x) => (float[] y) <int64[2] s={99999,99999}> { y = Tile(x, s) }", "limit"),
        ("(float[1,5] x) => (float[] y) <int64[2] s={999999999,1}> { y = Expand(x, s) }", "limit"),
        ("(float[1,5] x) => (float[] y) <int64[4] s={0,0,99999,99999}> { y = Pad(x, s) }", "limit"),
        ("(float[1,5] x) => (float[] y) <float a={1}, float b={1e12}> { y = Range(a, b, a) }", "limit"),
        ("(float[1,5] x) => (float[] y) <float[99999,99999] w={1}> { y = Neg(x) }", "'w' is damaged"),
    ],
)
def test_what_cannot_be_read_is_named(path, text, message):
    with pytest.raises(NdtcError, match=f"model.onnx: .*{message}"):
        graph_of(written(path, text), COUNTS)


@pytest.mark.parametrize("place", ["inside", "parent", "absolute", "link", "missing", "short"])
def test_external_data_is_read_only_from_the_models_folder(tmp_path, place):
    folder, outside = tmp_path / "model", tmp_path / "outside.bin"
    folder.mkdir()
    outside.write_bytes(np.full(5, 2, np.float32).tobytes())
    (folder / "inside").write_bytes(outside.read_bytes())
    (folder / "short").write_bytes(b"1234")
    (folder / "link").symlink_to(outside)
    path = written(folder / "m.onnx", "(float[1,5] x) => (float[] y) { y = Mul(x, w) }", w=COUNTS[0])
    model = onnx.load(path)
    location = {"parent": "../outside.bin", "absolute": str(outside)}.get(place, place)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 0, 20)
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    if place == "inside":
        assert np.array_equal(streamed(path), 2 * COUNTS)
    else:
        with pytest.raises(
            NdtcError, match=place if place in ("missing", "short") else "outside the model's"
        ):
            graph_of(path, COUNTS)


def test_seeded_damage_gives_a_checked_graph_or_one_line(path):
    model = nn.Sequential(nn.Linear(5, 2), nn.LeakyReLU(), nn.Softmax(1))
    content = np.frombuffer(exported(path, model, torch.zeros(1, 5)).read_bytes(), np.uint8)
    rng, refusals = np.random.default_rng(0), []
    for trial in range(120):
        damaged = content[: None if trial % 4 else rng.integers(len(content))].copy()
        if trial % 4:
            damaged[rng.integers(len(damaged))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            graph_of(path, COUNTS[:5])
        except NdtcError as error:
            refusals.append(str(error))
    assert len(refusals) > 30 and all(str(path) in line and "\n" not in line for line in refusals)


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    assert [name for name in OPERATORS if f"`{name}`" not in manual] == []
