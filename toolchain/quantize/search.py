"""Widening layers until the quantized graph agrees with the float model, then narrowing what can be."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ndtc.graph import Graph, Interpreter, Node
from ndtc.graph.bounds import whole_numbers
from ndtc.graph.spec import check_quantized
from ndtc.passes.patterns import PRODUCTS
from ndtc.quantize.agreement import Agreement, agreement
from ndtc.quantize.curves import CURVES
from ndtc.quantize.filters import proved_bounds
from ndtc.quantize.lowering import Lowering
from ndtc.quantize.plan import Arithmetic, Plan, Precision
from ndtc.quantize.products import LARGEST_EXACT_INPUT
from ndtc.quantize.statistics import measure
from ndtc.support.errors import NdtcError
from ndtc.support.progress import progress

FEWEST_STEPS = 6
# Scales come from the first two thirds of the data. Candidates are tried on this much of the rest,
# and the choice is confirmed on this much of the whole.
TRIAL_STEPS, CONFIRMATION_STEPS = 4_000, 40_000
# The search picks among candidates on the data that judges them, so it spends only part of the tolerance.
SHARE_OF_TOLERANCE = 0.7
# A layer with less than this share of the weights gains nothing from 8 bits, unless flash matters most.
MINOR_LAYER = 0.03
MOST_NARROWING_TRIALS = 16


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    arithmetic: Arithmetic
    agreement: Agreement

    @property
    def precision(self) -> dict[str, str]:
        return {node.layer: described(node) for node in self.graph.nodes if node.op in PRODUCTS}


def described(product: Node) -> str:
    """A quantized product's precision, in words."""
    return product["weight"].dtype.name + ", 64-bit sums" * bool(product.attrs.get("shift"))


def held_out_start(steps: int) -> int:
    return 2 * steps // 3


class _Search:
    def __init__(
        self,
        reference: Graph,
        folded: Graph,
        inputs: np.ndarray,
        compact: bool,
        advance: Callable[[float], None],
    ) -> None:
        self.folded, self.compact, self.advance = folded, compact, advance
        counts = inputs.dtype.kind == "u"
        self.known, self.whole = proved_bounds(folded, counts), whole_numbers(folded, counts)
        self.spikes = folded.output in self.whole and self.known[folded.output].within(0, 1)
        split = held_out_start(len(inputs))
        self.trial = inputs[split : split + TRIAL_STEPS]
        first = max(0, split - CONFIRMATION_STEPS // 2)
        self.confirmation, self.split = inputs[first : first + CONFIRMATION_STEPS], split - first
        self.trial_expected = Interpreter(reference).run(self.trial, advance)
        self.expected = Interpreter(reference).run(self.confirmation, advance)
        self.seen = measure(folded, inputs[:split], advance)
        self.layers = sorted(
            (node for node in folded.nodes if node.op in PRODUCTS), key=lambda n: -n["weight"].size
        )
        for layer in self.layers:
            if not all(
                np.isfinite(part).all()
                for part in (layer["weight"], layer["bias"], self.seen[layer.inputs[0]].reach)
            ):
                raise NdtcError(f"layer {layer.layer!r} has weights or inputs that are NaN or infinite")
        if not np.isfinite(self.expected).all() or not np.isfinite(self.trial_expected).all():
            raise NdtcError("the float model gives NaN or infinity on the calibration data")
        self.options = {layer.layer: self._options(layer) for layer in self.layers}

    def _options(self, layer: Node) -> list[Precision]:
        """The precisions that are worth trying for a layer, cheapest first."""
        (x,) = layer.inputs
        sliding = x.op == "window_sum" and layer.op == "linear"
        x = x.inputs[0] if sliding else x
        seen = self.seen[x]
        exact = x in self.whole and self.known[x].magnitude <= LARGEST_EXACT_INPUT
        if not seen.reach.any() and not exact and math.isinf(self.known[x].magnitude):
            return [Precision.FLOAT32]  # nothing says what its range is
        minor = layer["weight"].size < MINOR_LAYER * sum(other["weight"].size for other in self.layers)
        spikes = exact and seen.share_of_ones > 0.5 and layer.op == "linear"
        untested = not seen.reach.any()
        skipped = {
            Precision.INT8: (minor and not self.compact) or untested,
            Precision.INT13: not spikes or untested,
            Precision.INT14: not spikes or untested,
            Precision.WIDE: exact and not sliding and x.size <= 512,
        }
        return [precision for precision in Precision if not skipped.get(precision)]

    def plan(self, least: Precision, arithmetic: Arithmetic) -> Plan:
        def at_least(options: list[Precision]) -> Precision:
            integer = [option for option in options if option is not Precision.FLOAT32]
            if least is Precision.FLOAT32 or not integer:
                return Precision.FLOAT32
            return next((option for option in integer if option >= least), integer[-1])

        return Plan(
            {name: at_least(options) for name, options in self.options.items()}, arithmetic, self.compact
        )

    def ladder(self) -> Iterator[Plan]:
        """Plans that treat all layers alike, cheapest first."""
        curved = any(node.op in CURVES for node in self.folded.nodes)
        kinds = [kind for kind in Arithmetic if curved or kind is not Arithmetic.TABLES]
        rungs = [(least, kind) for kind in kinds for least in Precision if least is not Precision.FLOAT32]
        if self.compact:
            rungs.sort(key=lambda rung: rung[0] is not Precision.INT8)
        plans = [self.plan(*rung) for rung in [*rungs, (Precision.FLOAT32, Arithmetic.PRECISE)]]
        return (plan for index, plan in enumerate(plans) if plan not in plans[:index])

    def lowered(self, plan: Plan) -> Graph:
        return Lowering(self.folded, plan, self.seen, self.known, self.whole).lowered()

    def tried(self, plan: Plan) -> float:
        actual = Interpreter(self.lowered(plan)).run(self.trial, self.advance)
        return agreement(self.trial_expected, actual, self.spikes).value

    def _judged(self, actual: np.ndarray) -> Agreement:
        """The worse of the held-out part and the whole."""
        overall = agreement(self.expected, actual, self.spikes)
        held_out = agreement(self.expected[self.split :], actual[self.split :], self.spikes)
        return replace(overall, value=min(overall.value, held_out.value)) if held_out.informative else overall

    def confirmed(self, plan: Plan, aim: float = -math.inf) -> Quantized:
        """It stops early where `aim` would be missed even if the rest agreed exactly."""
        graph, actual = self.lowered(plan), self.expected.copy()
        interpreter = Interpreter(graph)
        for start in range(0, len(actual), TRIAL_STEPS):
            part = slice(start, start + TRIAL_STEPS)
            actual[part] = interpreter.run(self.confirmation[part], self.advance)
            if (found := self._judged(actual)).value < aim:
                break
        return Quantized(graph, plan.arithmetic, found)

    def narrowed(self, plan: Plan, aim: float) -> list[Plan]:
        """`plan`, then ever cheaper plans that pass the trial, largest layer first."""
        plans, trials = [plan], 0
        for name, options in self.options.items():
            for option in options[: options.index(plan.precision[name])]:
                candidate = replace(plan, precision={**plans[-1].precision, name: option})
                trials += 1
                if trials <= MOST_NARROWING_TRIALS and self.tried(candidate) >= aim:
                    plans.append(candidate)
                    break
        return plans

    def cheapest(self, tolerance: float) -> Quantized:
        aim = 1 - SHARE_OF_TOLERANCE * (1 - tolerance)
        widest = cache(lambda: self.confirmed(self.plan(Precision.FLOAT32, Arithmetic.PRECISE)))
        # Data on which the output never changes cannot show what a narrower layer loses.
        for plan in self.ladder() if np.ptp(self.expected, axis=0).any() else ():
            if self.tried(plan) < aim:
                continue
            for candidate in reversed(self.narrowed(plan, aim)):
                if (result := self.confirmed(candidate, aim)).agreement.value >= aim:
                    return result
            # Errors grew over the longer run. If they do so in float32 too, no plan will help.
            if widest().agreement.value < tolerance:
                break
        return widest()


def quantize(
    reference: Graph, folded: Graph, inputs: np.ndarray, tolerance: float, compact: bool
) -> Quantized:
    """The cheapest form of `folded` whose output agrees with `reference`'s. Unsigned `inputs` are counts."""
    if len(inputs) < FEWEST_STEPS:
        raise NdtcError(
            f"the calibration data has {len(inputs)} bins; give at least {FEWEST_STEPS}, and better thousands"
        )
    usual_steps = (
        len(inputs) + 2 * min(len(inputs), CONFIRMATION_STEPS) + 6 * min(len(inputs) // 3, TRIAL_STEPS)
    )
    with progress("Quantizing", usual_steps) as advance:
        result = _Search(reference, folded, inputs, compact, advance).cheapest(tolerance)
    if result.agreement.value < tolerance:
        raise NdtcError(
            f"even in float32 the decoder agrees with the model only to {result.agreement.measure} "
            f"{result.agreement.value:.6f}, short of {tolerance}, as the model magnifies rounding errors; "
            "pass a lower --tolerance to accept that"
        )
    check_quantized(result.graph)
    return result
