"""Each rule for slow memories, on assembly counted by hand. The code is at 0, and r0 points to flash."""

import dataclasses
import subprocess
import sys

import pytest
from assembly import assemble, link_functions

from ndtc.emulator import Machine, Region, worst_case
from ndtc.machine.memory import Cache, MemoryTiming
from ndtc.support.errors import NdtcError

DATA = 0x1_0000
AT_DATA = f"mov.w r0, #{DATA}; nop.w;"
LISTED = (
    "sub sp, #8; mov r2, sp; ldrb r3, [r1]; str {}, [r2, r3]; ldr r0, [r2]; ldr r0, [r0]; add sp, #8; bx lr"
)
# Each starts on a line of 16 bytes.
BODIES = {
    "quick_lines": ".rept 15; nop.w; .endr; nop; bx lr",
    "slow_lines": ".rept 31; nop; .endr; bx lr",
    "loop": "movs r2, #10; 1: .rept 20; nop; .endr; subs r2, #1; bne 1b; bx lr",
    "long_loop": "movs r2, #10; 1: .rept 600; nop; .endr; subs r2, #1; bne 1b; bx lr",
    "stream": AT_DATA + ".rept 4; ldm r0!, {r1-r3, r12}; .endr; bx lr",
    "twice_128": AT_DATA
    + ".rept 2; .irp n, 0, 1, 2, 3, 4, 5, 6, 7; ldr r1, [r0, #16 * \\n]; .endr; .endr; bx lr",
    "twice_144": AT_DATA
    + ".rept 2; .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8; ldr r1, [r0, #16 * \\n]; .endr; .endr;"
    "bx lr",
    "one_set": AT_DATA + ".rept 2; .irp n, 0, 1, 2; ldr r1, [r0, #1024 * \\n]; .endr; .endr; bx lr",
    "straddles": AT_DATA + "ldr r1, [r0, #14]; bx lr",
    "double": AT_DATA + "vldr d0, [r0, #12]; bx lr",
    "unaligned": "movs r0, #0; sub sp, #16; str r0, [sp, #1]; ldrh r0, [sp, #3]; add sp, #16; bx lr",
    "listed_flash": AT_DATA + LISTED.format("r0"),
    "listed_argument": LISTED.format("r1"),
    "mixed": "nop; nop.w; ldr.w r2, [r1]; ldr.w r3, [r1]; bx lr",
    "conditional": AT_DATA + "cmp r0, #0; ite ne; ldrne r2, [r0, #2]; ldreq r2, [r0, #32]; b 1f; nop;"
    "1: movs r0, #7; bx lr",
}
BARE = MemoryTiming(wait_states=5, line=16)
PREFETCH = MemoryTiming(wait_states=5, line=16, prefetch=True)
F4 = MemoryTiming(wait_states=5, line=16, prefetch=True, code_cache=Cache(1024), data_cache=Cache(128))
TWO_WAYS = MemoryTiming(wait_states=4, line=16, cache=Cache(2048, ways=2))
QUICK = MemoryTiming(wait_states=0)
# The code's memory, the data's, and the cycles added with the caches cold and warm.
CASES = [
    ("quick_lines", BARE, QUICK, 5 + 3 * 3, 5 + 3 * 3),
    ("quick_lines", PREFETCH, QUICK, 5 + 3 * 2, 5 + 3 * 2),
    ("slow_lines", PREFETCH, QUICK, 5, 5),
    ("loop", PREFETCH, QUICK, 10 * 5, 10 * 5),
    ("loop", F4, QUICK, 5, 0),
    ("long_loop", F4, QUICK, 10 * 5, 10 * 5),
    ("stream", QUICK, BARE, 16 * 5, 16 * 5),
    ("stream", QUICK, F4, 4 * 5, 0),
    ("twice_128", QUICK, F4, 8 * 5, 0),
    ("twice_144", QUICK, F4, 18 * 5, 18 * 5),
    ("twice_144", QUICK, TWO_WAYS, 9 * 4, 0),
    ("one_set", QUICK, TWO_WAYS, 6 * 4, 6 * 4),
    ("straddles", QUICK, F4, 2 * 5, 0),
    ("double", QUICK, F4, 2 * 5, 0),
    ("listed_flash", QUICK, BARE, 5, 5),
    ("listed_argument", QUICK, BARE, 0, 0),
    ("conditional", QUICK, F4, 5, 0),
    ("mixed", MemoryTiming(fetch="shared_bus"), QUICK, 0, 0),
    ("mixed", MemoryTiming(fetch="system_bus"), QUICK, 1 + 1 + 2, 1 + 1 + 2),
]


def regions(code, data):
    return [Region(0, DATA, False, code), Region(DATA, 0x1000, False, data)]


@pytest.fixture(scope="module")
def program():
    return assemble(BODIES, alignment=16)


@pytest.mark.parametrize(("name", "code", "data", "cold", "warm"), CASES, ids=[case[0] for case in CASES])
def test_waits_are_those_counted_by_hand(program, name, code, data, cold, warm):
    def added():
        return machine.call(name, 0, machine.allocate(4)) - plain

    plain = Machine(program, regions=regions(QUICK, QUICK)).call(name, 0, DATA)
    machine = Machine(program, regions=regions(code, data))
    assert (added(), added()) == (cold, warm)
    machine.empty_caches()
    assert added() == cold
    assert worst_case(program, name, regions=regions(code, data)) == plain + cold


def test_a_load_of_constants_can_evict_code_from_a_cache_that_holds_both():
    program = assemble({"f": "movs r0, #1; lsls r0, #12; nop; ldr r1, [r0]; bx lr"})
    flash = [Region(0, 0x2000, False, MemoryTiming(wait_states=4, line=16, cache=Cache(1024, ways=1)))]
    machine = Machine(program, regions=flash)
    assert machine.call("f") == machine.call("f") == worst_case(program, "f", regions=flash) == 8 + 2 * 4


def test_code_waits_for_data_on_a_bus_that_they_share(program):
    beside_a_table = dataclasses.replace(program, objects=(DATA - 4,))
    alone, beside = (
        Machine(each, regions=regions(MemoryTiming(fetch="shared_bus"), QUICK)).call("mixed", 0, DATA)
        for each in (program, beside_a_table)
    )
    assert beside == alone + 1


def test_code_in_a_memory_for_data_is_refused(program):
    with pytest.raises(NdtcError, match="holds data only"):
        Machine(program, regions=regions(MemoryTiming(fetch="never"), QUICK)).call("loop")


def test_counts_are_the_same_where_unicorn_was_loaded_first(program):
    script = f"""import unicorn
from ndtc.emulator import *
from ndtc.machine.memory import Cache, MemoryTiming
machine = Machine(read_elf({str(link_functions(BODIES, alignment=16))!r}), regions={regions(F4, F4)})
print([(machine.call(name, 0, {DATA}), machine.result) for name in {[*BODIES]}])"""
    machine = Machine(program, regions=regions(F4, F4))
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.strip() == str([(machine.call(name, 0, DATA), machine.result) for name in BODIES])
