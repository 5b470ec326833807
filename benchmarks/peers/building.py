"""Builds a peer's C with newlib, by each compiler setting that has been seen to win."""

import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from ndtc.build.compiler import lay_out, run_tool, zig
from ndtc.machine.core import load_core
from ndtc.support.cache import cached
from ndtc.support.errors import NdtcError

GCC = "arm-none-eabi-gcc"
M4 = load_core("cortex-m4").compiler
CORE = ("-mthumb", *M4.flags)
# A fused multiply-add takes three cycles, and a multiplication and an addition kept apart take two.
SETTINGS = (
    ("clang", "-O3 -ffast-math"),
    ("clang", "-O3"),
    ("gcc", "-Ofast -ffp-contract=off -funroll-loops"),
)


@cache
def _newlib_headers() -> str:
    if not shutil.which(GCC) or "/" not in run_tool([GCC, "-print-file-name=libm.a"], Path.cwd()):
        raise NdtcError(
            "the peers need GCC and newlib: apt install gcc-arm-none-eabi libnewlib-arm-none-eabi"
        )
    return str(Path(run_tool([GCC, "-print-file-name=libm.a"], Path.cwd()).strip()).parents[1] / "include")


def link_peer(sources: Mapping[str, str], setting: tuple[str, str], flags: Sequence[str] = ()) -> Path:
    """The ELF file of `step.c`, which defines `decoder_step`, and the other `.c` files among `sources`."""
    compiler, level = setting
    headers = ["-nostdinc", "-isystem", str(zig().parent / "lib" / "include"), "-isystem", _newlib_headers()]
    clang = [str(zig()), "clang", f"--target={M4.clang_target}", "-fno-unwind-tables", *headers]
    command = [*(clang if compiler == "clang" else [GCC]), *CORE, *level.split(), *flags, "-w", "-c"]
    command += ["-ffunction-sections", "-fdata-sections", *(name for name in sources if name.endswith(".c"))]

    def build(folder: Path) -> Path:
        lay_out(folder, sources)
        run_tool(command, folder)
        linking = [
            "-nostartfiles",
            "--specs=nano.specs",
            "-Wl,--gc-sections,-edecoder_step,-Tdata=0x20000000",
        ]
        run_tool([GCC, *CORE, *linking, *sorted(folder.glob("*.o")), "-lm", "-o", "peer.elf"], folder)
        return folder / "peer.elf"

    return cached([run_tool([GCC, "--version"], Path.cwd()), *command, *sources.values()], ".elf", build)
