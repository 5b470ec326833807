"""How a model is called, as one value; and what a front end must do for that to be found."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, Protocol

import numpy as np

from ndtc.frontends.timeline import Timeline
from ndtc.graph import Graph
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError
from ndtc.support.progress import progress

# A window's values in order: whether each channel's lags lie together, and whether the newest leads.
LAGS = {
    "oldest-first": (False, False),
    "newest-first": (False, True),
    "by-channel": (True, False),
    "by-channel-newest-first": (True, True),
}
WHOLE_PAST = "all"
Results = Mapping[str, Array]  # by path, as in "1.0" or "velocity"; a sole result is ""


class Reach(Enum):
    """Which wirings are wanted."""

    ONE_CALL = "any that runs, since no second call follows"
    LIKELY = "those that the model does not speak against"
    EVERY = "all that may run"


class ModelFails(NdtcError):
    """The model's own framework rejects a call."""


@dataclass(frozen=True)
class Options:
    """The parts of a convention that the user has stated."""

    step: str | None = None
    layout: str | None = None
    time_axis: int | None = None
    window: int | str | None = None
    lags: str | None = None
    state: Mapping[str, str] | None = None
    arguments: Mapping[str, Any] | None = None
    result: str | None = None
    start: str | None = None
    delay: int | None = None
    side: Mapping[str, range] | None = None  # for an argument, the last columns of each bin that it takes


@dataclass(frozen=True)
class Layout:
    axes: str  # a letter each: B for a batch of one, T for time, and C for each of `frame`
    frame: tuple[int, ...]
    is_flat: bool = False  # all but the batch is joined into one axis
    newest_first: bool = False

    @property
    def lags(self) -> str:
        order = self.axes.find("C") < self.axes.find("T"), self.newest_first
        return next(name for name in LAGS if LAGS[name] == order)

    def arranged(self, rows: Array) -> Array:
        """Rows of values or addresses, time first, as the model takes them."""
        sizes = iter(self.frame)
        shape = [next(sizes) if axis == "C" else 1 for axis in self.axes if axis != "T"]
        if "T" not in self.axes:
            return rows.reshape(shape)
        rows = rows[::-1] if self.newest_first else rows
        x = np.moveaxis(rows.reshape(len(rows), *shape), 0, self.axes.index("T"))
        return x.reshape(*[1] * self.axes.count("B"), -1) if self.is_flat else x


@dataclass(frozen=True, eq=False)
class Wiring:
    """What a call is given beside the input, and what is taken from it."""

    outputs: tuple[str, ...]
    state: Mapping[str, str] = field(default_factory=dict)  # for an argument or a member of one, its result
    initial: Mapping[str, Any] = field(default_factory=dict)  # the first call's arguments
    restarts: bool = False  # whether every call is given those
    parameters: Any = None  # the front end's own


@dataclass(frozen=True, eq=False)
class Convention:
    layout: Layout
    wiring: Wiring
    window: int | None = 1  # bins in a call; None for the whole sequence, and 0 while unknown
    # The outputs that answer for every bin, each with its time axis and its entries along that for a bin.
    time_axes: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    length: int = 1  # a number of bins that the model takes
    is_fixed: bool = False  # whether it takes no other
    stride: int = 1  # bins from one answer to the next
    first: int = 0  # with a stride, the bin that completes the first answer
    delay: int = 0  # bins by which the user lets each answer be late

    def steps_of(self, answers: int, bins: int) -> range:
        """The steps that give the answers to a sequence of so many bins; some may fall past its end."""
        first = self.delay + (self.first if self.stride > 1 else bins - answers)
        return range(first, min(bins, first + answers * self.stride), self.stride)

    def answers(self, results: Results) -> Array:
        """A call's outputs as rows, which line up with the end of its input."""
        if not self.time_axes:
            flat = [results[key].ravel() for key in self.wiring.outputs if key in results]
            return np.concatenate(flat or [np.zeros(0)])[None]
        parts = [
            np.moveaxis(results[key], axis, 0).reshape(results[key].shape[axis] // entries, -1)
            for key, (axis, entries) in self.time_axes.items()
        ]
        if len(set(map(len, parts))) > 1:
            raise NdtcError("the model's outputs cover different numbers of bins")
        return np.concatenate(parts, axis=1)[:: -1 if self.layout.newest_first else 1]

    def windows(self, rows: Array) -> Array:
        """What each call takes, as (call, bin, channel). Bins before the first are zero."""
        assert self.window
        padded = np.pad(rows, ((self.window - 1, 0), (0, 0)))
        return np.lib.stride_tricks.sliding_window_view(padded, self.window, axis=0).transpose(0, 2, 1)

    def described(self, model: Model, stated: Options | None = None) -> str:
        """The call, in a line."""
        given = ["x", *(f"{argument}={model.spelled(key)}" for argument, key in self.wiring.state.items())]
        given = given[: 1 if self.wiring.restarts or self.window is None else None]
        stated, frame = stated or Options(), self.layout.frame
        given += [f"{argument}={value!r}" for argument, value in (stated.arguments or {}).items()]
        for argument, columns in (stated.side or {}).items():
            given.append(f"{argument}=<a side input of {len(columns)}>")
            frame = (*frame[:-1], frame[-1] - len(columns))
        bins = "T" if self.window is None else self.window or "N"
        sizes = iter(frame)
        shape = [str({"B": 1, "T": bins}.get(axis) or next(sizes)) for axis in self.layout.axes]
        if self.layout.is_flat:
            shape[-2:] = [" × ".join(shape[-2:])]
        taken = " and ".join(map(model.spelled, self.time_axes or self.wiring.outputs))
        if self.window == 1:
            x = "one bin"
        elif self.window is None:
            x = "the whole sequence" if self.time_axes else "every bin so far"
            if self.stride > 1:
                taken += f", which is new in bin {self.first + 1} and then every {self.stride} bins"
            if self.delay:
                taken += f", {self.delay} bins late"
        else:
            x = f"the last {bins} bins, {self.layout.lags.replace('-', ' ')}"
            taken += " at the newest bin" if self.time_axes else ""
        call = f"r = {model.name}({', '.join(given)})"
        return f"{call}, where x of shape ({', '.join(shape)}) is {x}, and y is {taken}"


class Signs(NamedTuple):
    """What a front end sees inside a few calls."""

    stretched: int  # values that were made by broadcasting the input
    is_a_bank: bool  # whether filters lie across the input, and all their values are kept
    has_sequence_layer: bool
    starves_it: bool  # whether such a layer is left without a past


class Unrolled(NamedTuple):
    """One call on a whole sequence, as addresses on a timeline."""

    timeline: Timeline
    results: Results
    tensors: list[Array]  # all that were made on the way


class Model(Protocol):
    """A front end's view of a model. Every run starts from reset; one that fails raises `ModelFails`."""

    name: str
    framework: str
    calib: Array  # time by channels
    layouts: list[Layout]

    def spelled(self, key: str) -> str:
        """A result, as it is taken out of `r`."""

    def lengths(self, layout: Layout, has_steps: bool) -> list[int]:
        """Numbers of bins that it may have been made for, if it takes only one."""

    def declared_length(self, layout: Layout) -> int | None: ...

    def wirings(self, layout: Layout, rows: Array, reach: Reach) -> list[Wiring]: ...

    def start(self, wiring: Wiring) -> Callable[[Array], Results]: ...

    def signs(self, wiring: Wiring, x: Array) -> Signs: ...

    def failure(self, errors: list[NdtcError]) -> NdtcError:
        """Why it runs in no layout."""

    def trace_calls(self, convention: Convention, check: Callable[[Graph, int], Graph]) -> Graph:
        """Trace a step that takes one call's bins, and return what `check(step, calls traced)` does."""

    def unroll(self, convention: Convention, rows: Array) -> Unrolled: ...

    def horizon(self) -> int:
        """A number of bins after which a loop over time has no reason to change."""


def repeated(rows: Array, steps: int) -> Array:
    return rows[np.arange(steps) % len(rows)]


def call_once(model: Model, convention: Convention, rows: Array) -> Array:
    return convention.answers(model.start(convention.wiring)(convention.layout.arranged(rows)))


def run_loop(model: Model, convention: Convention, rows: Array) -> Array:
    """The outputs of a user's loop over `rows`, time by size. They are NaN where it has none to give."""
    answers: dict[int, Array] = {}
    if convention.window:
        call = model.start(convention.wiring)
        with progress(f"Running the model in {model.framework}", len(rows)) as advance:
            for step, bins in enumerate(convention.windows(rows)):
                answers[step] = convention.answers(call(convention.layout.arranged(bins)))[-1]
                advance(1)
    elif convention.time_axes:
        bins = repeated(rows, convention.length if convention.is_fixed else max(len(rows), convention.length))
        given = call_once(model, convention, bins)
        for step, answer in zip(convention.steps_of(len(given), len(bins)), given, strict=False):
            answers |= dict.fromkeys(range(step, step + convention.stride), answer)
    else:
        for end in np.unique(np.geomspace(1, len(rows), 16).round().astype(int)).tolist():
            with suppress(ModelFails):  # too few bins for it
                answers[end - 1] = call_once(model, convention, rows[:end])[-1]
    sizes = sorted({answer.size for answer in answers.values()} - {0})
    if len(sizes) > 1:
        raise NdtcError(
            f"the model returns {sizes[0]} values at one step and {sizes[-1]} at another; "
            "a decoder gives the same number at every step"
        )
    outputs = np.full((len(rows), *(sizes or [0])), np.nan)
    for step in answers.keys() & range(len(rows)):
        outputs[step] = answers[step] if answers[step].size else 0  # it returned None
    return outputs
