"""Activations spelled out in operations that every target rounds alike. No libm is involved."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ndtc.graph import Builder, Node, ops
from ndtc.quantize.curves import CURVES, fit_pieces

PIECES = 256
LARGEST_FINITE = 1e18
# ln 2 in two parts, the first with few enough bits that its multiples are exact.
LN2_HIGH = 355 / 512
LN2_LOW = math.log(2) - LN2_HIGH
POWERS_OF_TWO = np.exp2(np.arange(-126, 128)).astype(np.float32)


def finite(b: Builder, x: Node) -> Node:
    """Zero in place of NaN, infinity and values that are about to overflow."""
    return b.select(b.apply("ge", LARGEST_FINITE, b.apply("abs", x)), x, 0)


@cache
def _table(name: str) -> np.ndarray:
    curve, reach = CURVES[name]
    edges = (np.arange(PIECES + 1) - PIECES / 2 - 0.5) * 2 * reach / PIECES
    return np.concatenate(fit_pieces(curve, edges, 2.0**-24)).astype(np.float32)


def from_table(b: Builder, name: str, x: Node) -> Node:
    half = PIECES // 2
    piece = b.apply("to_int", b.mul(x, half / CURVES[name][1]), low=-half, high=half - 1)
    offset, slope = (b.lookup(piece, _table(name), first) for first in (-half, -half - PIECES))
    return b.add(offset, b.mul(slope, x))


def _polynomial(b: Builder, x: Node, coefficients: Sequence[float]) -> Node:
    """`x * (c0 + x * (c1 + ...))`."""
    total = b.mul(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = b.mul(b.add(total, coefficient), x)
    return total


def _exp_parts(b: Builder, x: Node, low: float, high: float) -> tuple[Node, Node]:
    """A power of two p and a small f, such that exp(x) is p + p * f."""
    x = b.clip(x, low, high)
    exponent = b.apply("to_int", b.mul(x, 1 / math.log(2)), low=-126, high=127)
    whole = b.apply("to_float", exponent)
    rest = b.sub(b.sub(x, b.mul(whole, LN2_HIGH)), b.mul(whole, LN2_LOW))
    series = _polynomial(b, rest, [1 / math.factorial(order) for order in range(1, 7)])
    return b.lookup(exponent, POWERS_OF_TWO, -126), series


def _exp(b: Builder, x: Node) -> Node:
    power, fraction = _exp_parts(b, x, -87, 88)
    return b.add(power, b.mul(power, fraction))


def _sigmoid(b: Builder, x: Node) -> Node:
    return b.div(1, b.add(_exp(b, b.apply("neg", x)), 1))


def _tanh(b: Builder, x: Node) -> Node:
    # From exp(2x) - 1, which keeps its digits where x is small.
    power, fraction = _exp_parts(b, b.mul(x, 2), -20, 20)
    growth = b.add(b.sub(power, 1), b.mul(power, fraction))
    return b.div(growth, b.add(growth, 2))


def _erf(b: Builder, x: Node) -> Node:
    # Abramowitz and Stegun, formula 7.1.26.
    t = b.div(1, b.add(b.mul(b.apply("abs", x), 0.3275911), 1))
    series = _polynomial(b, t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    size = b.sub(1, b.mul(series, _exp(b, b.apply("neg", b.mul(x, x)))))
    return b.select(b.apply("ge", x, 0), size, b.apply("neg", size))


def _log(b: Builder, x: Node) -> Node:
    x = b.apply("maximum", x, 2.0**-126)
    small = b.apply("gt", 0.75, x)
    x, exponent = b.select(small, b.mul(x, 2.0**126), x), b.select(small, -126, 0)
    for bits in (64, 32, 16, 8, 4, 2, 1):
        large = b.apply("ge", x, 0.75 * 2.0**bits)
        x, exponent = (
            b.select(large, b.mul(x, 2.0**-bits), x),
            b.select(large, b.add(exponent, bits), exponent),
        )
    ratio = b.div(b.sub(x, 1), b.add(x, 1))
    series = b.add(_polynomial(b, b.mul(ratio, ratio), [2 / 3, 2 / 5, 2 / 7, 2 / 9]), 2)
    return b.add(b.mul(ratio, series), b.mul(exponent, math.log(2)))


def _round(b: Builder, x: Node) -> Node:
    # Adding 2**23 pushes the fraction out of a float; from there on, every float is whole.
    pusher = b.select(b.apply("ge", x, 0), 2.0**23, -(2.0**23))
    return b.select(b.apply("gt", 2.0**23, b.apply("abs", x)), b.sub(b.add(x, pusher), pusher), x)


def _floor(b: Builder, x: Node) -> Node:
    nearest = _round(b, x)
    return b.sub(nearest, b.apply("gt", nearest, x))


PRECISE: dict[str, Callable[[Builder, Node], Node]] = {
    ops.EXP: _exp,
    ops.SIGMOID: _sigmoid,
    ops.TANH: _tanh,
    ops.ERF: _erf,
    ops.LOG: _log,
    ops.ROUND: _round,
    ops.FLOOR: _floor,
}
