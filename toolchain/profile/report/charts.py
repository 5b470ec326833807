"""The page's plots, as data URLs. Users' names never enter them: the page labels them in HTML."""

import base64
import io

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import EngFormatter

from ndtc.profile.findings import Findings

SHOWN_STEPS, SHOWN_OUTPUTS, ENVELOPE_POINTS = 500, 4, 600
WIDTH = 11
INK, FAINT, BLUE, ORANGE, RED = "#5b6472", "#c3c9d2", "#2563eb", "#ea7317", "#d92d20"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ndtc",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.xmargin": 0,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}


def _url(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _stacked(heights: list[float]) -> tuple[Figure, list[Axes]]:
    """Margins are fixed, as finding them takes longer than drawing."""
    height = sum(heights) + 0.8
    figure = Figure(figsize=(WIDTH, height))
    margins = {"left": 0.07, "right": 0.995, "top": 1 - 0.33 / height, "bottom": 0.45 / height}
    axes = figure.subplots(
        len(heights), squeeze=False, height_ratios=heights, gridspec_kw=margins | {"hspace": 0.35}
    )
    return figure, list(axes[:, 0])


def _svg(figure: Figure, axes: Axes) -> str:
    axes.legend(ncols=4, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    figure.savefig(
        file := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return _url("svg+xml", file)


def _times(profile: Findings) -> tuple[np.ndarray, str]:
    return np.arange(profile["steps"]) * (profile["bin_s"] or 1), "time (s)" if profile["bin_s"] else "step"


def _envelope(
    axes: Axes, times: np.ndarray, values: np.ndarray, colour: str, label: str | None = None
) -> None:
    """The least and greatest of each stretch, so that no peak is lost however long the recording."""
    starts = np.arange(0, len(values), -(-len(values) // ENVELOPE_POINTS))
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    axes.fill_between(times[starts], low, high, step="post", color=colour, linewidth=0.7, label=label)


def outputs(profile: Findings) -> str:
    times, unit = _times(profile)
    count, early = min(profile.outputs.shape[1], SHOWN_OUTPUTS), slice(SHOWN_STEPS)
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, (*panels, below) = _stacked([1.25] * count + [0.9])
        for column, axes in enumerate(panels):
            if profile.behaviour is not None:
                axes.plot(
                    times[early], profile.behaviour[early, column], color=FAINT, lw=1, label="behaviour"
                )
            axes.plot(times[early], profile.float_outputs[early, column], color=ORANGE, lw=2.2, label="float")
            axes.plot(times[early], profile.outputs[early, column], color=BLUE, lw=0.9, label="target")
            axes.set_ylabel(f"output {column}")
        _envelope(
            below, times, np.nan_to_num(np.abs(profile.outputs - profile.float_outputs).max(axis=1)), BLUE
        )
        below.set(ylabel="|error|", xlabel=f"{unit}, over the whole recording", ylim=(0, None))
        return _svg(figure, panels[0])


def cycles(profile: Findings) -> str | None:
    if profile.step_cycles is None:
        return None
    times, unit = _times(profile)
    deadline = (profile["bin_s"] or 0) * (profile["clock_hz"] or 0)
    worst_case = profile["cycles"]["worst_case"]
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, (axes,) = _stacked([1.7])
        _envelope(axes, times, profile.step_cycles, BLUE, "each step")
        if worst_case:
            axes.axhline(
                worst_case, color=ORANGE, linestyle="--", lw=1.2, label=f"worst case, {worst_case:,}"
            )
        if deadline:
            axes.axhline(deadline, color=RED, lw=1.2, label=f"deadline, {deadline:,.0f}")
        top = max(deadline, worst_case or 0, profile["cycles"]["max"])
        if top > 10 * profile["cycles"]["mean"]:
            axes.set(yscale="log", ylim=(max(profile.step_cycles.min(), 1) / 2, top * 2))
            axes.minorticks_off()
        else:
            axes.set(ylim=(0, top * 1.08))
        axes.yaxis.set_major_formatter(EngFormatter())
        axes.set(xlabel=unit, ylabel="cycles")
        return _svg(figure, axes)


def raster(events: np.ndarray) -> str:
    """A pixel for each unit and step."""
    pixels = np.where(events.T[..., None], [37, 99, 235, 255], 0).astype(np.uint8, order="C")
    imsave(file := io.BytesIO(), pixels, format="png")
    return _url("png", file)
