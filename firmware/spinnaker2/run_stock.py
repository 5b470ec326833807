"""Run network.nir on py-spinnaker2's stock models: on your board, or on its Brian2 simulator."""

import argparse
import json
import sys
from pathlib import Path

import nir
import numpy as np
import vendor

HERE = Path(__file__).resolve().parent
LEAST_TICK_S = 1e-3  # py-spinnaker2's default
# Input spikes lie in SRAM for the whole run. This is our estimate: a word for each, and two for its step.
SPIKE_ROOM, SPIKE_BYTES, STEP_BYTES, MOST_SOURCES = 56_000, 4, 8, 256


def _sources_per_core(spikes: list[list[int]], steps: int) -> int:
    """The most input channels on a core with which every core can hold its spikes."""
    totals = np.array([len(times) for times in spikes])
    for size in range(min(len(totals), MOST_SOURCES), 1, -1):
        most = np.add.reduceat(totals, np.arange(0, len(totals), size)).max()
        if SPIKE_BYTES * most + STEP_BYTES * min(most, steps) <= SPIKE_ROOM:
            return size
    return 1


def run(counts: np.ndarray, board: vendor.Board, brian2: bool = False) -> np.ndarray:
    """The decoder's outputs, time by outputs, with the projections' latency taken out."""
    settings = json.loads((HERE / "settings.json").read_text())
    counts = vendor.checked(counts, settings["inputs"], "uint8")
    if merged := np.count_nonzero(counts > 1):
        print(f"{merged} counts above 1 go as one spike each; ndtc stock shows the cost", file=sys.stderr)
    backend = vendor.module("brian2_sim").Brian2Backend() if brian2 else board.open()
    s2_nir, late = vendor.module("s2_nir"), settings["latency_steps"]
    config = s2_nir.ConversionConfig(
        dt=settings["dt"],
        output_record=[settings["record"]],
        conn_delay=0,
        scale_weights=False,  # they are whole numbers already, scaled neuron by neuron
        reset=getattr(s2_nir.ResetMethod, settings["reset"]),
        integrator=s2_nir.IntegratorMethod.FORWARD,
    )
    network, (source,), (sink,) = s2_nir.from_nir(nir.read(HERE / "network.nir"), config)
    for population in network.populations:
        if population.name in settings["neurons_per_core"]:
            population.set_max_atoms_per_core(settings["neurons_per_core"][population.name])
    steps = len(counts) + late
    spikes = [np.flatnonzero(channel).tolist() for channel in counts.T]
    source.params = dict(enumerate(spikes + [list(range(steps))] * settings["clocked"]))
    source.set_max_atoms_per_core(_sources_per_core(list(source.params.values()), steps))
    # A PE's SRAM holds only some thousand steps of a recording. s2_nir has no setting for this option.
    sink.record_on_dram = not brian2
    try:
        # A step that overruns its tick changes the spikes, so each gets all of its bin.
        backend.run(network, steps, sys_tick_in_s=max(settings["bin_s"] or 0, LEAST_TICK_S))
    except MemoryError as error:
        raise vendor.RunError(
            f"{steps} steps do not fit the PEs' memory ({error}); give a shorter input, "
            "or use custom_model/run_decoder.py, which takes any length"
        ) from None

    outputs = np.zeros((steps, len(settings["output_unit"])))
    if settings["record"] == "v":
        voltages = sink.get_voltages()
        for neuron in range(outputs.shape[1]):
            if (found := len(voltages.get(neuron, ()))) != steps:
                raise vendor.RunError(f"py-spinnaker2 recorded {found} of {steps} steps of output {neuron}")
            outputs[:, neuron] = voltages[neuron]
        outputs = outputs * settings["output_unit"] + settings["output_offset"]
    else:
        for neuron, times in sink.get_spikes().items():
            outputs[np.array(times, int), neuron] = 1
    return outputs[late:].astype(np.float32)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    where = vendor.board_options(parser)
    where.add_argument("--brian2", action="store_true", help="simulate, and touch no board")
    vendor.main(parser, run, HERE / "settings.json")
