"""Cores, one file each in `hardware/cores/`. `cortex-m4.toml` explains the fields."""

from functools import cache
from typing import Literal

from ndtc.machine.description import Description, convert, hardware_text, parse, shipped_names
from ndtc.support.errors import NdtcError

Feature = Literal["thumb", "thumb2", "dsp", "fpu", "cycle_counter", "vectors"]


class Costs(Description, frozen=True):
    """Rough cycles of compiled C. They only choose among kernels; no report uses them."""

    dense: float  # for a multiply-add
    row: float
    event: float  # for a multiply-add
    column: float  # for an input that is not zero
    test: float  # for any input
    pruned_dense: float
    pruned_event: float
    copy: float  # for a value
    by_4: float = 0  # for a multiply-add in float32


class Compiler(Description, frozen=True):
    clang_target: str
    flags: tuple[str, ...]
    runtime: tuple[str, ...]
    gcc_flags: tuple[str, ...] = ()


class Timing(Description, frozen=True):
    refill: int
    load_overlap: int
    float_stall: int
    per_word: int
    cycles: dict[str, int]
    address_stall: int = 0
    result_stall: int = 0
    folding: int = 0
    split_target: int = 0
    unaligned: int = 0


class Processor(Description, frozen=True):
    """What C can be tuned for: a core, or the host."""

    name: str
    features: tuple[Feature, ...]
    costs: dict[str, Costs]  # by the type of the sums

    def has(self, *features: Feature) -> bool:
        return all(feature in self.features for feature in features)


class Core(Processor, frozen=True):
    number: int
    part_number: int
    unicorn_model: str
    compiler: Compiler
    timing: Timing


HOST = convert(parse(hardware_text("host.toml")), Processor)


@cache
def cores() -> dict[str, Core]:
    return {
        name: convert({"name": name} | parse(hardware_text(f"cores/{name}.toml")), Core)
        for name in shipped_names("cores")
    }


def load_core(core: Core | str) -> Core:
    if isinstance(core, Core):
        return core
    if core not in cores():
        raise NdtcError(f"there is no timing table for the core {core!r}; use {' or '.join(cores())}")
    return cores()[core]


def load_processor(processor: Processor | str) -> Processor:
    if isinstance(processor, Processor):
        return processor
    return HOST if processor == HOST.name else load_core(processor)
