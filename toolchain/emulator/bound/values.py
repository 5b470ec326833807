"""What the analysis knows of a 32-bit word.

- An `int` is that constant.
- `(terms, offset)` is the offset plus a sum of multiples of unknowns. It keeps the distance between two
  pointers into a column that data chose. As an unknown may be anything, the offset is free to serve as a
  hint of what the word points into.
- `None` depends on data, and has not been named as an unknown yet.
- `LOST` is a constant that the analysis did not keep. No marker may bound a loop that it controls.
"""

from itertools import count
from typing import Any

Value = Any  # one of the four above; narrowing a union would cost the inner loops time
MASK = 0xFFFF_FFFF
LOST = "lost"
LISTED = 4  # it was read from an array on the stack
_GAP_SHIFT, _TRAIT_BITS = 3, 24
_MOST_TERMS = 3
_unknowns = count()


def unknown(hint: int = 0, traits: int = 0) -> Value:
    """The traits end its name: those of its two lowest bits that were seen to vary, LISTED, and a gap.

    With a gap, it stands for either 0 or that.
    """
    return ((next(_unknowns) << _TRAIT_BITS | traits, 1),), hint


def is_listed(pointer: Value) -> bool:
    bases = [name for name, factor in pointer[0] if factor == 1]
    return bool(bases) and all(name & LISTED for name in bases)


def low_bits(value: Value) -> int:
    """Which of the two lowest bits the unknowns may set.

    A pointer, or a distance in bytes, that comes straight from memory is taken to be aligned.
    """
    odd = 0
    if type(value) is tuple:
        for name, factor in value[0]:
            odd |= name if factor in (1, MASK) else factor
    return 3 if odd & 1 else odd & 2


def outcome(operation: str, a: Value, b: Value, hint: int = 0) -> Value:
    """The result of an operation that is not followed. The same operands give the same unknown."""
    if a is None or b is None or a is LOST or b is LOST:
        return unknown(hint)
    return ((hash((operation, frozenset([a, b]) if operation == "and" else (a, b))) << _TRAIT_BITS, 1),), hint


def signed(word: int) -> int:
    return word - ((word & 0x8000_0000) << 1)


def hint_of(value: Value) -> int:
    return value if type(value) is int else value[1] if type(value) is tuple else 0


def add(a: Value, b: Value) -> Value:
    if type(a) is int:
        a, b = b, a
    if type(b) is int:
        if type(a) is int:
            return (a + b) & MASK
        if type(a) is tuple:
            return a[0], (a[1] + b) & MASK
        return LOST if a is LOST else unknown(b & MASK)
    if a is LOST and b is LOST:
        return LOST
    if type(a) is not tuple or type(b) is not tuple:
        return unknown(hint_of(a) or hint_of(b), low_bits(a) | low_bits(b))
    offset = (a[1] + b[1]) & MASK
    factors = dict(a[0])
    for name, factor in b[0]:
        if total := (factors.pop(name, 0) + factor) & MASK:
            factors[name] = total
    if len(factors) > _MOST_TERMS:
        return unknown(offset, low_bits(a) | low_bits(b))
    return (tuple(sorted(factors.items())), offset) if factors else offset


def scale(a: Value, factor: int) -> Value:
    if type(a) is int:
        return a * factor & MASK
    if type(a) is not tuple:
        return a
    terms = tuple([(name, product) for name, each in a[0] if (product := each * factor & MASK)])
    return (terms, a[1] * factor & MASK) if terms else a[1] * factor & MASK


def subtract(a: Value, b: Value) -> Value:
    return add(a, scale(b, -1))


def choices(value: Value) -> list[Value]:
    """The two constants that were joined to make it, or else itself."""
    if type(value) is tuple and len(value[0]) == 1:
        ((name, factor),), offset = value
        if gap := name % (1 << _TRAIT_BITS) >> _GAP_SHIFT:
            return [offset, (offset + factor * gap) & MASK]
    return [value]


def alignments(pointer: Value) -> list[Value]:
    """Values whose two lowest bits are known, which together stand for it."""
    if type(pointer) is int:
        return [pointer]
    return [add(scale(unknown(), 4), (hint_of(pointer) & ~3) + low) for low in range(4)]


def multiply(a: Value, b: Value) -> Value:
    return scale(a, b) if type(b) is int else scale(b, a) if type(a) is int else None


def join(a: Value, b: Value, made: dict[tuple, tuple]) -> Value:
    """A value that stands for either. Words that differ in the same way share an unknown, through `made`."""
    if a == b:
        return a
    if a is None or b is None:
        return None if hint_of(a) == hint_of(b) else unknown(hint_of(a) or hint_of(b))
    if a is LOST or b is LOST:
        return None if tuple in (type(a), type(b)) else LOST
    terms_a, offset_a = a if type(a) is tuple else ((), a)
    terms_b, offset_b = b if type(b) is tuple else ((), b)
    distance = signed((offset_b - offset_a) & MASK)
    odd = low_bits(a) | low_bits(b) | distance & 3
    gap = abs(distance) << _GAP_SHIFT
    traits = odd if terms_a or terms_b or gap >> _TRAIT_BITS else odd | gap
    terms = made.setdefault((terms_a, terms_b, distance), unknown(traits=traits)[0])
    return terms, offset_a if distance >= 0 else offset_b
