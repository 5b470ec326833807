import json
import signal
import struct
import weakref

import numpy as np
import pytest
from assembly import assemble, link_functions
from click.testing import CliRunner

from ndtc.cli import cli
from ndtc.emulator import Machine, Program, Region, read_elf
from ndtc.support.errors import NdtcError

RAM = Region(0x2000_0000, 0x1000)
FUNCTIONS = {
    "count_down": "1: subs r0, #1; bne 1b; bx lr",
    "twice": "push {r4, lr}; movs r0, #2; bl count_down; movs r0, #5; bl count_down; pop {r4, pc}",
    "choose": "cmp r0, #0; ite eq; moveq r0, #7; movne r0, #9; bx lr",
    "dot": "smlad r0, r0, r1, r2; smlabb r0, r1, r1, r0; bx lr",
    "overflows": "msr APSR_nzcvq, r3; smlad r0, r0, r1, r2; mrs r0, APSR; ubfx r0, r0, #27, #1; bx lr",
    "add_floats": "vmov s0, r0; vmov s1, r1; vadd.f32 s0, s0, s1; vmov r0, s0; bx lr",
    # Adds one to a word in each of r1 pages, inside IT blocks.
    "touch_pages": "1: cmp r1, #0; itt ne; ldrne r2, [r0]; addne r2, #1; it ne; strne r2, [r0]; b 2f;"
    "2: cmp r1, #0; it eq; bxeq lr; add r0, #1024; subs r1, #1; b 1b",
    "peek_if": "cmp r0, #0; itt ne; ldrne r0, [r0]; addne r0, #1; bx lr",
    "peek": "ldr r0, [r0, #4]; bx lr",
    "poke": "ldr r2, [r0]; str r1, [r0]; bx lr",
    "leap": "bx r0",
    "spin": "b spin",
    "recurse": "push {r4, lr}; bl recurse; pop {r4, pc}",
    "frame": "push {r4, r5}; sub sp, #400; add sp, #400; pop {r4, r5}; bx lr",
    "large_frame": "ldr r3, =-1200; add sp, r3; ldr r3, =1200; add sp, r3; bx lr",
    "variable_frame": "mov r3, sp; sub sp, sp, r0; b 1f; 1: mov sp, r3; bx lr",
    "undefined": "udf #1",
    "breakpoint": "bkpt #0; bx lr",
    "doze": "movs r0, #3; bl count_down; wfi; b doze",
    "newer_core": ".inst.w 0xe8d00faf; bx lr",  # LDA, of ARMv8-M
}


@pytest.fixture(scope="module")
def elf():
    return link_functions(FUNCTIONS)


@pytest.fixture
def machine(elf):
    return Machine(read_elf(elf), regions=[RAM], stack_top=RAM.end, limit=200_000)


def counting_down(turns):
    return 4 * turns + 1


def test_conditional_dsp_and_float_instructions_compute(machine):
    one_and_a_half, three = struct.unpack("<2I", struct.pack("<2f", 1.5, 3.0))
    for call, expected in [
        (("choose", 0), 7),
        (("choose", 1), 9),
        (("dot", 2 << 16 | 3, 4 << 16 | 5, 100), 2 * 4 + 3 * 5 + 100 + 5 * 5),
        (("dot", 1, 1, 2**31 - 1), 2**31 + 1),
        (("overflows", 1, 1, 2**31 - 1), 1),
        (("overflows", 1, 1, 2**31 - 2), 0),
        (("add_floats", one_and_a_half, one_and_a_half), three),
    ]:
        machine.call(*call)
        assert machine.result == expected


def test_a_first_access_inside_an_it_block_leaves_later_code_unconditional(machine):
    pages = machine.allocate(3000 * 1024)
    machine.call("touch_pages", pages, 3000)
    assert (machine.view(pages, 3000 * 1024)[::1024] == 1).all()


def test_one_run_and_a_split_run_cost_the_same(machine):
    turns = np.random.default_rng(0).integers(1, 20, (70_000, 1))
    done = []
    whole = machine.call_each("count_down", turns, done.append)
    assert sum(done) == len(turns)
    np.testing.assert_array_equal(whole, counting_down(turns[:, 0]))
    assert [machine.call("count_down", int(each)) for each in turns[:50, 0]] == whole[:50].tolist()


def test_watched_calls_are_timed_inside_a_driver(machine):
    machine.call("twice", watch="count_down")
    assert machine.watched.tolist() == [counting_down(2), counting_down(5)]


def test_code_that_never_returns_runs_until_it_sleeps(machine):
    assert machine.run_until_asleep("doze", watch="count_down") == 1 + 3 + counting_down(3) + 1
    assert machine.watched.tolist() == [counting_down(3)]
    assert machine.call("count_down", 2) == counting_down(2)


def test_a_machine_is_freed_without_the_collector(elf):
    machine = Machine(read_elf(elf))
    machine.call("count_down", 1)
    memory = weakref.ref(machine.view(machine.allocate(8), 8).base)
    del machine
    assert memory() is None


def test_raw_segments_run_from_ram():
    add_and_return = struct.pack("<2H", 0x1840, 0x4770)
    machine = Machine(Program(((0x100, add_and_return),)), regions=[Region(0, 0x2000)])
    assert machine.call(0x101, 2, 3) == 4
    assert machine.result == 5


@pytest.mark.parametrize(
    ("call", "used"), [(("frame",), 408), (("large_frame",), 1200), (("variable_frame", 96), 96)]
)
def test_stack_use_counts_bytes_that_were_never_written(machine, call, used):
    machine.call(*call)
    assert machine.stack_used == used


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("peek", 0x3000_0000), "read 0x30000004, where there is no memory, at 0x.* in peek"),
        (("peek_if", 0x3000_0000), "read 0x30000000"),
        (("poke", 0, 1), "wrote to 0x0, which is read-only, at 0x.* in poke"),
        (("leap", 0x3000_0001), "jumped to 0x30000000.* in leap"),
        (("spin",), "not returned after 200,000 cycles.* in spin"),
        (("recurse",), "overflowed its stack near .* in recurse: .* has 4096"),
        (("undefined",), "an instruction that this core does not have.* in undefined"),
        (("newer_core", RAM.origin), "an instruction that this core does not have"),
        (("breakpoint",), "exception near .* in breakpoint"),
        (("doze",), "went to sleep"),
        (("count_dwn",), "no symbol 'count_dwn'; did you mean count_down"),
        (("dot", 1, 2, 3, 4, 5), "at most 4 arguments"),
    ],
)
def test_a_fault_is_named_and_the_machine_still_works(machine, call, message):
    for _ in range(2):
        with pytest.raises(NdtcError, match=message):
            machine.call(*call)
    assert machine.call("count_down", 3) == counting_down(3)


def test_the_m0_refuses_what_it_lacks(elf):
    machine = Machine(read_elf(elf), "cortex-m0")
    for function in ("dot", "add_floats"):
        with pytest.raises(NdtcError, match=r"does not have|has no VMOV"):
            machine.call(function)
    machine = Machine(assemble({"peek": FUNCTIONS["peek"]}, "cortex-m0"), "cortex-m0")
    with pytest.raises(NdtcError, match="unaligned"):
        machine.call("peek", machine.allocate(16) + 1)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_ctrl_c_stops_a_long_run(elf):
    machine = Machine(read_elf(elf), limit=1 << 50)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            machine.call("spin")
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert machine.call("count_down", 3) == counting_down(3)


def test_a_damaged_elf_is_an_error_and_never_a_crash(elf, tmp_path):
    content, path = elf.read_bytes(), tmp_path / "damaged.elf"
    for damaged in (b"", b"not an image", content[:40], content[: len(content) // 2]):
        path.write_bytes(damaged)
        with pytest.raises(NdtcError, match=r"damaged\.elf"):
            read_elf(path)
    random, refused = np.random.default_rng(0), 0
    for _ in range(150):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(-600, 200, 12)] = random.integers(0, 256, 12)
        path.write_bytes(damaged)
        try:
            Machine(read_elf(path), limit=10_000).call("count_down", 3)
        except NdtcError:
            refused += 1
    assert refused


def cycles_command(*arguments):
    return CliRunner().invoke(cli, ["cycles", *map(str, arguments)])


def test_the_command_times_a_function(elf):
    result = cycles_command(elf, "--function", "count_down", "--arg", "0x10", "--json")
    assert json.loads(result.output)["cycles"] == counting_down(16)
    result = cycles_command(elf, "--function", "count_down", "--arg", "4", "--target", "microbit")
    assert "17 cycles" in result.output and "1.06 µs at 16 MHz" in result.output


def test_the_command_bounds_a_function_and_names_its_memories(elf):
    def bound(target):
        return cycles_command(elf, "--function", "peek", "--worst-case", "--target", target).output

    assert "at most 5 cycles on an emulated cortex-m4 with no wait states" in bound("cortex-m4")
    assert "at most 8 cycles on an emulated cortex-m4 with the memories of nrf52840" in bound("nrf52840")
    assert "no wait states" in bound("stm32f405") and "outside the memories of stm32f405" in bound(
        "stm32f405"
    )


def test_the_command_passes_buffers_and_runs_the_set_up(elf):
    arguments = ["--function", "peek", "--setup", "poke", "--arg", "buffer", "--arg", "7", "--json"]
    assert json.loads(cycles_command(elf, *arguments).output)["cycles"] == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--function", "spin", "--limit", "1000"], "1,000 cycles"),
        (["--function", "peek", "--arg", "0x100000000"], "does not fit"),
        (["--function", "count_down", "--worst-case"], "in count_down depends on data"),
        (["--function", "peek", "--worst-case", "--arg", "1"], "leave out --arg"),
        (["--function", "peek", "--target", "pdp11"], "unknown target"),
    ],
)
def test_the_command_fails_in_one_line(elf, arguments, message):
    result = cycles_command(elf, *arguments)
    assert result.exit_code == 1 and message in result.output and result.output.count("\n") == 1
