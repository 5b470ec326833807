"""A sample of `product_builds.py`, and what the self-test must notice."""

import random
import re

import pytest
from board_decoders import case
from elftools.elf.elffile import ELFFile
from product_builds import CORES, Build, Option, all_builds, check, compile_product, run_product, vectors

from ndtc.build.cross import link_program
from ndtc.build.stack import symbols_of
from ndtc.emulator import Machine, read_elf

WEIGHTS_CHANGED, FLOATS_INEXACT = -1, -2
# With each compiler, beside the sample.
ALWAYS = (
    "sscdl m4 {} -fstack-protector-all",
    "demo m33 {} -O0 -finstrument-functions",
    "odd sizes m7 {} -O2 -ffixed-r9",
    "odd sizes m4 {} -O2 -mno-unaligned-access",
    "odd sizes for microbit m0plus {} -Os -flto -ffixed-r9",
    "maps m33 {} -Os -ffixed-r9 -mno-unaligned-access",
    "voltage m4 {} -O0 -ffixed-r9",
    "floats m55 {} -O2",
    "floats m4 {} -flto",
    "floats m4 {} -ffp-contract=fast",
    "floats m4 {} -funsafe-math-optimizations",
    "floats m4 {} -mfloat-abi=soft",
)


def sample():
    builds, seeded, compilers = (
        {str(build): build for build in all_builds()},
        random.Random(0),
        ("gcc", "clang"),
    )
    chosen = [builds[pattern.format(compiler)] for pattern in ALWAYS for compiler in compilers]
    for place in ((core, compiler) for core in CORES for compiler in compilers):
        there = [b for b in builds.values() if (b.core, b.compiler) == place and not b.option.refused]
        chosen += seeded.sample(there, 2)
    return chosen


@pytest.mark.parametrize("build", sample(), ids=str)
def test_a_products_build_is_exact_or_says_that_it_is_not(build, library, tmp_path):
    check(build, library(build.kind, build.target), tmp_path)


@pytest.mark.parametrize(
    "fpscr", [1 << 24, 1 << 22, 2 << 22, 3 << 22], ids=["flush", "up", "down", "to zero"]
)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_self_test_notices_each_mode_of_the_fpu(compiler, fpscr, library, tmp_path):
    build = Build("floats", "m4", compiler, Option("-O2", platform=f"-DFPSCR={fpscr}"))
    assert compile_product(build, library("floats"), tmp_path).returncode == 0
    inputs, expected = vectors("floats")
    verdict, outputs, _ = run_product(build, inputs, tmp_path)
    assert outputs != expected
    assert verdict == FLOATS_INEXACT


@pytest.mark.parametrize("flags", [[], ["-DNDTC_PLAIN_C"]], ids=["tuned", "plain"])
@pytest.mark.parametrize("kind", ["demo", "floats"])
def test_the_self_test_notices_a_changed_bit_in_any_table(kind, flags, library):
    sources = {path.name: path.read_text() for path in library(kind).glob("*.[ch]")}
    elf = link_program(sources, "cortex-m4", ["decoder_selftest"], flags=flags)
    with elf.open("rb") as file:
        names = set(re.findall(r"(\w+)\[\d+\] = ", sources["decoder_weights.h"]))
        tables = {s["st_value"]: s["st_size"] for s in symbols_of(ELFFile(file)) if s.name in names}
    machine, seeded = Machine(read_elf(elf)), random.Random(0)
    state = machine.allocate(1 << 12)

    def verdict():
        machine.call("decoder_selftest", state)
        return machine.result % 2**32

    assert len(tables) >= 2 and verdict() == 0
    for address, size in tables.items():
        memory = machine.view(address, size)
        for bit in (0, 8 * size - 1, *seeded.sample(range(8 * size), 20)):
            memory[bit // 8] ^= 1 << bit % 8
            assert verdict() == WEIGHTS_CHANGED % 2**32
            memory[bit // 8] ^= 1 << bit % 8


def test_the_header_names_its_decoder(library):
    header = (library("demo") / "decoder.h").read_text()
    assert f'#define DECODER_DIGEST "{case("demo").decoder.digest}"' in header


def test_gcc_says_when_a_step_outgrows_its_stack_bound(library, tmp_path):
    for path in library("sscdl").glob("*.[ch]"):
        (tmp_path / path.name).write_text(re.sub(r"-Wstack-usage=\d+", "-Wstack-usage=999", path.read_text()))
    compiled = compile_product(Build("sscdl", "m4", "gcc", Option("-O2")), tmp_path, tmp_path)
    assert "stack usage is" in compiled.stderr
