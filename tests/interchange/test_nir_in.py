import h5py
import nir
import numpy as np
import pytest
import torch
from nir_files import DT, Membrane, chain, full, lif, save, simulate_braille
from torch.nn import functional

from ndtc import NdtcError
from ndtc.frontends.nir import NirModel
from ndtc.frontends.nir.layers import LAYERS
from ndtc.frontends.nir.neurons import NEURONS
from ndtc.graph import Interpreter, spec


def random(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 1, shape).astype(np.float32)


def run(path, inputs, dt=None, reset=None):
    return Interpreter(NirModel(path, dt, reset).read().graph).run(inputs.reshape(len(inputs), -1))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.nir"


def test_every_node_type_of_the_installed_release_is_known():
    kinds = {kind.__name__ for kind in nir.NIRNode.__subclasses__()} & set(nir.ir.__all__)
    assert kinds == {*LAYERS, *NEURONS, "Delay", "NIRGraph"}


NEURON_NODES = {
    "I": nir.I(random(5) * 1e3),
    "IF": nir.IF(random(5) * 1e3, random(5, seed=1), -random(5, seed=2)),
    "LI": nir.LI(random(5) / 100, random(5, seed=1), random(5, seed=2)),
    "LIF": nir.LIF(random(5) / 100, random(5, seed=1) * 9, random(5) / 3, random(5, seed=3), -random(5)),
    "CubaLI": nir.CubaLI(random(5) / 200, random(5, seed=1) / 99, random(5), random(5), random(5, seed=4)),
    # w_in is unequal to tau_syn / dt, at both steps.
    "CubaLIF": nir.CubaLIF(random(5) / 200, full(5, 0.01), full(5, 4), full(5, 0), random(5), w_in=3.0),
}


@pytest.mark.parametrize("kind", NEURON_NODES)
@pytest.mark.parametrize(("dt", "reset"), [(1e-4, "zero"), (1e-3, "zero"), (1e-3, "subtract")])
def test_neurons_follow_their_equations(path, kind, dt, reset):
    inputs, membrane = random(400, 5, seed=9), Membrane(NEURON_NODES[kind], dt, reset)
    expected = np.array([membrane(row) for row in inputs])
    assert expected.any()
    np.testing.assert_allclose(
        run(chain(path, 5, NEURON_NODES[kind]), inputs, dt, reset), expected, rtol=1e-4
    )


def test_the_two_resets_differ_on_a_constant_input(path):
    chain(path, 1, lif(1))
    zero, subtract = (run(path, full((6, 1), 0.7), DT, reset)[:, 0] for reset in ("zero", "subtract"))
    assert (zero.tolist(), subtract.tolist()) == ([0, 1, 0, 1, 0, 1], [0, 1, 0, 1, 1, 0])


KERNEL, LINE, BIAS = random(6, 2, 3, 2), random(6, 4, 4), random(6)
WEIGHT, T = random(3, 7), torch.from_numpy
STATELESS = {
    "grouped": (
        (4, 7, 6),
        [nir.Conv2d((7, 6), KERNEL, (2, 1), (1, 2), (1, 2), 2, BIAS)],
        lambda x: functional.conv2d(x, T(KERNEL), T(BIAS), (2, 1), (1, 2), (1, 2), 2),
    ),
    "same": (
        (4, 9),
        [nir.Conv1d(9, LINE, 1, "same", 1, 1, BIAS)],
        lambda x: functional.conv1d(functional.pad(x, (1, 2)), T(LINE), T(BIAS)),
    ),
    "strided": (
        (4, 9),
        [nir.Conv1d(9, LINE, 2, 3, 2, 1, BIAS)],
        lambda x: functional.conv1d(x, T(LINE), T(BIAS), 2, 3, 2),
    ),
    "pools": (
        (2, 9, 8),
        [nir.SumPool2d(np.array([3, 2]), np.array([2, 1]), np.array([1, 0])), nir.AvgPool2d(2, 2, 0)],
        lambda x: functional.avg_pool2d(functional.avg_pool2d(x, (3, 2), (2, 1), (1, 0)) * 6, 2),
    ),
    "rows": ((2, 7), [nir.Affine(WEIGHT, BIAS[:3])], lambda x: x @ T(WEIGHT).T + T(BIAS[:3])),
    "flat": (
        (1, 7, 1),
        [
            nir.Flatten(np.array([1, 7, 1])),
            nir.Scale(WEIGHT[0]),
            nir.Linear(WEIGHT),
            nir.Threshold(full(3, 1.5)),
        ],
        lambda x: (x.flatten(1) * T(WEIGHT[0]) @ T(WEIGHT).T > 1.5).float(),
    ),
}


@pytest.mark.parametrize("name", STATELESS)
def test_layers_match_pytorch_and_need_no_flags(path, name):
    shape, layers, reference = STATELESS[name]
    inputs = random(20, *shape, seed=5)
    expected = reference(T(inputs)).flatten(1)
    np.testing.assert_allclose(run(chain(path, shape, *layers), inputs), expected, rtol=1e-5)


def test_each_value_has_its_own_delay(path):
    inputs = random(8, 3)
    outputs = run(chain(path, 3, nir.Delay(np.float32([3e-3, 0, 1e-3]))), inputs, 1e-3)
    assert np.array_equal(
        outputs.T, [np.pad(row, (n, 0))[:8] for row, n in zip(inputs.T, (3, 0, 1), strict=True)]
    )
    with pytest.raises(NdtcError, match=r"'n0' delays by 0.003 s; expected a whole number of steps"):
        NirModel(path, 2e-3).read()


@pytest.mark.parametrize("nested", [False, True])
def test_recurrence_as_a_subgraph_or_a_flat_cycle(path, nested):
    weight, bias, inputs = random(4, 4) - 0.7, full(4, 0.6), random(200, 4) - 0.3
    nodes = {"in": nir.Input([4]), "lif": lif(4), "w": nir.Affine(weight, bias), "out": nir.Output([4])}
    edges = [("w", "lif"), ("in", "lif"), ("lif", "w"), ("lif", "out")]
    chain(path, 4, nir.NIRGraph(nodes, edges, {})) if nested else save(path, nodes, edges)
    membrane, spikes = Membrane(lif(4), DT, "zero"), [np.zeros(4)]
    for row in inputs:
        spikes.append(membrane(row + weight @ spikes[-1] + bias))
    assert np.array_equal(run(path, inputs, DT, "zero"), spikes[1:])


@pytest.mark.parametrize(("delay", "period"), [(0, 1), (1, 1), (3, 3)])
def test_a_cycle_takes_its_delay_or_else_one_step(path, delay, period):
    nodes = {"in": nir.Input([1]), "a": nir.Threshold(full(1, 0.5)), "d": nir.Delay(full(1, delay * DT))}
    nodes |= {"b": nir.Threshold(full(1, 0.5)), "out": nir.Output([1])}
    save(path, nodes, [("in", "a"), ("a", "d"), ("d", "b"), ("b", "a"), ("a", "out")])
    assert np.flatnonzero(run(path, np.eye(7, 1), DT)).tolist() == list(range(0, 7, period))


def test_several_inputs_and_outputs_go_in_name_order(path):
    nodes = {"x10": nir.Input([1]), "x2": nir.Input([2]), "b": nir.Output([2]), "a": nir.Output([1])}
    assert run(save(path, nodes, [("x10", "a"), ("x2", "b")]), np.array([[1, 2, 3]])).tolist() == [[3, 1, 2]]


def test_scalar_parameters_and_fields_that_older_releases_left_out(path):
    scalar = [np.float32(value) for value in (5e-4, 1e-3, 10, 0, 1)]
    conv = nir.Conv1d(9, LINE / 30, 1, 0, 1, 1, BIAS / 9)
    inputs = random(50, 36)
    whole = nir.CubaLIF(*(full((6, 6), value) for value in scalar))
    expected = run(chain(path, (4, 9), conv, whole), inputs, DT, "zero")
    chain(path, (4, 9), conv, nir.CubaLIF(*scalar, v_reset=scalar[3]))
    with h5py.File(path, "a") as file:
        for key in ("version", "node/nodes/n0/input_shape", "node/nodes/n1/w_in", "node/nodes/n1/v_reset"):
            del file[key]
    assert 0 < expected.mean() < 1
    assert np.array_equal(run(path, inputs, DT, "zero"), expected)


@pytest.mark.parametrize(
    ("node", "given", "missing"),
    [
        (lif(2), {}, {"--dt", "--reset"}),
        (lif(2), {"dt": DT}, {"--reset"}),
        (lif(2), {"reset": "zero"}, {"--dt"}),
        (lif(2, v_reset=-0.5), {}, {"--dt"}),
        (lif(2, threshold=np.inf), {}, {"--dt"}),
        (NEURON_NODES["I"], {}, {"--dt"}),
        (nir.Delay(full(2, 1e-3)), {}, {"--dt"}),
    ],
)
def test_asks_for_just_what_the_result_depends_on(path, node, given, missing):
    with pytest.raises(NdtcError, match="does not say") as error:
        NirModel(chain(path, 2, node), **given).read()
    assert {flag for flag in ("--dt", "--reset") if flag in str(error.value)} == missing


def test_metadata_stands_in_for_the_flags(path):
    assert NirModel(chain(path, 2, lif(2), dt=np.float32(DT), reset="subtract")).bin_s == DT


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([NEURON_NODES["LI"]], "'n0' has tau of shape"),
        ([lif(2, tau=1e-5)], "steps of 0.0001 s diverge"),
        ([lif(2, tau=np.inf)], "NaN or infinity in 'tau'.*decay of 1"),
        ([nir.Linear(WEIGHT)], r"weight of shape \(3, 7\), but its input is \(2,\)"),
        ([nir.Delay(full(2, 1e9))], "limit"),
        ([nir.Conv1d(2, LINE[:, :1], 1, 10**7, 1, 1, BIAS)], "limit"),
    ],
)
def test_a_faulty_node_is_named(path, layers, message):
    with pytest.raises(NdtcError, match=message):
        NirModel(chain(path, 2, *layers), DT, "zero").read()


def replace(file, key, **dataset):
    del file[key]
    file.create_dataset(key, **dataset)


def link_out(file):
    del file["node/nodes/n0/scale"]
    file["node/nodes/n0/scale"] = h5py.ExternalLink("../other.h5", "x")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: replace(f, "node/nodes/input/shape", data=[10**6, 10**6]), "limit"),
        (lambda f: replace(f, "node/nodes/n0/scale", shape=(10**6, 10**6), dtype="f4"), "limit"),
        (lambda f: replace(f, "node/edges", shape=(10**7, 2), dtype=h5py.string_dtype()), "limit"),
        (lambda f: replace(f, "node/nodes/n0/scale", shape=2, dtype="f4", external="x.bin"), "another file"),
        (link_out, "another file"),
        (lambda f: replace(f, "node/nodes/n0/type", data="Izhikevich"), "Izhikevich node 'n0' is of a type"),
        (lambda f: replace(f, "node/nodes/n0/scale", data="text"), "no numbers under 'scale'"),
        (lambda f: replace(f, "node/edges", data=[1, 2, 3]), "pairs of node names"),
        (lambda f: f.move("node", "other"), "not a NIR file"),
    ],
)
def test_hostile_files_are_refused(path, damage, message):
    with h5py.File(chain(path, 2, nir.Scale(full(2, 3))), "a") as file:
        damage(file)
    with pytest.raises(NdtcError, match=message):
        NirModel(path).read()


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_refused(path, share):
    content = chain(path, 2, lif(2)).read_bytes()
    path.write_bytes(content[: int(len(content) * share)])
    with pytest.raises(NdtcError, match="damaged"):
        NirModel(path, DT, "zero").read()


def test_the_braille_graph_matches_a_simulation_spike_for_spike(data):
    path = data / "nir/braille_noDelay_bias_zero.nir"
    inputs = np.random.default_rng(0).random((2000, 12)) < 0.1
    expected = simulate_braille(path, inputs)
    assert expected.sum() > 1000
    assert np.array_equal(run(path, inputs, DT, "zero"), expected)


def test_the_published_malformed_graph_gets_its_edge_named(data):
    with pytest.raises(
        NdtcError, match="subgraph 'lif1', the edge 'input' -> 'lif' names a missing node 'lif'"
    ):
        NirModel(data / "nir/braille_noDelay_bias_zero_subgraph.nir").read()


def test_seeded_corruption_gives_a_graph_or_one_line(path):
    content = np.frombuffer(chain(path, 7, nir.Affine(WEIGHT, BIAS[:3]), lif(3)).read_bytes(), np.uint8)
    rng, refusals = np.random.default_rng(0), []
    for _ in range(25):
        damaged = content.copy()
        damaged[rng.integers(len(content), size=6)] = rng.integers(256, size=6)
        path.write_bytes(damaged)
        try:
            spec.check(NirModel(path, DT, "zero").read().graph)
        except NdtcError as error:
            refusals.append(str(error))
    assert refusals and all(str(path) in line and "\n" not in line for line in refusals)
