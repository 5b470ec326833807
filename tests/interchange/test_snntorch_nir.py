"""snnTorch to NIR and back, by our writer and by snnTorch's own."""

import nir
import numpy as np
import pytest
import snntorch as snn
import torch
from nir_files import DT
from snntorch.export_nir import export_to_nir
from snntorch.import_nir import import_from_nir
from torch import nn
from torch_checks import capture

from ndtc import NdtcError
from ndtc.frontends.nir import NirModel
from ndtc.graph import Interpreter
from ndtc.interchange import nir_bytes

SIZE = 7
COUNTS = np.random.default_rng(0).poisson(0.6, (150, 5)).astype(np.float32)
CELLS = {
    "Leaky": lambda **options: snn.Leaky(0.8, **options),
    "per neuron": lambda **options: snn.Leaky(
        torch.linspace(0.3, 1.2, SIZE), torch.rand(SIZE) + 0.5, **options
    ),
    "no leak": lambda **options: snn.Leaky(1.0, **options),
    "Synaptic": lambda **options: snn.Synaptic(0.6, 0.8, **options),
    "RLeaky": lambda **options: snn.RLeaky(0.8, linear_features=SIZE, **options),
    "one to one": lambda **options: snn.RLeaky(0.8, V=0.3, all_to_all=False, **options),
}


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "net.nir"


def network(*cells):
    layers = [layer for at, cell in enumerate(cells) for layer in (nn.Linear(SIZE if at else 5, SIZE), cell)]
    for layer in layers[::2]:
        nn.init.normal_(layer.weight, 0.1, 0.3)
    return nn.Sequential(*layers)


@torch.no_grad()
def spikes_of(model):
    outputs = [model(row[None]) for row in torch.from_numpy(COUNTS)]
    spikes = torch.cat([output[0] if isinstance(output, tuple) else output for output in outputs]).numpy()
    assert 0.02 < spikes.mean() < 0.9
    return spikes


def read_back(path, **flags):
    return Interpreter(NirModel(path, **flags).read().graph).run(COUNTS)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("reset", ["zero", "subtract", "none"])
@pytest.mark.parametrize("late", [True, False])
def test_our_file_gives_snntorchs_spikes(path, cell, reset, late):
    model = network(CELLS[cell](reset_mechanism=reset, reset_delay=late, init_hidden=True))
    graph = capture(model, COUNTS)
    # These zero the membrane again in the step after a spike, whatever that step brings in.
    if reset == "zero" and late and cell in ("Synaptic", "RLeaky", "one to one"):
        with pytest.raises(NdtcError, match=r"pause after the spike.* in layer '1'; use --onnx"):
            nir_bytes(graph, 0.004)
        return
    path.write_bytes(nir_bytes(graph, 0.004))
    assert np.array_equal(read_back(path), spikes_of(model))
    if reset == "zero" or (reset == "subtract" and late):
        kinds = [type(node) for node in nir.read(path).nodes.values()]
        assert sum(kind in (nir.LIF, nir.CubaLIF, nir.IF) for kind in kinds) == 1
        assert nir.Delay not in kinds


@pytest.mark.parametrize(("cell", "late"), [("Leaky", True), ("Synaptic", False)])
def test_snntorch_reads_our_feed_forward_file(path, cell, late):
    model = network(*(CELLS[cell](reset_mechanism="zero", reset_delay=late, init_hidden=True) for _ in "12"))
    path.write_bytes(nir_bytes(capture(model, COUNTS), DT))
    assert np.array_equal(spikes_of(import_from_nir(nir.read(path))), spikes_of(model))


def test_snntorch_loads_our_file_of_its_default_neuron(path):
    path.write_bytes(nir_bytes(capture(network(snn.Leaky(0.8, init_hidden=True)), COUNTS), DT))
    assert spikes_of(import_from_nir(nir.read(path))).shape == (len(COUNTS), SIZE)


def test_we_read_snntorchs_file_once_told_what_it_left_out(path):
    options = {"reset_mechanism": "zero", "reset_delay": False, "init_hidden": True}
    ones = torch.ones(SIZE)
    model = network(
        snn.Leaky(0.8 * ones, ones, **options), snn.Synaptic(0.6 * ones, 0.8 * ones, ones, **options)
    )
    expected = spikes_of(model)
    nir.write(path, export_to_nir(model, torch.zeros(5)))
    with pytest.raises(NdtcError, match=r"--dt .* --reset"):
        NirModel(path).read()
    assert np.array_equal(read_back(path, dt=DT, reset="zero"), expected)
