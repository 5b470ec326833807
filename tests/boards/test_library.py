"""A deployed `library/` in other people's builds."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from board_decoders import case, extreme_inputs, same_bits
from numpy._core._multiarray_umath import __cpu_features__

from ndtc.build.compiler import zig
from ndtc.build.cross import link_program
from ndtc.emulator import Machine, read_elf

DRIVER = Path(__file__).with_name("driver.c")
ROOT = Path(__file__).parents[2]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
# Where the machine can fuse a multiply and an add, compilers do so by default, which changes the bits.
FUSING = ["-mfma"] if __cpu_features__.get("FMA3") else []
CLANG = [zig(), "clang", "-ffreestanding", "-isystem", zig().parent / "lib" / "include"]
KINDS = ["demo", "sscdl", "features"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, timeout=300, **options)
    assert result.returncode == 0, (result.stdout[-2000:], result.stderr.decode()[-2000:])
    return result.stdout


def units(folder):
    return sorted(folder.glob("*.c"))


def check_program(example, folder):
    inputs = extreme_inputs(example)
    (folder / "inputs").write_bytes(inputs.tobytes())
    with (folder / "inputs").open() as stdin:
        outputs = np.frombuffer(run(folder / "program", stdin=stdin), np.float32)
    assert np.isfinite(outputs).all()
    assert same_bits(outputs, example.decoder.run(inputs, target="reference").ravel())


@pytest.mark.parametrize("target", ["cortex-m4", "microbit", "host"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_strict_c99_and_clean_under_sanitizers(kind, target, library, tmp_path):
    folder = library(kind, target)
    sanitizers = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    run("gcc", *STRICT, *sanitizers, "-I", folder, *units(folder), DRIVER, "-o", tmp_path / "program")
    check_program(case(kind), tmp_path)


@pytest.mark.parametrize("compiler", [["gcc"], CLANG], ids=["gcc", "clang"])
@pytest.mark.parametrize("kind", KINDS)
def test_default_flags_give_the_same_bits(kind, compiler, library, tmp_path):
    folder = library(kind)
    run(*compiler, *FUSING, "-O2", "-fPIC", "-c", *units(folder), cwd=tmp_path)
    run("gcc", "-I", folder, DRIVER, *tmp_path.glob("*.o"), "-o", tmp_path / "program")
    check_program(case(kind), tmp_path)


def test_the_self_test_notices_other_arithmetic(library, tmp_path):
    folder = library("demo")
    (tmp_path / "rounding.c").write_text(
        "#include <fenv.h>\n__attribute__((constructor)) static void up(void) { fesetround(FE_UPWARD); }"
    )
    run("gcc", "-I", folder, *units(folder), DRIVER, "rounding.c", "-lm", "-o", "program", cwd=tmp_path)
    assert subprocess.run(tmp_path / "program", input=b"").returncode == 3


def test_a_step_from_events_says_how_many_it_left_out(library, tmp_path):
    (tmp_path / "main.c").write_text("""#include <string.h>
    #include "decoder.h"
    int main(void) {
        static decoder_state a, b;
        uint16_t channels[300] = {DECODER_INPUTS, 65535, 7};
        const uint8_t counts[DECODER_INPUTS] = {[0] = 255, [7] = 1};
        float from_events[DECODER_OUTPUTS], from_counts[DECODER_OUTPUTS];
        decoder_reset(&a), decoder_reset(&b);
        const int left_out = decoder_step_events(&a, channels, 300, from_events);
        decoder_step(&b, counts, from_counts);
        return memcmp(from_events, from_counts, sizeof from_events) ? 0 : left_out;
    }""")
    run("gcc", "-I", library("demo"), library("demo") / "decoder.c", "main.c", cwd=tmp_path)
    assert subprocess.run(tmp_path / "a.out").returncode == 2 + 297 - 255


def test_a_core_with_a_narrow_int_is_refused(library):
    command = [*CLANG, "--target=msp430", "-fsyntax-only", library("demo") / "decoder.c"]
    assert "an int of 32 bits" in subprocess.run(command, capture_output=True, text=True).stderr


def test_two_decoders_link_into_one_cxx_program_through_cmake(library, tmp_path):
    (tmp_path / "main.cpp").write_text(
        '#include "hand_selftest.h"\n#include "arm_selftest.h"\nstatic hand_state h; static arm_state a;\n'
        "int main() { return hand_selftest(&h) || arm_selftest(&a) || HAND_INPUTS == ARM_INPUTS; }\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.13)
        project(both CXX)
        add_subdirectory("{library("demo", name="hand")}" hand)
        # As in a Zephyr application, whose flags must reach the library.
        add_library(zephyr_interface INTERFACE)
        target_compile_definitions(zephyr_interface INTERFACE FROM_ZEPHYR)
        add_subdirectory("{library("features", name="arm")}" arm)
        add_executable(both main.cpp)
        target_compile_options(both PRIVATE -Wall -Wextra -pedantic -Werror)
        target_link_libraries(both hand arm)
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build")
    commands = run("cmake", "--build", tmp_path / "build", "--verbose").decode().splitlines()
    assert any("-O2" in line and "hand.c" in line for line in commands)
    assert any("-DFROM_ZEPHYR" in line and "arm.c" in line for line in commands)
    run(tmp_path / "build" / "both")


def test_two_decoders_link_into_one_cortex_m4_program(library):
    folders = {"hand": library("demo", name="hand"), "decoder": library("sscdl")}
    files = [(name, path) for name, folder in folders.items() for path in folder.glob("*.[ch]")]
    sources = {f"{name}/{path.name}": path.read_text() for name, path in files}
    machine = Machine(read_elf(link_program(sources, "cortex-m4", [f"{name}_selftest" for name in folders])))
    for name in folders:
        machine.call(f"{name}_selftest", machine.allocate(1 << 16))
        assert machine.result == 0


@pytest.mark.parametrize(
    "flags",
    [
        "-mcpu=cortex-m0plus -Os",
        "-mcpu=cortex-m3 -Os",
        "-mcpu=cortex-m4 -O0",
        "-mcpu=cortex-m4 -Os -mfloat-abi=softfp",
        "-mcpu=cortex-m4 -Og -mfloat-abi=hard -fno-omit-frame-pointer",
    ],
)
def test_it_passes_its_self_test_under_the_flags_of_arduino_cores_and_debug_builds(flags, library, tmp_path):
    folder = library("sscdl")
    link = ["-nostdlib", "-Wl,--entry=decoder_selftest", "-lgcc", "-o", tmp_path / "a.elf"]
    memory = ROOT / "firmware" / "mcu" / "memory.c"
    run("arm-none-eabi-gcc", "-mthumb", "-ffreestanding", *flags.split(), *units(folder), memory, *link)
    machine = Machine(read_elf(tmp_path / "a.elf"))
    machine.call("decoder_selftest", machine.allocate(1 << 16))
    assert machine.result == 0
