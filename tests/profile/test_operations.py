import json

import numpy as np
import pytest

from ndtc.graph import Builder
from ndtc.profile.operations import count_operations


def test_a_small_network_counted_by_hand():
    b = Builder("first")
    x = b.input(3)
    hidden = b.linear(x, [[1, 0, 2], [-1, -1, 0]], [0.5, 0])
    b.layer = "relu"
    b.activations.append(active := b.relu(hidden))
    b.layer = "second"
    graph = b.graph(x, b.linear(active, [[1, 1]]))
    # Only the first step's input is binary, and the second hidden unit never fires.
    counted = count_operations(graph, np.array([[1, 1, 0], [2, 0, 1]]))
    assert counted["operations"] == {"dense": 8, "effective_macs": (3 + 2) / 2, "effective_acs": 3 / 2}
    assert (counted["activation_sparsity"], counted["connection_sparsity"]) == (0.5, 0.25)
    assert [(layer["name"], layer["footprint"]) for layer in counted["layers"]] == [
        ("first", 32),
        ("relu", 0),
        ("second", 8),
    ]


def test_a_layer_called_twice_works_twice_and_is_stored_once():
    b = Builder("shared")
    x = b.input(2)
    graph = b.graph(x, b.linear(b.linear(x, [[1, 2], [3, 4]]), [[1, 2], [3, 4]]))
    counted = count_operations(graph, np.ones((1, 2)))
    assert (counted["operations"]["dense"], counted["footprint"]) == (8, 16)


def test_a_convolution_counts_as_neurobench_does_by_convolving_ones():
    import torch

    rng = np.random.default_rng(0)
    weight = rng.normal(size=(4, 1, 3, 3)) * (rng.random((4, 1, 3, 3)) < 0.6)
    images = rng.poisson(0.7, (6, 2, 5, 5))
    b = Builder("conv")
    x = b.input(50)
    conv = b.conv(x, weight, None, shape=(2, 5, 5), stride=(2, 2), padding=(1, 1, 1, 1), groups=2)
    counted = count_operations(b.graph(x, conv), images.reshape(6, -1))["operations"]

    def meetings(inputs, weights):
        operands = (torch.tensor(each).float() for each in (inputs, weights))
        return torch.conv2d(*operands, stride=2, padding=1, groups=2).sum().item() / 6

    assert counted["dense"] == meetings(np.ones_like(images), np.ones_like(weight))
    assert counted["effective_macs"] == pytest.approx(meetings(images != 0, weight != 0))


@pytest.mark.parametrize("name", ["snn2", "ann2d"])
def test_the_baselines_count_as_neurobench_reports(data, name):
    from neurobench_models import trained
    from torch_checks import capture

    counts = np.load(data / "neurobench" / f"{name}_trace.npz")["counts"]
    published = json.loads((data / "neurobench" / "metrics.json").read_text())[name]
    counted = count_operations(capture(trained(name, data), counts[:400]), counts)
    expected = {kind.lower(): count for kind, count in published["SynapticOperations"].items()}
    assert counted["operations"] == pytest.approx(expected, rel=1e-4)
    assert 1 - counted["activation_sparsity"] == pytest.approx(1 - published["ActivationSparsity"], rel=1e-4)
    assert counted["connection_sparsity"] == published["ConnectionSparsity"]
