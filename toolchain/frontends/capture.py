"""From a model to a checked graph, whichever framework it is in."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from ndtc.frontends.convention import LAGS, WHOLE_PAST, Convention, Model, Options, repeated, run_loop
from ndtc.frontends.sequences import MAX_DELAY, stream
from ndtc.frontends.streams import ChangesLater
from ndtc.frontends.verify import first_difference, stress_inputs
from ndtc.frontends.windows import behind_a_window, sliding
from ndtc.graph import Graph, spec
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

CALIBRATION_STEPS, CHECKED_STEPS, STRESS_STEPS = 20_000, 800, 240
MAX_WINDOW = 10_000


class Captured(NamedTuple):
    graph: Graph
    call: str  # how the model is called, in a line


def checked_rows(calib: Array, options: Options) -> Array:
    """The bins that a model is tried on, as float32 rows."""
    window = options.window
    if calib.ndim < 2 or not calib.size:
        raise NdtcError(f"the calibration data has shape {calib.shape}; expected time by channels")
    if window not in (None, WHOLE_PAST) and not (isinstance(window, int) and 1 <= window <= MAX_WINDOW):
        raise NdtcError(f"--window is {window}; expected from 1 to {MAX_WINDOW:,} bins, or {WHOLE_PAST}")
    if not 0 <= (options.delay or 0) <= MAX_DELAY:
        raise NdtcError(f"--delay is {options.delay}; expected from 0 to {MAX_DELAY} bins")
    if options.lags not in (None, *LAGS):
        raise NdtcError(f"--lags is {options.lags}; expected one of {', '.join(LAGS)}")
    if options.start not in (None, "fresh", "held"):
        raise NdtcError(f"--start is {options.start}; expected fresh or held")
    return calib.reshape(len(calib), -1)[:CALIBRATION_STEPS].astype(np.float32)


def trace(model: Model, convention: Convention) -> Graph:
    """The step graph, checked against the model on the calibration data and on harsher inputs."""
    horizon = 0 if convention.window or convention.is_fixed else model.horizon()

    @cache
    def runs(steps: int, is_harsh: bool) -> list[tuple[Array, Array]]:
        rows = stress_inputs(model.calib, steps) if is_harsh else repeated(model.calib, steps)
        length = convention.length if convention.is_fixed and not convention.window else len(rows)
        parts = (rows[start : start + length] for start in range(0, len(rows), length))
        return [(part, run_loop(model, convention, part)) for part in parts]

    def check(graph: Graph, traced: int) -> Graph:
        spec.check(graph)
        past = traced + (convention.window or 1) - 1
        usual = runs(max(CHECKED_STEPS, 2 * past, horizon), False)
        for rows, outputs in usual + runs(max(STRESS_STEPS, past * 3 // 2), True):
            if difference := first_difference(graph, rows, outputs):
                message = f"the graph differs from {model.framework} ({difference})"
                if difference.step >= traced > 0:
                    raise ChangesLater(message, difference.step)
                raise NdtcError(f"cannot export faithfully: {message}")
        if not np.isfinite(usual[0][1]).any():
            raise NdtcError("the model gives only NaN or infinity on the calibration data; check its weights")
        return graph

    if not (window := convention.window):
        return stream(model, convention, check)
    graph = model.trace_calls(convention, lambda step, traced: check(behind_a_window(step, window), traced))
    if window > 1 and len(graph.memories) == 1:  # so nothing but the window goes from call to call
        with suppress(NdtcError):
            return check(cheaper, 0) if (cheaper := sliding(model, convention)) else graph
    return graph
