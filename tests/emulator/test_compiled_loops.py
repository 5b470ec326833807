"""The worst case and the cycles by stage, on what two compilers make of `loops.c`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from ndtc.build.cross import link_program
from ndtc.emulator import Machine, Unbounded, read_elf, worst_case
from ndtc.support.firmware_files import firmware_sources

BOUNDED = ["end_pointer", "sentinel", "unrolled", "masks", "scatter", "floats", "copies"]
GCC = "arm-none-eabi-gcc"
BUILDS = [(core, cc, "-O2") for core in ("cortex-m4", "cortex-m0") for cc in (None, GCC)]
BUILDS += [("cortex-m4", None, "-Os"), ("cortex-m4", GCC, "-O3")]


@pytest.fixture(scope="module", params=BUILDS, ids=str)
def build(request):
    core, cc, level = request.param
    if cc and not shutil.which(cc):
        pytest.skip(f"needs {cc}")
    sources = {
        "loops.c": Path(__file__).with_name("loops.c").read_text(),
        **firmware_sources("ndtc_bounds.h"),
    }
    keep = [*BOUNDED, "unmarked", "indirect", "staged"]
    return read_elf(link_program(sources, core, keep, cc=cc, flags=[level])), core


def run_on(machine, function, counts):
    inputs, outputs = machine.allocate(counts.size), machine.allocate(256)
    machine.write(inputs, counts.astype(np.uint8).tobytes())
    return machine.call_each(function, np.array([[inputs + 48 * row, outputs] for row in range(len(counts))]))


@pytest.mark.parametrize("function", BOUNDED)
def test_no_run_exceeds_the_bound_and_some_come_near(build, function):
    program, core = build
    random = np.random.default_rng(0)
    active = random.random((300, 48)) < np.linspace(0, 1.2, 300)[:, None]
    machine = Machine(program, core)
    machine.write("weights", np.ones((48, 21), np.int32).tobytes())
    longest = run_on(machine, function, active * random.integers(1, 256, (300, 48))).max()
    if function == "copies":  # the slowest is one that overlaps
        longest = max(longest, machine.call(function, place := machine.allocate(64), place + 5))
    # These runs reach neither soft float's slowest paths nor each alignment of a copy.
    slack = 2.5 if function == "copies" or (function, core) == ("floats", "cortex-m0") else 1.3
    assert longest <= worst_case(program, function, core) <= slack * longest


@pytest.mark.parametrize(
    ("function", "message"), [("unmarked", "in unmarked depends on data"), ("indirect", "is computed")]
)
def test_what_cannot_be_bounded_is_named(build, function, message):
    with pytest.raises(Unbounded, match=f"cannot bound the cycles of {function}: .*{message}"):
        worst_case(build[0], function, build[1])


def test_stages_get_their_own_cycles_and_their_callees(build):
    machine = Machine(*build)
    counts = np.ones((10, 48))
    run_on(machine, "staged", counts)
    machine.track_stages("staged", ["first_stage", "second_stage", "third_stage"])
    total = run_on(machine, "staged", counts).sum()
    first, second, third = machine.stage_cycles().values()
    assert first == pytest.approx(2 * second, rel=0.15)
    assert third >= 10 * 48 * 4
    assert 0.95 * total <= first + second + third <= total
