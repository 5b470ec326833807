"""A product whose code serves any weights. Factors that are data stand where a fixed decoder has shifts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ndtc.graph import Builder, Node, ops
from ndtc.graph.bounds import INT32, Interval, heaviest_runs, product_bounds
from ndtc.graph.ir import DType
from ndtc.passes.patterns import is_relu, with_attributes
from ndtc.quantize.fixed_point import TANH_IN, Fixed
from ndtc.quantize.plan import Precision
from ndtc.quantize.products import (
    FEW_OUTPUTS,
    FILL,
    HEADROOM,
    LARGEST_EXACT_INPUT,
    PROVED_HEADROOM,
    Input,
    Product,
    short_gain,
)
from ndtc.quantize.updatable.layout import Misfit

# A result in fixed point has this many bits, of which the first weights leave some spare.
RESULT_BITS, SPARE_BITS = 30, 3
MOST_DROPPED_BITS = 12
LONGEST_RUN = 8
GAINS = Interval(2.0**-60, 2.0**60)


def parameter(b: Builder, value: ArrayLike, room: Interval, dtype: DType = "float32", **attrs: bool) -> Node:
    return with_attributes(b.const(value, dtype), room=tuple(map(float, room)), **attrs)


@dataclass(frozen=True)
class UpdatableProduct(Product):
    keep: Callable[[str, Any], Any] = lambda _, proposal: proposal  # as `Layout.keep`, for this layer
    grid: float = 0  # if not zero, each row's scale is a multiple of this
    by_row: bool = True  # or all rows have one
    slack: float = 1
    run_mean: int = 0  # if not zero, the most that the weights of a packed run of spikes may average

    def _reach(self) -> tuple[np.ndarray, float, bool]:
        """For each input, and the headroom above it; and whether the input can go beyond."""
        reach, proved = self.seen.reach, self.proved.magnitude
        if not reach.any():
            return np.full(reach.size, proved if 0 < proved < math.inf else 1.0), 1, math.isinf(proved)
        if proved > PROVED_HEADROOM * reach.max():
            return reach, HEADROOM, True
        return np.full(reach.size, proved * (1 + 2**-10)), 1, False

    def _kept_limits(self, ranges: np.ndarray, centred: bool = False) -> Interval:
        signed = self.keep("signed", bool(self.proved.low < 0 or centred))
        if self.proved.low < 0 and not signed:
            raise Misfit.of(self.layer, "can get negative inputs, and the code takes none")
        bits = self.keep("input bits", self._input_bits(ranges))
        return Interval(-(2**bits) if signed else 0, 2**bits - 1)

    def from_floats(self, b: Builder, x: Node, anything: Interval) -> Input:
        (reach, headroom, saturates), seen, centre = self._reach(), self.seen, np.zeros(x.size)
        spread, influence = (seen.high - seen.low) / 2, self._influence()
        far_from_zero = 0 < (influence * spread).max() < (influence * reach).max() / 8
        is_wanted = self.layer.op is ops.LINEAR and saturates and seen.density > 0.9 and far_from_zero
        if centred := self.keep("centred", bool(is_wanted)):
            if is_wanted:
                centre = ((seen.high + seen.low) / 2).astype(np.float32).astype(np.float64)
                reach, headroom = spread, PROVED_HEADROOM
                seen = replace(seen, mean_square=seen.mean_square - centre * (2 * seen.mean - centre))
            x = b.sub(x, parameter(b, centre, anything, rescales=True))
        ranges = self._ranges(reach) * headroom
        limits = replace(self, seen=seen)._kept_limits(ranges, centred)
        gain = short_gain(np.clip((limits.high + 1) / ranges, *GAINS))
        scaled = b.mul(x, parameter(b, gain[:1] if self.layer.op is ops.CONV else gain, GAINS, rescales=True))
        node = b.apply(ops.TO_INT, scaled, low=limits.low, high=limits.high)
        return Input(node, limits, 1 / gain.astype(np.float64), centre, saturates)

    def from_integers(self, b: Builder, value: Fixed) -> Input:
        reach, headroom, saturates = self._reach()
        ranges = self._ranges(reach) * headroom
        # Values within a proved range, as a tanh gives them, are alike under any weights.
        is_alike = not saturates and not np.ndim(value.scale) and not np.ptp(ranges)
        if shared := self.keep("one gain", bool(is_alike or self.layer.op is ops.CONV)):
            ranges = np.full(ranges.size, ranges.max())
        limits = self._kept_limits(ranges)
        factors = np.clip(np.rint(value.scale * (limits.high + 1) / ranges * 2.0**32), 1, INT32.high)
        source = value.node.inputs[0] if is_relu(value.node) and limits.low == 0 else value.node
        gain = parameter(
            b, factors[:1] if shared else factors, Interval(0, INT32.high), "int32", rescales=True
        )
        scaled = b.apply(ops.MUL_HIGH, source, gain)
        node = b.apply(ops.REQUANTIZE, scaled, shift=0, low=limits.low, high=limits.high)
        return Input(node, limits, value.scale * 2.0**32 / factors, np.zeros(node.size), saturates)

    def _scales(self, rows: np.ndarray, bias: np.ndarray, x: Input, limit: float) -> np.ndarray:
        scales = super()._scales(rows, bias, x, limit)
        if self.run_mean:
            run = 32767 // self.run_mean
            scales = np.maximum(scales, heaviest_runs(rows, run) / (run * (self.run_mean - 1)))
            scales = np.maximum(scales, np.abs(bias) / (256 * self.run_mean))
        if not self.grid:
            return scales
        scales = np.where(rows.any(axis=1) | (bias != 0), scales, self.grid)
        scales = scales if self.by_row else np.full(len(rows), scales.max())
        return np.ceil(scales * self.slack / self.grid) * self.grid

    def _integer(self, b: Builder, x: Input, compact: bool) -> Fixed:
        """Spikes are added in runs, so it is a run's sum that must be small, and not each weight."""
        outputs, inputs = self.rows.shape
        in_runs = self.precision in (Precision.INT13, Precision.INT14) and x.range.within(
            0, LARGEST_EXACT_INPUT
        )
        product = self
        if in_runs and self.window == 1 and outputs > FEW_OUTPUTS and inputs >= LONGEST_RUN:
            product = replace(self, precision=Precision.INT16, run_mean=self.precision.largest_weight)
        return product.quantized(b, x, one_scale=False, compact=compact)

    def sums(self, b: Builder, x: Input, compact: bool) -> Fixed:
        """With a scale for each row, in a room that follows from the layer's shape and precision."""
        result = self._integer(b, x, compact)
        node, columns, largest = result.node, self.rows.shape[1], self.precision.largest_weight
        # The bias counts as one input, and what it takes up of the rounding errors as another.
        reach = (columns + 2) * largest * max(x.range.magnitude, 256) * self.window
        reach = min(reach, self._largest_sum(x.range.magnitude <= LARGEST_EXACT_INPUT) * self.window)
        shift = max(0, int(reach / FILL).bit_length() - 31) if self.precision is Precision.WIDE else 0
        room = Interval(-int(reach) >> shift, int(reach) >> shift)
        packed = self.precision is Precision.INT13 and len(self.rows) <= FEW_OUTPUTS
        node = with_attributes(
            node,
            bias=node["bias"].astype(np.int64 if shift else np.int32),
            shift=shift,
            scale=node["scale"] * 2.0 ** (shift - node["shift"]),
            room=room,
            largest_weight=largest,
            largest_total=min(columns * largest, 32767) if packed else columns * largest,
        )
        return Fixed(node, node["scale"], room)

    def _on_grid(self, b: Builder, x: Input, compact: bool) -> tuple[Fixed, np.ndarray, float]:
        """The sums; each row's scale, in whole steps of the grid; and the most steps that a sum reaches."""
        sums = self._integer(b, x, compact)
        steps = np.asarray(sums.scale) / self.grid / 2 ** sums.node["shift"]
        if np.any(steps % 1):  # rounding took a sum past its limit, and the scales grew
            return replace(self, slack=self.slack * 1.03)._on_grid(b, x, compact)
        sums = self.sums(b, x, compact)
        by_row = steps.reshape(len(self.rows), -1)[:, :1] * self.window
        weight = sums.node["weight"].reshape(len(self.rows), -1) * by_row
        reached = product_bounds(weight, sums.node["bias"] * by_row[:, 0] / self.window, x.range)
        return sums, steps, max(reached.magnitude, steps.max())

    def in_fixed_point(
        self, b: Builder, x: Input, compact: bool, feeds_curves: bool
    ) -> tuple[Fixed, Callable[[Node], Fixed]]:
        """The sums, and what takes them to a scale that the code knows.

        Before a sigmoid or a tanh, whose tables are coarser than any weight, all rows share a factor.
        """
        free, bits = self.sums(b, x, compact), RESULT_BITS
        shared = replace(self, by_row=not feeds_curves and self.layer.op is ops.LINEAR)
        if self.precision >= Precision.INT16 and free.range.magnitude > 2**bits and x.range.high > 255:
            # These sums fill their 32 bits, and can spare the lowest.
            finest = self.keep("fraction", -math.frexp(np.max(free.scale))[1] - 1 - SPARE_BITS)
            bits -= min(max(finest - TANH_IN, 0), MOST_DROPPED_BITS) if feeds_curves else 0
            fraction, op = finest + bits - RESULT_BITS, ops.MUL_HIGH
            grid = 2.0 ** -(fraction + 32 + free.node["shift"])
            sums, factors, _ = replace(shared, grid=grid)._on_grid(b, x, compact)
            largest = 2 ** (bits + 1) - 1
            excess = factors.max() / largest
        else:
            bias = self.layer["bias"] + self.rows @ self._per_column(x.offset)
            real = product_bounds(self.rows * self._per_column(x.step) * self.window, bias, x.range)
            fraction = self.keep("fraction", bits - SPARE_BITS - math.frexp(real.magnitude or 1)[1])
            grid = 2.0 ** -(fraction + free.node["shift"])
            sums, factors, reached = replace(shared, grid=grid)._on_grid(b, x, compact)
            op, largest, excess = ops.MUL, INT32.high, reached / 2 ** (bits + free.node["shift"])
        if excess > 1:
            raise Misfit.of(self.layer, f"has sums {excess:.2g} times as large as the code has room for")
        factors = factors if shared.by_row else factors[:1]
        gain = parameter(b, factors, Interval(0, largest), "int32", rescales=True)
        room = Interval(-(2**bits), 2**bits)
        return sums, lambda total: Fixed(b.apply(op, total, gain), 2.0**-fraction, room)

    def activity(self, compact: bool) -> dict[str, float | bool]:
        return self.keep("activity", super().activity(compact))
