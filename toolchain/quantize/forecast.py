"""The agreement to expect on fresh data, from varied copies of the calibration data.

Rounding moves a spike only now and then, and each one that it moves can change many later ones. A few
thousand bins often hold no such slip, so a spiking net runs on far more, and their scatter counts against it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ndtc.graph import Graph, Interpreter, Node, ops
from ndtc.graph.interpreter import feedback_groups
from ndtc.quantize.agreement import Decide, spread
from ndtc.quantize.copies import KINDS, varied_copies
from ndtc.quantize.float_functions import LARGEST_FINITE

SMOOTH_BINS, SPIKING_BINS = 16_000, 200_000
SMOOTH_STEPS, SPIKING_STEPS = 500, 1_000  # in one copy
# A large model gets fewer bins, by the values that a run computes and the bytes that the copies hold.
MOST_WORK, MOST_BYTES = 1.5e9, 2**27
MACS_A_VALUE = {"linear": 16, "conv": 2}
FEWEST_LANES, FEWEST_STEPS = 8, 64
FORECAST_BINS = 20_000  # how long the fresh recording is taken to be
STANDARD_ERRORS = 3  # of the mean of `SPIKING_BINS`, which is about the scatter of one such recording
PARTS = 10  # a run can stop after each


@dataclass(frozen=True)
class Bracket:
    """The agreement on fresh data lies between these."""

    low: float
    high: float


def thresholds(graph: Graph) -> list[Node]:
    """Where a small error can become a large one. A choice between a curve's branches is no such place."""
    looped = {node for group in feedback_groups(graph) if len(group) > 1 for node in group}
    return [
        node
        for node in graph.nodes
        if (node.op.comparison or node.op.jumps)
        and (node in looped or {user.op for user in graph.users[node]} != {ops.SELECT})
    ]


def _affordable_bins(graph: Graph, inputs: np.ndarray) -> int:
    products = (node for node in graph.nodes if node.op.product)
    work = sum(node.size * node["weight"][0].size / MACS_A_VALUE[node.op] for node in products)
    work += sum(node.size for node in graph.nodes)
    return int(min(MOST_WORK / work, MOST_BYTES / (inputs[0].nbytes + 4 * graph.output.size)))


class Forecast:
    """`outputs` are the reference's on `inputs`. They may be `spikes`; a `spiking` net has `thresholds`."""

    def __init__(
        self,
        reference: Graph,
        inputs: np.ndarray,
        outputs: np.ndarray,
        spikes: bool,
        spiking: bool,
        advance: Callable[[float], None],
        decide: Decide | None = None,
    ) -> None:
        self.spikes, self.advance, self.decide = spikes, advance, None if spikes else decide
        bins, steps = (SPIKING_BINS, SPIKING_STEPS) if spiking else (SMOOTH_BINS, SMOOTH_STEPS)
        bins = min(bins, _affordable_bins(reference, inputs))
        self.lanes = max(FEWEST_LANES, bins // steps // len(KINDS) * len(KINDS))
        self.copies = varied_copies(inputs, int(np.clip(bins // self.lanes, FEWEST_STEPS, steps)), self.lanes)
        self.expected = Interpreter(reference, self.lanes).run(self.copies, advance)
        # Where the model itself blows up, there is nothing to agree with.
        self.usable = (np.abs(self.expected) < LARGEST_FINITE).all(axis=(0, 2))
        self.expected[:, ~self.usable] = 0
        self.scales = self._scales(outputs)
        self.slip, self.growth = self._disturbed(reference) if spiking else (0.0, 1.0)

    @property
    def one_slip(self) -> float:
        """What one more would add to the copies' loss."""
        return float(np.max(self.slip)) / (len(self.copies) * self.lanes)

    def _scales(self, outputs: np.ndarray) -> np.ndarray:
        """For each lane, what a bin's error is set against: its kind's variance or rate of spikes."""

        def size(values: np.ndarray) -> np.ndarray:
            return values.sum(axis=1, keepdims=True).mean(axis=0) if self.spikes else spread(values)

        sizes = np.stack([size(self.expected[:, lane]) for lane in range(self.lanes)])
        kinds = sizes.reshape(-1, len(KINDS), sizes.shape[1]).mean(axis=0, dtype=np.float64)
        # A copy that all but silences the model would make any error look large.
        kinds = np.maximum(kinds, np.maximum(size(outputs), np.finfo(np.float32).tiny))
        if self.decide:
            kinds = np.column_stack([kinds, np.ones(len(kinds))])
        return np.tile(kinds, (self.lanes // len(KINDS), 1))

    def _losses(self, actual: np.ndarray, part: slice) -> np.ndarray:
        """Lanes by outputs, summed over the steps. Spikes count as one output, and decisions as one more."""
        lanes = slice(actual.shape[1])
        errors = np.square(actual - self.expected[part, lanes], dtype=np.float64).sum(axis=0)
        errors = errors.sum(axis=1, keepdims=True) if self.spikes else errors
        if self.decide:
            changed = self.decide(actual) != self.decide(self.expected[part, lanes])
            errors = np.column_stack([errors, changed.sum(axis=0)])
        return np.where(self.usable[lanes, None], errors / self.scales[lanes], 0)

    def _disturbed(self, reference: Graph) -> tuple[np.ndarray | float, np.ndarray | float]:
        """What one slip costs in a copy, and how many times more in a whole recording.

        Both come from changing one bin. What is left of that in the last quarter goes on fading as it did.
        """
        steps, lanes = len(self.copies), max(FEWEST_LANES, self.lanes // 4)
        twins = self.copies[:, :lanes].copy()
        twins[steps // 10] = twins[-1]
        actual = Interpreter(reference, lanes).run(twins, self.advance)
        actual = np.where(np.abs(actual) < LARGEST_FINITE, actual, self.expected[:, :lanes])
        quarter = steps // 4
        parts = [slice(start, start + quarter) for start in range(0, 4 * quarter, quarter)]
        losses = np.stack([self._losses(actual[part], part) for part in parts])
        *_, before, last = by_quarter = np.maximum(losses.sum(axis=1), np.finfo(float).tiny)
        total = by_quarter.sum(axis=0)
        fading = (np.minimum(last, before) / before) ** np.arange(1, FORECAST_BINS // quarter)[:, None]
        growth = np.where(losses.any(axis=(0, 1)), 1 + last * fading.sum(axis=0) / total, 1)
        slip = total / max(1, np.count_nonzero(losses.any(axis=(0, 2))))
        # A slip costs at least one spike, so a few spikes cannot vouch for a decoder.
        return (np.maximum(slip, np.mean(1 / self.scales)) if self.spikes else slip), growth

    def bracket(self, graph: Graph, may_slip: bool, aim: float = -math.inf) -> Bracket:
        """It stops once `aim` is out of reach.

        One slip is added to those seen with `may_slip`, or if the copies are too few to show float32's.
        """
        interpreter, steps = Interpreter(graph, self.lanes), len(self.copies)
        bins = steps * self.lanes
        # However long it lasts, one slip costs no more a bin than it does in its own copy.
        unseen = (
            np.minimum(self.growth, self.lanes) * self.slip / bins if may_slip or bins < FORECAST_BINS else 0
        )
        if (best := max(0.0, 1 - float(np.max(unseen)))) < aim:
            return Bracket(best, 1.0)
        losses, stride = np.zeros(self.scales.shape), -(-steps // PARTS)
        for start in range(0, steps, stride):
            part = slice(start, start + stride)
            losses += self._losses(interpreter.run(self.copies[part], self.advance), part)
            means = losses / min(steps, start + stride)
            mean, margin = means.mean(axis=0), STANDARD_ERRORS * means.std(axis=0) / math.sqrt(self.lanes - 1)
            most, least = self.growth * (mean + margin) + unseen, np.maximum(mean - margin, 0)
            certain = self.growth * losses.mean(axis=0) / steps + unseen
            if 1 - np.maximum(certain, least).max() < aim:
                break
        return Bracket(max(0.0, 1 - float(most.max())), 1 - float(least.max()))
