"""snnTorch's neurons, spike for spike."""

import itertools

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import surrogate, utils
from torch import nn
from torch_checks import CALIB, UNSEEN, Model, assert_captured, capture, count, stepped, whole

from ndtc.graph import Interpreter

pytestmark = pytest.mark.usefixtures("short_checks")
NEURONS = {
    "Leaky": lambda **options: snn.Leaky(torch.rand(5) + 0.2, learn_beta=True, **options),
    "Synaptic": lambda **options: snn.Synaptic(0.6, 0.8, spike_grad=surrogate.fast_sigmoid(), **options),
    "RLeaky": lambda **options: snn.RLeaky(0.9, linear_features=5, **options),
    "RSynaptic": lambda **options: snn.RSynaptic(torch.rand(5), 0.8, V=-0.3, all_to_all=False, **options),
}


def driving():
    layer = nn.Linear(6, 5)
    layer.weight.data += 0.08
    return layer


@pytest.mark.parametrize(("kind", "reset"), list(itertools.product(NEURONS, ["subtract", "zero", "none"])))
def test_every_neuron_and_reset(kind, reset):
    def both(self, x):
        spikes, *_, membrane = self.delayed(self.fc(x))
        self.state = self.at_once(self.fc(x), *self.state[-self.carried :])
        return torch.cat([spikes, membrane, self.state[0]], 1)

    options = {"reset_mechanism": reset, "threshold": torch.rand(5) + 0.5}
    delayed = NEURONS[kind](init_hidden=True, output=True, learn_threshold=True, **options)
    module = Model(both, fc=driving(), delayed=delayed, at_once=NEURONS[kind](reset_delay=False, **options))
    module.state, module.carried = [torch.zeros(1, 5)] * 3, {"Leaky": 1, "RSynaptic": 3}.get(kind, 2)
    expected = stepped(module)
    graph = assert_captured(module, expected)
    assert expected[:, :5].any() and count(graph, "select") == 0
    assert [node.size for node in graph.activations] == [5, 5]


@pytest.mark.parametrize(
    ("reset_delay", "after"), [(True, 0.8 * 1.0038205 + 0.21 - 1), (False, 0.8 * 0.0038205 + 0.21)]
)
def test_the_membrane_just_after_a_spike(reset_delay, after):
    lif = snn.Leaky(0.8, init_hidden=True, output=True, reset_delay=reset_delay)
    inputs = np.full((16, 1), 0.21, np.float32)
    outputs = Interpreter(capture(Model(lambda self, x: torch.cat(self.lif(x)), lif=lif), inputs)).run(inputs)
    assert np.flatnonzero(outputs[:, 0]).tolist() == [13]
    assert outputs[14, 1] == pytest.approx(after, abs=1e-4)


def tutorial(self, x):
    """As in snnTorch's tutorials: membranes start afresh, and time is the first axis."""
    mem1, (syn2, mem2), record = self.lif1.init_leaky(), self.lif2.init_synaptic(), []
    for step in range(x.size(0)):
        spk1, mem1 = self.lif1(self.fc1(x[step]), mem1)
        _, syn2, mem2 = self.lif2(self.fc2(spk1), syn2, mem2)
        record.append(mem2)
    return torch.stack(record)


def test_a_loop_over_time():
    neurons = {"lif1": snn.Leaky(0.9), "lif2": snn.Synaptic(0.5, 0.9)}
    module = Model(tutorial, fc1=driving(), fc2=nn.Linear(5, 2), **neurons)
    graph = assert_captured(module, whole(module, lambda x: x[:, None], lambda y: y[:, 0]))
    assert sorted(node.size for node in graph.memories) == [2, 2, 5] and len(graph.activations) == 2


def test_resetting_inside_forward_leaves_the_users_neurons_alone():
    def rate_coded(self, x):
        utils.reset(self.net)
        return sum(self.net(x) for _ in range(4))

    module = Model(rate_coded, net=nn.Sequential(driving(), snn.Leaky(0.9, init_hidden=True)))
    with torch.no_grad():
        expected = np.concatenate([module(row[None]) for row in torch.tensor(UNSEEN)])
    membrane = module.net[1].mem
    assert not assert_captured(module, expected).memories
    assert module.net[1].mem is membrane


def test_a_net_fresh_from_training_starts_at_rest():
    module = nn.Sequential(driving(), snn.Leaky(0.9, init_hidden=True, inhibition=False))
    expected = stepped(module)
    module(torch.ones(1, 6) * 3).sum().backward()
    assert_captured(module, expected)


def test_neurons_with_state_as_arguments():
    lif = snn.RLeaky(0.9, linear_features=6)
    expected = stepped(Model(lambda self, x: self.lif(x)[0], lif=lif))
    assert_captured(lif, expected)


def test_a_net_that_has_just_run_a_batch_starts_afresh():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(6, 8), snn.Leaky(0.9, init_hidden=True))
    wanted = stepped(net)
    with torch.no_grad():
        for rows in 4 * torch.rand(9, 32, 6):
            net(rows)
    assert wanted.any() and np.array_equal(Interpreter(capture(net, CALIB)).run(UNSEEN), wanted)
