"""Settling on one convention: the user's outputs decide, equal readings merge, and several are refused."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ndtc.frontends.convention import (
    WHOLE_PAST,
    Convention,
    Layout,
    Model,
    Options,
    Reach,
    call_once,
    run_loop,
)
from ndtc.frontends.expected import EXACT, FAR, Expected
from ndtc.frontends.readings import Readings
from ndtc.frontends.sequences import obstacle
from ndtc.support.errors import NdtcError

MAX_SOUGHT_WINDOW = 400
MAX_LISTED = 6


class Unreproduced(NdtcError):
    """No convention gives the user's outputs. The model does run under `runnable`."""

    def __init__(self, message: str, runnable: Convention | None) -> None:
        super().__init__(message)
        self.runnable = runnable


def find_convention(model: Model, options: Options, expected: Expected | None) -> Convention:
    readings = Readings(model, options)
    found = _reproducing(readings, expected) if expected else readings.likely()
    if not found:
        raise model.failure(readings.trials.errors)
    merged: list[Convention] = []
    for convention in found:
        if not any(readings.trials.agree(convention, other) for other in merged):
            merged.append(convention)
    if len(merged) > 1 or merged[0].window == 0:
        raise _refusal(model, merged)
    if options.delay and (merged[0].window or not merged[0].time_axes):
        raise NdtcError("--delay is for a model that answers along a whole sequence, and this one does not")
    return replace(merged[0], delay=options.delay or 0)


def miss(model: Model, convention: Convention, expected: Expected, steps: int | None = None) -> float:
    with suppress(NdtcError):
        return expected.error(run_loop(model, convention, expected.inputs[: steps or expected.telling_steps]))
    return np.inf


def _reproducing(readings: Readings, expected: Expected) -> list[Convention]:
    """Those that give the user's own outputs. Only if none that is likely does are the rest tried."""
    model, likely = readings.model, []
    with suppress(NdtcError):  # it may yet run on a window
        likely = [
            replace(each, window=each.length) if each.window == 0 else each for each in readings.likely()
        ]
    misses = {each: miss(model, each, expected) for each in likely}
    if min(misses.values(), default=np.inf) > EXACT:
        rough = {
            each: miss(model, each, expected, expected.first_steps) for each in _unlikely(readings, expected)
        }
        near = 10 * min(rough.values(), default=0) + EXACT
        misses |= {each: miss(model, each, expected) for each in rough if rough[each] <= near < np.inf}
    best = min(misses.values(), default=0)
    if best > FAR:
        sizes = {readings.trials.outputs(each).shape[1] for each in misses}
        raise Unreproduced(
            expected.missed("no way of calling the model", best, sizes), next(iter(likely), None)
        )
    closest = [each for each in misses if misses[each] <= max(2 * best, EXACT / 100)]
    return [each for each in closest if each in likely] or closest


def _unlikely(readings: Readings, expected: Expected) -> Iterator[Convention]:
    yield from (step for has_time in (False, True) for step in readings.bins(has_time, Reach.EVERY))
    stated = readings.options.window
    layouts = [each for each in readings.layouts if "T" in each.axes and not readings.only_steps]
    layouts += [
        replace(each, newest_first=True) for each in layouts if not (each.is_flat or readings.options.lags)
    ]
    for convention in (each for layout in layouts for each in _joining_bins(readings, layout)):
        if stated in (None, WHOLE_PAST) and not convention.layout.newest_first:
            yield convention
        window = _sought_window(readings.model, convention, expected) if stated is None else stated
        for restarts in {True, not convention.wiring.state} if isinstance(window, int) else ():
            wiring = replace(convention.wiring, restarts=restarts)
            yield replace(convention, wiring=wiring, window=int(window or 0), length=int(window or 0))


def _joining_bins(readings: Readings, layout: Layout) -> list[Convention]:
    trials, stated = readings.trials, readings.options.window
    found = [] if layout.is_flat else list(trials.of_any_length(layout, Reach.EVERY))
    if not any(each.feels_future or not each.answers_once for each in found):
        lengths = [stated] if isinstance(stated, int) else readings.model.lengths(layout, False)
        found += next(
            filter(None, (list(trials.of_length(layout, each, Reach.EVERY)) for each in lengths)), []
        )
    return [each.convention for each in found if not each.is_batch]


def _sought_window(model: Model, convention: Convention, expected: Expected) -> int | None:
    """The length that comes closest to the last of the user's outputs."""
    if convention.is_fixed:
        return convention.length
    padded = np.pad(expected.inputs[: expected.telling_steps], ((MAX_SOUGHT_WINDOW, 0), (0, 0)))
    wanted, gaps = expected.outputs[expected.telling_steps - 1], {}
    for length in range(2, MAX_SOUGHT_WINDOW + 1):
        with suppress(NdtcError):
            answer = call_once(model, convention, padded[-length:])[-1]
            if answer.size != wanted.size:
                return None
            gaps[length] = np.square(answer - wanted).sum()
            if gaps[length] <= 1e-13 * np.square(wanted).sum():
                break
    return min(gaps, key=gaps.__getitem__, default=None)


def _refusal(model: Model, conventions: list[Convention]) -> NdtcError:
    rows = [_options(each) for each in conventions]
    telling = [0] if any(each.window == 0 for each in conventions) else []

    def distinct(columns: list[int]) -> int:
        return len({tuple(row[column] for column in columns) for row in rows})

    for column in range(len(rows[0])):  # only as many options as tell them apart
        telling += [column] if distinct([*telling, column]) > distinct(telling) else []
    lines = []
    for convention, row in zip(conventions[:MAX_LISTED], rows, strict=False):
        words = " ".join(row[column] for column in telling if row[column])
        hindrance = obstacle(model, convention) if convention.window is None else None
        lines.append(
            f"`{words}` for {convention.described(model)}" + (f" (but {hindrance})" if hindrance else "")
        )
    cause = "takes many bins and answers once, and does not show how many"
    if len(conventions) > 1:
        cause = f"can be called in {len(conventions)} ways that give different outputs"
    return NdtcError(
        f"the model {cause}. Give --expect with the outputs of your own loop, or {'; or '.join(lines)}"
    )


def _options(convention: Convention) -> list[str]:
    """What a user would give for each part."""
    layout, wiring = convention.layout, convention.wiring
    window = f"--window {convention.window or 'N'}"
    if convention.window is None:
        window = f"--time-axis {layout.axes.index('T')}" if convention.time_axes else f"--window {WHOLE_PAST}"
    fed = {} if wiring.restarts else wiring.state
    return [
        window,
        f"--lags {layout.lags}" if convention.window not in (1, None) else "",
        f"--layout {layout.axes}",
        " ".join(f"--state {name}={key or 'r'}" for name, key in fed.items()) or "--state none",
        f"--result {','.join(wiring.outputs) or 'r'}",
    ]
