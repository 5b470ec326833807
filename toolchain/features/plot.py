"""A stretch of filtered voltage, with its thresholds and events."""

import numpy as np
from matplotlib.figure import Figure

from ndtc.detector import Definition
from ndtc.features.extraction import Features
from ndtc.recordings.voltage import Voltage
from ndtc.support.errors import NdtcError
from ndtc.support.tables import printable

SHOWN_S, SHOWN_CHANNELS = 0.25, 8
SETTLING_CYCLES = 50  # of the lower edge, after which the filter has forgotten where it started


def first_shown(voltage: Voltage, start_s: float) -> int:
    if not 0 <= start_s * voltage.rate_hz < voltage.frames - 1:
        raise NdtcError(
            f"--plot-from should be within the {voltage.frames / voltage.rate_hz:g} s of {voltage.name}"
        )
    return int(start_s * voltage.rate_hz)


def voltage_figure(features: Features, voltage: Voltage, first: int) -> Figure:
    """Channels from the busiest to the quietest, evenly by rank."""
    detector, rate = features.detector, voltage.rate_hz
    lead = min(first, round(SETTLING_CYCLES * rate / detector.low_hz))
    running = Definition(detector)
    filtered = running.filtered(
        np.concatenate([*voltage.chunks(first - lead, first + max(round(SHOWN_S * rate), 2))])
    )
    events, counts = running.events(filtered)[lead:], filtered[lead:] / detector.filter.count
    times = (first + np.arange(len(counts))) / rate
    ranked = np.argsort(-features.crossings.sum(axis=0, dtype=float), kind="stable")
    shown = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), SHOWN_CHANNELS)).astype(int)]
    figure = Figure(figsize=(10, 1.1 * len(shown) + 1), layout="constrained")
    rows = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, channel in zip(rows, shown, strict=True):
        marked = events[:, channel]
        axes.plot(times, counts[:, channel], color="0.25", linewidth=0.5, label="filtered, in counts")
        axes.axhline(detector.threshold_counts[channel], color="tab:blue", linewidth=0.8, label="threshold")
        axes.plot(times[marked], counts[marked, channel], "o", color="tab:red", markersize=3, label="event")
        label = voltage.channels[channel] if voltage.channels else f"channel {channel}"
        axes.set_ylabel(printable(label), parse_math=False)
        axes.margins(x=0)
    rows[0].set_title(detector.described(), fontsize=10, loc="left")
    rows[-1].set_xlabel("seconds")
    figure.legend(*rows[0].get_legend_handles_labels(), loc="outside lower right", ncols=3, frameon=False)
    return figure
