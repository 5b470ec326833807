"""No run of seeded assembly exceeds its bound, on any core and memories. Such bounds have little slack.

Set NDTC_TEST_SEEDS=20 for a longer sweep.
"""

import itertools
import os

import numpy as np
import pytest
from assembly import assemble
from random_memories import retimed

from ndtc.emulator import Machine, Region
from ndtc.emulator.bound.walk import Walker
from ndtc.machine.core import cores

FLASH, RAM = Region(0, 0x4_0000, writable=False), Region(0x2000_0000, 0x1000)
# r0 walks over the input, r4 is a table in flash, r5 is in RAM, and r6 and r7 count loops.
START = "push {r4-r7, lr}; movs r4, #3; lsls r4, #16; movs r5, #1; lsls r5, #29;"
THUMB = [
    "nop",
    "adds r2, r3",
    "muls r2, r3",
    "ldr r2, [r4, #{word}]",
    "ldrb r3, [r4, #{small}]",
    "ldm r4!, {{r1-r3}}",
    "str r2, [r5, #{word}]",
    "ldr r3, [r5, #{word}]",
    "ldrb r1, [r0]; adds r0, #1; lsls r1, #{shift}; ldr r2, [r4, r1]",
    "ldrb r1, [r0]; lsls r1, #{shift}; adds r1, r4; ldm r1!, {{r2, r3}}; ldr r2, [r1, #{word}]",
    "bl leaf",
    ".rept {small}; nop; .endr",
]
THUMB2 = [
    "smlad r2, r3, r1, r2",
    "eor r2, r2, r3, ror #8",
    "ldr.w r2, [r4, #{small}]",
    "ldr r2, [r4], #4",
    "strh r2, [r5, #{small}]",
    "ldrb r1, [r0], #1; ldr r2, [r4, r1, lsl #1]",
    "ldrb r1, [r0], #1; cmp r1, #128; ite lo; ldrlo r2, [r4, #{word}]; ldrhs r2, [r4, #512]",
    "vldr d0, [r4, #{word}]",
    ".rept {small}; add.w r2, r2, #1; .endr",
]


def random_code(random, pieces, labels, counters=("r6", "r7"), depth=0):
    code = []
    for _ in range(random.integers(1, 6)):
        kind, label = random.choice(["plain", "choice", "loop"], p=[0.7, 0.15, 0.15]), next(labels)
        if kind == "loop" and counters:
            body = random_code(random, pieces, labels, counters[1:], depth)
            code.append(f"movs {counters[0]}, #{random.integers(1, 6)}; .L{label}: {body};")
            code.append(f"subs {counters[0]}, #1; beq 1f; b .L{label}; 1:")
        elif kind == "choice" and depth < 2:
            body = random_code(random, pieces, labels, counters, depth + 1)
            code.append(
                f"ldrb r1, [r0]; adds r0, #1; cmp r1, #64; bhi 1f; b .L{label}; 1: {body}; .L{label}:"
            )
        else:
            word, small, shift = 4 * random.integers(32), random.integers(32), random.integers(2, 7)
            code.append(random.choice(pieces).format(word=word, small=small, shift=shift))
    return ";".join(code)


@pytest.mark.parametrize("core", cores().values(), ids=cores())
@pytest.mark.parametrize("seed", range(int(os.environ.get("NDTC_TEST_SEEDS", "1"))))
def test_no_run_exceeds_the_bound(core, seed):
    random, labels = np.random.default_rng([seed, core.number]), itertools.count()
    pieces = THUMB + THUMB2 if core.has("thumb2") else THUMB
    bodies = {f"f{n}": f"{START} {random_code(random, pieces, labels)}; pop {{r4-r7, pc}}" for n in range(25)}
    program = assemble(bodies | {"leaf": "ldr r2, [r4]; bx lr"}, core.name)
    for _ in range(6):
        regions = retimed([FLASH, RAM], random)
        machine, walker = Machine(program, core, regions), Walker(program, core, regions)
        inputs = machine.allocate(1 << 14)
        machine.write(inputs, random.bytes(1 << 14))
        for name in bodies:
            if random.random() < 0.5:
                machine.empty_caches()
            longest = machine.call_each(name, inputs + 64 * np.arange(30)[:, None]).max()
            assert longest <= walker.bound(program.address(name)), (name, regions)
