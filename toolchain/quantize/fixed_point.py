"""Arithmetic on scaled 32-bit integers. Each result takes a scale at which its interval cannot overflow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ndtc.graph import Builder, Node, ops
from ndtc.graph.bounds import INT32, Interval, hull, span
from ndtc.quantize.curves import CURVES, fit_pieces

CONSTANT_BITS = 22  # a constant that is not exact keeps this many
PRODUCT_BITS = 27  # factors are scaled up until their product has this many
ENOUGH_BITS = 27  # a sum may keep the scale of a side that has this many
SPARE_FACTOR_BITS = 7
# The table of tanh: its pieces, and the fractional bits of its argument, slopes and result.
TANH_PIECES, TANH_IN, TANH_SLOPE = 512, 16, 13
TANH_OUT = TANH_IN + TANH_SLOPE
TANH_ARGUMENTS = Interval(-CURVES["tanh"][1] << TANH_IN, (CURVES["tanh"][1] << TANH_IN) - 1)
SIGMOID_SCALE = 2.0 ** -(TANH_OUT + 1)


@dataclass(frozen=True)
class Fixed:
    """The real values `node * scale`. Only a product's result has a scale that is not one power of two."""

    node: Node
    scale: float | np.ndarray
    range: Interval  # of the integers

    @property
    def fraction(self) -> int:
        return round(-math.log2(self.scale))

    @property
    def bits(self) -> int:
        return int(self.range.magnitude).bit_length()


Term = Fixed | np.ndarray  # an array is a constant


def _room(term: Term, bits: int) -> int:
    """The most fractional bits at which a term takes no more than `bits`."""
    if isinstance(term, Fixed):
        return term.fraction + bits - term.bits
    return bits - math.frexp(float(np.abs(term).max()) * (1 + 2**-20))[1]


def _needed(term: Term) -> int:
    """The fractional bits that a term has, or that a constant needs."""
    if isinstance(term, Fixed):
        return term.fraction
    most = _room(term, CONSTANT_BITS)
    return next(
        (bits for bits in range(most) if not np.any(term.astype(np.float64) * 2.0**bits % 1)), max(most, 0)
    )


@cache
def _tanh_table() -> tuple[np.ndarray, Interval]:
    curve, reach = CURVES["tanh"]
    edges = np.linspace(-reach, reach, TANH_PIECES + 1)
    offset, slope = fit_pieces(curve, edges, 2.0**-TANH_SLOPE)
    offset, slope = np.rint(offset * 2.0**TANH_OUT), slope * 2**TANH_SLOPE
    ends = offset + slope * np.stack([edges[:-1], edges[1:]]) * 2**TANH_IN
    return np.concatenate([offset, slope]).astype(np.int32), span(ends)


def tanh_from_table(b: Builder, x: Node) -> Node:
    half = TANH_PIECES // 2
    shift = (-int(TANH_ARGUMENTS.low) // half).bit_length() - 1
    piece = b.apply("requantize", x, shift=shift, low=-half, high=half - 1)
    offset, slope = (b.lookup(piece, _tanh_table()[0], first) for first in (-half, -half - TANH_PIECES))
    return b.add(offset, b.mul(slope, x))


def sigmoid_from_table(b: Builder, x: Node) -> Node:
    """(tanh(x / 2) + 1) / 2. Argument and result each have a fractional bit to make up for the halving."""
    return b.add(tanh_from_table(b, x), 2**TANH_OUT)


class FixedPoint:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.scales: dict[Node, float | np.ndarray] = {}  # of the values on the way to a result

    def _apply(self, op: str, operands: Sequence[Fixed], fraction: int, **attrs: int) -> Fixed:
        node = self.b.apply(op, *(operand.node for operand in operands), **attrs)
        self.scales[node] = 2.0**-fraction
        return Fixed(node, 2.0**-fraction, self._range(node, operands))

    def _range(self, node: Node, operands: Sequence[Fixed]) -> Interval:
        # Stand-ins hide how the operands were made, which their ranges already sum up.
        leaves = {Node(ops.INPUT, (), 1): operand.range for operand in operands}
        interval = node.op.bounds(Node(node.op, tuple(leaves), 1, attrs=node.attrs), leaves)
        assert interval.within(*INT32), f"{node} could overflow"
        return interval

    def _integers(self, values: ArrayLike, fraction: int = 0) -> Fixed:
        whole = np.rint(np.asarray(values, np.float64) * 2.0**fraction)
        assert span(whole).within(*INT32)
        return Fixed(self.b.const(whole, "int32"), 2.0**-fraction, span(whole))

    def at(self, term: Term, fraction: int) -> Fixed:
        """The same value with `fraction` fractional bits."""
        if not isinstance(term, Fixed):
            return self._integers(term, fraction)
        if fraction == term.fraction or not term.bits:
            return Fixed(term.node, 2.0**-fraction, term.range)
        if fraction > term.fraction:
            return self._apply("mul", [term, self._integers(2 ** (fraction - term.fraction))], fraction)
        return self.clamped(term, fraction, INT32)

    def clamped(self, x: Fixed, fraction: int, limits: Interval) -> Fixed:
        """`x` with `fraction` fractional bits, saturating at `limits`, which are integers at that scale."""
        if fraction > x.fraction:
            factor = 2 ** (fraction - x.fraction)
            return self.at(
                self.clamped(x, x.fraction, Interval(-(-limits.low // factor), limits.high // factor)),
                fraction,
            )
        shift = min(x.fraction - fraction, 31)
        if hull(*(int(end) >> shift for end in x.range)).within(*limits):
            if not shift:
                return x
            limits = INT32
        return self._apply(
            "requantize", [x], fraction, shift=shift, low=int(limits.low), high=int(limits.high)
        )

    def at_one_scale(self, x: Fixed) -> Fixed:
        """A product's result, from a scale for each element to the finest power of two that all fit."""
        fraction = -math.frexp(float(np.max(x.scale)) * (1 + 2**-20))[1] - 1
        return self._apply("mul_high", [x, self._integers(x.scale, fraction + 32)], fraction)

    def aligned(self, terms: Sequence[Term], bits: int = 31) -> list[Fixed]:
        """The terms at one scale, each within `bits`."""
        fraction = min(max(map(_needed, terms)), *(_room(term, bits) for term in terms))
        return [self.at(term, fraction) for term in terms]

    def sum(self, op: str, left: Term, right: Term) -> Fixed:
        """`add` or `sub`."""
        finest = self.aligned([left, right])[0].fraction
        # A scale that one side already has saves a shift, as the other's comes free with the addition.
        own = {
            term.fraction for term in (left, right) if isinstance(term, Fixed) and term.bits >= ENOUGH_BITS
        }
        for fraction in (*sorted((bits for bits in own if bits <= finest), reverse=True), finest, finest - 1):
            operands = [self.at(term, fraction) for term in (left, right)]
            if sum(operand.range.magnitude for operand in operands) <= INT32.high:
                break
        return self._apply(op, operands, fraction)

    def mul(self, x: Fixed, y: Term) -> Fixed:
        if not isinstance(y, Fixed):
            if y.size == 1 and math.frexp(y[0])[0] == 0.5 and y[0] < 1:
                return Fixed(x.node, x.scale * float(y[0]), x.range)
            if x.bits + (exact := self.at(y, min(_needed(y), _room(y, 31)))).bits <= 31:
                return self._apply("mul", [x, exact], x.fraction + exact.fraction)
            if np.all(np.abs(y - 1) < 0.5) and x.bits <= 30:
                return self._decayed(self.at(x, max(x.fraction, _room(x, PRODUCT_BITS))), y)
            y = self.at(y, _room(y, 31))
        if x.range.magnitude * y.range.magnitude <= INT32.high:
            return self._apply("mul", [x, y], x.fraction + y.fraction)
        for value, factor in ((x, y), (y, x)):
            # With 32 fractional bits a small factor keeps the scale, so an addition can follow free.
            alike = factor.node.size == 1 or factor.node.op is ops.CONST
            if alike and value.bits >= ENOUGH_BITS and 32 <= _room(factor, 31) <= 32 + SPARE_FACTOR_BITS:
                return self._apply("mul_high", [value, self.at(factor, 32)], value.fraction)
        x, y = sorted((x, y), key=lambda factor: factor.bits)
        x = self.at(x, max(x.fraction, _room(x, min(31, PRODUCT_BITS + 32 - y.bits))))
        y = self.at(y, max(y.fraction, _room(y, min(31, PRODUCT_BITS + 32 - x.bits))))
        return self._apply("mul_high", [x, y], x.fraction + y.fraction - 32)

    def _decayed(self, x: Fixed, factor: np.ndarray) -> Fixed:
        """`x + x * (factor - 1)`: one instruction, and the scale stays."""
        change = self._apply("mul_high", [x, self._integers(factor.astype(np.float64) - 1, 32)], x.fraction)
        ends = [end * float(one) + slack for end in x.range for one in span(factor) for slack in (-2, 2)]
        return Fixed(self.b.add(x.node, change.node), x.scale, hull(*map(round, ends)))

    def choice(self, op: str, *terms: Term) -> Fixed:
        """`maximum`, `minimum`, `neg` or `abs`."""
        operands = self.aligned(terms)
        return self._apply(op, operands, operands[0].fraction)

    def select(self, condition: Node, chosen: Term, otherwise: Term) -> Fixed:
        first, second = self.aligned([chosen, otherwise])
        return Fixed(
            self.b.select(condition, first.node, second.node), first.scale, hull(*first.range, *second.range)
        )

    def concat(self, terms: Sequence[Term]) -> Fixed:
        parts = self.aligned(terms)
        ends = [end for part in parts for end in part.range]
        return Fixed(self.b.concat([part.node for part in parts]), parts[0].scale, hull(*ends))

    def reduce(self, kind: str, x: Fixed, shape: tuple[int, ...]) -> Fixed:
        if kind == "sum":
            (x,) = self.aligned([x], 31 - shape[1].bit_length())
        node = self.b.reduce(kind, x.node, shape)
        return Fixed(node, x.scale, self._range(node, [x]))

    def window_sum(self, x: Fixed, steps: int) -> Fixed:
        """Integers lose nothing, so adding what enters and taking off what leaves never drifts."""
        (x,) = self.aligned([x], 30 - steps.bit_length())
        total = self.b.state(np.zeros(x.node.size), "int32")
        node = self.b.add(total, self.b.sub(x.node, self.b.delayed(x.node, steps)))
        self.b.update(total, node)
        low, high = hull(0, *(int(end) * steps for end in x.range))
        # The clamp never acts. It states the range, which a running sum does not show.
        return Fixed(
            self.b.apply("requantize", node, shift=0, low=low, high=high), x.scale, Interval(low, high)
        )

    def _tanh_argument(self, x: Fixed, fraction: int) -> Node:
        x = self.at(x, max(x.fraction, min(fraction - TANH_IN, _room(x, 31))))
        return self.clamped(x, fraction, TANH_ARGUMENTS).node

    def tanh(self, x: Fixed) -> Fixed:
        node = tanh_from_table(self.b, self._tanh_argument(x, TANH_IN))
        return Fixed(node, 2.0**-TANH_OUT, _tanh_table()[1])

    def sigmoid(self, x: Fixed) -> Fixed:
        node = sigmoid_from_table(self.b, self._tanh_argument(x, TANH_IN - 1))
        return Fixed(node, SIGMOID_SCALE, Interval(*(end + 2**TANH_OUT for end in _tanh_table()[1])))
