"""Each rule of the timing tables, on assembly counted by hand. r0 and r1 point to memory; r2 is zero."""

import pytest
from assembly import assemble

from ndtc.emulator import Machine, worst_case

RETURN = 3

M4 = {
    "arithmetic": ("adds r2, #1; eor r3, r2, r2, lsl #3; clz r3, r3; ssat r3, #8, r3; nop", 5),
    "multiplies": ("mul r2, r2, r2; mla r2, r2, r2, r2; smull r2, r3, r2, r2; umaal r2, r3, r0, r1", 4),
    "dsp": ("smlad r2, r2, r2, r2; smlabb r2, r2, r2, r2; smlald r2, r3, r0, r1; sxtb16 r2, r2", 4),
    "divide": ("udiv r2, r0, r1", 12),
    "load": ("ldr r2, [r0]", 2),
    "independent_loads": ("ldr r2, [r0]; ldrb r3, [r0, #4]; ldrsh r12, [r1]", 2 + 1 + 1),
    "load_gives_base": ("str r0, [r0]; ldr r2, [r0]; ldr r3, [r2]", 1 + 2 + 2),
    "load_gives_index": ("ldr r2, [r1]; ldr r3, [r1, r2]", 2 + 2),
    "loads_apart": ("ldr r2, [r0]; nop; ldr r3, [r0]", 2 + 1 + 2),
    "address_just_computed": ("adds r0, #4; ldr r2, [r0]; adds r1, #4; nop; str r2, [r1]", 1 + 3 + 1 + 1 + 1),
    "loads_move_one_base": ("ldr r2, [r0], #4; ldr r3, [r0], #4", 2 + 2),
    "loads_move_two_bases": ("ldr r2, [r0], #4; ldr r3, [r1], #4", 2 + 1),
    "stores_move_one_base": ("str r2, [r0], #4; str r2, [r0], #4", 1 + 2),
    "unaligned_loads": ("ldrh r2, [r0, #1]; ldr r2, [r0, #2]; ldr r2, [r0, #3]", 3 + 2 + 3),
    "unaligned_stores": ("strh r2, [r0, #1]; str r2, [r0, #2]; str r2, [r0, #3]", 2 + 2 + 3),
    "literal": ("ldr r2, =0x12345678", 2),
    "stores": ("str r2, [r0, #4]; strh r2, [r0, r2]", 1 + 2),
    "store_after_load": ("ldr r3, [r0]; str r3, [r0]", 2 + 1),
    "indexed_store_after_load": ("ldr r3, [r0]; str r3, [r0, r2]", 2 + 1),
    "load_after_store": ("str r2, [r0]; ldr r3, [r0]", 1 + 2),
    "pairs": ("ldr r2, [r0]; ldrd r2, r3, [r0]; ldr r2, [r0]; strd r2, r3, [r0]", 2 + 3 + 2 + 3),
    "lists": ("push {r4-r7}; ldm r0, {r2-r4}; stm r0!, {r2, r3}; pop {r4-r7}", 5 + 4 + 3 + 5),
    "branch_not_taken": ("cmp r2, #0; bne 1f; nop; 1:", 1 + 1 + 1),
    "branch_taken": ("cmp r2, #0; beq 1f; nop; 1:", 1 + 3),
    "compare_and_branch": ("cbnz r2, 1f; cbz r2, 1f; nop; 1:", 1 + 3),
    "branch_to_next": ("b 1f; 1:", 3),
    "loop": ("movs r2, #10; 1: subs r2, #1; bne 1b", 1 + 10 * 2 + 9 * 2),
    "call": ("push {lr}; bl arithmetic; pop {lr}", 2 + 3 + (5 + RETURN) + 2),
    "pop_returns": (
        "push {lr}; bl 1f; pop {lr}; b 2f; 1: push {r4, lr}; pop {r4, pc}; 2:",
        2 + 3 + 3 + 5 + 2 + 3,
    ),
    "table_branch": ("tbb [pc, r2]; .byte 2, 1; nop", 4),
    "if_then_else": ("cmp r2, #0; ite ne; addne r2, #1; addeq r2, #2", 4),
    "return_not_taken": ("cmp r2, #0; it ne; bxne lr", 3),
    "system": ("cpsid i; cpsie i", 4),
    "float": ("vadd.f32 s0, s1, s2; vmul.f32 s3, s1, s2; vneg.f32 s4, s1; vabs.f32 s4, s4", 4),
    "float_used_at_once": ("vadd.f32 s0, s1, s2; vmul.f32 s3, s0, s2", 1 + 2),
    "float_stored_at_once": ("vmul.f32 s0, s1, s2; vstr s0, [r0]", 1 + 3),
    "conversion_used_at_once": ("vcvt.s32.f32 s0, s1; vmov r2, s0", 1 + 3),
    "float_compared": ("vsub.f32 s0, s1, s2; vcmp.f32 s0, #0; vmrs APSR_nzcv, fpscr", 1 + 2 + 1),
    "multiply_add_chain": ("vfma.f32 s0, s1, s2; vmla.f32 s0, s1, s2", 3 + 3),
    "multiply_add_as_factor": ("vfma.f32 s0, s1, s2; vfma.f32 s3, s0, s2", 3 + 4),
    "float_divide": ("vdiv.f32 s0, s1, s2; vsqrt.f32 s3, s1", 28),
    "float_loads": ("vldr s0, [r0]; vldr s1, [r0, #4]; vldr d1, [r0]", 2 + 1 + 3),
    "float_lists": ("vpush {d8, d9}; vldm r0, {s0-s2}; vpop {d8, d9}", 5 + 4 + 5),
    "float_moves": ("vmov.f32 s0, #1.0; vmov.f32 s1, s0; vmov s2, r2; vmov r2, r3, d0", 1 + 1 + 2 + 2),
    "half_a_double": ("vmov.32 r2, d0[1]", 1),
    # Unicorn ends a block at each KiB and after 512 instructions, which must not change a price.
    "loads_across_blocks": (".rept 1500; ldr r2, [r0]; .endr", 1501),
    "stalls_across_blocks": (".rept 700; vadd.f32 s0, s0, s0; .endr", 700 + 699),
    "it_across_blocks": ("cmp r2, #0; .rept 1100; itt ne; addne r2, #1; bxne lr; .endr", 1 + 1100 * 3),
}
M0 = {
    "arithmetic": ("adds r2, #1; lsls r3, r2, #3; muls r3, r2", 3),
    "loads": ("ldr r2, [r0]; ldrb r3, [r0, #4]", 4),
    "stores": ("str r2, [r0]; strh r2, [r0, r2]", 4),
    "lists": ("push {r4-r7}; ldm r0!, {r2-r4}; pop {r4-r7}", 5 + 4 + 5),
    "loop": ("movs r2, #10; 1: subs r2, #1; bne 1b", 1 + 10 * 2 + 9 * 2),
    "call": ("mov r12, lr; bl arithmetic; mov lr, r12", 1 + 4 + (3 + RETURN) + 1),
    "pop_returns": ("mov r12, lr; bl 1f; mov lr, r12; b 2f; 1: push {r4, lr}; pop {r4, pc}; 2:", 9 + 3 + 6),
    "system": ("mrs r2, primask; dsb", 8),
}
M0_PLUS = {
    "arithmetic": M0["arithmetic"],
    "loads": M0["loads"],
    "loop": (M0["loop"][0], 1 + 10 * 2 + 9 * 1),
    "call": (M0["call"][0], 1 + 3 + (3 + 2) + 1),
    "pop_returns": (M0["pop_returns"][0], 7 + 3 + 5),
}
# Each ends in a 32-bit instruction or a jump, so that the return does not fold.
M33 = {
    "loads": ("ldr r2, [r0]; ldrb r3, [r0, #4]; ldrd r2, r3, [r1]; ldr r12, [r1]", 1 + 1 + 2 + 1),
    "load_used_at_once": ("ldr r2, [r0]; adds r2, #1; ldr r3, [r0]; add.w r2, r2, r3", 1 + 2 + 1 + 2),
    "load_stored_at_once": ("ldr r2, [r0]; str.w r2, [r1]", 1 + 1),
    "last_of_a_list": (
        "ldm r0, {r2, r3}; add.w r2, r2, #1; ldm r0, {r2, r3}; add.w r3, r3, #1",
        2 + 1 + 2 + 2,
    ),
    "sums_chain": ("smlad r2, r0, r1, r2; smlad r2, r0, r1, r2; smlad r3, r2, r1, r3", 1 + 1 + 2),
    "long_sums_chain": ("smlal r2, r3, r0, r1; smlal r2, r3, r0, r1", 1 + 1),
    "shifted_operands": ("add r2, r2, r0, lsl #2; eor r2, r2, r0, ror #8; add.w r2, r2, #1", 1 + 1 + 2),
    "picked_byte": ("uxtb r2, r2, ror #8; ldr.w r3, [r0, r2]", 1 + 1),
    "shifted_constants": ("and r2, r0, #0xff0; eor r2, r2, #0x1b1b1b1b; add.w r2, r2, #1", 1 + 2 + 1),
    "multiply_sets_flags": ("muls r2, r0; nop.w", 2 + 1),
    "loop": ("movs r2, #10; 1: subs r2, #1; bne 1b; nop.w", 1 + 9 * (1 + 2 + 1) + 1 + 1),
    "aligned_loop": ("mov.w r2, #10; 1: subs r2, #1; bne 1b; nop.w", 1 + 9 * (1 + 2) + 1 + 1),
    "folded_loop": ("mov.w r2, #10; 1: subs r2, #1; add r0, r1; bne 1b; nop.w", 1 + 9 * (2 + 1) + 2 + 1),
    "folded_it": ("cmp r2, #0; it ne; addne.w r2, r2, #1", 1 + 0 + 1),
    "split_target": ("b.w 1f; nop; 1: nop.w", 3 + 1),
    "pop_returns": ("mov r12, lr; bl 1f; mov lr, r12; b.w 2f; 1: push {r4, lr}; pop {r4, pc}; 2:", 6 + 2 + 5),
    "float": ("vldr s0, [r0]; vmul.f32 s1, s0, s0; vadd.f32 s2, s1, s0; vfma.f32 s3, s0, s0", 1 + 1 + 2 + 3),
}
CASES = {"cortex-m4": M4, "cortex-m0": M0, "cortex-m0plus": M0_PLUS, "cortex-m33": M33}
RETURNS = {"cortex-m4": RETURN, "cortex-m0": RETURN, "cortex-m0plus": 2, "cortex-m33": 2}


@pytest.fixture(scope="module")
def programs():
    return {
        core: assemble({name: body + "; bx lr" for name, (body, _) in cases.items()}, core)
        for core, cases in CASES.items()
    }


@pytest.mark.parametrize(("core", "name"), [(core, name) for core, cases in CASES.items() for name in cases])
def test_cycles_are_those_counted_by_hand(programs, core, name):
    machine = Machine(programs[core], core)
    arguments = machine.allocate(64), machine.allocate(64), 0
    first, again = machine.call(name, *arguments), machine.call(name, *arguments)
    assert first == again == CASES[core][name][1] + RETURNS[core]
    assert name == "table_branch" or first <= worst_case(programs[core], name, core)


@pytest.mark.parametrize("name", ["independent_loads", "loop", "call", "stalls_across_blocks", "float_lists"])
def test_the_bound_of_code_without_choices_is_exact(programs, name):
    assert worst_case(programs["cortex-m4"], name) == M4[name][1] + RETURN
