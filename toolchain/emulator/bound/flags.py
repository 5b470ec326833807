"""The condition flags, as far as they are known."""

from collections.abc import Callable
from typing import NamedTuple

from ndtc.emulator.bound.values import LOST, MASK, Value, signed


class Flags(NamedTuple):
    n: bool | None = None
    z: bool | None = None
    c: bool | None = None
    v: bool | None = None
    lost: bool = False
    # For two words a known distance apart: the flags if no wrap-around lies between them.
    unwrapped: Flags | None = None
    tested: Value = None  # what is zero if Z is set


UNKNOWN = Flags()
_LOST = Flags(lost=True)


def of_result(result: Value, carry: bool | None, overflow: bool | None) -> Flags:
    if type(result) is int:
        return Flags(result > 0x7FFF_FFFF, result == 0, carry, overflow)
    return _LOST if result is LOST else Flags(None, None, carry, overflow, tested=result)


def of_sum(a: Value, b: Value, result: Value) -> Flags:
    if type(a) is int and type(b) is int:
        return Flags(result > 0x7FFF_FFFF, result == 0, a + b > MASK, signed(a) + signed(b) != signed(result))
    return of_result(result, None, None)


def of_difference(a: Value, b: Value, result: Value) -> Flags:
    if type(result) is not int:
        return of_result(result, None, None)
    negative, zero = result > 0x7FFF_FFFF, result == 0
    if type(a) is int:
        return Flags(negative, zero, a >= b, signed(a) - signed(b) != signed(result))
    return Flags(negative, zero, unwrapped=Flags(negative, zero, c=not negative, v=False))


def join_flags(a: Flags, b: Flags) -> Flags:
    if a == b:
        return a
    n, z, c, v = (x if x == y else None for x, y in zip(a[:4], b[:4], strict=True))
    return Flags(n, z, c, v, a.lost or b.lost)


def _not(a: bool | None) -> bool | None:
    return None if a is None else not a


def _both(a: bool | None, b: bool | None) -> bool | None:
    return False if a is False or b is False else a and b


def _at_least(flags: Flags) -> bool | None:
    return None if flags.n is None or flags.v is None else flags.n == flags.v


HOLDS: dict[str, Callable[[Flags], bool | None]] = {
    "eq": lambda f: f.z,
    "ne": lambda f: _not(f.z),
    "hs": lambda f: f.c,
    "lo": lambda f: _not(f.c),
    "mi": lambda f: f.n,
    "pl": lambda f: _not(f.n),
    "vs": lambda f: f.v,
    "vc": lambda f: _not(f.v),
    "hi": lambda f: _both(f.c, _not(f.z)),
    "ls": lambda f: _not(_both(f.c, _not(f.z))),
    "ge": _at_least,
    "lt": lambda f: _not(_at_least(f)),
    "gt": lambda f: _both(_at_least(f), _not(f.z)),
    "le": lambda f: _not(_both(_at_least(f), _not(f.z))),
}
