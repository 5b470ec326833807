"""Compiling and linking freestanding C for a Cortex-M core."""

import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from ndtc.build.compiler import run_tool, zig
from ndtc.build.stack import deepest_stack
from ndtc.machine.core import Core, load_core
from ndtc.support.cache import cached
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import firmware_sources, render_firmware

FLAGS = (
    *("-mthumb", "-std=c99", "-O2", "-g", "-ffreestanding", "-fomit-frame-pointer"),
    *("-ffunction-sections", "-fdata-sections", "-fstack-usage"),
    "-fno-jump-tables",  # every branch names its target, which the worst-case analysis needs
)
DEFAULT_SYMBOLS = {"ndtc_flash_origin": 0, "ndtc_ram_origin": 0x2000_0000}


class Units:
    """Source files (relative path to text) and the core's runtime, ready to compile."""

    def __init__(
        self, sources: Mapping[str, str], core: Core, cc: str | None = None, flags: Sequence[str] = ()
    ) -> None:
        compiler, identity = _compiler(core, cc)
        self._command = [*map(str, compiler), *core.compiler.flags, *FLAGS, *flags]
        runtime = firmware_sources(*core.compiler.runtime)
        self._files = {**sources, **{f"runtime/{name}": text for name, text in runtime.items()}}
        self.key = [
            metadata.version("ziglang"),
            identity,
            *self._command,
            *self._files,
            *self._files.values(),
        ]

    def compile(self, folder: Path) -> list[Path]:
        """The object files, by their paths from `folder`."""
        for name, text in self._files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())
        # Compilers record their working folder, which they take from PWD where that names it.
        environment = os.environ | {"PWD": str(folder)}

        def compile_unit(unit: str) -> Path:
            result = Path(unit).with_suffix(".o")
            command: list[str | Path] = [*self._command, f"-ffile-prefix-map={folder}=.", "-c", unit]
            run_tool([*command, "-o", result], folder, environment)
            return result

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(compile_unit, [name for name in self._files if name.endswith((".c", ".S"))]))


def link(
    folder: Path, output: str, objects: Sequence[Path], keep: Sequence[str], script: str, *options: str
) -> Path:
    """What the symbols in `keep` do not reach is left out."""
    (folder / "script.ld").write_bytes(script.encode())
    command: list[str | Path] = [
        zig(),
        "ld.lld",
        "--gc-sections",
        *(f"--undefined={name}" for name in keep),
        *options,
    ]
    run_tool([*command, "-T", "script.ld", *objects, "-o", output], folder)
    return folder / output


def executable(entry: str, symbols: Mapping[str, int]) -> list[str]:
    """The options of `link` for a whole program."""
    definitions = (f"--defsym={name}={value}" for name, value in symbols.items())
    return ["--no-check-sections", "--nmagic", f"--entry={entry}", *definitions]


def stack_bytes(folder: Path, objects: Sequence[Path], roots: Sequence[str]) -> int:
    return -(-deepest_stack([folder / name for name in objects], roots) // 8) * 8


def link_program(
    sources: Mapping[str, str],
    core: Core | str,
    keep: Sequence[str],
    *,
    script: str | None = None,
    symbols: Mapping[str, int] = DEFAULT_SYMBOLS,
    cc: str | None = None,
    flags: Sequence[str] = (),
) -> Path:
    """The cached ELF file of `sources` (relative path to text), with no libc.

    What the symbols in `keep` do not reach is left out; the first is the entry point. The link script,
    `firmware/mcu/program.ld.j2` by default, is given `symbols` and `ndtc_stack_bytes`, the most they need.
    """
    units = Units(sources, load_core(core), cc, flags)
    layout = script or render_firmware("mcu/program.ld.j2", blocks=[])

    def build(folder: Path) -> Path:
        objects = units.compile(folder)
        defined = {**symbols, "ndtc_stack_bytes": stack_bytes(folder, objects, keep)}
        return link(folder, "a.elf", objects, keep, layout, *executable(keep[0], defined))

    return cached([*units.key, layout, *keep, *executable(keep[0], symbols)], ".elf", build)


def _compiler(core: Core, cc: str | None) -> tuple[list[str | Path], str]:
    """The command, and text that changes whenever the compiler does."""
    as_clang = [f"--target={core.compiler.clang_target}", "-fno-unwind-tables"]
    if cc is None:
        headers = zig().parent / "lib" / "include"
        own_headers: list[str | Path] = [
            "-nostdinc",
            "-isystem",
            headers,
            f"-ffile-prefix-map={headers}=clang",
        ]
        return [zig(), "clang", *as_clang, *own_headers], ""
    found = shutil.which(cc)
    if found is None:
        raise NdtcError(f"the compiler {cc} was not found; install it, or leave out --cc to use ndtc's own")
    program = Path(found).absolute()
    version = run_tool([program, "--version"], Path.cwd())
    if "clang" in version:
        return [program, *as_clang], version
    if not run_tool([program, "-dumpmachine"], Path.cwd()).startswith("arm"):
        raise NdtcError(f"{cc} does not compile for Arm; give --cc arm-none-eabi-gcc, or leave --cc out")
    # Otherwise GCC turns loops into calls to memset and memcpy, those functions' own included.
    return [program, "-fno-tree-loop-distribute-patterns", *core.compiler.gcc_flags], version
