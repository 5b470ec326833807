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
from ndtc.machine.description import hardware_text
from ndtc.support.cache import cached
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import firmware_sources

FLAGS = (
    *("-mthumb", "-std=c99", "-O2", "-g", "-ffreestanding", "-fomit-frame-pointer"),
    *("-ffunction-sections", "-fdata-sections", "-fstack-usage"),
    "-fno-jump-tables",  # every branch names its target, which the worst-case analysis needs
)
DEFAULT_SYMBOLS = {"ndtc_flash_origin": 0, "ndtc_ram_origin": 0x2000_0000}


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
    `hardware/cortex-m.ld` by default, is given `symbols` and `ndtc_stack_bytes`, the most that they need.
    """
    core = load_core(core)
    compiler, identity = _compiler(core, cc)
    options = [*core.compiler.flags, *FLAGS, *flags]
    runtime = {f"runtime/{name}": text for name, text in firmware_sources(*core.compiler.runtime).items()}
    script = script or hardware_text("cortex-m.ld")
    files = {**sources, **runtime, "program.ld": script}
    linking = ["--gc-sections", "--no-check-sections", "--nmagic", f"--entry={keep[0]}"]
    linking += [f"--undefined={name}" for name in keep]
    linking += [f"--defsym={name}={value}" for name, value in symbols.items()]

    def build(folder: Path) -> Path:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())
        # Compilers record their working folder, which they take from PWD where that names it.
        environment = os.environ | {"PWD": str(folder)}

        def compile_unit(unit: str) -> Path:
            result = Path(unit).with_suffix(".o")
            command = [*compiler, *options, f"-ffile-prefix-map={folder}=.", "-c", unit, "-o", result]
            run_tool(command, folder, environment)
            return result

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_unit, [name for name in files if name.endswith((".c", ".S"))]))
        stack = deepest_stack([folder / name for name in objects], keep)
        reserve = f"--defsym=ndtc_stack_bytes={-(-stack // 8) * 8}"
        run_tool([zig(), "ld.lld", *linking, reserve, "-T", "program.ld", *objects, "-o", "a.elf"], folder)
        return folder / "a.elf"

    key = [
        metadata.version("ziglang"),
        identity,
        *map(str, compiler),
        *options,
        *linking,
        *files,
        *files.values(),
    ]
    return cached(key, ".elf", build)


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
