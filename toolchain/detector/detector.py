"""A detector's settings, and the integers that follow from them."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import Any, Literal

import msgspec
import numpy as np

from ndtc.detector.filters import Section, Step, Subtract, butterworth, passband_centre
from ndtc.detector.proof import OUTPUT_BITS, LinearFilter, Proof
from ndtc.support.errors import NdtcError

MOST_CHANNELS, MOST_ORDER, MOST_LOCKED_FRAMES, MOST_BIN_FRAMES = 4096, 8, 255, 1 << 24
MOST_EVENTS = 255  # in a bin: the decoder takes bytes
# The output is compared without its last bits. The difference then has five copies of its sign.
COMPARE_SHIFT = 3
LOWEST_THRESHOLD = -(2 ** (OUTPUT_BITS - COMPARE_SHIFT))
MOST_ROUNDING_COUNTS = 2.0


@dataclass(frozen=True)
class Filter:
    sections: tuple[Section, ...]
    proof: Proof
    count: float  # the output for one count of the converter, in the passband

    @property
    def memories(self) -> list[str]:
        return [name for section in self.sections for name in section.memories]

    @property
    def steps(self) -> list[Step]:
        return [step for section in self.sections for step in section.steps]

    @property
    def resting_shift(self) -> int:
        """At rest, the first memory holds the scaled input shifted by this, and the others hold zero."""
        first = self.steps[0]
        assert isinstance(first, Subtract)
        return -first.shift


@cache
def _filter(order: int, low: float, high: float | None, referenced: bool) -> Filter | None:
    try:
        sections = butterworth(order, low, high)
    except ArithmeticError:
        return None
    linear = LinearFilter(sections)
    # A sample and the average may lie at opposite rails. The rest covers rounding the first of them.
    proof = linear.prove((2**16 if referenced else 2**15) + 2**7)
    if proof is None:
        return None
    count = linear.gain(passband_centre(low, high)) * 2**proof.fraction_bits
    return Filter(sections, proof, count) if proof.rounding <= MOST_ROUNDING_COUNTS * count else None


@dataclass(frozen=True)
class Detector:
    """One that exists cannot overflow: making it makes the proof."""

    rate_hz: float
    bin_s: float
    thresholds: tuple[int, ...]  # for each channel, in units of the filter's output >> COMPARE_SHIFT
    low_hz: float = 250.0
    high_hz: float | None = None
    order: int = 4
    lock_out_s: float = 0.001
    power: bool = False
    reference: Literal["none", "average"] = "none"
    adc_step: float | None = None  # one count, in the units of files that store floats

    def __post_init__(self) -> None:
        rate, edges = self.rate_hz, [self.low_hz, *([] if self.high_hz is None else [self.high_hz])]
        band = ":".join(f"{edge:g}" for edge in edges)
        if not 0 < rate < math.inf:
            raise NdtcError(f"a sampling rate should be a positive number of Hz, not {rate:g}")
        if not 1 <= self.bin_s * rate <= MOST_BIN_FRAMES:
            raise NdtcError(
                f"a bin of {self.bin_s:g} s has {self.bin_s * rate:.3g} samples at {rate:g} Hz, "
                f"and needs 1 to {MOST_BIN_FRAMES:,}; --bin is in seconds"
            )
        if not 1 <= self.channels <= MOST_CHANNELS:
            raise NdtcError(f"a detector takes 1 to {MOST_CHANNELS:,} channels, not {self.channels:,}")
        if not all(below < above for below, above in zip([0, *edges], [*edges, rate / 2], strict=True)):
            raise NdtcError(
                f"the edges of --band {band} should rise from above 0 to below {rate / 2:g} Hz, "
                "which is half the sampling rate"
            )
        if not 1 <= self.order <= MOST_ORDER:
            raise NdtcError(f"--order should be 1 to {MOST_ORDER}, not {self.order}")
        if not 0 <= self.lock_out_s * rate <= MOST_LOCKED_FRAMES:
            raise NdtcError(f"--lock-out should be 0 to {MOST_LOCKED_FRAMES / rate:.3g} s at {rate:g} Hz")
        if self.reference == "average" and self.channels < 2:
            raise NdtcError("--reference average would leave nothing of a single channel")
        if not LOWEST_THRESHOLD <= min(self.thresholds) <= max(self.thresholds) < 0:
            raise NdtcError(f"a detector's thresholds should be from {LOWEST_THRESHOLD} to -1")
        if self.adc_step is not None and not 0 < self.adc_step < math.inf:
            raise NdtcError(f"--adc-step should be a positive number, not {self.adc_step:g}")
        if self._designed() is None:
            raise NdtcError(
                f"--band {band} of order {self.order} is too low or too narrow for 32-bit arithmetic at "
                f"{rate:g} Hz; widen it, lower --order, or sample more slowly"
            )

    def _designed(self) -> Filter | None:
        high = None if self.high_hz is None else self.high_hz / self.rate_hz
        return _filter(self.order, self.low_hz / self.rate_hz, high, self.reference == "average")

    @property
    def filter(self) -> Filter:
        designed = self._designed()
        assert designed is not None
        return designed

    @property
    def channels(self) -> int:
        return len(self.thresholds)

    @property
    def features(self) -> int:
        """Each channel's crossings and then, if asked for, each channel's power."""
        return self.channels * (2 if self.power else 1)

    @property
    def dtype(self) -> type[np.uint8] | type[np.float32]:
        return np.float32 if self.power else np.uint8

    @property
    def bin_frames(self) -> Fraction:
        return (Fraction(str(self.bin_s)) * Fraction(str(self.rate_hz))).limit_denominator(1 << 30)

    def first_frame(self, bin_number: int) -> int:
        """A bin holds the frames from its start up to, and without, its end."""
        return math.ceil(bin_number * self.bin_frames)

    def whole_bins(self, frames: int) -> int:
        return math.floor(frames / self.bin_frames)

    @property
    def locked_frames(self) -> int:
        """How many after an event cannot be one."""
        return math.floor(self.lock_out_s * self.rate_hz + 1e-9)

    @property
    def average_factor(self) -> tuple[int, int]:
        """A shift and a mantissa, as in the filter's steps, that take a frame's sum to its scaled average."""
        levels = (self.channels - 1).bit_length()
        return self.filter.proof.fraction_bits + 2 - levels, round(2 ** (14 + levels) / self.channels)

    def power_scale(self, frames: int) -> np.float32:
        """From a sum of squares to their mean, in counts squared."""
        return np.float32(1 / (self.filter.count**2 * frames))

    @property
    def threshold_counts(self) -> np.ndarray:
        return np.array(self.thresholds) * 2**COMPARE_SHIFT / self.filter.count

    def with_thresholds(self, counts: np.ndarray) -> Detector:
        levels = np.clip(np.round(counts * self.filter.count / 2**COMPARE_SHIFT), LOWEST_THRESHOLD, -1)
        return replace(self, thresholds=tuple(levels.astype(int).tolist()))

    def described(self) -> str:
        low, high = self.low_hz, self.high_hz
        band = f"high-pass at {low:g} Hz" if high is None else f"band-pass from {low:g} to {high:g} Hz"
        parts = [f"{self.channels} channels at {self.rate_hz:,.10g} Hz"]
        parts += ["common-average reference"] if self.reference == "average" else []
        parts += [f"{band} of order {self.order}", "crossings and power" if self.power else "crossings"]
        return ", ".join(parts)

    def encoded(self) -> dict[str, Any]:
        return msgspec.to_builtins(Detector.decoded(msgspec.to_builtins(self)))  # 250 and 250.0 become one

    @staticmethod
    def decoded(fields: object) -> Detector:
        try:
            return msgspec.convert(fields, Detector)
        except msgspec.ValidationError as error:
            raise NdtcError(f"its detector cannot be read ({error})") from error
