"""How large each value of the filter can become, for any samples.

Without its rounding the filter is linear. Each rounding is one more input, of known size. So no value exceeds
the sum, over the inputs, of the input's size times the absolute sum of the value's response to it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ndtc.detector.filters import SIGNAL, MultiplyAdd, Scale, Section, Subtract

VALUE_BITS = 31
# The output leaves room to sum its squares over a run of frames, and to compare it with a threshold.
OUTPUT_BITS = 29
MOST_FRACTION_BITS = 14  # with more, the shifted sum of a frame could overflow
_STRIDE, _MOST_FRAMES = 256, 1 << 20
_MARGIN = 1 + 1e-6  # for the rounding of these sums themselves


@dataclass(frozen=True)
class Proof:
    fraction_bits: int  # a sample is shifted left by so many
    largest_output: float
    rounding: float  # the most that the output differs from that of exact arithmetic


class LinearFilter:
    """The steps as matrices. A row is a value, in terms of the memories, the input and the roundings."""

    def __init__(self, sections: Sequence[Section]) -> None:
        memories = [name for section in sections for name in section.memories]
        size = self._size = len(memories)
        steps = [step for section in sections for step in section.steps]
        basis = np.eye(size + 1 + len(steps))
        now = dict(zip((*memories, SIGNAL), basis, strict=False))
        values = [now[SIGNAL]]
        for step, rounding in zip(steps, basis[size + 1 :], strict=True):
            match step:
                case Scale(shift):
                    now[SIGNAL] = now[SIGNAL] * 2.0**shift + (rounding if shift < 0 else 0)
                    values += [now[SIGNAL]]
                case Subtract(memory, shift):
                    term = now[memory] * 2.0**shift + (rounding if shift < 0 else 0)
                    now[SIGNAL] = now[SIGNAL] - term
                    values += [term, now[SIGNAL]]
                case MultiplyAdd(target, base, source, mantissa):
                    now[target] = now[base] + now[source] * mantissa / 2**16 + rounding
                    values += [now[target]]
        self._values = np.array([*values, now[SIGNAL]])  # the output is the last
        self._next = np.array([now[name] for name in memories])

    def gain(self, frequency: float) -> float:
        size, output = self._size, self._values[-1]
        turn = np.exp(2j * math.pi * frequency) * np.eye(size)
        memories = np.linalg.solve(turn - self._next[:, :size], self._next[:, size])
        return float(abs(output[:size] @ memories + output[size]))

    def _absolute_sums(self) -> np.ndarray | None:
        """For each value and input. None if the response does not die away."""
        size = self._size
        advance, entering = self._next[:, :size], self._next[:, size:]
        reading, stride = np.empty((_STRIDE, len(self._values), size)), np.eye(size)
        for frame in range(_STRIDE):
            reading[frame] = self._values[:, :size] @ stride
            stride = advance @ stride
        sums, reach, power = np.abs(self._values[:, size:]), np.zeros(len(self._values)), np.eye(size)
        for _ in range(_MOST_FRAMES // _STRIDE):
            later = reading @ power
            sums = sums + np.abs(later @ entering).sum(axis=0)
            reach += np.abs(later).sum(axis=(0, 2))
            power = stride @ power
            left = np.linalg.norm(power, np.inf)
            if left < 1e-9:  # each further stretch of this length is at most `left` times the one before
                return sums + np.outer(reach, np.abs(entering).max(axis=0)) * left / (1 - left)
            if not left < 1e12:
                break
        return None

    def prove(self, largest_sample: float) -> Proof | None:
        """The finest scale at which nothing overflows, if there is one."""
        if (sums := self._absolute_sums()) is None:
            return None
        limits = np.r_[np.full(len(sums) - 1, 2.0**VALUE_BITS), 2.0**OUTPUT_BITS] - 16
        rounding = sums[:, 1:].sum(axis=1)
        for bits in range(MOST_FRACTION_BITS, -1, -1):
            largest = (sums[:, 0] * largest_sample * 2**bits + rounding) * _MARGIN
            if (largest < limits).all():
                return Proof(bits, float(largest[-1]), float(rounding[-1]))
        return None
