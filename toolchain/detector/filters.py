"""A Butterworth filter as a short program on 32-bit integers.

Each section is a state-variable filter. Its memories integrate the signal, so 16-bit coefficients place a
pole near zero frequency precisely, where a biquad's cannot. The definition, the proof, the C and the
assembly are all made from the one list of steps.
"""

import cmath
import math
from dataclasses import dataclass, replace
from typing import Literal

SIGNAL = "x"  # every other name is a memory
# A smaller mantissa would be off by more than 0.05 %.
SMALLEST_MANTISSA, LARGEST_MANTISSA = 1024, 32767

Kind = Literal["high", "band", "low"]


@dataclass(frozen=True)
class Scale:
    """`x <<= shift`. Here and below, a negative shift is to the right, and rounds down."""

    shift: int


@dataclass(frozen=True)
class Subtract:
    """`x -= memory << shift`."""

    memory: str
    shift: int


@dataclass(frozen=True)
class MultiplyAdd:
    """`target = base + ((source * mantissa) >> 16)`."""

    target: str
    base: str
    source: str
    mantissa: int


Step = Scale | Subtract | MultiplyAdd


@dataclass(frozen=True)
class Section:
    memories: tuple[str, ...]  # the first follows the input's slow part, and the second is zero at rest
    steps: tuple[Step, ...]
    output_shift: int = 0  # its output is the true one, shifted by this

    @property
    def mantissas(self) -> list[int]:
        return [step.mantissa for step in self.steps if isinstance(step, MultiplyAdd)]


def _mantissa(value: float) -> tuple[int, int]:
    """And the least shift of the value that lets 16 bits hold it. Its memory is kept shifted by as much."""
    for shift in sorted(range(-24, 25), key=abs):
        if SMALLEST_MANTISSA <= (mantissa := round(math.ldexp(value, 16 + shift))) <= LARGEST_MANTISSA:
            return mantissa, shift
    raise ArithmeticError(f"{value} has no mantissa")


def _second_order(kind: Kind, poles: tuple[complex, complex], number: int) -> Section:
    """The denominator is 1 + (a + ac - 2) / z + (1 - a) / z², whichever output is taken."""
    low, band = f"low{number}", f"band{number}"
    a, band_shift = _mantissa(1 - (poles[0] * poles[1]).real)
    c, low_shift = _mantissa(((1 - poles[0]) * (1 - poles[1])).real / (a / 2**16))
    output: list[Step] = []
    shift = 0
    if kind == "band":
        output, shift = [MultiplyAdd(SIGNAL, band, SIGNAL, -round(a / 2))], band_shift
    elif kind == "low":
        output, shift = [MultiplyAdd(SIGNAL, low, SIGNAL, round(a * c / 2**18))], low_shift
    high: list[Step] = [
        Subtract(low, -low_shift),
        Subtract(band, -band_shift),
        MultiplyAdd(band, band, SIGNAL, a),
    ]
    return Section((low, band), (*high, *output, MultiplyAdd(low, low, band, c)), shift)


def _first_order(pole: float) -> Section:
    a, shift = _mantissa(1 - pole)
    return Section(("low0",), (Subtract("low0", -shift), MultiplyAdd("low0", "low0", SIGNAL, a)))


def _rescaled(sections: list[Section]) -> tuple[Section, ...]:
    """Each section undoes the shift of the one before. A small last output is left small, which is free."""
    for at, before in enumerate(sections[:-1], 1):
        if before.output_shift:
            sections[at] = replace(sections[at], steps=(Scale(-before.output_shift), *sections[at].steps))
    if (last := sections[-1]).output_shift > 0:
        sections[-1] = replace(last, steps=(*last.steps, Scale(-last.output_shift)), output_shift=0)
    return tuple(sections)


def _digital(pole: complex) -> complex:
    return (1 + pole) / (1 - pole)


def butterworth(order: int, low: float, high: float | None) -> tuple[Section, ...]:
    """A high-pass, or a band-pass with twice the poles, up to a gain. Edges are in cycles a sample.

    The first section blocks a constant, so the filter is at rest when its first memory holds the input.
    """
    lower = math.tan(math.pi * low)
    # One of each pair of the prototype's complex poles, the most damped first.
    prototype = [-cmath.exp(1j * math.pi * k / (2 * order)) for k in range(1 + order % 2, order, 2)]
    pairs: list[tuple[Kind, tuple[complex, complex]]] = []

    def add(kind: Kind, pole: complex) -> None:
        pairs.append((kind, (_digital(pole), _digital(pole.conjugate()))))

    if high is None:
        for pole in prototype:
            add("high", lower / pole)
        first = [_first_order(_digital(-lower).real)] if order % 2 else []
        return _rescaled(first + [_second_order(*pair, at) for at, pair in enumerate(pairs, len(first))])
    upper = math.tan(math.pi * high)

    def split(pole: complex) -> list[complex]:
        middle = pole * (upper - lower) / 2
        root = cmath.sqrt(middle * middle - lower * upper)
        return sorted([middle - root, middle + root], key=abs)

    if order % 2:
        slow, fast = split(-1)
        pairs.append(("band", (_digital(slow), _digital(fast))))
    for pole in prototype:
        slow, fast = split(pole)
        add("high", slow)
        add("low", fast)
    return _rescaled([_second_order(*pair, at) for at, pair in enumerate(pairs)])


def passband_centre(low: float, high: float | None) -> float:
    """Where a Butterworth filter's gain is one."""
    if high is None:
        return 0.5
    return math.atan(math.sqrt(math.tan(math.pi * low) * math.tan(math.pi * high))) / math.pi
