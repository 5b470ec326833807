"""The search for precisions that leave room for other days, and the check that a day's weights fit them."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ndtc.graph import Graph, Node, ops
from ndtc.graph.bounds import Interval, bounds, whole_numbers
from ndtc.graph.ir import MAX_COUNT
from ndtc.passes.patterns import with_attributes
from ndtc.quantize.agreement import Decide
from ndtc.quantize.forecast import Bracket, thresholds
from ndtc.quantize.plan import Plan, Precision
from ndtc.quantize.products import HEADROOM
from ndtc.quantize.search import Quantized, Search, quantize
from ndtc.quantize.statistics import measure
from ndtc.quantize.updatable.layout import Layout, Misfit
from ndtc.quantize.updatable.lowering import UpdatableLowering

# The first weights may lose this share of what the tolerance allows. Much of a spiking net's loss is the
# forecast's allowance for one slip, which no precision lowers.
SMOOTH_SHARE, SPIKING_SHARE = 1 / 8, 2 / 3
# No state saturates while counts stay within this, or within `HEADROOM` times the calibration data's largest.
FEWEST_COUNTS = 16
# A silent input's weights are held to this multiple of the largest that a live one has.
SILENT_EXCESS = 4


def _with_silent_inputs_tamed(graph: Graph, inputs: np.ndarray) -> Graph:
    """A z-score divides a dead channel by almost nothing, whose weights would then take all the bits."""

    def is_lopsided(node: Node) -> bool:
        columns = np.abs(node["weight"]).max(axis=0)
        return bool(columns.max() > SILENT_EXCESS * np.quantile(columns, 0.1))

    # Any other input has a gain of its own.
    whole = whole_numbers(graph, inputs.dtype.kind == "u")
    layers = {n for n in graph.nodes if n.op is ops.LINEAR and n.inputs[0] in whole and is_lopsided(n)}
    seen = measure(graph, inputs, lambda _: None) if layers else {}

    def rule(node: Node, original: Node) -> Node | None:
        if original not in layers:
            return None
        columns, live = np.abs(node["weight"]).max(axis=0), seen[original.inputs[0]].reach > 0
        largest = columns[live].max(initial=0)
        if not largest or not (excessive := columns > SILENT_EXCESS * largest).any():
            return None
        warnings.warn(
            f"layer {node.layer!r} has weights up to {columns.max() / largest:.3g} times the others' for "
            f"{excessive.sum()} inputs that are silent in the calibration data; they are scaled down to the "
            "others' size, so if one wakes, the decoder answers it less than the model does",
            stacklevel=2,
        )
        shrinking = np.where(excessive, largest / np.maximum(columns, largest), 1)
        return with_attributes(node, weight=(node["weight"] * shrinking).astype(np.float32))

    return graph.rewrite(rule)


def _in_words(precision: Precision) -> str:
    return "64-bit sums" if precision is Precision.WIDE else precision.name.lower()


def _needs(plan: Plan, old: Plan) -> list[str]:
    needs = [
        f"layer {layer!r} needs {_in_words(own)} where the code has {_in_words(old.precision[layer])}"
        for layer, own in plan.precision.items()
        if own > old.precision[layer]
    ]
    if plan.arithmetic is not old.arithmetic:
        needs.append(f"the element-wise work needs {plan.arithmetic.value}")
    return needs


def quantize_updatable(
    reference: Graph,
    folded: Graph,
    inputs: np.ndarray,
    tolerance: float,
    compact: bool,
    decide: Decide | None,
    old: Layout | None,
) -> tuple[Quantized, Layout]:
    """As `quantize`, in the layout `old` if there is one."""
    layouts = {old.plan: replace(old, choices=dict(old.choices))} if old else {}

    counts = inputs.dtype.kind == "u"
    busiest = min(max(HEADROOM * int(inputs.max()), FEWEST_COUNTS), MAX_COUNT) if counts else 0

    is_spiking = bool(thresholds(folded))
    first_aim = 1 - (SPIKING_SHARE if is_spiking else SMOOTH_SHARE) * (1 - tolerance)

    class Updatable(Search):
        def lowered(self, plan: Plan) -> Graph:
            layout = layouts.setdefault(plan, Layout(plan))
            return UpdatableLowering(self.folded, layout, self.seen, self.known, self.whole, usual).lowered()

        def _options(self, layer: Node) -> list[Precision]:
            options = super()._options(layer)
            if old is None:
                return options
            own = old.plan.precision[layer.layer]
            return [own, *(option for option in options if option > own)]

        def ladder(self) -> Iterator[Plan]:
            """With an old layout, a wider plan only serves to say what is missing."""
            return (plan.at_least(old.plan) if old else plan for plan in super().ladder())

        def cheapest(self, tolerance: float) -> Quantized:
            if old is None:
                # Whether a short trial holds a slip is chance, so the forecast judges a spiking net's room.
                return super().cheapest(tolerance if is_spiking else first_aim)
            result = self.confirmed(old.plan)
            return result if result.agreement.value >= tolerance else super().cheapest(tolerance)

        def lasting(self, cheapest: Quantized, tolerance: float) -> tuple[Quantized, Bracket]:
            return super().lasting(cheapest, tolerance if old else first_aim)

    folded = _with_silent_inputs_tamed(folded, inputs)
    usual = bounds(folded, counts, {folded.input: Interval(0, busiest)} if counts else None)
    result = quantize(reference, folded, inputs, tolerance, compact, decide, Updatable)
    if old and result.plan != old.plan:
        raise Misfit(f"to agree with float to {tolerance}, {', and '.join(_needs(result.plan, old.plan))}")
    return result, layouts[result.plan]
