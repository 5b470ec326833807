"""A STAND-IN for py-spinnaker2, written from its published signatures. It is not the vendor's code.

It shows that our scripts call what they mean to call, not that the real package answers so. Its "board" is
ndtc's emulator, and it opens no connection.
"""

import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from ndtc.spinnaker2.pe import EmulatedPE
from ndtc.spinnaker2.stock import read_network, simulate

FREE_SRAM = 67_328


class PEConfig:
    def __init__(self, pe, name, mem_file):
        self.mem_file, self.writes, self.reads = mem_file, [], {}

    def add_mem_data_to_send(self, word_address, words):
        self.writes.append((4 * word_address, np.array(words, "<u4").tobytes()))

    def add_mem_region_to_read(self, name, region):
        self.reads[name] = region


class Population:
    def __init__(self, size, neuron_model, params, name, record=(), record_on_dram=False):
        self.record_on_dram, self.atoms = record_on_dram, 256
        self.neuron_model, self.params, self.name, self.record = neuron_model, params, name, record

    def set_max_atoms_per_core(self, n):
        assert 1 <= n <= 256
        self.atoms = n

    def get_spikes(self):
        assert "spikes" in self.record
        return {neuron: np.flatnonzero(train).tolist() for neuron, train in enumerate(self.spikes.T)}

    def get_voltages(self):
        assert "v" in self.record
        return dict(enumerate(self.voltages.T))


class Network:
    def __init__(self, name):
        self.populations, self.stock = [], None

    def add(self, *populations):
        self.populations += populations


def from_nir(graph, config):
    kinds = {type(node).__name__ for node in graph.nodes.values()}
    assert kinds <= {"Input", "Output", "Linear", "Affine", "IF", "LIF", "CubaLIF"}
    assert (config.integrator, config.conn_delay, config.scale_weights) == ("forward", 0, False)
    network = Network("from NIR")
    network.stock = read_network(graph, config.dt, config.reset)
    network.add(
        *(Population(0, "lif", {}, name, config.output_record) for name in ["input", *network.stock.layers])
    )
    return network, network.populations[:1], network.populations[-1:]


def _run_stock(net, steps):
    source, sink = net.populations[0], net.populations[-1]
    spikes = np.zeros((steps, net.stock.inputs), np.uint8)
    for neuron, times in source.params.items():
        spikes[times, neuron] = 1
    sink.spikes, sink.voltages = simulate(net.stock, spikes)


def _check_memory(net, steps):
    source, sink = net.populations[0], net.populations[-1]
    totals = [len(times) for times in source.params.values()]
    inputs = np.add.reduceat(totals, np.arange(0, len(totals), source.atoms)).max()
    recorded = 0 if sink.record_on_dram else steps * (1 + len(net.stock.output.offset))
    if 4 * max(inputs, recorded) > FREE_SRAM:
        raise MemoryError("a region is too large")


def _run_custom(model, time_steps):
    assert (model.get_app_path() / "CMakeLists.txt").is_file()
    config = model().pe_config(None, None, None, False)
    pe = EmulatedPE(Path(config.mem_file).read_text(), config.mem_file)
    pe.start(config.writes)
    pe.ticks(time_steps)
    assert pe.devices.timer_control == 0
    for region in model.layout:
        address, words = config.reads[region.name]
        region.format_raw_results(pe.machine.view(4 * address, 4 * words).view("<u4").tolist(), None)


def install(monkeypatch):
    """Returns what each board was opened with: an address, or all else."""
    addresses, models = [], {}

    class Backend:
        def run(self, net, time_steps, sys_tick_in_s=1e-3):
            if net.stock:
                _run_stock(net, time_steps)
            else:
                _run_custom(models[net.populations[0].neuron_model], time_steps)

    class Hardware(Backend):
        def run(self, net, time_steps, sys_tick_in_s=1e-3):
            if net.stock:
                _check_memory(net, time_steps)
            super().run(net, time_steps, sys_tick_in_s)

    def chip(*, eth_ip=None, machine_name=None):
        addresses.append(eth_ip or machine_name)
        return Hardware()

    def large_board(*, eth_ip=None, machine_name=None, board_id=None):
        addresses.append((48, eth_ip or machine_name, board_id))
        return Hardware()

    def register_custom_model(*, model_class):
        models[model_class.app_name] = model_class

    modules = {
        "": {},
        ".hardware": {"SpiNNaker2Chip": chip, "SpiNNcloud48NodeBoard": large_board},
        ".brian2_sim": {"Brian2Backend": Backend},
        ".snn": {"Population": Population, "Network": Network},
        ".configuration": {"PEConfig": PEConfig, "MemoryRegion": lambda address, words: (address, words)},
        ".synapses": {
            "SynapseWordSpec": lambda *widths: widths,
            "SynapseWordSize": SimpleNamespace(SIZE_16=16),
        },
        ".neuron_models": {"register_custom_model": register_custom_model},
        ".neuron_models.regions": {"BaseRegionType": object},
        ".neuron_models.neuron_application": {"BaseNeuronApplication": object},
        ".s2_nir": {
            "from_nir": from_nir,
            "ConversionConfig": SimpleNamespace,
            "ResetMethod": SimpleNamespace(ZERO="zero", SUBTRACT="subtract"),
            "IntegratorMethod": SimpleNamespace(FORWARD="forward"),
        },
    }
    for name, contents in modules.items():
        module = ModuleType(f"spinnaker2{name}")
        vars(module).update(contents)
        monkeypatch.setitem(sys.modules, module.__name__, module)
    return addresses
