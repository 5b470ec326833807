"""Experiments on a model in its own framework: in which layouts it runs, and what it does with time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ndtc.frontends.convention import (
    Convention,
    Layout,
    Model,
    ModelFails,
    Reach,
    Results,
    Signs,
    Wiring,
    call_once,
    repeated,
    run_loop,
)
from ndtc.frontends.verify import stress_inputs
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

# A model that runs on both of a pair takes any length. They are unlikely as a layer's size.
LENGTHS = ((67, 79), (263, 275), (11, 13), (2, 3))
LOOP_STEPS = (60, 600, 3000)  # the longer ones are for a model that is silent at first
BATCH, MAX_STRIDE = 7, 64


@dataclass(frozen=True)
class Sequence:
    """A model on many bins at once."""

    convention: Convention
    feels_past: bool
    feels_future: bool  # of a model that answers once: whether it heeds the later bins
    feels_order: bool
    is_strided: bool = False

    @property
    def answers_once(self) -> bool:
        return not self.convention.time_axes

    @property
    def is_batch(self) -> bool:
        return not (self.answers_once or self.feels_past or self.feels_future or self.feels_order)


def alike(a: Array, b: Array) -> bool:
    """Equal but for rounding, wherever both have values."""
    if a.shape != b.shape:
        return False
    known = np.isfinite(a) & np.isfinite(b)
    a, b = a[known].astype(float), b[known].astype(float)
    return bool(a.size) and np.allclose(a, b, rtol=2e-4, atol=1e-4 * np.median(abs(b)) + 1e-6 * abs(b).max())


def varies(outputs: Array) -> bool:
    known = outputs[np.isfinite(outputs).all(axis=1)]
    return bool(known.size) and not alike(known, np.broadcast_to(known[0], known.shape))


def _shapes(results: Results | None) -> dict[str, tuple[int, ...]]:
    return {key: each.shape for key, each in (results or {}).items()}


class Trials:
    def __init__(self, model: Model) -> None:
        self.model, self.calib = model, model.calib
        self.errors: list[NdtcError] = []
        self.outputs = cache(self._outputs)
        self.remembers = cache(self._remembers)
        self.signs = cache(self._signs)

    def rows(self, steps: int, seed: int = 0) -> Array:
        """Usual, busy and silent bins, shuffled."""
        pool = np.concatenate([stress_inputs(self.calib, 6 * (steps // 6 + 1)), self.calib[: steps // 2]])
        return np.random.default_rng(seed).permutation(pool)[:steps]

    def wirings(self, layout: Layout, bins: int, reach: Reach = Reach.LIKELY) -> list[Wiring]:
        try:
            return self.model.wirings(layout, self.rows(bins), reach)
        except ModelFails as error:
            self.errors.append(error)
            return []

    def results(self, layout: Layout, wiring: Wiring, *inputs: Array) -> Results | None:
        """Those of the last of these calls, or None if one fails."""
        with suppress(ModelFails):
            call = self.model.start(wiring)
            return [call(layout.arranged(x)) for x in inputs][-1]
        return None

    def _outputs(
        self, convention: Convention, steps: int = LOOP_STEPS[0], turn: int = 1, seed: int = 0
    ) -> Array:
        try:
            return run_loop(self.model, convention, self.rows(steps, seed)[::turn])[::turn]
        except NdtcError:  # which tracing will report, if this is the convention
            return np.zeros((steps, 0))

    def _telling_steps(self, *conventions: Convention) -> int:
        reach = max(max(each.window or 0, each.length if each.window else 0) for each in conventions)
        for steps in (steps + reach for steps in LOOP_STEPS):
            outputs = [self.outputs(each, steps) for each in conventions]
            if any(map(varies, outputs)) or not any(each.size for each in outputs):
                break
        return steps

    def agree(self, a: Convention, b: Convention) -> bool:
        if 0 in (a.window, b.window):
            return a.window == b.window and self.agree(
                replace(a, window=a.length), replace(b, window=a.length)
            )
        steps = self._telling_steps(a, b)
        first, second = self.outputs(a, steps), self.outputs(b, steps)
        if not alike(first, second) and alike(first[: steps // 4], second[: steps // 4]):
            # Rounding may have moved a spike, which it would not do twice.
            first, second = self.outputs(a, steps, seed=1), self.outputs(b, steps, seed=1)
        return alike(first, second) or not (first.size or second.size)

    def is_lively(self, convention: Convention, among: list[Convention]) -> bool:
        return varies(self.outputs(convention, self._telling_steps(*among)))

    def _remembers(self, step: Convention) -> bool:
        steps = self._telling_steps(step)
        return not alike(self.outputs(step, steps), self.outputs(step, steps, -1))

    def _signs(self, convention: Convention) -> Signs:
        rows = abs(self.rows(convention.length)) + 1
        return self.model.signs(convention.wiring, convention.layout.arranged(rows))

    def of_any_length(self, layout: Layout, reach: Reach) -> Iterator[Sequence]:
        for short, long in LENGTHS:
            wirings = self.wirings(layout, short, reach)
            for wiring in wirings:
                few, many = (self.results(layout, wiring, self.rows(bins)) for bins in (short, long))
                if few is None or many is None or few.keys() != many.keys():
                    wirings = []
                    continue
                growth = {
                    key: (axis, (size - few[key].shape[axis]) / (long - short))
                    for key in few
                    for axis, size in reversed(list(enumerate(many[key].shape)))
                    if few[key].ndim == many[key].ndim and size != few[key].shape[axis]
                }
                axes = {key: (axis, int(rate)) for key, (axis, rate) in growth.items() if rate % 1 == 0}
                with suppress(ModelFails):
                    found = self._tried(Convention(layout, wiring, None, axes, short))
                    # A long stride may give both lengths the same number of answers.
                    longer = None if growth else self.results(layout, wiring, self.rows(long + MAX_STRIDE))
                    grows = bool(longer) and _shapes(longer) != _shapes(few)
                    yield replace(found, is_strided=len(axes) < len(growth) or grows)
            if wirings:
                return

    def strided(self, convention: Convention) -> Convention | None:
        """With the stride and the first answer, as the outputs show them while the sequence grows."""
        length, changes = convention.length, []
        before = _shapes(self.results(convention.layout, convention.wiring, self.rows(length)))
        for bins in range(length + 1, length + 2 * MAX_STRIDE + 1):
            after = _shapes(self.results(convention.layout, convention.wiring, self.rows(bins)))
            if after != before:
                gains = {key: np.subtract(after.get(key, 0), before[key]) for key in before}
                changes.append((bins, after, {key: tuple(each) for key, each in gains.items() if each.any()}))
            if len(changes) == 2:
                (earlier, shapes, grown), (later, _, again) = changes
                axes = {key: (int(np.argmax(each)), int(max(each))) for key, each in grown.items()}
                counts = {shapes[key][axis] // entries for key, (axis, entries) in axes.items()}
                first = earlier - 1 - (max(counts) - 1) * (later - earlier)
                is_even = grown == again and all(np.count_nonzero(each) == 1 for each in grown.values())
                if is_even and len(counts) == 1 and first >= 0:
                    return replace(convention, time_axes=axes, stride=later - earlier, first=first)
                break
            before = after
        return None

    def of_length(self, layout: Layout, length: int, reach: Reach = Reach.LIKELY) -> Iterator[Sequence]:
        """For a model that takes just so many bins."""
        for wiring in self.wirings(layout, length, reach):
            results = self.results(layout, wiring, self.rows(length)) or {}
            once = Convention(layout, wiring, None, {}, length, is_fixed=True)
            # An axis of that size is time if the outputs are causal along it, or laid out as the input is.
            y = next(iter(results.values()), np.zeros(0))
            for axis in (axis for axis, size in enumerate(y.shape) if size == length and not layout.is_flat):
                axes = {name: (axis, 1) for name in results if results[name].shape[axis:][:1] == (length,)}
                found = self._tried(replace(once, time_axes=axes))
                if not found.feels_future or (y.ndim, axis) == (len(layout.axes), layout.axes.index("T")):
                    yield found
                    break
            else:
                yield self._tried(once)

    def _tried(self, convention: Convention) -> Sequence:
        """Change the earlier bins, the later bins and their order. One gain may saturate or silence it."""
        length, felt = convention.length, np.zeros(3, bool)
        half, order = length // 2, np.roll(np.arange(length)[::-1], length > 2)
        for gain in (1, 0.05, 30, -30):
            rows, other = (gain * self.rows(length, seed) for seed in (0, 1))
            other = other + gain * (rows == other).all(axis=1, keepdims=True)
            changed = (np.concatenate([a[:half], b[half:]]) for a, b in ((other, rows), (rows, other)))
            plain, past, future, shuffled = (
                call_once(self.model, convention, each) for each in (rows, *changed, rows[order])
            )
            pairs = [(plain, past), (plain, future), (plain, shuffled)]
            if convention.time_axes:
                early = max(len(plain) - (length - half), 0)
                unshuffled = plain[order] if len(plain) == length else plain[:0]
                pairs = [
                    (plain[early:], past[early:]),
                    (plain[:early], future[:early]),
                    (unshuffled, shuffled),
                ]
            felt |= [np.isfinite(b).any() and not alike(a, b) for a, b in pairs]
            if felt[0] and (convention.time_axes or felt[1]):
                break
        return Sequence(convention, *map(bool, felt))

    def is_linked(self, convention: Convention) -> bool:
        """Whether the arithmetic joins bins in a way that no trial showed, as a long delay does."""
        length = convention.length if convention.is_fixed else 5
        with suppress(NdtcError):
            timeline, results, _ = self.model.unroll(convention, repeated(self.calib, length))
            if not any(event.op == "unsupported" for event in timeline.events):
                return (
                    timeline.mixes_steps(convention.answers(results).astype(int))
                    or max(timeline.padded_lengths) > length
                )
        return False

    def takes_other_channels(self, convention: Convention) -> bool:
        wider = replace(convention.layout, frame=(self.calib.shape[1] + 1,))
        rows = np.pad(self.rows(convention.length), ((0, 0), (0, 1)))
        return len(convention.layout.frame) == 1 and self.results(wider, convention.wiring, rows) is not None

    def takes_a_batch(self, convention: Convention) -> bool:
        layout, x = convention.layout, convention.layout.arranged(self.rows(convention.length))
        with suppress(ModelFails):
            batch = np.concatenate([x] * BATCH, layout.axes.index("B")) if "B" in layout.axes else x
            one, many = (self.model.start(convention.wiring)(each) for each in (x, batch))
            return all(many[key].size == BATCH * one[key].size for key in one)
        return False
