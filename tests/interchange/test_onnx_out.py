import numpy as np
import onnx
import pytest
from onnx_files import graph_of
from onnx_stepping import run_onnx_steps

from ndtc import NdtcError
from ndtc.frontends.onnx.file import recorded_binning
from ndtc.graph import Builder, Interpreter, ops
from ndtc.graph.operations import conv_output_shape
from ndtc.interchange import onnx_bytes

GEOMETRY = {"shape": (4, 3, 2), "stride": (2, 1), "padding": (1, 0, 2, 1), "dilation": (1, 2), "groups": 2}
COUNTS = np.random.default_rng(0).poisson(1.5, (200, 24))


def float_graph():
    rng = np.random.default_rng(1)
    b = Builder("cell")
    x = b.input(24)
    memory = b.state(rng.normal(size=5))
    h = b.apply("tanh", b.linear(b.concat([x, memory]), rng.normal(size=(5, 29)) / 8, rng.normal(size=5)))
    b.update(memory, h)
    positive = b.add(b.apply("abs", h), 0.5)
    geometry = dict(GEOMETRY)
    parts = [b.apply(op, positive) for op in ("neg", "sqrt", "exp", "log", "sigmoid", "erf", "asinh")]
    parts += [b.apply(op, b.div(x, 4)) for op in ("floor", "round")]
    parts += [b.apply(op, x, 1) for op in ("gt", "ge", "eq", "minimum", "maximum", "sub")]
    parts += [
        b.relu(h),
        b.select(x, 2, b.mul(x, x)),
        b.select(b.apply("gt", x, 1), x, -1),
        b.delayed(h, 1),
        b.delayed(b.slice(x, 3, 5), 7),
        b.gather(h, [4, 0, 0]),
        b.reduce("sum", x, (2, 4, 3)),
        b.reduce("max", x, (2, 4, 3)),
        b.conv(x, rng.normal(size=(6, 2, 2, 2)), rng.normal(size=6), **geometry),
    ]
    return b.graph(x, b.concat(parts))


def quantized_graph():
    rng = np.random.default_rng(2)
    b = Builder("cell")
    x = b.input(24, "int32")

    def product(op, source, shape, dtype, /, shift=0, **attrs):
        if dtype == "float32":
            attrs.update(weight=rng.normal(size=shape).astype(dtype), ordered=True)
            attrs.update(bias=rng.normal(size=shape[0]).astype(dtype))
        else:
            limit = np.iinfo(dtype).max
            attrs.update(weight=rng.integers(-limit, limit, shape, dtype), shift=shift)
            attrs.update(bias=rng.integers(-999, 999, shape[0]), scale=np.ones(shape[0], np.float32))
        size = shape[0] if op == "linear" else np.prod(conv_output_shape(attrs))
        return b.node(op, [source], size, source.dtype, **attrs)

    total = b.state(np.arange(24), "int32")
    b.update(total, b.sub(b.add(total, x), b.delayed(x, 5)))
    narrow = b.apply("requantize", product("linear", total, (24, 24), "int8"), shift=2, low=-900, high=32767)
    wide = product("linear", b.mul(narrow, 3), (24, 24), "int16", shift=9)
    memory = b.state(rng.normal(size=24))
    real = b.add(b.mul(b.apply("to_float", wide), 1e-5), b.mul(memory, 0.7))
    b.update(memory, real)
    root = b.apply("sqrt", b.add(b.apply("abs", real), 0.1))
    index = b.apply("to_int", b.div(b.mul(real, 0.5), b.apply("to_float", x)), low=-3, high=4)
    integers = [
        b.select(b.apply("gt", x, 1), narrow, b.clip(wide, -70000, 5)),
        b.apply("to_int", b.div(b.apply("to_float", x), 2), low=0, high=100),
        b.apply("to_int", b.div(b.apply("to_float", x), b.apply("to_float", x)), low=-5, high=5),
        b.reduce("sum", x, (2, 4, 3)),
        b.reduce("max", b.apply("neg", b.apply("abs", wide)), (2, 4, 3)),
        b.apply("mul_high", wide, -(2**31) + 12345),
        b.apply("requantize", wide, shift=3, low=-(2**31), high=2**31 - 1),
        b.node("lookup", [index], 24, "int32", table=np.arange(8, dtype=np.int32) ** 2, first=-3),
        product("conv", narrow, (6, 2, 2, 2), "int16", shift=3, **GEOMETRY),
    ]
    parts = [
        b.apply("to_float", b.concat(integers)),
        b.apply("lookup", index, table=rng.normal(size=8).astype(np.float32), first=-3),
        b.mul(b.div(1, root), real),
        b.clip(real, 0, 6),
        b.reduce("sum", real),
        b.reduce("max", real, (2, 4, 3)),
        product("linear", real, (3, 24), "float32"),
        product("conv", real, (6, 2, 2, 2), "float32", **GEOMETRY),
    ]
    return b.graph(x, b.concat(parts))


def test_the_two_graphs_cover_every_operation():
    used = {node.op for graph in (float_graph(), quantized_graph()) for node in graph.nodes}
    assert used >= {op for op in ops.OPERATIONS.values() if op.elementwise}


def test_onnxruntime_runs_the_float_graph_from_zero_states():
    graph = float_graph()
    outputs = run_onnx_steps(onnx_bytes(graph), COUNTS)
    np.testing.assert_allclose(outputs, Interpreter(graph).run(COUNTS), atol=1e-5)


def test_onnxruntime_gives_the_bits_of_the_quantized_graph():
    graph = quantized_graph()
    counts = np.vstack([COUNTS, np.full((9, 24), 300), np.zeros((9, 24), int)])
    assert run_onnx_steps(onnx_bytes(graph), counts).tobytes() == Interpreter(graph).run(counts).tobytes()


def test_quantized_weights_are_stored_as_integers():
    model = onnx.load_from_string(onnx_bytes(quantized_graph()))
    matrices = [tensor.data_type for tensor in model.graph.initializer if tensor.dims == [1, 24, 24]]
    assert matrices == [onnx.TensorProto.INT8, onnx.TensorProto.INT16]


@pytest.mark.parametrize("make", [float_graph, quantized_graph])
def test_the_same_graph_gives_the_same_bytes(make):
    assert onnx_bytes(make(), 0.02) == onnx_bytes(make(), 0.02)


def test_our_float_file_reads_back_with_its_initial_state_and_binning(tmp_path):
    graph, path = float_graph(), tmp_path / "d.onnx"
    path.write_bytes(onnx_bytes(graph, 0.02, ["a", "é*/"]))
    back = graph_of(path, COUNTS)
    assert np.array_equal(Interpreter(back).run(COUNTS), Interpreter(graph).run(COUNTS))
    assert len(back.memories) == len(graph.memories)
    assert recorded_binning(path) == (0.02, ("a", "é*/"))


def test_our_quantized_file_points_to_the_float_one(tmp_path):
    (tmp_path / "q.onnx").write_bytes(onnx_bytes(quantized_graph()))
    with pytest.raises(NdtcError, match="float file"):
        graph_of(tmp_path / "q.onnx", COUNTS)
