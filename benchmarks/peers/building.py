"""Builds a peer's C with newlib, by each compiler setting that has been seen to win."""

import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ndtc.build.compiler import lay_out, run_tool, zig
from ndtc.machine.core import Core
from ndtc.support.cache import cached
from ndtc.support.errors import NdtcError

GCC = "arm-none-eabi-gcc"
# A fused multiply-add takes three cycles, and a multiplication and an addition kept apart take two.
SETTINGS = (
    ("clang", "-O3 -ffast-math"),
    ("clang", "-O3"),
    ("gcc", "-Ofast -ffp-contract=off -funroll-loops"),
)


def settings(core: Core) -> Sequence[tuple[str, str]]:
    """Without an FPU, nearly all the time goes to the same library's routines, whatever calls them."""
    return SETTINGS if core.has("fpu") else SETTINGS[:1]


@cache
def _newlib_headers() -> str:
    if not shutil.which(GCC) or "/" not in run_tool([GCC, "-print-file-name=libm.a"], Path.cwd()):
        raise NdtcError(
            "the peers need GCC and newlib: apt install gcc-arm-none-eabi libnewlib-arm-none-eabi"
        )
    return str(Path(run_tool([GCC, "-print-file-name=libm.a"], Path.cwd()).strip()).parents[1] / "include")


@cache
def _gcc_version() -> str:
    return run_tool([GCC, "--version"], Path.cwd())


def _compiled(text: str, command: Sequence[str]) -> Path:
    def build(folder: Path) -> Path:
        lay_out(folder, {"unit.c": text})
        run_tool([*command, "-c", "unit.c"], folder)
        return folder / "unit.o"

    return cached([_gcc_version(), *command, text], ".o", build)


def link_peer(sources: Sequence[str], core: Core, setting: tuple[str, str], flags: Sequence[str]) -> Path:
    """The ELF file of these C texts, of which one defines `decoder_step`."""
    (compiler, level), target = setting, ("-mthumb", *core.compiler.flags)
    headers = ["-nostdinc", "-isystem", str(zig().parent / "lib" / "include"), "-isystem", _newlib_headers()]
    clang = [str(zig()), "clang", f"--target={core.compiler.clang_target}", "-fno-unwind-tables", *headers]
    command = [*(clang if compiler == "clang" else [GCC]), *target, *level.split(), *flags, "-w"]
    objects = [str(_compiled(text, [*command, "-ffunction-sections", "-fdata-sections"])) for text in sources]

    def build(folder: Path) -> Path:
        linking = [
            "-nostartfiles",
            "--specs=nano.specs",
            "-Wl,--gc-sections,-edecoder_step,-Tdata=0x20000000",
        ]
        run_tool([GCC, *target, *linking, *objects, "-lm", "-o", "peer.elf"], folder)
        return folder / "peer.elf"

    return cached(objects, ".elf", build)
