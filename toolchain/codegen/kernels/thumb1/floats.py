"""Float32 products with no FPU. They round as separate multiplications and additions would, but the sum
stays unpacked from one input to the next, and nothing can overflow or be subnormal on the way.

A row's routine holds a number as an exponent, biased as a float's, and a signed significand whose size is
2^30 to 2^31. Its lowest 7 bits are zero once it is rounded.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.routines import Routines
from ndtc.codegen.kernels.thumb1.instructions import HIGH, constant, instructions, routine
from ndtc.codegen.kernels.thumb1.scans import part_lengths
from ndtc.codegen.library import Method
from ndtc.codegen.text import counted, indented

# Weights, biases and inputs are zero or have these exponents. A step with other inputs takes plain C.
EXPONENTS = range(-50, 40)
SCAN_CYCLES, LISTED_CYCLES, ROW_CYCLES, SPIKE_CYCLES, GRADED_CYCLES = 11, 20, 90, 42, 68
BIT_23, BIT_30 = HIGH[:2]


def _moderate(values: np.ndarray) -> bool:
    sizes = np.abs(values[values != 0])
    return bool(np.all((sizes >= 2.0**EXPONENTS.start) & (sizes < 2.0**EXPONENTS.stop)))


def _scan(inputs: int, spikes: bool) -> list[str]:
    """An event is two words. One has the offset of its weight, and above that what it adds to the weight's
    sign and exponent. The other is its significand. With `spikes`, a value of 1 has only the offset.
    """
    spike = "cmp r4, r12; bne 3f; movs r5, #0; movs r6, #0; b 4f; 3:" if spikes else ""
    return [
        *(*constant("r4", 4 * inputs), "mov lr, r4", *constant("r4", 0x3F80_0000), "mov r12, r4"),
        *constant("r7", 2**23),
        *instructions(f"""
            movs r2, #0; movs r3, #0
            1:; ldm r0!, {{r4}}; lsls r5, r4, #1; beq 2f
            {spike}
            lsrs r5, #24; subs r5, #{127 + EXPONENTS.start}; cmp r5, #{len(EXPONENTS)}; blo 5f; movs r3, #1
            5:; lsrs r5, r4, #23; adds r5, #129; lsls r5, #16; lsls r6, r4, #9; lsrs r6, #9; adds r6, r7
            4:; adds r5, r2; stm r1!, {{r5, r6}}
            2:; adds r2, #4; cmp r2, lr; bne 1b
            subs r0, r3, #1; ands r0, r1
        """),
    ]


def _unpacked(bits: str, significand: str, exponent: str, if_zero: str) -> str:
    return f"""
        lsls {exponent}, {bits}, #1; lsrs {exponent}, #24; beq {if_zero}
        lsls {significand}, {bits}, #9; lsrs {significand}, #2; add {significand}, {BIT_30}
        asrs r5, {bits}, #31; eors {significand}, r5; subs {significand}, r5
    """


# From an event in r4 and r5 to its rounded product in r4 and r7. The upper word of 24 by 24 bits takes a
# multiply for each byte, and a fourth gives the low bits that tell a tie.
_PRODUCT = f"""
    uxth r6, r4; ldr r6, [r1, r6]; lsrs r7, r6, #23; lsrs r4, #16; adds r4, r7; lsls r7, #24; beq 9f
    mov r12, r4; lsls r6, #9; lsrs r6, #9; add r6, {BIT_23}
    uxtb r4, r5; muls r4, r6; lsrs r4, #8
    lsrs r7, r5, #8; uxtb r7, r7; muls r7, r6; adds r4, r7; lsrs r4, #8
    lsrs r7, r5, #16; muls r7, r6; muls r5, r6; adds r4, r7
    mov r7, r12; bpl 10f; lsrs r4, #1; adds r7, #1
    10:; adds r4, #64; bmi 12f; lsls r6, r4, #25; beq 13f
    11:; lsrs r4, #7; lsls r4, #7; lsls r7, #24; sbcs r6, r6; lsrs r7, #24; eors r4, r6; subs r4, r6
"""
_PRODUCT_SELDOM = """
    12:; lsrs r4, #1; adds r7, #1; b 11b
    13:; lsls r5, #15; bne 11b; movs r6, #128; bics r4, r6; b 11b
"""
# Add r4 and r7 to r2 and r3. Aligning rounds down, so a half added then rounds to nearest, but for ties.
_SUM = """
    2:; subs r7, r3, r7; bmi 20f
    3:; movs r5, r4; asrs r5, r7; adds r2, r5; bvs 21f; adds r6, r2, r2; bvc 22f
    4:; adds r2, #64; bvs 24f; lsls r6, r2, #25; beq 23f
    5:; asrs r2, #7; lsls r2, #7
    9:; cmp r0, lr; bne 1b
"""
_SUM_SELDOM = f"""
    20:; subs r3, r7; negs r7, r7; movs r5, r2; movs r2, r4; movs r4, r5; b 3b
    21:; movs r6, #1; ands r6, r2; asrs r2, #1; orrs r2, r6; add r2, {BIT_30}; add r2, {BIT_30}
    adds r3, #1; b 4b
    23:; lsls r5, r7; cmp r5, r4; bne 5b; movs r6, #128; bics r2, r6; b 5b
    24:; mov r2, {BIT_30}; adds r3, #1; b 9b
    25:; movs r3, #0; b 9b
    22:; beq 25b
    {"movs r2, r6; subs r3, #1; adds r6, r2, r2; bvs 4b;" * 2}
""" + "".join(
    f"lsls r6, r2, #{bits}; asrs r6, #{bits}; cmp r6, r2; bne 26f; lsls r2, #{bits}; subs r3, #{bits}; 26:;"
    for bits in (16, 8, 4, 2, 1)
)
_PACKED = """
    asrs r4, r2, #31; eors r2, r4; subs r0, r2, r4; beq 7f
    lsrs r0, #7; subs r3, #1; lsls r3, #23; adds r0, r3; lsls r4, #31; adds r0, r4
    7:
"""


def _row(inputs: int, spikes: bool) -> list[str]:
    """r0 walks the events and r1 is the row. See `ndtc_bounds.h` for the markers."""
    spike = f"cmp r5, #0; bne 8f; ldr r6, [r1, r4]; {_unpacked('r6', 'r4', 'r7', '9f')}"
    aside = f"8:; {_PRODUCT.replace('9f', '9b')}; b 2b; {_PRODUCT_SELDOM}" if spikes else _PRODUCT_SELDOM
    return instructions(f"""
        mov lr, r2; movs r4, #1; lsls r4, #23; mov {BIT_23}, r4; lsls r4, #7; mov {BIT_30}, r4
        movs r6, r3; movs r2, #0; {_unpacked("r6", "r2", "r3", "6f")}
        6:; ndtc_pure_%=:; ndtc_turns_{inputs}_%=:; cmp r0, lr; beq 6f
        1:; ldm r0!, {{r4, r5}}; {spike if spikes else _PRODUCT}; {_SUM}
        6:; {_PACKED}; return
        {aside}; {_SUM_SELDOM}; b 4b
    """)


@dataclass(frozen=True)
class _Floats:
    site: Site
    spikes: bool  # whether inputs of 1 are many, and worth a test that spares their multiplication

    def _routines(self, routines: Routines, inputs: int) -> tuple[str, str]:
        scan = routine(
            routines,
            f"list_floats_{inputs}",
            f"List the events among {inputs} floats. Returns their end, or null if one is extreme.",
            ["const float *x", "uint32_t *events"],
            _scan(inputs, self.spikes),
            result="const uint32_t *",
        )
        row = routine(
            routines,
            f"float_row_{inputs}",
            "Add the events' products to a sum, which is a float's bits.",
            ["const uint32_t *events", "const float *row", "const uint32_t *end", "uint32_t sum"],
            _row(inputs, self.spikes),
            result="uint32_t",
        )
        return scan, row

    def _write(self, call: Call) -> list[str]:
        site, lengths = self.site, part_lengths(self.site.inputs)
        weights, bias = call.table("weights", site.node["weight"]), call.table("bias", site.node["bias"])
        lines = [call.function.local("uint32_t", "events", 2 * lengths[0]), "const uint32_t *end;"]
        for part, inputs in enumerate(lengths):
            (scan, row), first = self._routines(call.routines, inputs), part * lengths[0]
            each = [
                f"const float *const row = {weights} + (out * {site.inputs}) + {first};",
                f"float sum = ({call.results if part else bias})[out];",
                "if (end) {",
                f"    sum = ndtc_from_bits({row}(events, row, end, ndtc_bits(sum)));",
                "} else {",
                *indented(counted(inputs, [f"sum += row[in] * ({call.x})[{first} + in];"], "in")),
                "}",
                f"({call.results})[out] = sum;",
            ]
            # After a part in plain C, a sum may be extreme too.
            listed = f"{scan}({call.x} + {first}, events)"
            lines.append(f"end = end ? {listed} : end;" if part else f"end = {listed};")
            lines += counted(site.outputs, each, "out")
        return lines

    def kernel(self) -> Kernel:
        site, ones = self.site, self.site.node["ones"]
        each = ones * SPIKE_CYCLES + (1 - ones) * (GRADED_CYCLES + 7) if self.spikes else GRADED_CYCLES
        parts = len(part_lengths(site.inputs))
        cycles = site.inputs * SCAN_CYCLES + site.events * LISTED_CYCLES
        cycles += site.outputs * (parts * ROW_CYCLES + site.events * each)
        method = Method.EVENTS if math.ceil(site.events) < site.inputs else Method.DENSE
        return Kernel(method, "float32", cycles, site.node["weight"].nbytes + 600, self._write)


def float_kernels(site: Site) -> Iterator[Kernel]:
    if _moderate(site.node["weight"]) and _moderate(site.node["bias"]):
        yield from (_Floats(site, spikes).kernel() for spikes in (False, True))
