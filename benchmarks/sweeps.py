"""Cycles against the density of the input, and against the width of a layer."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import decoders
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from measuring import PEERS, measure_ours, measure_peers, network_graph
from tables import table

import ndtc
from ndtc.support.files import replacing

CHANNELS, STEPS = 96, 600
DENSITIES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
WIDTHS = (4, 7, 16, 23, 32, 50, 64, 97, 128, 256)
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
    return _report(plot, "Inputs that fire (%)", [100 * each for each in DENSITIES], curves, "linear")


def width(plot: Path) -> str:
    """A 96-N-2 perceptron on real-valued features, and on sparse counts."""
    features = np.random.default_rng(0).standard_normal((STEPS, CHANNELS)).astype(np.float32)
    counts = decoders.spike_counts(STEPS, CHANNELS, SPARSE)
    models = [decoders.build("mlp", counts, [units]) for units in WIDTHS]
    curves = {
        label: [measure_ours(ndtc.export(model, inputs), inputs).summary.cycles for model in models]
        for label, inputs in [("ndtc, features", features), (f"ndtc, {SPARSE:.0%} fire", counts)]
    }
    others = [measure_peers(network_graph(model, features), features) for model in models]
    curves |= {name: [each[name].cycles for each in others] for name in PEERS}
    return _report(plot, "Hidden units", WIDTHS, curves, "log")


def _report(plot: Path, label: str, xs: Sequence[float], curves: Curves, scale: str) -> str:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, cycles in curves.items():
        axes.plot(xs, cycles, "o-" if name.startswith("ndtc") else "--", markersize=3, label=name)
    axes.set(xlabel=label, ylabel="Emulated cycles a step", xscale=scale, yscale=scale)
    if scale == "linear":
        axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    with replacing(plot) as draft, rc_context({"svg.fonttype": "none", "svg.hashsalt": "ndtc"}):
        figure.savefig(draft, metadata={"Date": None, "Creator": None})
    rows = zip(xs, *curves.values(), strict=True)
    return (
        f"![Cycles by {label.lower()}](plots/{plot.name})\n\n{table([label, *curves], rows, text_columns=0)}"
    )
