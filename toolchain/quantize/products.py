"""Quantizing one matrix product or convolution: its input, then its weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.bounds import INT32, Bounds, Interval, hull, product_bounds
from ndtc.passes.patterns import is_relu
from ndtc.quantize.fixed_point import Fixed
from ndtc.quantize.plan import Precision
from ndtc.quantize.statistics import Statistics

# An input saturates at this multiple of the largest value in the calibration data.
HEADROOM = 4
# Up to this multiple, the proved range is taken instead, and nothing can saturate.
PROVED_HEADROOM = 16
# One scale for a whole vector is quicker than one for each element. It may cost this factor in resolution.
SHARED_SCALE_LOSS = 8
LARGEST_EXACT_INPUT = 255
# Of the factor that takes a float to an integer. Without an FPU, so few take a single multiply.
GAIN_BITS = 8
# Sums this small let the dense kernel keep two rows of 8-bit weights in each halfword.
NARROW_SUM = 2**23 - 1
# The share of a sum's range that is used. The rest is room for a rounding offset.
FILL = 0.99
# Up to this many sums stay in registers, two to each if all the spikes together fit 16 bits.
FEW_OUTPUTS = 6


@dataclass(frozen=True)
class Input:
    """A product's integer input. The real value is `node * step + offset`."""

    node: Node
    range: Interval
    step: np.ndarray
    offset: np.ndarray
    saturates: bool = False


def is_exact(value: Fixed | Node) -> bool:
    """Counts and spikes enter a product as they are."""
    return (
        isinstance(value, Fixed)
        and value.range.magnitude <= LARGEST_EXACT_INPUT
        and np.ndim(value.scale) == 0
    )


def limited_products(graph: Graph, seen: Mapping[Node, Statistics], known: Bounds) -> Bounds:
    """The products whose input has no proved range, and what they reach once it saturates."""
    return {
        node: product_bounds(node["weight"], node["bias"], Interval(-limit, limit))
        for node in graph.nodes
        if node.op.product
        and math.isinf(known[x := node.inputs[0]].magnitude)
        and x.op is not ops.WINDOW_SUM
        and (limit := HEADROOM * float(seen[x].reach.max()))
    }


def short_gain(gain: np.ndarray) -> np.ndarray:
    fraction, exponent = np.frexp(gain)
    return np.ldexp(np.floor(fraction * 2**GAIN_BITS), exponent - GAIN_BITS).astype(np.float32)


def as_float(b: Builder, value: Fixed | Node) -> Node:
    if isinstance(value, Node):
        return value
    real = b.apply("to_float", value.node)
    return real if np.all(value.scale == 1) else b.mul(real, value.scale)


def _rounded(rows: np.ndarray, bias: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round so that each row's errors cancel on the mean input, since a membrane adds up what is left.

    The bias takes what it can; then the weights that were nearest to a tie go the other way.
    """
    weight = np.rint(rows)
    excess = (weight - rows) @ mean - bias
    offset = np.rint(-excess) * (bias != 0)
    excess = (excess + offset)[:, None]
    if np.any(mean < 0):
        return weight, offset
    lean = (weight - rows) * np.sign(excess) * (weight != 0) * (mean > 0)
    order = np.argsort(-lean, axis=1, kind="stable")
    wanted = (np.cumsum(mean[order], axis=1) - mean[order] / 2 < np.abs(excess)) & (
        np.take_along_axis(lean, order, 1) > 0.3
    )
    np.put_along_axis(lean, order, wanted, axis=1)
    return weight - np.sign(excess) * lean, offset


@dataclass(frozen=True)
class Product:
    """A float product, and what is known about its input."""

    layer: Node
    precision: Precision
    seen: Statistics
    proved: Interval
    window: int = 1  # how many steps' results are added up

    @property
    def rows(self) -> np.ndarray:
        return self.layer["weight"].reshape(len(self.layer["bias"]), -1).astype(np.float64)

    def _per_column(self, values: np.ndarray) -> np.ndarray:
        """A convolution's weights meet many inputs, so they see the average."""
        return values if self.layer.op is ops.LINEAR else np.full(self.rows.shape[1], values.mean())

    def _largest_sum(self, exact: bool) -> float:
        if self.precision is Precision.WIDE:
            return math.inf
        narrow = self.precision is Precision.INT8 and not exact
        return FILL * (NARROW_SUM if narrow else INT32.high) / self.window

    def _input_bits(self, ranges: np.ndarray) -> int:
        """Split the bits of a sum between weights and inputs so that rounding both adds the least noise."""
        rows = np.abs(self.rows * self._per_column(ranges))
        rows = rows / np.maximum(rows.max(axis=1, keepdims=True), np.finfo(float).tiny)
        power = self._per_column(self.seen.mean_square / ranges**2).sum()
        input_noise = (rows**2 @ self._per_column(self.seen.active)).sum()
        totals = rows.sum(axis=1) / (1.7 if self.proved.low >= 0 else 1)

        def noise(bits: int) -> float:
            steps = np.maximum(
                1 / self.precision.largest_weight, totals * 2**bits / self._largest_sum(exact=False)
            )
            return float((steps**2).sum() * power + input_noise / 4**bits)

        # A sliding sum takes the difference of two inputs, which needs one more bit.
        return min(range(6, 16 if self.window == 1 else 15), key=noise)

    def _influence(self) -> np.ndarray:
        """How far a unit change of each input moves the outputs, each against its own size."""
        rows = self.rows
        sizes = np.linalg.norm(rows * self._per_column(self.seen.reach), axis=1, keepdims=True)
        columns = np.linalg.norm(rows / np.where(sizes > 0, sizes, np.inf), axis=0)
        return columns if self.layer.op is ops.LINEAR else np.ones(self.seen.reach.size)

    def quantized_input(self, b: Builder, value: Fixed | Node) -> Input:
        seen, size = self.seen, self.seen.reach.size
        if isinstance(value, Fixed) and is_exact(value):
            return Input(value.node, value.range, np.full(size, value.scale), np.zeros(size))
        reach, influence = seen.reach, self._influence()
        saturates = self.proved.magnitude > PROVED_HEADROOM * reach.max() > 0
        headroom = HEADROOM if saturates else 1
        if not saturates:
            reach = np.full(size, (self.proved.magnitude or 1) * (1 + 2**-10))
        if isinstance(value, Node) or (self.layer.op is ops.CONV and np.ndim(value.scale)):
            return self._from_floats(b, as_float(b, value), reach, headroom, saturates)
        largest = (reach / value.scale).max()
        if (influence * largest * value.scale).max() <= SHARED_SCALE_LOSS * (influence * reach).max():
            largest = min(largest * headroom, value.range.magnitude + 1)
            return self._from_integers(b, value, largest * np.broadcast_to(value.scale, size), saturates)
        return self._from_integers(b, value, self._ranges(reach) * headroom, saturates)

    def _ranges(self, reach: np.ndarray) -> np.ndarray:
        """The widest range for each input, up to the vector's largest, that costs the weights little."""
        influence, shared = self._influence(), np.full(reach.size, reach.max())
        budget = max((influence * reach).max(), np.finfo(float).tiny)
        if (influence * shared).max() <= SHARED_SCALE_LOSS * budget:
            return shared
        return budget / np.maximum(influence, budget / shared)

    def _limits(self, bits: int, signed: bool = False) -> Interval:
        return Interval(-(2**bits) if signed or self.proved.low < 0 else 0, 2**bits - 1)

    def _from_floats(self, b: Builder, x: Node, reach: np.ndarray, headroom: float, saturates: bool) -> Input:
        seen, influence, centre = self.seen, self._influence(), np.zeros(reach.size)
        spread = (seen.high - seen.low) / 2
        far_from_zero = 0 < (influence * spread).max() < (influence * reach).max() / 8
        # A window starts full of zeros, which a centred input cannot stand for.
        may_centre = self.layer.op is ops.LINEAR and self.window == 1
        if may_centre and saturates and seen.density > 0.9 and far_from_zero:
            # Such features would spend their bits on the part that never changes.
            centre = ((seen.high + seen.low) / 2).astype(np.float32).astype(np.float64)
            x, reach, headroom = b.sub(x, centre), spread, PROVED_HEADROOM
            seen = replace(seen, mean_square=seen.mean_square - centre * (2 * seen.mean - centre))
        ranges = self._ranges(reach) * headroom
        bits = replace(self, seen=seen)._input_bits(ranges)
        gain = short_gain(np.minimum(2**bits / ranges, 1e37))
        limits = self._limits(bits, bool(centre.any()))
        scaled = b.mul(x, gain[:1] if np.all(gain == gain[0]) else gain)
        node = b.apply("to_int", scaled, low=limits.low, high=limits.high)
        return Input(node, limits, 1 / gain.astype(np.float64), centre, saturates)

    def _from_integers(self, b: Builder, value: Fixed, ranges: np.ndarray, saturates: bool) -> Input:
        """A shift, a clamp and any ReLU are one instruction. Unequal ranges take a factor instead."""
        bits, scale = self._input_bits(ranges), np.broadcast_to(value.scale, ranges.size)
        limits, gain = self._limits(bits), scale * 2**bits / ranges
        source = value.node.inputs[0] if is_relu(value.node) and limits.low == 0 else value.node
        shift = min(max(0, math.ceil(-math.log2(gain.max()) - 0.01)), 31)
        # A shift rounds down. On average the next bias can make up for that, but after a ReLU only the
        # active inputs lose, which would shrink the signal: there, half a step goes into the bias before.
        lost = scale * (2**shift - 1) / 2 * self.seen.active * (self.layer.op is ops.LINEAR)
        if not np.allclose(gain, gain[0], atol=0):
            factors = np.clip(np.rint(gain * 2.0**32), 1, INT32.high)
            source, scale, shift, lost = (
                b.apply("mul_high", source, factors),
                scale * 2**32 / factors,
                0,
                0 * lost,
            )
        elif shift and source is not value.node and value.range.high + 2**shift <= INT32.high:
            source, lost = b.add(source, 2 ** (shift - 1)), 0 * lost
        node = b.apply("requantize", source, shift=shift, low=limits.low, high=limits.high)
        return Input(node, limits, scale * 2**shift, lost, saturates)

    def _scales(self, rows: np.ndarray, bias: np.ndarray, x: Input, limit: float) -> np.ndarray:
        """For each row, the finest step at which its weights and its sum fit."""
        sides = np.stack([np.maximum(rows, 0), np.maximum(-rows, 0)])
        largest = np.maximum(np.abs(rows).max(axis=1), np.abs(bias) / max(x.range.magnitude, 256))
        totals = sides.sum(axis=2)
        reach = (totals * x.range.high - totals[::-1] * min(x.range.low, 0)).max(axis=0) + np.abs(
            bias
        ) / self.window
        scales = np.maximum(largest / self.precision.largest_weight, reach / limit)
        if self.precision is Precision.INT13 and len(rows) <= FEW_OUTPUTS:
            scales = np.maximum(scales, totals.max(axis=0) / max(32767 - rows.shape[1], 1))
        return np.where(scales > 0, scales, scales.max() or 1)

    def quantized(self, b: Builder, x: Input, one_scale: bool, compact: bool) -> Fixed:
        """The integer product. With `one_scale`, all its outputs share a power of two."""
        rows = self.rows * self._per_column(x.step)
        bias = self.layer["bias"] + self.window * self.rows @ self._per_column(x.offset)
        limit = self._largest_sum(x.range.magnitude <= LARGEST_EXACT_INPUT)
        scales = self._scales(rows, bias, x, limit)
        mean = self.window * self._per_column((self.seen.mean - x.offset) / x.step)
        while True:
            if one_scale:
                scales = np.full(len(rows), 2.0 ** math.ceil(math.log2(scales.max())))
            weight, offset = _rounded(rows / scales[:, None], bias / scales, mean)
            weight = np.clip(weight, -self.precision.largest_weight, self.precision.largest_weight)
            sums = product_bounds(weight * self.window, offset, x.range)
            if sums.magnitude <= limit * self.window:
                break
            scales = scales * 1.02  # rounding took a sum past the limit
        shift = max(0, int(sums.magnitude / FILL).bit_length() - 31)
        scale = np.repeat(scales * 2**shift, self.layer.size // len(rows))
        attrs = {
            **self.layer.attrs,
            "weight": weight.astype(np.int8 if self.precision is Precision.INT8 else np.int16).reshape(
                self.layer["weight"].shape
            ),
            "bias": offset.astype(np.int64 if shift else np.int32),
            "shift": shift,
            "scale": scale,
            "saturates": bool(x.saturates),
            **self.activity(compact),
        }
        node = b.node(self.layer.op, [x.node], self.layer.size, "int32", **attrs)
        return Fixed(
            node, float(scale[0]) if one_scale else scale, hull(*(int(end) >> shift for end in sums))
        )

    def activity(self, compact: bool) -> dict[str, float | bool]:
        """What the code generator chooses a kernel by."""
        return {
            "density": round(self.seen.density, 4),
            "ones": round(self.seen.share_of_ones, 4),
            "compact": compact,
        }
