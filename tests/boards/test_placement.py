"""Where a step's code and weights go, in ndtc's image and under a user's own link script."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from board_decoders import case, same_bits
from msgspec.structs import replace
from profiled_decoders import compiled

from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.emulator import Machine, read_elf, worst_case
from ndtc.graph import Builder
from ndtc.machine.board import load_board

ROOT = Path(__file__).parents[2]
# The manual's lines, in a script like those that chip makers supply
SCRIPT = """
MEMORY {{
    FLASH : ORIGIN = {board.flash.origin}, LENGTH = 1M
    RAM : ORIGIN = {board.ram.origin}, LENGTH = 128K
    FAST : ORIGIN = {fast}, LENGTH = 64K
}}
SECTIONS {{
    .padding : {{ LONG(0) }} > FLASH
    {placing}
    .text : {{ *(.text .text.* .rodata .rodata.*) }} > FLASH
    .data : {{ *(.data .data.* .RamFunc*) }} > RAM AT> FLASH
    .bss : {{ *(.bss .bss.*) }} > RAM
}}
"""
MAIN = """
#include "decoder_selftest.h"
static decoder_state state;
volatile float own = 3;
int main(void) { own = own * own + 1; return decoder_selftest(&state); }
"""


def manual_lines():
    return re.search(r"```ld\n(.*?)```", (ROOT / "docs" / "c-library.md").read_text(), re.S)[1]


def users_program(folder, board, placing, *arguments, fast=0x1000_0000):
    (folder / "main.c").write_text(MAIN)
    (folder / "own.ld").write_text(SCRIPT.format(board=board, placing=placing, fast=fast))
    command = ["arm-none-eabi-gcc", "-mthumb", *board.core.compiler.flags, "-O2", "-ffreestanding", "-Werror"]
    command += ["-nostdlib", "-Wl,--gc-sections,--fatal-warnings,-emain,--no-warn-rwx-segments"]
    command += ["-Wa,--fatal-warnings", "-Town.ld", "-Ilibrary", "main.c", "library/decoder_selftest.c"]
    subprocess.run([*command, *arguments, "-lgcc", "-o", "own.elf"], cwd=folder, check=True)
    program = read_elf(folder / "own.elf")
    machine = Machine(program, board.core, board.regions)
    machine.call("main")
    assert machine.result == 0
    return program


@pytest.mark.parametrize(
    ("target", "code", "weights"),
    [
        ("stm32f405", "flash", "ram"),
        ("nrf52840", "code_ram", "ram"),
        ("rp2040", "ram", "ram"),
        ("rp2350", "upper_ram", "ram"),
        ("stm32u575", "flash", "ram"),
        ("mps2-an505", "flash", "flash"),
    ],
)
def test_each_chip_gives_the_reference_bits_from_its_quickest_memories(target, code, weights, tmp_path):
    example = case("demo")
    deployed = example.decoder.deploy(tmp_path, target)
    image, runner = deployed.image, EmulatedRunner(example.decoder, target)
    assert {kind: list(sizes) for kind, sizes in image.placed.items()} == {
        "code": [code],
        "weights": [weights],
    }
    assert f"{image.placed['weights'][weights]:,} bytes in {weights}" in str(deployed)
    in_ram = sum(len(data) for address, data in runner.program.segments if address >= 0x2000_0000)
    assert image.ram - image.variables == in_ram + image.placed["code"].get("code_ram", 0)
    assert (tmp_path / "firmware.bin").exists() == (runner.board.qemu is not None)
    trace = runner.run(example.inputs[:200])
    assert same_bits(trace.outputs, example.expected[:200]) and trace.cycles.max() <= deployed.worst_case


def test_what_is_read_most_takes_the_room_and_a_further_ram_takes_the_rest(tmp_path):
    rng, b = np.random.default_rng(0), Builder("sparse")
    counts = rng.poisson(0.02, (300, 96)).astype(np.uint8)
    x = b.input(96)
    hidden = b.apply("tanh", b.linear(x, rng.normal(size=(48, 96)), rng.normal(size=48)))
    b.layer = "busy"
    decoder = compiled(b.graph(x, b.linear(hidden, rng.normal(size=(100, 48)))), counts)
    board = load_board("stm32f405")
    roomy = EmulatedRunner(decoder, board)

    def homes(runner):
        """The top byte of the address of each layer's largest table."""
        text = runner.library.files["decoder_weights.h"]
        tables = sorted(re.findall(r" (\w+)\[(\d+)\] =", text), key=lambda table: int(table[1]))
        symbols = runner.program.symbols
        found = {name.split("_")[0]: symbols[name] >> 24 for name, _ in tables if name in symbols}
        return {layer: found[layer] for layer in ("busy", "sparse")}

    size = roomy.image.variables + roomy.image.copied("weights") - 64
    tight = EmulatedRunner(decoder, replace(board, ram=replace(board.ram, size=size)))
    assert homes(tight) == {"busy": 0x20, "sparse": 0x08} and tight.image.ram <= size

    (tmp_path / "ccm.toml").write_text(f'base = "stm32f405"\nram.size = {size}\nmemories.ccm.spare = false')
    spilled = EmulatedRunner(decoder, tmp_path / "ccm.toml")
    assert homes(spilled) == {"busy": 0x20, "sparse": 0x10}
    traces = [runner.run(counts) for runner in (roomy, tight, spilled)]
    assert all(same_bits(trace.outputs, decoder.run(counts, "reference")) for trace in traces)
    assert traces[2].cycles.sum() < traces[1].cycles.sum()


@pytest.mark.parametrize("how", ["script", "macros"])
def test_a_users_own_build_places_the_sources(how, tmp_path):
    case("demo").decoder.deploy(tmp_path, "cortex-m4")
    board, sources = load_board("nrf52840"), ["library/decoder.c", ROOT / "firmware" / "mcu" / "memory.c"]
    sources.append("-fno-tree-loop-distribute-patterns")
    if how == "script":
        program, code = users_program(tmp_path, board, manual_lines(), *sources, fast=0x80_0000), 0x80_0000
    else:
        macros = ["-DNDTC_WEIGHTS_IN_RAM", '-DNDTC_CODE_SECTION=".RamFunc"']
        program, code = users_program(tmp_path, board, "", *sources, *macros), board.ram.origin
    declared = re.findall(r'NDTC_WEIGHTS "\.(\w+)', (tmp_path / "library" / "decoder_weights.h").read_text())
    tables = [at for name, at in program.labels if name in declared]
    assert tables and all(board.ram.origin <= at < board.ram.end for at in tables)
    kernels = re.findall(r"NDTC_ASSEMBLY\((\w+)", (tmp_path / "library" / "decoder_kernels.h").read_text())
    assert all(program.address(name) >> 16 == code >> 16 for name in ["decoder_step", *kernels])


@pytest.mark.parametrize(
    ("target", "flags"), [("stm32f405", ["-mfloat-abi=softfp"]), ("nrf52840", []), ("rp2040", [])]
)
def test_the_object_keeps_its_bound_beside_gccs_own_routines(target, flags, tmp_path):
    deployed, board = case("floats").decoder.deploy(tmp_path, target), load_board(target)
    (memory,) = deployed.image.placed["code"]
    placing = manual_lines().replace("> FAST", {"flash": "> FLASH", "ram": "> RAM"}.get(memory, "> FAST"))
    placing = placing.replace("> FLASH AT> FLASH", "> FLASH")
    program = users_program(tmp_path, board, placing, "prebuilt/decoder.o", *flags, fast=0x80_0000)
    assert worst_case(program, "decoder_step", board.core, board.regions) == deployed.worst_case
    listing = ["arm-none-eabi-nm", "--extern-only", "--format=just-symbols", tmp_path / "prebuilt/decoder.o"]
    entries = ["floats_exact", "reset", "restore_state", "save_state", "step", "weights_intact"]
    names = [f"decoder_{entry}" for entry in entries]
    assert subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split() == names
