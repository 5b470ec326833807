"""The worst case of the library as a user's compiler builds it, with that compiler's libgcc and libc."""

import shutil
import subprocess

import numpy as np
import pytest
from random_memories import retimed

from ndtc.build.compiler import lay_out, zig
from ndtc.codegen import generate
from ndtc.emulator import Machine, Region, read_elf, worst_case
from ndtc.graph import Builder
from ndtc.machine.core import load_core
from ndtc.passes import fold
from ndtc.quantize import quantize

GCC = "arm-none-eabi-gcc"
pytestmark = pytest.mark.skipif(not shutil.which(GCC), reason=f"needs {GCC}")
MEMORIES = [Region(0x0800_0000, 1 << 20, writable=False), Region(0x2000_0000, 1 << 16)]
ROUTINES = ["fadd", "fmul", "fdiv", "i2f", "f2iz", "dmul", "ddiv", "idivmod", "uidiv", "uldivmod"]


def link(folder, flags, *inputs):
    layout = "-Wl,-e0,-Ttext=0x08000000,-Tdata=0x20000000"
    subprocess.run([GCC, "-mthumb", *flags, "-nostartfiles", layout, *inputs], cwd=folder, check=True)
    return read_elf(folder / "a.out")


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_the_routines_of_libgcc_are_bounded(tmp_path, core):
    program = link(tmp_path, [f"-mcpu={core}"], *(f"-u__aeabi_{name}" for name in ROUTINES))
    random = np.random.default_rng(0)
    # Words of every length: subnormal floats and long quotients take longest.
    words = random.integers(0, 1 << 32, (5000, 4)) >> random.integers(0, 32, (5000, 4))
    words[::2] ^= random.integers(0, 2, (2500, 4)) << 31
    for regions in (MEMORIES, retimed(MEMORIES, random)):
        machine = Machine(program, core, regions)
        for name in ROUTINES:
            longest = machine.call_each(f"__aeabi_{name}", words).max()
            assert longest <= worst_case(program, f"__aeabi_{name}", core, regions)


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_a_copy_by_libc_is_bounded_at_every_alignment(tmp_path, core):
    source = "#include <string.h>\nvoid copy(char *to, char *from) { memcpy(to, from, 132); }"
    (tmp_path / "a.c").write_text(source)
    program = link(tmp_path, [f"-mcpu={core}", "-O2", "-fno-builtin"], "a.c")
    machine = Machine(program, core)
    pointers = machine.allocate(1024) + np.array([[to, 512 + at] for to in range(4) for at in range(4)])
    longest = machine.call_each("copy", pointers).max()
    assert longest <= worst_case(program, "copy", core) <= 1.5 * longest


@pytest.fixture(scope="module")
def decoder():
    """Events, a state, and the float operations that a core with no FPU needs routines for."""
    random, b = np.random.default_rng(0), Builder("hidden")
    x, level = b.input(24), b.state(np.zeros(6))
    hidden = b.add(b.mul(level, 0.5), b.linear(x, random.normal(0, 0.3, (6, 24)), np.zeros(6)))
    b.update(level, hidden)
    scaled = b.apply("div", hidden, b.apply("sqrt", b.add(b.mul(hidden, hidden), 1)))
    graph = b.graph(x, b.linear(scaled, random.normal(0, 1, (2, 6)), np.zeros(2)))
    return quantize(
        graph, fold(graph, 0.2), random.poisson(0.2, (400, 24)).astype(np.uint8), 0.99, compact=False
    ).graph


@pytest.mark.parametrize(
    ("name", "compiler", "level"),
    [
        *[("cortex-m0", "gcc", level) for level in ("-O2", "-Os", "-O3")],
        *[("cortex-m0", "clang", "-Os"), ("cortex-m4", "gcc", "-Os"), ("cortex-m4", "clang", "-O3")],
        *[("cortex-m33", "gcc", "-O3"), ("cortex-m33", "clang", "-O2")],
    ],
)
def test_a_build_with_ordinary_flags_is_bounded(tmp_path, decoder, name, compiler, level):
    core = load_core(name)
    files = generate(decoder, core).files
    lay_out(tmp_path, files)
    clang = [
        zig(),
        "clang",
        f"--target={core.compiler.clang_target}",
        "-isystem",
        zig().parent / "lib/include",
    ]
    command = [*([GCC] if compiler == "gcc" else clang), "-mthumb", *core.compiler.flags, level, "-c"]
    subprocess.run([*command, *(file for file in files if file.endswith(".c"))], cwd=tmp_path, check=True)
    program = link(tmp_path, core.compiler.flags, *tmp_path.glob("*.o"))
    machine = Machine(program, core, MEMORIES)
    state, inputs, outputs = (machine.allocate(4096) for _ in range(3))
    machine.write(inputs, np.random.default_rng(0).integers(1, 256, 4096, np.uint8).tobytes())
    machine.call("decoder_reset", state)
    longest = machine.call_each(
        "decoder_step", np.array([[state, inputs + 24 * n, outputs] for n in range(99)])
    )
    assert longest.max() <= worst_case(program, "decoder_step", core, MEMORIES) <= 2.5 * longest.max()
