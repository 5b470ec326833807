"""A product as kernels see it, and a way of computing it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ndtc.codegen.code_memory import QUICK, CodeMemory
from ndtc.codegen.function import Function
from ndtc.codegen.kernels.routines import Routines
from ndtc.codegen.library import Method
from ndtc.codegen.tables import ALWAYS
from ndtc.codegen.text import BYTES
from ndtc.graph import Node
from ndtc.graph.bounds import Interval, product_bounds
from ndtc.graph.parameters import varies
from ndtc.machine.core import Processor

# How many cycles of a step a byte of flash is worth, by whether the decoder is compact.
CYCLES_PER_BYTE = {False: 0.002, True: 0.7}
LISTING_CYCLES, LISTED_CYCLES = 3.0, 0.5  # for each value, and for each event


@dataclass(frozen=True)
class Site:
    """What a kernel is chosen by."""

    node: Node
    x_type: str
    x_range: Interval
    core: Processor
    code: CodeMemory = QUICK

    @property
    def inputs(self) -> int:
        return self.node.inputs[0].size

    @property
    def outputs(self) -> int:
        return self.node.size

    @property
    def events(self) -> float:
        """How many inputs are not zero in a usual step."""
        return self.node["density"] * self.inputs

    @property
    def listing_cycles(self) -> float:
        """What listing its events adds to the loop that computes the input."""
        return self.inputs * LISTING_CYCLES + self.events * LISTED_CYCLES

    @property
    def byte_price(self) -> float:
        return CYCLES_PER_BYTE[bool(self.node["compact"])]

    @property
    def shift(self) -> int:
        """Above zero, sums take 64 bits."""
        return self.node.attrs.get("shift", 0)

    @cached_property
    def weight_groups(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Weights and biases. Only a convolution's patch has more than one group."""
        groups = len(self.node["bias"]) // self.outputs
        return list(zip(*(np.split(self.node[part], groups) for part in ("weight", "bias")), strict=True))

    @property
    def is_biased(self) -> bool:
        return varies(self.node) or bool(self.node["bias"].any())

    @cached_property
    def heaviest(self) -> np.ndarray:
        """The weights to choose a kernel by: its own, or a row whose runs no update's outweigh."""
        if not varies(self.node):
            return self.node["weight"]
        totals = np.arange(self.inputs + 1) * self.node["largest_weight"]
        return np.diff(np.minimum(totals, self.node["largest_total"]))[None]

    @cached_property
    def narrow(self) -> bool:
        """Whether weights take 8 bits and sums 24, so that two outputs can share a register."""
        weight = self.node["weight"]
        if weight.dtype != np.int8 or weight.min() == -128 or self.shift:
            return False
        if varies(self.node):
            return Interval(*self.node["room"]).magnitude < 2**23
        return product_bounds(weight, self.node["bias"], self.x_range).magnitude < 2**23


@dataclass(frozen=True)
class Call:
    """Where a kernel is written."""

    function: Function
    routines: Routines
    x: str  # a pointer to the input, or to its list
    results: str
    condition: str  # under which it is compiled
    groups: int = 1  # each table has this many equal parts, of which C's `group` picks one

    def table(self, role: str, values: np.ndarray) -> str:
        name = self.function.tables.add_data(self.function.layer, role, values, self.condition)
        return name if self.groups == 1 else f"{name} + group * {values.size // self.groups}"


@dataclass(frozen=True)
class Listing:
    """The list of events that a kernel wants from the loop which computes its input. See `ndtc_events.h`."""

    # For a list of addresses: the table, the word at which its columns start, and their length.
    columns: Callable[[], np.ndarray] | None = None
    first: int = 0
    words: int = 0

    def length(self, inputs: int) -> int:
        return (inputs + 1) * (2 if self.columns else 1)


@dataclass(frozen=True)
class Kernel:
    method: Method
    detail: str  # in words, for reports
    cycles: float  # estimated, for a usual step
    flash: float  # estimated, in bytes
    write: Callable[[Call], list[str]]
    listing: Listing | None = None
    reads_words: bool = False  # so its input must start on one, where the build allows nothing else
    condition: str = ALWAYS  # under which it is compiled; its family sets this

    @property
    def description(self) -> str:
        return f"{self.method.value}, {self.detail}"


def on_a_word(function: Function, site: Site, x: str) -> tuple[list[str], str]:
    """Lines that copy the input where the build needs it to start on a word, and its new name."""
    start = f"ndtc_on_a_word(copy, {x}, {site.inputs * BYTES[site.x_type]})"
    pointer = f"const {site.x_type} *const x = (const {site.x_type} *){start};"
    return [function.local(site.x_type, "copy", site.inputs), pointer], "x"
