"""Checking a float graph against the outputs of the model that it was read from.

Two correct float32 programs round differently. That is far below the tolerance, except where a sum
cancels, a recurrence is chaotic, or a value lands on a hard threshold and one side spikes. So a
difference is put down to rounding only when it can be reproduced: the graph is run again with each
result disturbed in its last bits, and a threshold may be flipped only if that disturbance reaches it.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ndtc.graph import Graph, Interpreter, Node, ops
from ndtc.graph.ir import Evaluator
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

TOLERANCE = 5e-5  # of each output's size
ROUNDING = 2.0**-23
UNDERFLOW = 2.0**-126  # libraries differ on what they flush to zero, as in a softmax's tail
SAFETY = 8  # times the effect of the disturbance
MAX_FLIPS = 6  # a run is checked up to this many explained flips
MAX_TRIALS = 12
Flip = tuple[Node, int, int, float]  # a decision, its step and position, and the other result


@dataclass(frozen=True)
class Difference:
    step: int
    output: int
    got: float
    expected: float

    def __str__(self) -> str:
        return f"at step {self.step}, output {self.output} is {self.got:.7g} instead of {self.expected:.7g}"


def verify(graph: Graph, inputs: Array, expected: Array, source: str) -> None:
    """Raise unless `graph`, from reset, turns `inputs` into `expected`. Both are time by size."""
    if difference := first_difference(graph, inputs, expected):
        raise NdtcError(f"cannot export faithfully: the graph differs from {source} ({difference})")


def stress_inputs(calib: Array, steps: int = 240) -> Array:
    """Seeded inputs unlike the calibration data: busy, silent, at its peak and beyond it."""
    random = np.random.default_rng(0)
    low, high = min(float(calib.min()), 0.0), max(float(calib.max()), 1.0)
    shape = (steps // 6, *calib.shape[1:])
    busy = [random.uniform(low, high, shape) * gain for gain in (1, 4)]
    usual = [calib[random.integers(len(calib), size=shape[0])] for _ in range(2)]
    rows = np.concatenate([busy[0], np.zeros(shape), usual[0], np.full(shape, high), busy[1], usual[1]])
    return (np.rint(rows) if np.array_equal(calib, np.rint(calib)) else rows).astype(np.float32)


def first_difference(graph: Graph, inputs: Array, expected: Array) -> Difference | None:
    """The first difference that rounding does not explain. Where `expected` is not finite, any value does."""
    expected = np.asarray(expected, dtype=np.float64).reshape(len(inputs), -1)
    inputs = np.asarray(inputs).reshape(len(inputs), -1)
    if expected.shape[1] != graph.output.size:
        raise NdtcError(f"the graph has {graph.output.size} outputs but its source has {expected.shape[1]}")
    sizes = np.where(np.isfinite(expected), np.abs(expected), 0)
    allowed = TOLERANCE * np.maximum(sizes, np.median(sizes, axis=0)) + UNDERFLOW
    if not _beyond(Interpreter(graph).run(inputs), expected, allowed):
        return None
    flips: list[Flip] = []
    for _ in range(MAX_FLIPS):
        plain = _Replay(graph, inputs, flips)
        shaken = [_Replay(graph, inputs, flips, plain, seed) for seed in range(3)]
        with np.errstate(invalid="ignore"):
            spread = np.max([np.abs(run.outputs - plain.outputs) for run in shaken], axis=0)
        slack = allowed + SAFETY * _nearby_peak(np.nan_to_num(spread))
        difference = _beyond(plain.outputs, expected, slack)
        if difference is None:
            return None
        stop = difference.step + 1
        for trial in _close_calls(plain, shaken, stop)[:MAX_TRIALS]:
            if not _beyond(
                _Replay(graph, inputs[:stop], flips + trial).outputs, expected[:stop], slack[:stop]
            ):
                flips += trial
                break
        else:
            return difference
    return None


def _beyond(got: Array, expected: Array, allowed: Array) -> Difference | None:
    with np.errstate(invalid="ignore"):
        wrong = np.argwhere(np.isfinite(expected) & ~(np.abs(got - expected) <= allowed))
    if not len(wrong):
        return None
    step, output = map(int, wrong[0])
    return Difference(step, output, float(got[step, output]), float(expected[step, output]))


def _nearby_peak(spread: Array, reach: int = 8) -> Array:
    padded = np.pad(spread, ((reach, reach), (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis=0).max(axis=-1)


class _Replay(Interpreter):
    """A run with some decisions flipped; or, given `plain`, a disturbed run that keeps its decisions."""

    def __init__(
        self, graph: Graph, inputs: Array, flips: list[Flip], plain: _Replay | None = None, seed: int = 0
    ) -> None:
        super().__init__(graph)
        self._random = np.random.default_rng(seed)
        decisions = [node for node in graph.nodes if node.op.jumps]
        # What each decision was made on (for a comparison, the margin), and what it came to.
        self.grounds = {node: np.zeros((len(inputs), node.size), np.float32) for node in decisions}
        self.results = {node: np.zeros_like(grounds) for node, grounds in self.grounds.items()}
        for node, function in self._evaluators.items():
            if node in self.grounds:
                self._evaluators[node] = self._deciding(node, function, flips, plain)
            elif plain and not node.op.exact:
                self._evaluators[node] = self._disturbed(node, function)
        self.outputs = self.run(inputs)

    def _deciding(self, node: Node, decide: Evaluator, flips: list[Flip], plain: _Replay | None) -> Evaluator:
        forced = np.full_like(self.results[node], np.nan) if plain is None else plain.results[node]
        for flipped, step, position, result in flips:
            if flipped is node:
                forced[step, position] = result
        done = 0

        def deciding(*operands: Array) -> Array:
            nonlocal done
            result = decide(*operands)
            rows = slice(done, done + result.size // node.size)
            done = rows.stop
            self.grounds[node][rows] = operands[0] - operands[1] if len(operands) == 2 else operands[0]
            self.results[node][rows] = np.where(np.isnan(forced[rows]), result, forced[rows])
            return self.results[node][rows].reshape(result.shape)

        return deciding

    def _disturbed(self, node: Node, function: Evaluator) -> Evaluator:
        # A sum's rounding error follows the size of its terms, not of its result.
        magnitudes = {name: np.abs(node[name]) for name in ("weight", "bias") if name in node.attrs}
        sums = bool(magnitudes) or node.op is ops.REDUCE
        terms = node.op.meaning(replace(node, attrs={**node.attrs, **magnitudes})) if sums else None

        def disturbed(*operands: Array) -> Array:
            result = function(*operands)
            size = terms(np.abs(operands[0])) if terms else np.abs(result)
            if node.op.saturates:
                size = np.maximum(size, 0.25)  # fast versions of these have an absolute error
            rounded = result.view(np.uint32) & 0xFF != 0  # results such as 3 or 0.25 are exact
            noise = self._random.standard_normal(result.shape, dtype=np.float32)
            return result + np.where(rounded & np.isfinite(size), ROUNDING * size * noise, 0)

        return disturbed


def _close_calls(plain: _Replay, shaken: list[_Replay], stop: int) -> list[list[Flip]]:
    """Decisions before `stop` that rounding could turn, latest first. Repeats of one are grouped."""
    groups: dict[tuple[int, float], list[Flip]] = defaultdict(list)
    for node, every in plain.grounds.items():
        grounds = every[:stop]
        with np.errstate(invalid="ignore"):
            moved = np.max([np.abs(run.grounds[node][:stop] - grounds) for run in shaken], axis=0)
            reach = SAFETY * _nearby_peak(np.nan_to_num(moved), 1)
            decide = node.op.meaning(node)
            low, high = (decide(grounds + side, *[0] * (len(node.inputs) - 1)) for side in (-reach, reach))
        for step, position in np.argwhere((low != high) & np.isfinite(grounds)).tolist():
            other = low[step, position] + high[step, position] - plain.results[node][step, position]
            groups[position, grounds[step, position]].append((node, step, position, other))
    trials = []
    for group in groups.values():
        for start in sorted({flip[1] for flip in group})[-MAX_TRIALS:]:
            trials.append([flip for flip in group if start <= flip[1] <= start + 1])
    return sorted(trials, key=lambda trial: (-max(flip[1] for flip in trial), -len(trial)))
