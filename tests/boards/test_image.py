import numpy as np
import pytest
from msgspec.structs import replace
from toy_library import toy_counts, toy_library, toy_outputs

from ndtc.backends.mcu import emulated
from ndtc.build.cross import link_program
from ndtc.build.image import build_image
from ndtc.emulator import Machine, read_elf
from ndtc.machine.board import load_board
from ndtc.machine.memory import Memory
from ndtc.support.errors import NdtcError

COMPILERS = [None, "arm-none-eabi-gcc"]
NESTED = """
#define APART __attribute__((noinline))
APART static int leaf(int i) { volatile int pad[300]; while (i--) pad[i] = i; return pad[0]; }
APART int middle(int i) { volatile int pad[50]; pad[i] = leaf(i); return pad[i] / (i + 3); }
int root(int i) { return middle(i) + leaf(i); }
"""


@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize("board", ["cortex-m4", "microbit"])
def test_the_image_computes_and_keeps_its_state_between_runs(board, cc, monkeypatch):
    monkeypatch.setattr(emulated, "BLOCK_BYTES", 500)
    counts = toy_counts(100, inputs=13)
    runner = emulated.FirmwareRunner(toy_library(13), load_board(board), cc=cc)
    first, rest = runner.run(counts[:70]), runner.run(counts[70:])
    assert np.array_equal(np.vstack([first.outputs, rest.outputs]), toy_outputs(counts))
    assert 0 < first.stage_cycles["weigh"] < first.cycles.sum()

    runner.reset()
    for row, output, cycles in zip(counts[:70], first.outputs, first.cycles, strict=True):
        assert np.array_equal(runner.step(row), output)
        assert runner.last_cycles == cycles


@pytest.mark.parametrize(("memory", "word"), [("flash", "flash"), ("ram", "RAM")])
def test_a_decoder_one_byte_over_is_refused_with_the_numbers(memory, word):
    board = load_board("cortex-m4")
    needed = getattr(build_image(toy_library(), board), memory)
    origin = getattr(board, memory).origin
    build_image(toy_library(), replace(board, **{memory: Memory(origin, needed)}))
    with pytest.raises(NdtcError, match=rf"{needed:,} bytes of {word}.*1 more than its {needed - 1:,}"):
        build_image(toy_library(), replace(board, **{memory: Memory(origin, needed - 1)}))


def test_the_state_counts_as_ram_even_without_a_uart():
    board = replace(load_board("microbit"), uart=None)
    with pytest.raises(NdtcError, match=r"20,\d\d\d bytes of RAM"):
        build_image(toy_library(ballast=20_000), board)


@pytest.mark.parametrize("cc", COMPILERS)
@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m0"])
def test_the_stack_figure_is_a_tight_bound(core, cc):
    program = read_elf(link_program({"nested.c": NESTED}, core, ["root"], cc=cc))
    machine = Machine(program, core)
    machine.call("root", 1)
    reserved = program.address("ndtc_stack_top") - 0x2000_0000
    assert 1400 < machine.stack_used <= reserved <= machine.stack_used + 16


@pytest.mark.parametrize("cc", COMPILERS)
def test_the_stack_figure_counts_what_assembly_pushes(cc):
    lines = ["push {r4-r11, lr}", "vpush {d8-d9}", "str r0, [sp, #-4]!", "sub sp, #1024"]
    lines += ["add sp, #1028", "vpop {d8-d9}", "pop {r4-r11, pc}"]
    source = f'__attribute__((naked)) void root(void) {{ __asm__("{"; ".join(lines)}"); }}'
    program = read_elf(link_program({"naked.c": source}, "cortex-m4", ["root"], cc=cc))
    assert program.address("ndtc_stack_top") - 0x2000_0000 == 36 + 16 + 4 + 1024


def test_recursion_is_refused():
    source = "int f(int i) { volatile int kept = i; return i ? f(i - 1) * f(i - 2) + kept : 0; }"
    with pytest.raises(NdtcError, match="recursive"):
        link_program({"f.c": source}, "cortex-m4", ["f"])


@pytest.mark.parametrize("cc", COMPILERS)
def test_the_same_inputs_give_the_same_bytes_wherever_they_are_built(cc, tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    built = []
    for folder in ("one", "link/a longer name"):
        monkeypatch.setenv("NDTC_CACHE", str(tmp_path / folder))
        built.append(build_image(toy_library(), load_board("stm32f405"), cc=cc).elf.read_bytes())
    assert built[0] == built[1]
    assert b"ziglang" not in built[0]


@pytest.mark.parametrize(("cc", "message"), [("no-such-cc", "was not found"), ("gcc", "not compile for")])
def test_a_wrong_compiler_is_named(cc, message):
    with pytest.raises(NdtcError, match=message):
        build_image(toy_library(), load_board("cortex-m4"), cc=cc)
