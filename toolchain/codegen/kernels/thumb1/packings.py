"""Ways to keep several outputs' weights in a word, multiply them by one input, and recover their sums.

A multiply keeps 32 bits, and sums are linear. So an accumulator may hold a mix of outputs, modulo 2^32, as
long as the word's accumulators together settle each one.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from ndtc.codegen.kernels.kernel import Site
from ndtc.codegen.kernels.routines import as_words


@dataclass(frozen=True)
class Packing:
    detail: str
    weight_type: str
    # Added to each word so that its lower weights are not negative, and what that adds to each accumulator
    # for every unit of input.
    offset: int
    excess: tuple[int, ...]
    # Given the word `w`, the input `x` and a spare `t`, this adds to the accumulators {0}, {1} and so on.
    multiplying: str
    # From the accumulators in `homes` to the sums in r2 and up, with r6 to spare.
    homes: tuple[str, ...]
    recovering: str
    sum_words: int = 1

    @property
    def outputs(self) -> int:
        return 4 // np.dtype(self.weight_type).itemsize

    @property
    def accumulators(self) -> int:
        return len(self.homes)

    def for_spikes(self) -> Packing:
        """Where every input that goes by is 1."""
        return replace(self, multiplying=re.sub("muls [^;]*;", "", self.multiplying))

    def words(self, weight: np.ndarray) -> np.ndarray:
        """For each input, the words of its column."""
        return as_words(weight.T.astype(self.weight_type)) ^ np.uint32(self.offset)


def _added(accumulator: int, preparing: str = "") -> str:
    """A product by way of `t`, or else with the word itself, which uses it up."""
    factor = "{t}" if preparing else "{w}"
    return f"{preparing}; muls {factor}, {{x}}; add {{{accumulator}}}, {factor}; "


_UPPER, _LOWER = "asrs {t}, {w}, #16", "sxth {t}, {w}"

HALVES = Packing(
    detail="int16",
    weight_type="int16",
    offset=0,
    excess=(0, 0),
    multiplying=_added(0, _LOWER) + "asrs {w}, #16" + _added(1),
    homes=("r2", "r3"),
    recovering="",
)
# The whole word gives S0 + 2^16 S1, which saves taking out its lower half.
PAIRS = Packing(
    detail="int16 in pairs",
    weight_type="int16",
    offset=0x8000,
    excess=(0x8000, 0),
    multiplying=_added(1, _UPPER) + _added(0),
    homes=("r2", "r3"),
    recovering="lsls r6, r3, #16; subs r2, r6",
)
# The same words, for so few spikes that each half's sum fits it.
SPIKES = replace(
    PAIRS,
    detail="packed spikes, int16",
    excess=(0x8000,),
    multiplying="add {0}, {w}",
    homes=("r3",),
    recovering="sxth r2, r3; subs r3, r2; asrs r3, #16",
)
# Four sums of 24 bits are three words. The word gives S0 + 2^8 S1 + 2^16 S2 + 2^24 S3, its upper half
# S2 + 2^8 S3, and its bytes reversed S3 + 2^8 S2 + 2^16 S1 + 2^24 S0.
QUADS = Packing(
    detail="int8, four in three multiplies",
    weight_type="int8",
    offset=0x8080_8080,
    excess=(0x8080_8080, 0x8080, 0x8080_8080),
    multiplying=_added(1, "lsrs {t}, {w}, #16") + _added(2, "rev {t}, {w}") + _added(0),
    homes=("r7", "r5", "r3"),
    recovering=(
        "lsls r6, r5, #16; subs r7, r6; "  # S0 + 2^8 S1
        "lsls r4, r5, #8; subs r3, r4; "  # S3 in the lower half
        "lsls r6, r3, #16; subs r4, r6; asrs r4, #8; "  # S2
        "subs r5, r4; asrs r5, #8; "  # S3
        "subs r3, r5; lsls r6, r5, #16; adds r3, r6; lsls r6, r7, #24; subs r3, r6; "  # 2^16 S1
        "lsls r2, r7, #8; subs r2, r3; asrs r2, #8; "  # S0
        "subs r3, r7, r2; asrs r3, #8"  # S1
    ),
)
# The products' total gives a sum's lower word. That of their upper halves is its upper word, but for a carry.
WIDE = Packing(
    detail="int16",
    weight_type="int16",
    offset=0,
    excess=(0, 0, 0, 0),
    multiplying=(
        _added(0, _LOWER)
        + "asrs {t}, #16; add {1}, {t}; asrs {w}, #16"
        + _added(2)
        + "asrs {w}, #16; add {3}, {w}"
    ),
    homes=("r2", "r3", "r4", "r5"),
    recovering="; ".join(
        f"lsls r6, {high}, #16; asrs {high}, #16; cmp {low}, r6; sbcs r6, r6; subs {high}, r6"
        for low, high in (("r2", "r3"), ("r4", "r5"))
    ),
    sum_words=2,
)
MOST_WIDE_INPUTS = 2**16  # beyond which the carry could be more than one


def packed_spikes(site: Site) -> int:
    """How many `SPIKES` can add up."""
    return 32767 // max(1, int(np.abs(site.heaviest, dtype=np.int32).max()))


def packings(site: Site) -> list[Packing]:
    if not site.shift:
        return [HALVES, PAIRS, QUADS] if site.narrow else [HALVES, PAIRS]
    return [WIDE] if site.inputs <= MOST_WIDE_INPUTS else []
