"""From a float graph and a plan to a quantized graph."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from ndtc.graph import Builder, Graph, Node, Operation, ops
from ndtc.graph.bounds import ANYTHING, Bounds, Interval, bounds
from ndtc.passes.compute_before_delaying import compute_before_delaying
from ndtc.passes.compute_before_storing import compute_before_storing
from ndtc.passes.fold_offsets import fold_offsets
from ndtc.passes.merge_duplicates import merge_duplicates
from ndtc.passes.merge_shifts import merge_shifts
from ndtc.passes.patterns import is_relu, is_softmax_term, with_attributes, with_constant
from ndtc.quantize import float_functions
from ndtc.quantize.curves import CURVES
from ndtc.quantize.filters import narrowed_bounds
from ndtc.quantize.fixed_point import Fixed, FixedPoint, Term
from ndtc.quantize.integers import accumulated_products, integer_nodes, keeps_scales
from ndtc.quantize.plan import Arithmetic, Plan, Precision
from ndtc.quantize.products import Product, as_float, limited_products
from ndtc.quantize.scales import with_scales
from ndtc.quantize.statistics import Statistics

STATE_BITS, FEWEST_USED_BITS = 29, 10


class Lowering:
    def __init__(
        self, graph: Graph, plan: Plan, seen: Mapping[Node, Statistics], known: Bounds, whole: set[Node]
    ) -> None:
        self.graph, self.plan, self.seen, self.known, self.whole = graph, plan, seen, known, whole
        self.limited = limited_products(graph, seen, known) if plan.arithmetic is Arithmetic.FIXED else {}
        self.reached = narrowed_bounds(graph, known, self.limited)
        states = filter(self._is_too_coarse, graph.memories)
        coarse = {node: ANYTHING for state in states for node in (state, *accumulated_products(graph, state))}
        self.integers = integer_nodes(graph, plan, {**self.reached, **coarse}, whole)
        self.b = Builder()
        self.fixed = FixedPoint(self.b)
        self.values: dict[Node, Fixed | Node] = {}
        self.input_scales: dict[Node, float | np.ndarray] = {}  # of what products read

    def _is_too_coarse(self, memory: Node) -> bool:
        """Whether its range leaves too few bits for its usual size, as a variance of counts does."""
        if memory.op is not ops.STATE or memory in self.whole:
            return False
        usual = math.sqrt(self.seen[memory].mean_square.mean())
        return 0 < usual < self.reached[memory].magnitude * 2.0 ** (FEWEST_USED_BITS - STATE_BITS)

    def lowered(self) -> Graph:
        graph, b = self.graph, self.b
        for node in graph.nodes:
            b.layer = node.layer
            if node.op is not ops.CONST:
                self.values[node] = self._lower(node)
        for memory in graph.memories:
            b.layer = memory.layer
            self._store(self.values[memory], graph.updates[memory])
        b.layer = graph.output.layer
        source = self.values[graph.input]
        lowered = b.graph(source if isinstance(source, Node) else source.node, self._float(graph.output))
        lowered = with_scales(lowered, self._scales())
        if bounds(lowered)[lowered.output].magnitude > float_functions.LARGEST_FINITE:
            lowered = replace(lowered, output=float_functions.finite(b, lowered.output))
        lowered = compute_before_storing(fold_offsets(merge_duplicates(lowered)))
        return merge_duplicates(merge_shifts(compute_before_delaying(lowered)))

    def _scales(self) -> dict[Node, float | np.ndarray]:
        """A product with a power of two shares its operand's node, which keeps its first scale."""
        results = (value for value in reversed(self.values.values()) if isinstance(value, Fixed))
        return self.input_scales | {value.node: value.scale for value in results} | self.fixed.scales

    def _float(self, node: Node) -> Node:
        if node.op is ops.CONST:
            return self.b.const(np.nan_to_num(node["value"]))
        value = as_float(self.b, self.values[node])
        # A NaN from the caller must not get into the state, where it would stay.
        return float_functions.finite(self.b, value) if value.op is ops.INPUT else value

    def _term(self, node: Node) -> Term:
        return node["value"] if node.op is ops.CONST else self._integer(node)

    def _integer(self, node: Node) -> Fixed:
        value = self.values[node]
        if isinstance(value, Fixed):
            return value
        return Fixed(self.b.apply("to_int", value, low=0, high=1), 1.0, Interval(0, 1))

    def _lower(self, node: Node) -> Fixed | Node:
        if node.op.product:
            return self._product(node)
        if node.op.comparison and self._compares_integers(node):
            left, right = self.fixed.aligned([self._term(source) for source in node.inputs])
            return self.b.apply(node.op, left.node, right.node)
        if node in self.integers and not node.op.comparison:
            return self._in_integers(node)
        return self._in_floats(node)

    def _compares_integers(self, node: Node) -> bool:
        exact = self.whole.issuperset(source for source in node.inputs if source.op is not ops.CONST)
        return self.integers.issuperset(node.inputs) and (exact or self.plan.arithmetic is Arithmetic.FIXED)

    def _in_floats(self, node: Node) -> Node:
        b, operands = self.b, [self._float(source) for source in node.inputs]
        if node.op is ops.WINDOW_SUM:
            return reduce(b.add, (b.delayed(operands[0], lag) for lag in reversed(range(node["steps"]))))
        if is_softmax_term(node) and self.plan.arithmetic is not Arithmetic.PRECISE:
            return float_functions.from_table(b, "softmax_exp", *operands)
        if node.op.float_only:
            return self._spelled(node.op, *operands)
        if node.op is ops.STATE:
            return b.state(np.nan_to_num(node["initial"]))
        return b.node(node.op, operands, node.size, "float32", **node.attrs)

    def _spelled(self, op: Operation, *operands: Node) -> Node:
        """An element-wise operation on floats, in those that firmware has."""
        if op.formula:
            return op.formula(self._spelled, *operands)
        if op in CURVES and self.plan.arithmetic is not Arithmetic.PRECISE:
            return float_functions.from_table(self.b, op, *operands)
        if op in float_functions.PRECISE:
            return float_functions.PRECISE[op](self.b, *operands)
        return self.b.apply(op, *operands)

    def _in_integers(self, node: Node) -> Fixed:
        b, fixed = self.b, self.fixed
        if node.op is ops.INPUT:
            return Fixed(b.input(node.size, "int32"), 1.0, self.known[node])
        if node.op.memory:
            return self._memory(node)
        if node.op is ops.SELECT:
            return fixed.select(self._float(node.inputs[0]), *map(self._term, node.inputs[1:]))
        terms = [self._term(source) for source in node.inputs]
        if node.op in (ops.ADD, ops.SUB):
            return fixed.sum(node.op, *terms)
        if node.op is ops.CONCAT:
            return fixed.concat(terms)
        x = self._integer(node.inputs[0])
        match node.op:
            case ops.GATHER:
                scale = x.scale[node["index"]] if isinstance(x.scale, np.ndarray) else x.scale
                return Fixed(b.gather(x.node, node["index"]), scale, x.range)
            case ops.MAXIMUM if is_relu(node) and node.size == x.node.size:
                return Fixed(b.relu(x.node), x.scale, Interval(0, max(x.range.high, 0)))
            case ops.MINIMUM if clamped := self._clamp(node):
                return clamped
            case ops.MUL:
                return fixed.mul(x, terms[1])
            case ops.REDUCE:
                return fixed.reduce(node["kind"], x, node["shape"])
            case ops.WINDOW_SUM:
                return fixed.window_sum(x, node["steps"])
            case ops.SIGMOID:
                return fixed.sigmoid(x)
            case ops.TANH:
                return fixed.tanh(x)
        return fixed.choice(node.op, *terms)

    def _clamp(self, node: Node) -> Fixed | None:
        """A clamp to a power of two on either side is one instruction if it stops just short at the top."""
        upper = with_constant(node, ops.MINIMUM)
        lower = upper and with_constant(upper[0], ops.MAXIMUM)
        if (
            not upper
            or not lower
            or upper[1].size > 1
            or math.frexp(upper[1][0])[0] != 0.5
            or np.any(lower[1] != -upper[1])
        ):
            return None
        x = self._integer(lower[0])
        edge = float(upper[1][0]) / float(x.scale)
        return (
            self.fixed.clamped(x, x.fraction, Interval(-edge, edge - 1)) if 2**12 <= edge <= 2**30 else None
        )

    def _memory(self, node: Node) -> Fixed:
        low, high = self.reached[node]
        fraction = 0
        if node not in self.whole:
            fraction = STATE_BITS - math.ceil(math.log2(max(-low, high, 2**-60)))
            # Rounded weights and tables can reach a little further, so storing saturates where it must.
            low, high = -(2**STATE_BITS) * (low < 0), 2**STATE_BITS - 1
        if node.op is ops.DELAY:
            memory = self.b.delay(node.size, node["steps"], "int32")
        else:
            memory = self.b.state(
                np.clip(np.rint(node["initial"].astype(np.float64) * 2.0**fraction), low, high), "int32"
            )
        return Fixed(memory, 2.0**-fraction, Interval(low, high))

    def _store(self, memory: Fixed | Node, update: Node) -> None:
        if isinstance(memory, Node):
            self.b.update(memory, self._float(update))
        elif isinstance(value := self._term(update), Fixed):
            self.b.update(memory.node, self.fixed.clamped(value, memory.fraction, memory.range).node)
        else:
            self.b.update(memory.node, self.fixed.at(value, memory.fraction).node)

    def _needs_one_scale(self, node: Node) -> bool:
        """Whether fixed-point arithmetic follows a product, or a convolution, which takes one scale."""
        for user in self.graph.users[node]:
            if user.op is ops.CONV and user in self.integers:
                return True
            if user not in self.integers or user.op.product:
                continue
            if user.op.comparison and not self._compares_integers(user):
                continue
            if not keeps_scales(user) or user.size > node.size or self._needs_one_scale(user):
                return True
        return False

    def _keeps_row_scales(self, node: Node) -> bool:
        """Features leave a sum few bits for its weights. One more multiply in the next loop spares them."""
        sliced = any(user.op is ops.GATHER for user in self.graph.users[node])
        return node in self.limited and node.op is ops.LINEAR and not sliced

    def _product(self, node: Node) -> Fixed | Node:
        (source,), precision, b = node.inputs, self.plan.precision[node.layer], self.b
        product = Product(node, precision, self.seen[source], self.known[source])
        if node not in self.integers:
            x = self._float(source)
            if math.isinf(self.known[source].magnitude) and not node["weight"].all():
                x = float_functions.finite(b, x)  # or skipping a zero weight would hide a NaN
            return b.node(
                node.op,
                [x],
                node.size,
                "float32",
                **node.attrs,
                ordered=True,
                **product.activity(self.plan.compact),
            )
        sliding = node.op is ops.LINEAR and source.op is ops.WINDOW_SUM and precision is not Precision.WIDE
        if sliding:
            window, (source,) = source["steps"], source.inputs
            product = Product(node, precision, self.seen[source], self.known[source], window)
        x_in = product.quantized_input(
            b, self._integer(source) if source in self.integers else self.values[source]
        )
        one_scale = self._needs_one_scale(node)
        rescaled = one_scale and precision is not Precision.INT8 and self._keeps_row_scales(node)
        result = product.quantized(b, x_in, one_scale and not rescaled, self.plan.compact)
        result = self.fixed.at_one_scale(result) if rescaled else result
        self.input_scales[x_in.node] = x_in.step
        return replace(result, node=self._kept_up(result.node, product.window)) if sliding else result

    def _kept_up(self, product: Node, window: int) -> Node:
        """A product over a sliding sum, from what enters the window and what leaves it."""
        b, (entering,) = self.b, product.inputs
        total = b.state(product["bias"], "int32")
        # The difference can be twice as large as either side, but its sum cannot exceed the window's.
        difference = b.sub(entering, b.delayed(entering, window))
        density = 1 - (1 - product["density"]) ** 2
        change = with_attributes(
            product, bias=np.zeros_like(product["bias"]), incremental=True, density=density, ones=0.0
        )
        updated = b.add(total, replace(change, inputs=(difference,)))
        b.update(total, updated)
        return updated
