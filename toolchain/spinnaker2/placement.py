"""From a quantized graph to the images of as few PEs as hold it and keep up with its bins."""

import math
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from ndtc.emulator import Unbounded, worst_case
from ndtc.graph import Graph
from ndtc.machine.deadline import ALLOWANCE
from ndtc.spinnaker2.chip import CHIP, CORE, REGION_BYTES, SEATS
from ndtc.spinnaker2.costs import measure, weight_bytes
from ndtc.spinnaker2.image import WEIGHTS_ADDRESS, Image, build_image
from ndtc.spinnaker2.parts import Part, split
from ndtc.spinnaker2.plans import BUSY, DATA, Plan, Planner
from ndtc.spinnaker2.populations import Populations
from ndtc.support.errors import NdtcError
from ndtc.support.progress import progress

ATTEMPTS = 6
# The tick's handler, around the decoder's step.
HANDLER_CYCLES = 100
# A split decoder is planned to take this share of its time with everything firing, as that is an estimate.
PLANNED_SHARE = 0.935
ADVICE = "export it with --optimize size or --max-loss, prune it, or make the model smaller"


@dataclass(frozen=True)
class Placement:
    images: list[Image]
    worst_case: int | None = None  # proved, for a lone PE
    busy_cycles: int | None = None  # for several: the critical path with everything firing, estimated

    @property
    def slowest(self) -> int | None:
        return self.worst_case or self.busy_cycles


def _worst_step(image: Image) -> int | None:
    """Cycles that no tick of a lone PE can exceed, if a bound can be found."""
    weights = (WEIGHTS_ADDRESS, image.library.loaded)
    # Weights that an update may replace are unknown to the bound.
    known = () if image.library.block else (weights,)
    program = replace(image.program, segments=(*image.program.segments, *known))
    try:
        return worst_case(program, "part_step", CORE) + HANDLER_CYCLES + CHIP.interrupt_cycles
    except Unbounded:
        return None


def place(graph: Graph, bin_s: float | None, pes: int | None = None, cc: str | None = None) -> Placement:
    if pes is not None and not 1 <= pes <= len(SEATS):
        raise NdtcError(f"--pes is {pes}; expected 1 to {len(SEATS)}, which is what one chip offers")
    least, most = _weights(graph), pes or len(SEATS)
    if least > most * REGION_BYTES:
        raise _too_large(f"its weights alone take {least:,} bytes", most)
    deadline = math.inf if bin_s is None else bin_s * CHIP.clock_hz / ALLOWANCE
    populations = Populations(graph)
    units, lone = sum(population.size for population in populations.all), None
    if pes in (None, 1) and least <= REGION_BYTES:
        alone = _alone(populations, cc)
        if alone.fits:
            lone = Placement([alone], _worst_step(alone))
            if pes == 1 or (lone.slowest or 0) <= deadline or units == 1:
                return lone
        if pes == 1:
            raise _too_large(
                f"it needs {alone.data_bytes():,} bytes of data and {alone.code_bytes:,} of code", 1
            )
    if pes is not None and pes > units:
        raise NdtcError(f"--pes is {pes}, but the decoder has only {units} units to share out; use fewer PEs")
    counts = range(pes, pes + 1) if pes else range(2, min(most, units) + 1)
    need = "it cannot be divided"
    for compact in (False, True) if counts else ():
        planner = Planner(populations, measure(populations, compact))
        for _ in range(ATTEMPTS):
            plan = _fewest(planner, counts, deadline)
            if (fullness := planner.fullness(plan)) > 1:
                total = planner.totals[:, DATA].sum()
                need = f"it needs about {total:,.0f} bytes, and would fill one PE to {fullness:.0%}"
                break
            parts = split(populations, planner.units(plan), compact)
            # A few show cheaply whether the estimates hold.
            built = _heaviest_of_each_kind(parts, plan)
            images = build_parts(parts, cc, only=built)
            if all(image.fits for image in images):
                built, images = list(range(len(parts))), build_parts(parts, cc)
            if all(image.fits for image in images):
                several = Placement(images, busy_cycles=round(planner.critical_path(plan, BUSY)))
                return min(filter(None, (lone, several)), key=lambda placement: placement.slowest or 0)
            data, code = max(i.data_bytes() for i in images), max(i.code_bytes for i in images)
            need = f"one PE would need {data:,} bytes of data, or {code:,} of code"
            planner.correct(
                plan, {pe: (i.data_bytes(), i.code_bytes) for pe, i in zip(built, images, strict=True)}
            )
    raise _too_large(need, most)


def _weights(graph: Graph) -> int:
    return sum(weight_bytes(node) for node in graph.nodes if node.op.product)


def _heaviest_of_each_kind(parts: list[Part], plan: Plan) -> list[int]:
    """One of each set of PEs that hold the same populations."""
    rising = sorted(range(len(parts)), key=lambda pe: _weights(parts[pe].graph))
    return list({(plan[:, pe] > 0).tobytes(): pe for pe in rising}.values())


def _too_large(need: str, pes: int) -> NdtcError:
    room = f"{REGION_BYTES:,} bytes of data and {CHIP.code_bytes:,} of code each"
    if pes < len(SEATS):
        return NdtcError(f"the decoder does not fit --pes {pes}: {need}, and PEs hold {room}; allow more PEs")
    return NdtcError(
        f"the decoder does not fit one SpiNNaker2 chip: {need}, and its {pes} PEs hold {room} "
        f"({pes * REGION_BYTES:,} bytes of data in all); {ADVICE}"
    )


def _alone(populations: Populations, cc: str | None) -> Image:
    """With the quickest kernels that fit."""
    graph = populations.graph
    image = build_image(Part(graph, range(graph.input.size), range(graph.output.size)), {}, cc)
    if image.fits:
        return image
    whole = {population: range(population.size) for population in populations.all}
    return build_image(split(populations, [whole], compact=True)[0], {}, cc)


def _fewest(planner: Planner, counts: range, deadline: float) -> Plan:
    """The first plan that is on time with everything firing; failing that, the best of all."""
    pes = min(max(counts[0], int(planner.totals[:, DATA].sum() // planner.room[0])), counts[-1])
    drafts = []
    while True:
        drafts.append(draft := planner.first_draft(pes))
        if planner.fullness(draft) <= 1 and planner.critical_path(draft, BUSY) <= PLANNED_SHARE * deadline:
            refined = planner.refined(draft)
            return refined if planner.critical_path(refined, BUSY) <= PLANNED_SHARE * deadline else draft
        if pes == counts[-1]:
            return planner.refined(min(drafts, key=planner.rank))
        pes = min(pes + 1 + pes // 24, counts[-1])


def build_parts(parts: list[Part], cc: str | None = None, only: list[int] | None = None) -> list[Image]:
    senders = Counter(send["link"] for part in parts for send in part.sends)
    images, parts = [], [parts[pe] for pe in only or range(len(parts))]
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Building the PEs", len(parts)) as advance:
        for image in pool.map(lambda part: build_image(part, senders, cc), parts):
            images.append(image)
            advance(1)
    return images
