"""What a Cortex-M0 computes from 32-bit multiplies, against NumPy: high products, and floats."""

from functools import cache

import numpy as np
import pytest

from ndtc.build.cross import link_program
from ndtc.emulator import Machine, read_elf
from ndtc.support.firmware_files import firmware_sources

COUNT, SMALL, LIMIT = 20_000, 2**30 - 2**17 - 1, 2**22


def integers(rng, largest=2**31 - 1):
    """Of every size, with halves at their ends."""
    halves = rng.choice([0, 1, 0x7FFF, 0x8000, 0xFFFF, *rng.integers(0, 2**16, 5)], (2, COUNT))
    edges = (halves[0] << 16 | halves[1]).astype(np.int32)
    anything = rng.integers(-(2**31), 2**31, COUNT) >> rng.integers(0, 31, COUNT)
    return np.clip(np.where(rng.random(COUNT) < 0.5, edges, anything), -largest - 1, largest).astype(np.int32)


def floats(rng, exponents=(-12, 24)):
    """Many have short significands, which make ties."""
    fractions = rng.integers(0, 2**23, COUNT) & -(1 << rng.choice([0, 0, 8, 16, 20, 23], COUNT))
    fractions ^= (2**23 - 1) * (rng.random(COUNT) < 0.1)
    return ((rng.integers(*exponents, COUNT) + 127) << 23 | fractions).astype(np.uint32).view(np.float32)


def any_floats(rng):
    values = np.where(rng.random(COUNT) < 0.2, floats(rng, (-127, 129)), floats(rng))
    values[:5] = 0, np.inf, np.nan, 1e18, np.nextafter(np.float32(1e18), np.inf)
    return np.copysign(rng.permutation(values), rng.normal(size=COUNT), dtype=np.float32)


def gains(rng):
    return np.where(rng.random(COUNT) < 0.1, floats(rng, (-60, 60)), floats(rng, (-4, 8)))


def high(a, b):
    return ((a.astype(np.int64) * b + 2**31) >> 32).astype(np.int32)


def whole(x):
    return np.clip(np.rint(np.nan_to_num(x)), -LIMIT, LIMIT).astype(np.int32)


# The C of `a` and `b`, how each is drawn, and the meaning.
CASES = {
    "high": ("ndtc_mul_high(a, b)", integers, integers, high),
    "small": ("ndtc_mul_high_small(a, b)", integers, lambda rng: integers(rng, SMALL - 1), high),
    "signed": ("ndtc_saturate_signed(a, 20)", integers, integers, lambda a, _: a.clip(-(2**19), 2**19 - 1)),
    "unsigned": ("ndtc_saturate_unsigned(a, 15)", integers, integers, lambda a, _: a.clip(0, 2**15 - 1)),
    "to_float": ("(float)a", integers, integers, lambda a, _: a.astype(np.float32)),
    "from_unsigned": ("(float)(uint32_t)a", integers, integers, lambda a, _: np.float32(a.view(np.uint32))),
    "power": ("ndtc_times_power(a, 0x1p-9f)", integers, integers, lambda a, _: a.astype(np.float32) / 512),
    "to_int": (f"ndtc_to_int(a, -{LIMIT}, {LIMIT})", any_floats, gains, lambda a, _: whole(a)),
    "scaled": (f"ndtc_scale_to_int(a, b, -{LIMIT}, {LIMIT})", any_floats, gains, lambda a, b: whole(a * b)),
    "finite": ("ndtc_finite(a)", any_floats, gains, lambda a, _: np.where(abs(a) <= 1e18, a, 0)),
    "root": ("ndtc_sqrt(a)", any_floats, gains, lambda a, _: np.sqrt(a)),
    "sum": ("a + b", any_floats, any_floats, np.add),
    "product": ("a * b", any_floats, any_floats, np.multiply),
    "quotient": ("a / b", any_floats, any_floats, np.divide),
}


@cache
def vectors(name):
    rng, (_, *draws, meaning) = np.random.default_rng(0), CASES[name]
    a, b = (draw(rng) for draw in draws)
    with np.errstate(all="ignore"):
        return a, b, meaning(a, b)


@pytest.fixture(scope="module")
def machine():
    source = '#include "ndtc_activations.h"\n'
    for name, (expression, *_) in CASES.items():
        given, _, result = ("float" if each.dtype == np.float32 else "int32_t" for each in vectors(name))
        source += f"""void each_{name}({given} *x, {given} *y, {result} *z) {{
            for (int i = 0; i < {COUNT}; i++) {{ {given} a = x[i], b = y[i]; z[i] = {expression}; }} }}\n"""
    headers = firmware_sources("ndtc_activations.h", "ndtc_floats.h", "ndtc_math.h")
    elf = link_program({"a.c": source, **headers}, "cortex-m0", [f"each_{name}" for name in CASES])
    return Machine(read_elf(elf), "cortex-m0")


@pytest.mark.parametrize("name", CASES)
def test_arithmetic_gives_numpys_bits(name, machine):
    a, b, expected = vectors(name)
    places = [machine.allocate(a.nbytes) for _ in range(3)]
    machine.write(places[0], a.tobytes())
    machine.write(places[1], b.tobytes())
    machine.call(f"each_{name}", *places)
    actual = machine.view(places[2], a.nbytes).view(expected.dtype)
    same = (actual.view(np.uint32) == expected.view(np.uint32)) | (np.isnan(actual) & np.isnan(expected))
    assert same.all(), (a[~same][:3], b[~same][:3])
