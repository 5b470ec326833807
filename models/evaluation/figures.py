"""Pictures of an evaluation and of a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ndtc.models.evaluation.days import Day
from ndtc.recordings import Recording
from ndtc.support.errors import NdtcError
from ndtc.support.tables import printable

DRAWN_TRIALS = 64
TRACED_BINS = 300
PANEL_INCHES = 3.2


def _title(axes: Axes, text: str) -> None:
    axes.set_title(printable(text), fontsize=9, parse_math=False)


def trial_bins(recording: Recording) -> list[np.ndarray]:
    """The scored bins of each trial. Without trials, each unbroken run of scored bins is one."""
    scored = np.flatnonzero(recording.mask)
    breaks = np.diff(scored) > 1
    if recording.trials is not None and recording.bin_s is not None:
        trial = np.searchsorted(np.sort(recording.trials.start_s), (scored + 0.5) * recording.bin_s)
        breaks |= np.diff(trial) > 0
    return np.split(scored, np.flatnonzero(breaks) + 1)


def trial_paths(recording: Recording, values: np.ndarray) -> list[np.ndarray]:
    """Each trial's path in the first two outputs. A velocity is integrated, from the origin."""
    pieces = [values[bins, :2] for bins in trial_bins(recording)[:DRAWN_TRIALS]]
    if "vel" not in (recording.behaviour_name or "vel").lower():
        return pieces
    return [np.vstack([np.zeros(2), piece.cumsum(axis=0) * (recording.bin_s or 1)]) for piece in pieces]


def _draw_paths(row: Sequence[Axes], days: Mapping[str, Day]) -> None:
    recording = next(iter(days.values())).recording
    true = trial_paths(recording, recording.required_behaviour())
    panels = [("measured", true)]
    for name, day in days.items():
        panels.append(
            (f"{Path(name).name}: R² {day.scores()['r2']:.3f}", trial_paths(day.recording, day.decoded))
        )
    for axes, (title, paths) in zip(row, panels, strict=True):
        for path, (x, y) in zip(paths, (path[-1] - path[0] for path in true), strict=False):
            axes.plot(*path.T, color=colormaps["hsv"](np.arctan2(y, x) / (2 * np.pi) % 1), linewidth=0.8)
        if axes is not row[0]:
            axes.sharex(row[0])
            axes.sharey(row[0])
        axes.set_aspect("equal")
        _title(axes, title)
    row[0].autoscale()


def _draw_trace(axes: Axes, days: Mapping[str, Day]) -> None:
    recording = next(iter(days.values())).recording
    lines = [
        (recording, recording.required_behaviour()),
        *((day.recording, day.decoded) for day in days.values()),
    ]
    start, length = (bins * (recording.bin_s or 1) for bins in (recording.mask.argmax(), TRACED_BINS))
    for index, (source, values) in enumerate(lines):
        times = np.arange(len(values)) * (source.bin_s or 1)
        shown = (times >= start) & (times < start + length)
        axes.plot(times[shown], values[shown, 0], color=f"C{index - 1}" if index else "black", linewidth=0.9)
    legend = axes.legend(axes.lines, ["measured", *(printable(Path(name).name) for name in days)], fontsize=7)
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="time (s)" if recording.bin_s else "bin", ylabel="first output")
    _title(axes, Path(recording.name).name)


def _confusions(by_day: Sequence[Mapping[str, Day]]) -> Figure:
    rows, columns = len(by_day), len(by_day[0])
    figure = Figure(figsize=(PANEL_INCHES * columns, PANEL_INCHES * rows), layout="constrained")
    for row, days in zip(figure.subplots(rows, columns, squeeze=False), by_day, strict=True):
        for axes, (name, day) in zip(row, days.items(), strict=True):
            if day.classes is None:
                raise NdtcError(f"--plot draws classifiers or trajectories, not both; plot {name} by itself")
            scores = day.classes.scores(day.decoded)
            axes.imshow(scores["confusion"], cmap="Blues", vmin=0)
            names = [printable(str(each)) for each in scores["classes"]]
            for axis, label in ((axes.xaxis, "decision"), (axes.yaxis, "label")):
                axis.set_ticks(range(len(names)), names, fontsize=7, parse_math=False)
                axis.set_label_text(label)
            _title(axes, f"{Path(name).name} on {Path(day.recording.name).name}: {scores['accuracy']:.1%}")
    return figure


def trajectories(results: Mapping[str, Sequence[Day]]) -> Figure:
    """A row for each day: a stretch of time, then the measured paths and each decoder's, by direction.

    Classifiers get their confusion matrices instead.
    """
    by_day = [dict(zip(results, days, strict=True)) for days in zip(*results.values(), strict=True)]
    if any(day.classes for days in by_day for day in days.values()):
        return _confusions(by_day)
    planar = all(day.decoded.shape[1] > 1 for days in by_day for day in days.values())
    widths = [2, *[1] * (planar * (1 + len(results)))]
    figure = Figure(figsize=(PANEL_INCHES * sum(widths), PANEL_INCHES * len(by_day)), layout="constrained")
    grid = figure.subplots(len(by_day), len(widths), squeeze=False, width_ratios=widths)
    for (trace, *planes), days in zip(grid, by_day, strict=True):
        _draw_trace(trace, days)
        if planar:
            _draw_paths(planes, days)
    return figure


def study_scores(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """Each method's R² on each day, or its curve over seconds of labels, with the deviation over seeds."""
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    axes, is_curve = figure.subplots(), any("labelled_s" in row for row in rows)
    series: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for row in rows:
        if "r2" in row["mean"]:
            series.setdefault((f"{row['method']}, " if is_curve else "", row["recording"]), []).append(row)
    for own in series.values():
        means, spreads = ([row[part]["r2"] for row in own] for part in ("mean", "sd"))
        if is_curve:
            axes.errorbar([row["labelled_s"] for row in own], means, yerr=spreads, fmt="o-", capsize=3)
        else:
            axes.errorbar(means, [row["method"] for row in own], xerr=spreads, fmt="o", capsize=3)
    names = [printable(method + Path(day).name) for method, day in series]
    for text in axes.legend(axes.containers, names).get_texts():
        text.set_parse_math(False)
    if is_curve:
        axes.set(xlabel="seconds of labels", ylabel="R²")
    else:
        axes.set(xlabel="R²", yinverted=True)
    axes.grid(alpha=0.3)
    return figure
