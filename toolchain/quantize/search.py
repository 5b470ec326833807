"""Widening layers until the quantized graph agrees with the float model, then narrowing what can be."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from ndtc.graph import Graph, Interpreter, Node, ops
from ndtc.graph.bounds import whole_numbers
from ndtc.graph.ir import ordered
from ndtc.graph.spec import check_quantized
from ndtc.quantize.agreement import LEEWAY, Agreement, Decide, agreement
from ndtc.quantize.curves import CURVES
from ndtc.quantize.filters import proved_bounds
from ndtc.quantize.forecast import SPIKING_STEPS, Bracket, Forecast, thresholds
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
    plan: Plan
    agreement: Agreement

    @property
    def arithmetic(self) -> Arithmetic:
        return self.plan.arithmetic

    @property
    def precision(self) -> dict[str, str]:
        return {node.layer: described(node) for node in self.graph.nodes if node.op.product}


def described(product: Node) -> str:
    """A quantized product's precision, in words."""
    return product["weight"].dtype.name + (", 64-bit sums" if product.attrs.get("shift") else "")


def held_out_start(steps: int) -> int:
    return 2 * steps // 3


class Search:
    def __init__(
        self,
        reference: Graph,
        folded: Graph,
        inputs: np.ndarray,
        compact: bool,
        advance: Callable[[float], None],
        decide: Decide | None,
    ) -> None:
        self.reference, self.folded, self.inputs = reference, folded, inputs
        self.compact, self.advance, self.decide = compact, advance, decide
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
            (node for node in folded.nodes if node.op.product), key=lambda n: -n["weight"].size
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
        self.all_float = self.plan(Precision.FLOAT32, Arithmetic.PRECISE)

    def _options(self, layer: Node) -> list[Precision]:
        """The precisions that are worth trying for a layer, cheapest first."""
        (x,) = layer.inputs
        sliding = x.op is ops.WINDOW_SUM and layer.op is ops.LINEAR
        x = x.inputs[0] if sliding else x
        seen = self.seen[x]
        exact = x in self.whole and self.known[x].magnitude <= LARGEST_EXACT_INPUT
        if not seen.reach.any() and not exact and math.isinf(self.known[x].magnitude):
            return [Precision.FLOAT32]  # nothing says what its range is
        minor = layer["weight"].size < MINOR_LAYER * sum(other["weight"].size for other in self.layers)
        spikes = exact and seen.share_of_ones > 0.5 and layer.op is ops.LINEAR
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
        plans = [*(self.plan(*rung) for rung in rungs), self.all_float]
        return (plan for index, plan in enumerate(plans) if plan not in plans[:index])

    def lowered(self, plan: Plan) -> Graph:
        return Lowering(self.folded, plan, self.seen, self.known, self.whole).lowered()

    def tried(self, plan: Plan) -> float:
        actual = Interpreter(self.lowered(plan)).run(self.trial, self.advance)
        return agreement(self.trial_expected, actual, self.spikes, self.decide).value

    def _judged(self, actual: np.ndarray) -> Agreement:
        """The worse of the held-out part and the whole."""
        overall = agreement(self.expected, actual, self.spikes, self.decide)
        held_out = agreement(self.expected[self.split :], actual[self.split :], self.spikes, self.decide)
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
        return Quantized(graph, plan, found)

    def narrowed(self, plan: Plan, passes: Callable[[Plan], bool], floor: Plan | None = None) -> list[Plan]:
        """`plan`, then ever cheaper plans that pass, largest layer first."""
        plans, trials = [plan], 0
        for name, options in self.options.items():
            first = options.index(floor.precision[name]) if floor else 0
            for option in options[first : options.index(plan.precision[name])]:
                candidate = replace(plan, precision={**plans[-1].precision, name: option})
                trials += 1
                if trials <= MOST_NARROWING_TRIALS and passes(candidate):
                    plans.append(candidate)
                    break
        return plans

    def cheapest(self, tolerance: float) -> Quantized:
        """On the calibration data as it is."""
        aim = 1 - SHARE_OF_TOLERANCE * (1 - tolerance)

        def passes(plan: Plan) -> bool:
            return self.tried(plan) >= aim

        # Data on which the output never changes cannot show what a narrower layer loses.
        for plan in filter(passes, self.ladder() if np.ptp(self.expected, axis=0).any() else ()):
            for candidate in reversed(self.narrowed(plan, passes)):
                if (result := self.confirmed(candidate, aim)).agreement.value >= aim:
                    return result
            # Errors grew over the longer run. If they do so in float32 too, no plan will help.
            if self.widest.agreement.value < tolerance:
                break
        return self.widest

    @cached_property
    def widest(self) -> Quantized:
        return self.confirmed(self.all_float)

    def lasting(self, cheapest: Quantized, tolerance: float) -> tuple[Quantized, Bracket]:
        """`cheapest`, widened until the forecast for fresh data meets the tolerance too."""
        jumps = thresholds(self.folded)
        before_jumps = {node.layer for node in ordered(jumps, self.folded.sources) if node.op.product}
        forecast = Forecast(
            self.reference, self.inputs, self.expected, self.spikes, bool(jumps), self.advance, self.decide
        )

        @cache
        def bracket(plan: Plan) -> Bracket:
            may_slip = plan.arithmetic is not Arithmetic.PRECISE or any(
                plan.precision[name] is not Precision.FLOAT32 for name in before_jumps
            )
            aim = -math.inf if plan == self.all_float else tolerance
            found = forecast.bracket(self.lowered(plan), may_slip, aim)
            if may_slip or found.low < tolerance:
                return found
            # Float32 slips too, if seldom. That lowers the figure, but nothing is wider, so it fails no plan.
            return replace(found, low=max(tolerance, found.low - forecast.one_slip))

        def passes(plan: Plan) -> bool:
            return bracket(plan).low >= tolerance

        if passes(cheapest.plan):
            return cheapest, bracket(cheapest.plan)
        for plan in filter(passes, (rung.at_least(cheapest.plan) for rung in self.ladder())):
            for candidate in reversed(self.narrowed(plan, passes, cheapest.plan)):
                if (result := self.confirmed(candidate, tolerance)).agreement.value >= tolerance:
                    return result, bracket(candidate)
        return self.widest, bracket(self.all_float)


def _shortfall(found: Agreement, tolerance: float) -> str:
    return (
        f"even in float32 the decoder agrees with the model only to {found.measure} "
        f"{found.value:.6f}, short of {tolerance}, as the model magnifies rounding errors"
    )


def quantize(
    reference: Graph,
    folded: Graph,
    inputs: np.ndarray,
    tolerance: float,
    compact: bool,
    decide: Decide | None = None,
    searching: type[Search] = Search,
) -> Quantized:
    """The cheapest form of `folded` whose output agrees with `reference`'s. Unsigned `inputs` are counts.

    A classifier's decisions must agree too, in a share `tolerance` of the bins.
    """
    if len(inputs) < FEWEST_STEPS:
        raise NdtcError(
            f"the calibration data has {len(inputs)} bins; give at least {FEWEST_STEPS}, and better thousands"
        )
    usual_steps = (
        len(inputs) + 2 * min(len(inputs), CONFIRMATION_STEPS) + 6 * min(len(inputs) // 3, TRIAL_STEPS)
    )
    with progress("Quantizing", usual_steps + 3 * SPIKING_STEPS) as advance:
        search = searching(reference, folded, inputs, compact, advance, decide)
        result = search.cheapest(tolerance)
        refused = result.agreement.value < tolerance
        if result.agreement.informative and not refused:
            result, fresh = search.lasting(result, tolerance)
            value = min(result.agreement.value, fresh.low)
            result = replace(result, agreement=replace(result.agreement, value=value))
            # A rare slip in float32 is one that the model's own framework makes as often.
            refused = 1 - fresh.high > LEEWAY * (1 - tolerance)
    if refused:
        raise NdtcError(f"{_shortfall(result.agreement, tolerance)}; pass a lower --tolerance to accept that")
    if result.agreement.value < tolerance:
        warnings.warn(
            f"on a long recording, it may be that {_shortfall(result.agreement, tolerance)}", stacklevel=2
        )
    check_quantized(result.graph)
    return result
