"""Every family of kernels, and what it needs of a core."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ndtc.codegen.kernels.kernel import Kernel, Site
from ndtc.codegen.kernels.plain.products import plain_kernels
from ndtc.codegen.kernels.thumb1.dense import dense_kernels as thumb1_dense_kernels
from ndtc.codegen.kernels.thumb1.events import event_kernels as thumb1_event_kernels
from ndtc.codegen.kernels.thumb1.floats import float_kernels as thumb1_float_kernels
from ndtc.codegen.kernels.thumb2.dense import dense_kernels
from ndtc.codegen.kernels.thumb2.events import event_kernels
from ndtc.codegen.kernels.thumb2.few_outputs import few_output_kernels
from ndtc.codegen.kernels.thumb2.floats import float_kernels
from ndtc.codegen.kernels.thumb2.maps import map_kernels
from ndtc.codegen.kernels.thumb2.paired_events import paired_event_kernels
from ndtc.codegen.kernels.thumb2.small import small_kernels
from ndtc.codegen.tables import ALWAYS, WITH_DSP, WITH_FPU, WITH_THUMB
from ndtc.graph import Operation, ops
from ndtc.machine.core import Feature

INTEGERS, FLOATS = ("uint8_t", "int16_t"), ("float",)


@dataclass(frozen=True)
class Needs:
    features: tuple[Feature, ...]  # of the core that the library is tuned for
    condition: str  # the same, as the preprocessor sees it in the build
    unless: tuple[Feature, ...] = ()  # a core with one of these has better kernels


NOTHING = Needs((), ALWAYS)
THUMB = Needs(("thumb",), WITH_THUMB, unless=("dsp",))
DSP = Needs(("thumb2", "dsp"), WITH_DSP)
FPU = Needs(("thumb2", "dsp", "fpu"), WITH_FPU)


@dataclass(frozen=True)
class Family:
    kernels: Callable[[Site], Iterable[Kernel]]
    needs: Needs
    x_types: tuple[str, ...]
    op: Operation = ops.LINEAR


FAMILIES = (
    Family(plain_kernels, NOTHING, (*INTEGERS, "int32_t", *FLOATS)),
    Family(thumb1_dense_kernels, THUMB, INTEGERS),
    Family(thumb1_event_kernels, THUMB, INTEGERS),
    Family(thumb1_float_kernels, THUMB, FLOATS),
    Family(dense_kernels, DSP, INTEGERS),
    Family(small_kernels, DSP, ("int16_t",)),
    Family(map_kernels, DSP, INTEGERS, ops.CONV),
    Family(event_kernels, DSP, INTEGERS),
    Family(paired_event_kernels, DSP, ("int16_t",)),
    Family(few_output_kernels, DSP, ("uint8_t",)),
    Family(float_kernels, FPU, FLOATS),
)


def offered(site: Site) -> list[Kernel]:
    """The kernels for a product that its core can run."""
    return [
        replace(kernel, condition=family.needs.condition)
        for family in FAMILIES
        if site.node.op is family.op and site.x_type in family.x_types
        if site.core.has(*family.needs.features) and not any(map(site.core.has, family.needs.unless))
        for kernel in family.kernels(site)
    ]
