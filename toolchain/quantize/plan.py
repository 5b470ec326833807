"""The choices that quantizing makes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum


class Precision(IntEnum):
    """Of a product, cheapest first."""

    INT8 = 0
    # For spikes: weights so small that 8, or 4, of them add up within 16 bits.
    INT13 = 1
    INT14 = 2
    INT16 = 3
    WIDE = 4  # 64-bit sums
    FLOAT32 = 5

    @property
    def largest_weight(self) -> int:
        return {Precision.INT8: 127, Precision.INT13: 4095, Precision.INT14: 8191}.get(self, 32767)


class Arithmetic(Enum):
    """Of the element-wise work, cheapest first."""

    FIXED = "fixed point where its range is proved, else float32"
    TABLES = "float32, activations from tables"
    PRECISE = "float32"


@dataclass(frozen=True)
class Plan:
    precision: Mapping[str, Precision]  # by layer
    arithmetic: Arithmetic
    compact: bool  # spend cycles to save flash

    def __hash__(self) -> int:
        return hash((frozenset(self.precision.items()), self.arithmetic, self.compact))

    def at_least(self, other: Plan) -> Plan:
        """The wider of the two plans' choices, layer by layer."""
        precision = {name: max(own, other.precision[name]) for name, own in self.precision.items()}
        arithmetic = max(self.arithmetic, other.arithmetic, key=list(Arithmetic).index)
        return Plan(precision, arithmetic, self.compact)
