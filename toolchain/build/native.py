"""Freestanding C as a shared library for this machine."""

import ctypes
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from ndtc.build.compiler import WARNINGS, lay_out, run_tool, zig
from ndtc.support.cache import cache_folder, cached

SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")


def private_copy(library: ctypes.CDLL) -> ctypes.CDLL:
    """The same code, with variables of its own."""
    with tempfile.TemporaryDirectory(dir=cache_folder(), ignore_cleanup_errors=True) as folder:
        return ctypes.CDLL(shutil.copy(library._name, folder))


def load_native(sources: Mapping[str, str], flags: Sequence[str] = ()) -> ctypes.CDLL:
    """Compile the `.c` files among `sources` (name to text), and load the result."""
    options = ["-std=c99", "-O2", "-shared", "-fPIC", "-g0", "-fno-stack-protector", *WARNINGS, *flags]
    if sys.platform == "linux":
        options.append("-nostdlib")
    if __cpu_features__.get("AVX2"):
        options.append("-mcpu=x86_64_v3")
    else:
        options.append("-mcpu=baseline")

    def build(folder: Path) -> Path:
        lay_out(folder, sources)
        units = [name for name in sources if name.endswith(".c")]
        caches = {
            "ZIG_GLOBAL_CACHE_DIR": str(cache_folder() / "zig"),
            "ZIG_LOCAL_CACHE_DIR": str(folder / "zig"),
        }
        run_tool([zig(), "cc", *options, *units, "-o", "library" + SUFFIX], folder, os.environ | caches)
        return folder / ("library" + SUFFIX)

    key = [metadata.version("ziglang"), platform.machine(), *options, *sources, *sources.values()]
    return ctypes.CDLL(str(cached(key, SUFFIX, build)))
