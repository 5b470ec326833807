"""Small Cortex-M programs for the emulator's tests."""

from ndtc.build.compiler import run_tool, zig
from ndtc.emulator import read_elf
from ndtc.machine.core import load_core
from ndtc.support.cache import cached


def link_functions(bodies, core="cortex-m4", alignment=4):
    """One program with a function for each entry of `bodies`, whose instructions are split by semicolons."""
    lines = [".syntax unified", ".thumb", ".text"]
    for name, body in bodies.items():
        lines += [
            f".balign {alignment}",
            f".global {name}",
            f".type {name}, %function",
            f"{name}:",
            *body.split(";"),
        ]
        lines += [f".size {name}, . - {name}", ".ltorg"]

    def build(folder):
        (folder / "a.s").write_text("\n".join(lines) + "\n")
        compiler = load_core(core).compiler
        run_tool([zig(), "clang", f"--target={compiler.clang_target}", *compiler.flags, "-c", "a.s"], folder)
        run_tool([zig(), "ld.lld", "--nmagic", "--image-base=0", "-Ttext=0", "-e0", "a.o", "-o", "a"], folder)
        return folder / "a"

    return cached([core, *lines], ".elf", build)


def assemble(bodies, core="cortex-m4", alignment=4):
    return read_elf(link_functions(bodies, core, alignment))
