"""NIR from graphs built by hand, so that each spelling of a neuron is under the test's control."""

import nir
import numpy as np
import pytest
from nir_files import DT, Membrane

from ndtc import NdtcError
from ndtc.frontends import layers
from ndtc.frontends.nir import NirModel
from ndtc.frontends.tensor import Space, apply, concat, linear
from ndtc.graph import Builder, Interpreter
from ndtc.interchange import nir_bytes, to_nir

SIZE = 6
INPUTS = np.random.default_rng(0).poisson(0.5, (600, 8))
DECAYS = np.array([0, 0.3, 0.8, 0.9, 0.99, 1])


def weights(*shape):
    return np.random.default_rng(shape).normal(0.1, 0.3, shape).astype(np.float32)


def network(cell, states=1, initial=0.0):
    """`cell(current, *states)` gives the output and the new states."""
    builder = Builder("cell")
    space, source = Space(builder), builder.input(8)
    memories = [builder.state(np.full(SIZE, initial)) for _ in range(states)]
    current = linear(space.wrap(source), weights(SIZE, 8), weights(SIZE))
    output, *updates = cell(current, *map(space.wrap, memories))
    for memory, update in zip(memories, updates, strict=True):
        builder.update(memory, update.node)
    return builder.graph(source, output.node)


def round_trip(graph, folder, inputs=INPUTS, dt=0.004):
    """The node types, once the file has been read back with no flags and has given the same outputs."""
    path = folder / "net.nir"
    path.write_bytes(nir_bytes(graph, dt))
    network = NirModel(path)
    back, step_s = network.read().graph, network.bin_s
    expected = Interpreter(graph).run(inputs)
    assert step_s == dt and expected.std() > 0
    np.testing.assert_allclose(Interpreter(back).run(inputs), expected, atol=2e-5 * abs(expected).max())
    return sorted(
        type(node).__name__ for node in nir.read(path).nodes.values() if not isinstance(node, PORTS)
    )


PORTS = nir.Input | nir.Output


def at_once(charge, fire, reset):
    def cell(current, v):
        v = charge(v, current)
        return fire(v), reset(v, fire(v))

    return cell


CHARGES = {
    "decay": lambda v, i: 0.9 * v + i,
    "euler": lambda v, i: v + (0.3 - v + 4 * i) / 5,
    "mixed": lambda v, i: i + v * DECAYS,
}
FIRES = {
    "above": lambda v: v > 1,
    "shifted": lambda v: v / 0.7 - 1 >= 0,
    "not below": lambda v: 1 - (v <= np.linspace(0.5, 1.5, SIZE)),
}
RESETS = {
    "product": lambda v, s: v * (1 - s),
    "difference": lambda v, s: v - s * v,
    "to a level": lambda v, s: apply("select", s, -0.2, v),
    "subtract": lambda v, s: v - s,
    "subtract, chosen": lambda v, s: apply("select", apply("eq", s, 0), v, v - 0.4),
}


@pytest.mark.parametrize("charge", CHARGES)
@pytest.mark.parametrize("fire", FIRES)
@pytest.mark.parametrize("reset", RESETS)
def test_any_spelling_is_one_lif_node(tmp_path, charge, fire, reset):
    graph = network(at_once(CHARGES[charge], FIRES[fire], RESETS[reset]))
    assert round_trip(graph, tmp_path) == ["Affine", "LIF"]


def late_zero(i, v):
    v = 0.8 * v * (1 - (v > 1)) + i
    return v > 1, v


def late_subtract(i, v):
    v = 0.8 * v + i - (v > 1)
    return v > 1, v


def stored_spikes(i, v, z):
    v = 0.8 * v * (1 - z) + i + linear(z, weights(SIZE, SIZE) - 0.2, weights(SIZE))
    return v > 1, v, v > 1


def joined_inputs(i, v, z):
    v = 0.8 * v + linear(concat([i, z]), weights(SIZE, 2 * SIZE)) - z
    return v > 1, v, v > 1


def synaptic(i, syn, v):
    syn = 0.6 * syn + 0.4 * i
    v = 0.9 * v + 0.5 * syn + 0.01
    return v > 1, syn, v * (v <= 1)


def adaptive(i, v, a):
    v = 0.9 * v + i
    s = v > 1 + 0.5 * a
    return s, v - s, 0.95 * a + s


def surrogate(i, v):
    v = 0.9 * v + i
    soft = layers.sigmoid(v - 1)
    return ((v > 1) - soft) + soft, v - (v > 1)


@pytest.mark.parametrize(
    ("cell", "states", "kinds"),
    [
        (late_zero, 1, ["Affine", "LIF"]),
        (late_subtract, 1, ["Affine", "LIF"]),
        (surrogate, 1, ["Affine", "LIF"]),
        (stored_spikes, 2, ["Affine", "LIF", "Linear"]),
        (joined_inputs, 2, ["Affine", "Affine", "LIF", "Linear"]),
        (synaptic, 2, ["Affine", "CubaLIF"]),
        (at_once(lambda v, i: v + i, FIRES["above"], RESETS["subtract"]), 1, ["Affine", "IF"]),
        (lambda i, v: (v + i, v + i), 1, ["Affine", "I"]),
        (lambda i, v: (0.9 * v + i, 0.9 * v + i), 1, ["Affine", "LI"]),
        (lambda i, v: (0.9 * v + i > 2, 0.9 * v + i), 1, ["Affine", "LI", "Threshold"]),
        (lambda i, v: (v, i), 1, ["Affine", "Delay"]),
    ],
)
def test_dynamics_become_the_nodes_that_name_them(tmp_path, cell, states, kinds):
    assert round_trip(network(cell, states), tmp_path) == kinds


@pytest.mark.parametrize(
    ("cell", "states", "initial"),
    [
        (adaptive, 2, 0),
        (late_zero, 1, -0.7),
        (late_subtract, 1, 1.5),
        (synaptic, 2, 0.3),
        (lambda i, v: (late_subtract(i, v)[1],) * 2, 1, 0),
        (lambda i, v: (v, i - 0.9 * v), 1, 0.5),
        (lambda i, a, b: (a[::-1].sum(keepdims=True) + b, 0.9 * a - 0.2 * b + i, 0.9 * b + 0.2 * a), 2, 0),
    ],
)
def test_other_dynamics_are_composed_exactly(tmp_path, cell, states, initial):
    round_trip(network(cell, states, initial), tmp_path)


def test_a_window_becomes_delays_and_not_a_matrix(tmp_path):
    builder = Builder("window")
    space, source = Space(builder), builder.input(8)
    memories = [builder.state(np.zeros(size)) for size in (5 * 8, SIZE, SIZE)]
    past, v, z = map(space.wrap, memories)
    window = concat([past[8:], space.wrap(source)])
    spikes, *updates = stored_spikes(linear(window.reshape((5, 8)).sum(0), weights(SIZE, 8)), v, z)
    for memory, update in zip(memories, [window, *updates], strict=True):
        builder.update(memory, update.node)
    graph = builder.graph(source, spikes.node)
    assert round_trip(graph, tmp_path).count("LIF") == 1
    assert max(np.size(getattr(node, "weight", 0)) for node in to_nir(graph).nodes.values()) == SIZE * 8


def test_a_late_subtraction_holds_under_the_plain_equations():
    graph = network(late_subtract)
    written = to_nir(graph, DT)
    affine, neuron = (next(n for n in written.nodes.values() if type(n) is k) for k in (nir.Affine, nir.LIF))
    membrane = Membrane(neuron, written.metadata["dt"], written.metadata["reset"])
    spikes = [membrane(affine.weight @ row + affine.bias) for row in INPUTS]
    assert np.array_equal(spikes, Interpreter(graph).run(INPUTS))


@pytest.mark.parametrize(
    ("shape", "kernel", "groups", "kinds"),
    [
        ((4, 8, 8), (3, 3), 2, {"Conv2d", "AvgPool2d", "Flatten"}),
        ((4, 1, 12), (1, 3), 1, {"Conv1d"}),
        ((4, 8, 8), (3, 2), 1, set()),
    ],
)
def test_convolutions_keep_their_axes_where_nir_has_them(tmp_path, shape, kernel, groups, kinds):
    builder = Builder("conv")
    space, source = Space(builder), builder.input(np.prod(shape))
    x = (space.wrap(source, (1, *shape)) - 0.5) / 2
    x = layers.conv(x, weights(6, 4 // groups, *kernel), weights(6), (1, 1), [(0, 0), (1, 1)], (1, 1), groups)
    x = layers.affine(x, weights(6, 1, 1) + 1, weights(6, 1, 1)) > 0.3
    x = layers.pool("mean", x, (min(2, shape[1]), 2), (2, 2), [(0, 0)] * 2).reshape([-1])
    graph = builder.graph(source, linear(x, weights(3, x.size)).node)
    inputs = np.random.default_rng(1).poisson(0.5, (20, source.size))
    found = set(round_trip(graph, tmp_path, inputs))
    assert kinds <= found and bool(kinds) == any("Conv" in kind for kind in found)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (lambda i, v: (layers.relu(i), v), "a ReLU"),
        (lambda i, v: (v, layers.tanh(i + v)), "tanh"),
        (lambda i, v: (v, layers.sigmoid(i) * v), "a sigmoid gate"),
        (lambda i, v: (v, i * v), "a product of two signals"),
        (lambda i, v: (i * (i > 1), v), "graded event"),
        (lambda i, v: (v > 1, (0.9 * v + i) * (1 - (v > 1))), "pause after the spike"),
    ],
)
def test_what_nir_lacks_is_named(cell, message):
    with pytest.raises(NdtcError, match=f"NIR cannot express .*{message}.* in layer 'cell'; use --onnx"):
        nir_bytes(network(cell), DT)


def test_a_made_up_step_is_not_read_back_as_a_bin_width(tmp_path):
    path = tmp_path / "net.nir"
    for dt, bin_s in ((None, None), (DT, 0.02), (None, 0.02)):
        path.write_bytes(nir_bytes(network(late_zero), dt, bin_s))
        assert NirModel(path).bin_s == bin_s
        assert nir.read(path).metadata["dt"] == (dt or bin_s or DT)


def test_the_same_graph_gives_the_same_bytes():
    assert nir_bytes(network(adaptive, 2), DT) == nir_bytes(network(adaptive, 2), DT)


@pytest.mark.parametrize(("name", "dt"), [("braille_noDelay_bias_zero", DT), ("cnn_sinabs", 1)])
def test_published_graphs_come_out_with_the_nodes_that_went_in(data, tmp_path, name, dt):
    path = data / f"nir/{name}.nir"
    graph = NirModel(path, dt, "zero").read().graph
    inputs = np.random.default_rng(0).random((40, graph.input.size)) < 0.2
    kinds = [type(node).__name__ for node in nir.read(path).nodes.values() if not isinstance(node, PORTS)]
    found = round_trip(graph, tmp_path, inputs, dt)
    assert sorted(kind.replace("Linear", "Affine") for kind in found) == sorted(kinds)
