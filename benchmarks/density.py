"""Cycles against the density of the input."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import decoders
from matplotlib import rc_context
from matplotlib.figure import Figure
from measuring import measure_ours, measure_peers, network_graph

import ndtc
from ndtc.support.files import replacing

CHANNELS, STEPS = 96, 600
DENSITIES = (0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0)
SPARSE = 0.15
Curves = Mapping[str, Sequence[float]]


def density(plot: Path) -> str:
    """A 96-64-2 perceptron, exported at each density, and exported once and then given other input."""
    inputs = [decoders.spike_counts(STEPS, CHANNELS, each) for each in DENSITIES]
    model = decoders.build("mlp", inputs[0], [64])
    once = ndtc.export(model, decoders.spike_counts(STEPS, CHANNELS, SPARSE))
    others = measure_peers(network_graph(model, inputs[-1]), inputs[-1])
    curves = {
        "ndtc": [measure_ours(ndtc.export(model, counts), counts).summary.cycles for counts in inputs],
        f"ndtc, calibrated at {SPARSE:.0%}": [measure_ours(once, counts).summary.cycles for counts in inputs],
    } | {name: [result.cycles] * len(inputs) for name, result in others.items()}
    return _report(plot, "Inputs that fire (%)", [100 * each for each in DENSITIES], curves)


def _report(plot: Path, label: str, xs: Sequence[float], curves: Curves) -> str:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, cycles in curves.items():
        axes.plot(xs, cycles, "o-" if name.startswith("ndtc") else "--", markersize=3, label=name)
    axes.set(xlabel=label, ylabel="Emulated cycles a step")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    with replacing(plot) as draft, rc_context({"svg.fonttype": "none", "svg.hashsalt": "ndtc"}):
        figure.savefig(draft, metadata={"Date": None, "Creator": None})
    return f"![Cycles by {label.lower()}](plots/{plot.name})"
