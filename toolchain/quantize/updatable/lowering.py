"""Lowering in which no choice reads a weight: each follows from the architecture, or is in the layout."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ndtc.graph import Graph, Node, ops
from ndtc.graph.bounds import INT32, Bounds, Interval, hull, span
from ndtc.graph.interpreter import feedback_groups
from ndtc.graph.parameters import LARGEST, varies
from ndtc.passes.mark_parameters import separate_parameters
from ndtc.passes.patterns import with_attributes
from ndtc.passes.push_gathers import push_gathers
from ndtc.quantize import float_functions
from ndtc.quantize.fixed_point import Fixed, Term
from ndtc.quantize.lowering import STATE_BITS, Lowering
from ndtc.quantize.plan import Precision
from ndtc.quantize.products import Input, is_exact
from ndtc.quantize.statistics import Statistics
from ndtc.quantize.updatable.layout import Layout, Misfit
from ndtc.quantize.updatable.products import UpdatableProduct, parameter

ANY_FLOAT = Interval(-LARGEST, LARGEST)
SCALES = Interval(0, float_functions.LARGEST_FINITE / 2**32)  # small enough to keep any sum finite
SMALLEST_WEIGHT = 2.0**-50  # in float32; a smaller one would rule out a kernel of the Cortex-M0
PARAMETER_BITS = 26
# What the first weights leave spare: in a state, in a factor, and in any other constant.
SPARE_STATE_BITS, SPARE_FACTOR_BITS, SPARE_BITS = 2, 3, 5
SMALL_STATE = 256
# The first weights' decays above this get quicker code, which takes none below one half.
SLOW_DECAY = 0.8
# Beside a window's running sum, an update copies this many values of state to the stack.
MOST_BYSTANDERS = 128


class UpdatableLowering(Lowering):
    def __init__(
        self,
        graph: Graph,
        layout: Layout,
        seen: Mapping[Node, Statistics],
        known: Bounds,
        whole: set[Node],
        usual: Bounds,
    ) -> None:
        super().__init__(graph, layout.plan, seen, known, whole)
        self._layout, self._numbers = layout, {node: index for index, node in enumerate(graph.nodes)}
        self._usual = usual
        self._looped = {node for group in feedback_groups(graph) if len(group) > 1 for node in group}
        integers = layout.keep("integers", sorted(self._numbers[node] for node in self.integers))
        self.integers = {graph.nodes[index] for index in integers}

    def _keep[T](self, node: Node, topic: str, proposal: T) -> T:
        return self._layout.keep(f"{self._numbers[node]} {topic}", proposal)

    def lowered(self) -> Graph:
        graph = push_gathers(separate_parameters(super().lowered()))  # a gain then joins the loop after it
        source = with_attributes(graph.input, updatable=True)
        # Many scales belong to the weights, so the C's comments give none.
        plain = {memory: replace(memory, scale=()) for memory in graph.memories} | {graph.input: source}
        updates = {plain[memory]: graph.updates[memory] for memory in graph.memories}
        return graph.rewrite(lambda node, old: plain.get(old) or replace(node, scale=()), updates)

    def _bits_for(self, node: Node, what: str, reach: float, spare: int) -> int:
        """The exponent of the power of two that `node` must stay within."""
        exponent = self._keep(node, "bits", math.frexp(reach or 1)[1] + spare)
        if not reach <= 2.0**exponent:
            amount = f"of up to {reach:.4g}" if math.isfinite(reach) else "that no bound holds"
            where = self.graph.users[node][0] if node.op is ops.CONST else node
            raise Misfit.of(where, f"has {what} {amount}, and the code has room for {2.0**exponent:.4g}")
        return exponent

    def _float(self, node: Node) -> Node:
        if node.op is ops.CONST and varies(node):
            return parameter(self.b, np.nan_to_num(node["value"]), ANY_FLOAT)
        value = self.values.get(node)
        if isinstance(value, Fixed) and isinstance(value.scale, np.ndarray):
            if not span(value.scale).within(*SCALES):
                raise Misfit.of(node, "has weights too large for its outputs to stay finite")
            return self.b.mul(self.b.apply(ops.TO_FLOAT, value.node), parameter(self.b, value.scale, SCALES))
        return super()._float(node)

    def _term(self, node: Node) -> Term:
        if node.op is not ops.CONST or not varies(node):
            return super()._term(node)
        value, (user, *_) = node["value"].astype(np.float64), self.graph.users[node]
        spare = SPARE_FACTOR_BITS if user.op is ops.MUL else SPARE_BITS
        fraction = PARAMETER_BITS - self._bits_for(node, "a constant", span(value).magnitude, spare)
        room = Interval(-(2**PARAMETER_BITS), 2**PARAMETER_BITS)
        return Fixed(parameter(self.b, np.rint(value * 2.0**fraction), room, "int32"), 2.0**-fraction, room)

    def _in_integers(self, node: Node) -> Fixed:
        if node.op is ops.MUL and (factor := node.inputs[1]).op is ops.CONST and varies(factor):
            reached = span(factor["value"])
            is_decay = node in self._looped and reached.within(0, 1)
            least = self._keep(node, "least decay", 0.5 * (reached.low >= SLOW_DECAY) if is_decay else None)
            if least is not None:
                if not reached.within(least, 1):
                    raise Misfit.of(node, f"has a decay outside {least:g} to 1, which the code has room for")
                return self._decayed(self._integer(node.inputs[0]), factor["value"].astype(np.float64), least)
        return super()._in_integers(node)

    def _decayed(self, x: Fixed, factor: np.ndarray, least: float) -> Fixed:
        """Spare bits in the factor would come off the state at every step, so it has none."""
        b, x = self.b, x if least and x.bits >= STATE_BITS else self._filled(x)
        if least:
            loss = parameter(b, np.rint((factor - 1) * 2**32), Interval(INT32.low, 0), "int32")
            return replace(
                x, node=b.add(x.node, b.apply(ops.MUL_HIGH, x.node, loss)), range=hull(0, *x.range)
            )
        whole = np.minimum(np.rint(factor * 2**31), INT32.high)
        node = self.b.apply(ops.MUL_HIGH, x.node, parameter(self.b, whole, Interval(0, INT32.high), "int32"))
        ends = min(int(x.range.low), 0) // 2, -(-max(int(x.range.high), 0) // 2)
        return Fixed(node, x.scale * 2, Interval(*ends))

    def _filled(self, x: Fixed) -> Fixed:
        return self.fixed.at(x, x.fraction + max(0, 31 - x.bits))

    def _clamp(self, node: Node) -> Fixed | None:
        limits = (node.inputs[1], *node.inputs[0].inputs[1:])
        return None if any(map(varies, limits)) else super()._clamp(node)

    def _memory(self, node: Node) -> Fixed:
        if node in self.whole:
            return super()._memory(node)
        # With room for 255 spikes on every channel, a membrane would have too few bits for its threshold.
        reach = min(self.reached[node].magnitude, max(self._usual[node].magnitude, SMALL_STATE))
        fraction = STATE_BITS - self._bits_for(node, "a state", reach, SPARE_STATE_BITS)
        room = Interval(-(2**STATE_BITS), 2**STATE_BITS - 1)
        if node.op is ops.DELAY:
            return Fixed(self.b.delay(node.size, node["steps"], "int32"), 2.0**-fraction, room)
        initial = np.clip(np.rint(node["initial"].astype(np.float64) * 2.0**fraction), *room)
        return Fixed(with_attributes(self.b.state(initial, "int32"), room=room), 2.0**-fraction, room)

    def _slides(self, node: Node) -> bool:
        """A running sum holds products of the old weights, so an update must feed its window again."""
        (window,), graph = node.inputs, self.graph
        if node.op is not ops.LINEAR or window.op is not ops.WINDOW_SUM:
            return False
        others = [
            each for each in graph.nodes if each.op in (ops.DELAY, ops.WINDOW_SUM) and each is not window
        ]
        return (
            window.inputs[0] is graph.input
            and graph.input in self.integers
            and graph.only_user(window) is node
            and not others
            and sum(memory.size for memory in graph.memories) <= MOST_BYSTANDERS
            and self.plan.precision[node.layer] is not Precision.WIDE
        )

    def _feeds_curves(self, node: Node) -> bool:
        return node is not self.graph.output and all(
            user.op.saturates
            or (user.op in (ops.GATHER, ops.ADD, ops.SUB, ops.MUL) and self._feeds_curves(user))
            for user in self.graph.users[node]
        )

    def _product(self, node: Node) -> Fixed | Node:
        (source,), b, compact = node.inputs, self.b, self.plan.compact
        window = source["steps"] if node in self.integers and self._slides(node) else 1
        source = source.inputs[0] if window > 1 else source
        precision, keep = self.plan.precision[node.layer], partial(self._keep, node)
        product = UpdatableProduct(node, precision, self.seen[source], self.known[source], window, keep)
        if node not in self.integers:
            attrs = {**node.attrs, "ordered": True, "room": ANY_FLOAT, **product.activity(compact)}
            attrs |= {
                part: node[part] * (np.abs(node[part]) >= SMALLEST_WEIGHT) + 0 for part in ("weight", "bias")
            }
            return b.node(node.op, [self._float(source)], node.size, "float32", **attrs)
        x = self._input(product, source)
        if self._needs_one_scale(node):
            sums, rescaled = product.in_fixed_point(b, x, compact, self._feeds_curves(node))
        else:
            sums = product.sums(b, x, compact)
            rescaled = lambda total: replace(sums, node=total)  # noqa: E731
        return rescaled(self._kept_up(sums.node, window) if window > 1 else sums.node)

    def _input(self, product: UpdatableProduct, source: Node) -> Input:
        value = self._integer(source) if source in self.integers else self.values[source]
        if is_exact(value):
            return product.quantized_input(self.b, value)
        if isinstance(value, Node) or (product.layer.op is ops.CONV and np.ndim(value.scale)):
            return product.from_floats(self.b, self._float(source), ANY_FLOAT)
        return product.from_integers(self.b, self._filled(value) if source in self.whole else value)
