"""Builds a deployed library as products do, on each core, compiler and flag, and runs it on QEMU.

python tests/product_builds.py [WORD ...]    every build whose description has all the words
"""

import itertools
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from board_decoders import case, extreme_inputs

from ndtc.build.compiler import zig

HERE = Path(__file__).with_name("boards")
MEMORY_ROUTINES = Path(__file__).parents[1] / "firmware" / "mcu" / "memory.c"
SOFT_FLOAT = [MEMORY_ROUTINES.with_name(name) for name in ("soft_float.c", "soft_float_fast.S")]
KINDS = ("demo", "sscdl", "floats", "odd sizes", "maps", "voltage")
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")


@dataclass(frozen=True)
class Core:
    flags: str
    machine: str = ""  # of qemu-system-arm
    code: int = 0
    ram: int = 0x2000_0000
    ram_bytes: int = 0x4_0000


CORES = {
    "m0plus": Core("-mcpu=cortex-m0plus -mfloat-abi=soft", "microbit", ram_bytes=0x4000),
    "m3": Core("-mcpu=cortex-m3 -mfloat-abi=soft", "mps2-an385"),
    "m4": Core("-mcpu=cortex-m4 -mfloat-abi=hard", "mps2-an386"),
    "m7": Core("-mcpu=cortex-m7 -mfloat-abi=hard", "mps2-an500"),
    "m33": Core("-mcpu=cortex-m33 -mfloat-abi=hard", "mps2-an505", code=0x1000_0000, ram=0x3800_0000),
    "m55": Core("-mcpu=cortex-m55 -mfloat-abi=hard", "mps3-an547"),
    "rv32": Core("-march=rv32imafc -mabi=ilp32f -mno-relax", code=0x1_0000),
}
ARM, DSP = tuple(CORES)[:-1], ("m4", "m7", "m33", "m55")


@dataclass(frozen=True)
class Option:
    """It gives the reference's bits, unless it is `inexact`, or `refused` by an error with that word."""

    flags: str
    compilers: tuple[str, ...] = ("gcc", "clang")
    cores: tuple[str, ...] = tuple(CORES)
    platform: str = ""  # flags for bare_metal.c
    refused: str = ""
    inexact: bool = False  # the self-test may fail, and must if any bit differs
    untuned: bool = False  # where there are tuned kernels, a message says that they are off


GCC, CLANG = ("gcc",), ("clang",)
OPTIONS = [
    *map(Option, ("-O0", "-Og", "-O1", "-O2", "-O3", "-Os", "-Oz", "-O3 -funroll-loops -ftree-vectorize")),
    *map(Option, ("-fstack-protector-all", "-O0 -fstack-protector-all", "-Os -fstack-protector-strong")),
    *map(
        Option,
        ("-finstrument-functions", "-O0 -finstrument-functions", "-pg", "-fsanitize-coverage=trace-pc"),
    ),
    Option("--coverage", GCC),
    Option("-fprofile-instr-generate", CLANG),
    Option("-fsanitize=undefined -fsanitize-undefined-trap-on-error"),
    Option("-fpatchable-function-entry=2", CLANG, ("rv32",)),
    *map(Option, ("-flto", "-Os -flto -fstack-protector-all", "-fPIC", "-g3 -funwind-tables")),
    Option("-flto -flto-partition=max", GCC),
    Option("-flto=thin", CLANG),
    *map(
        Option, ("-fno-omit-frame-pointer", "-fno-inline -fno-builtin", "-ffunction-sections -fdata-sections")
    ),
    *map(Option, ("-fshort-enums -fsigned-char", "-fwrapv -fno-strict-aliasing", "-ftrapv", "-fpack-struct")),
    *map(
        Option,
        ("-std=gnu17", "-std=c2x", "-xc++ -std=c++11 -fno-exceptions", "-ftrivial-auto-var-init=pattern"),
    ),
    Option("-fzero-call-used-regs=all -fsingle-precision-constant -fno-toplevel-reorder", GCC, ARM[1:]),
    Option("-mlong-calls", cores=ARM),
    Option("-mpure-code", cores=ARM[1:]),
    Option("-mcmse", cores=("m33", "m55")),
    Option("-mbranch-protection=standard", CLANG, ("m55",)),
    *(
        Option(f"{level} -ffixed-r9", cores=ARM, platform="-DRESERVED=r9")
        for level in ("-O0", "-O2", "-Os -flto", "-fstack-protector-all -fno-omit-frame-pointer")
    ),
    *(Option(f"-ffixed-{name}", GCC, ("m0plus", *DSP), f"-DRESERVED={name}") for name in ("r8", "r10")),
    Option("-ffixed-r9 -ffixed-r10", GCC, DSP, refused="NDTC_PLAIN_C"),
    *(
        Option(f"{level} -mno-unaligned-access", cores=ARM[1:], platform="-DTRAP_UNALIGNED")
        for level in ("-O0", "-O2", "-Os -ffixed-r9")
    ),
    Option("-mfloat-abi=softfp", cores=DSP, platform="-mfloat-abi=softfp"),
    Option("-mfloat-abi=soft", cores=DSP, platform="-mfloat-abi=soft", untuned=True),
    Option("-DNDTC_PLAIN_C", cores=("m0plus", *DSP), untuned=True),
    Option("-O3 -DNDTC_PLAIN_C", cores=("m55",), untuned=True),
    Option("-march=rv32imac -mabi=ilp32", cores=("rv32",), platform="-march=rv32imac -mabi=ilp32"),
    *map(Option, ("-ffp-contract=off", "-ffp-contract=on", "-fno-trapping-math -fno-math-errno")),
    Option("-ffp-contract=fast", GCC),
    Option("-ffp-contract=fast", CLANG, inexact=True),
    Option("-fno-signed-zeros", CLANG, inexact=True),
    Option("-fno-signed-zeros", GCC, refused="-fno-signed-zeros"),
    *(
        Option(flags, refused=flags.split()[0])
        for flags in ("-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations", "-freciprocal-math")
    ),
    Option("-fassociative-math -fno-signed-zeros -fno-trapping-math", refused="-fassociative-math"),
    *(Option(flag, CLANG, refused=flag) for flag in ("-fno-honor-nans", "-fno-honor-infinities")),
]


@dataclass(frozen=True)
class Build:
    kind: str
    core: str
    compiler: str
    option: Option
    target: str = "cortex-m4"  # what the library was deployed for

    def __str__(self):
        tuning = "" if self.target == "cortex-m4" else f" for {self.target}"
        return f"{self.kind}{tuning} {self.core} {self.compiler} {self.option.flags}"


def all_builds():
    return [
        Build(kind, core, compiler, option, target)
        for option in OPTIONS
        for core, compiler, kind in itertools.product(option.cores, option.compilers, KINDS)
        for target in ("cortex-m4", *["microbit"] * (core in ("m0plus", "m3")))
    ]


def _run(command, folder):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)


def _must(command, folder):
    result = _run(command, folder)
    assert result.returncode == 0, f"{Path(command[0]).name} gave {result.returncode}: {result.stderr[:1500]}"
    return result.stdout.strip()


def _gcc(core, overriding=""):
    program = ["arm-none-eabi-gcc", "-mthumb"] if core.machine else ["riscv64-unknown-elf-gcc"]
    # GCC picks its support library rightly only if each option comes once.
    flags = {flag.partition("=")[0]: flag for flag in f"{core.flags} {overriding}".split()}
    return [*program, *flags.values()]


def compile_product(build, library, folder):
    core = CORES[build.core]
    command = _gcc(core)
    if build.compiler == "clang":
        target = "thumb-none-eabi" if core.machine else "riscv32-none-elf"
        command = [zig(), "clang", f"--target={target}", "-isystem", zig().parent / "lib" / "include"]
        command += core.flags.split()
    flags = ["-ffreestanding", "-O2", *STRICT, *build.option.flags.split()]
    flags += [] if "-std=" in build.option.flags else ["-std=c99"]
    product = HERE / ("voltage_product.c" if build.kind == "voltage" else "product.c")
    return _run([*command, *flags, "-I", library, "-c", *sorted(library.glob("*.c")), product], folder)


def run_product(build, inputs, folder):
    """Link what `compile_product` made. Returns the self-test's result, the outputs' bytes, and the stack."""
    core = CORES[build.core]
    gcc = _gcc(core, build.option.platform)
    reserved = [flag for flag in build.option.flags.split() if flag.startswith(("-ffixed", "-mno-unaligned"))]
    platform = ["-Os", "-ffreestanding", "-fno-tree-loop-distribute-patterns", *reserved]
    # On a Cortex-M0, GCC's own floats use the high registers, whatever the build reserves.
    floats = SOFT_FLOAT if reserved and build.core == "m0plus" else ()
    _must([*gcc, *platform, "-c", HERE / "bare_metal.c", MEMORY_ROUTINES, *floats], folder)
    places = {"code_origin": core.code, "ram_origin": core.ram, "ram_bytes": core.ram_bytes}
    linking = ["--gc-sections", *(f"--defsym={name}={value}" for name, value in places.items())]
    objects = ["-T", HERE / "bare_metal.ld", *sorted(folder.glob("*.o")), "-o", "a.elf"]
    if build.compiler == "clang":
        _must([zig(), "ld.lld", *linking, *objects, _must([*gcc, "-print-libgcc-file-name"], folder)], folder)
    else:
        lto = [flag for flag in build.option.flags.split() if flag.startswith("-flto")]
        _must([*gcc, *lto, *reserved, "-nostdlib", f"-Wl,{','.join(linking)}", *objects, "-lgcc"], folder)
    (folder / "inputs").write_bytes(inputs.tobytes())
    qemu = ["qemu-riscv32"]
    if core.machine:
        qemu = [
            "qemu-system-arm",
            "-M",
            core.machine,
            "-display",
            "none",
            "-monitor",
            "none",
            "-serial",
            "none",
        ]
        # With the clock tied to instructions, interrupts land inside kernels however fast this machine is.
        qemu += ["-nic", "none", "-semihosting", "-icount", "shift=5,sleep=off", "-kernel"]
    _must([*qemu, "a.elf"], folder)
    written = (folder / "outputs").read_bytes()
    return (
        int.from_bytes(written[:4], "little", signed=True),
        written[4:-8],
        np.frombuffer(written[-8:], "<u4"),
    )


@cache
def vectors(kind):
    inputs = extreme_inputs(case(kind), 20)
    return inputs, case(kind).decoder.run(inputs, target="reference").tobytes()


def check(build, library, folder):
    """Returns what happened, in words."""
    option, compiled = build.option, compile_product(build, library, folder)
    if option.refused:
        assert compiled.returncode != 0 and option.refused in compiled.stderr, compiled.stderr[:1500]
        return "refused"
    assert compiled.returncode == 0, compiled.stderr[:1500]
    # Of these decoders, only one has kernels that need an FPU.
    untuned = option.untuned and (build.kind == "floats" or "float-abi" not in option.flags)
    untuned |= build.core in ARM and build.core not in DSP and build.target == "cortex-m4"
    assert ("tuned kernels" in compiled.stderr) == untuned, compiled.stderr[:1500]
    inputs, expected = vectors(build.kind)
    verdict, outputs, (used, promised) = run_product(build, inputs, folder)
    if option.inexact and verdict != 0:
        return "caught by the self-test"
    assert verdict == 0, f"the self-test gave {verdict}"
    assert outputs == expected, "the outputs differ"
    assert 0 < used <= promised, f"it took {used} bytes of stack, and promised {promised}"
    return f"exact, stack {used} of {promised}"


def sweep(builds):
    failures = 0
    with tempfile.TemporaryDirectory() as deployed:
        for kind, target in {(build.kind, build.target) for build in builds}:
            case(kind).decoder.deploy(Path(deployed, target, kind), target, allow_late=True)
        for build in builds:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    outcome = check(build, Path(deployed, build.target, build.kind, "library"), Path(folder))
                except (AssertionError, subprocess.TimeoutExpired) as error:
                    failures, outcome = failures + 1, f"FAILED: {error}"
            print(f"{build}: {outcome}", flush=True)
    print(f"{failures} of {len(builds)} builds failed")
    return failures


if __name__ == "__main__":
    sys.exit(bool(sweep([build for build in all_builds() if set(sys.argv[1:]) <= set(str(build).split())])))
