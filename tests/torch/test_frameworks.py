"""Spiking libraries' nets as training leaves them, against a fresh copy of the same weights."""

import nir
import norse.torch as norse
import numpy as np
import pytest
import sinabs
import sinabs.layers as sl
import torch
from rockpool.nn import combinators as rockpool
from rockpool.nn.modules import ExpSynTorch, LIFTorch, LinearTorch
from spikingjelly.activation_based import functional, neuron
from torch import nn
from torch_checks import UNSEEN, assert_captured

import ndtc

pytestmark = pytest.mark.usefixtures("short_checks")
LOW = torch.tensor(0.3)


def batch_first(net, x):
    return net(x.transpose(0, 1)).transpose(0, 1)


def bin_by_bin(net, x):
    return torch.stack([net(row) for row in x])


def with_state(net, x):
    state, outputs = None, []
    for row in x:
        y, state = net(row, state)
        outputs.append(y)
    return torch.stack(outputs)


def around(kind, *layers, container=nn.Sequential):
    return container(nn.Linear(6, 8), kind, nn.Linear(8, 2), *layers)


def multi_step():
    net = around(neuron.LIFNode(v_threshold=0.3), neuron.LIFNode(v_threshold=0.05))
    functional.set_step_mode(net, "m")
    return net


def norse_net(spiking, readout):
    kind = spiking(norse.LIFParameters(v_th=LOW, v_leak=torch.tensor(0.1)))
    return around(kind, readout(), container=norse.SequentialState)


NETS = {
    "Sinabs LIF": (lambda: around(sl.LIF(5.0, 3.0, spike_threshold=LOW), sl.ExpLeak(5.0)), batch_first),
    "Sinabs ALIF": (lambda: around(sl.ALIF(5.0, 9.0, norm_input=False), sl.ExpLeak(5.0)), batch_first),
    "Sinabs IAF": (lambda: around(sl.IAF(spike_threshold=LOW)), batch_first),
    "Norse cells": (lambda: norse_net(norse.LIFCell, norse.LICell), with_state),
    "Norse sequences": (lambda: norse_net(norse.LIF, norse.LI), lambda net, x: net(x)[0]),
    "SpikingJelly": (lambda: around(neuron.ParametricLIFNode(v_threshold=0.3)), bin_by_bin),
    "SpikingJelly, multi-step": (multi_step, lambda net, x: net(x)),
}


@pytest.mark.parametrize("name", NETS)
def test_a_net_after_a_training_step(name):
    make, run = NETS[name]
    net, fresh = make(), make()
    run(net, torch.rand(9, 32, 6) * 4).square().mean().backward()
    torch.optim.SGD(net.parameters(), 0.01).step()
    with torch.no_grad():
        for trained, weight in zip(net.parameters(), fresh.parameters(), strict=True):
            weight.copy_(trained)
        expected = run(fresh.eval(), torch.tensor(UNSEEN)[:, None])[:, 0].numpy()
    left = [each.clone() for each in net.buffers()]
    assert_captured(net, expected)
    assert net.training and all(map(torch.equal, left, net.buffers(), strict=True))


@pytest.mark.parametrize("converted", [False, True])
def test_rockpool_draws_noise_of_no_strength(converted):
    net = rockpool.Sequential(
        LinearTorch((6, 8)), LIFTorch(8, threshold=2.0), LinearTorch((8, 2)), ExpSynTorch(2)
    )
    expected = net(torch.tensor(UNSEEN)[None])[0][0].detach().numpy()
    assert_captured(net.to_torch() if converted else net, expected)


@pytest.mark.parametrize(("threshold", "is_faithful"), [(4.0, True), (0.3, False)])
def test_only_the_users_outputs_show_that_a_nir_file_lost_several_spikes_a_step(
    tmp_path, threshold, is_faithful
):
    net = nn.Sequential(nn.Linear(6, 8), sl.IAF(spike_threshold=torch.tensor(threshold)))
    x = torch.tensor(UNSEEN)[None]
    expected = net(x)[0].detach().numpy()
    nir.write(tmp_path / "m.nir", sinabs.to_nir(net, x[:, :1]))
    if is_faithful:
        decoder = ndtc.export(tmp_path / "m.nir", UNSEEN, expect=expected)
        assert "dt = 1, and reset: subtract" in decoder.provenance["call"]
        assert np.array_equal(decoder.run(UNSEEN, target="float"), expected)
    else:
        with pytest.raises(ndtc.NdtcError, match="reproduces --expect"):
            ndtc.export(tmp_path / "m.nir", UNSEEN, expect=expected)
