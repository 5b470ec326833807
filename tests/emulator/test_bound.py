"""The worst case of assembly that does what compilers and kernels are known to do."""

import contextlib

import numpy as np
import pytest
from assembly import assemble

from ndtc.emulator import Machine, Program, Unbounded, worst_case
from ndtc.emulator.bound import walk
from ndtc.machine.core import load_core
from ndtc.support.errors import NdtcError

SCAN = "ndtc_turns_2_{}: 1: ldrb r3, [r0], #1; cmp r3, #0; bne 1b;"
# Each takes a list of bytes that ends in zero, and is at its slowest on two events.
EXACT = {
    "sentinel_starts_a_count": SCAN.format(0) + "2: adds r3, #1; cmp r3, #50; bne 2b; bx lr",
    "data_picks_a_column": SCAN.format(1) + "ldrb r2, [r0]; add r2, r0, r2, lsl #6; add r1, r2, #64;"
    "2: adds r2, #4; cmp r2, r1; blo 2b; bx lr",
    "count_on_the_stack": SCAN.format(2) + "sub sp, #16; movs r2, #9; str r2, [sp]; ldrb r1, [r0];"
    "add r3, sp, #4; 2: strb r2, [r3, r1]; ldr r2, [sp]; subs r2, #1; str r2, [sp]; bne 2b;"
    "add sp, #16; bx lr",
    "a_test_for_each_event": "ndtc_tests_2_3: 1: .rept 4; ldrb r3, [r0], #1; cbz r3, 2f;"
    "udiv r3, r3, r3; .endr; b 1b; 2: bx lr",
    "entered_in_the_middle": "movs r2, #5; ldrb r3, [r0]; cbnz r3, 2f; 1: nop; 2: subs r2, #1; bne 1b; bx lr",
    # One loop over 40 inputs, as a compiler may split it: a loop that skips zeros, inside another.
    "split_loop": "ndtc_turns_1_6: movs r2, #0; 0: nop; 1: ldrb r3, [r0]; cbnz r3, 2f; adds r2, #1;"
    "cmp r2, #40; bne 1b; bx lr; 2: udiv r3, r3, r3; adds r2, #1; cmp r2, #40; bne 0b; bx lr",
    "split_loop_that_counts_first": "ndtc_turns_1_7: movs r2, #40; 0: subs r2, #1; b 3f; 1: udiv r3, r3, r3;"
    "cbz r2, 4f; subs r2, #1; 3: ldrb r3, [r0]; cmp r3, #0; bne 1b; cmp r2, #0; bne 0b; 4: bx lr",
    "switch_in_a_loop": "movs r2, #3; 0: ldrb r3, [r0]; cmp r3, #2; bhi 3f; tbb [pc, r3];"
    "1: .byte (3f - 1b) / 2, (2f - 1b) / 2, (3f - 1b) / 2, 0; 2: udiv r3, r3, r3;"
    "3: subs r2, #1; bne 0b; bx lr",
    "copy_of_either_size": "movs r2, #9; ldrb r3, [r0]; cbnz r3, 1f; movs r2, #2; 1: b.w memcpy",
    "own_subroutine": "push {lr}; bl 1f; udiv r3, r3, r3; pop {pc}; 1: push {lr}; pop {pc}",
    "halfwords_as_words": "ldrb r2, [r0]; ldr r2, [r0, r2, lsl #1]; bx lr",
    "tail_call": "nop; b.w sentinel_starts_a_count",
}
REFUSED = {
    "endless": ("b endless", "turns over"),
    "recursive": ("push {lr}; bl recursive; pop {pc}", "recurses"),
    "sleeps": ("wfi; bx lr", "stop or wait"),
    "switches": ("tbb [pc, r0]; .byte 1, 1; bx lr", "computed"),
    "overwritten_count": (
        "ndtc_turns_1_4: sub sp, #16; movs r2, #9; str r2, [sp, #8]; ldrb r1, [r0]; mov r3, sp;"
        "strb r2, [r3, r1]; ldr r2, [sp, #8]; 1: subs r2, #1; bne 1b; add sp, #16; bx lr",
        "cannot be followed",
    ),
}


@pytest.fixture(scope="module")
def program():
    return assemble(
        EXACT
        | {"memcpy": "1: subs r2, #1; bne 1b; bx lr"}
        | {name: body for name, (body, _) in REFUSED.items()}
    )


@pytest.mark.parametrize("name", EXACT)
def test_the_bound_is_the_slowest_run(program, name):
    machine = Machine(program)
    events = machine.allocate(16)
    machine.write(events, bytes([1, 1, 0]))
    assert worst_case(program, name) == machine.call(name, events)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_says_why(program, name):
    with pytest.raises(Unbounded, match=REFUSED[name][1]):
        worst_case(program, name)


def test_any_bytes_are_bounded_or_refused(monkeypatch):
    monkeypatch.setattr(walk, "MOST_INSTRUCTIONS", 1000)
    random, bounded = np.random.default_rng(0), 0
    for _ in range(3000):
        code = random.bytes(6) + bytes.fromhex("00bf7047" * 3)
        with contextlib.suppress(NdtcError):
            bounded += walk.Walker(Program(((0, code),)), load_core("cortex-m4")).bound(0) > 0
    assert bounded > 1000
