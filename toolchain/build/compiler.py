"""Running the C compiler."""

import importlib.util
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ndtc.support.errors import NdtcError

WARNINGS = ("-Wall", "-Wextra", "-Werror")


def zig() -> Path:
    """The program of the `ziglang` package, which holds clang and lld."""
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise NdtcError("the ziglang package, which holds the C compiler, is missing; reinstall ndtc")
    return Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")


def lay_out(folder: Path, sources: Mapping[str, str]) -> None:
    for name, text in sources.items():
        (folder / name).write_text(text, encoding="utf-8")


def run_tool(command: Sequence[str | Path], folder: Path, env: Mapping[str, str] | None = None) -> str:
    """Run a compiler or linker in `folder`, and return what it printed."""
    try:
        result = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise NdtcError(f"the compiler {command[0]} was not found") from None
    if result.returncode:
        lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise NdtcError(f"the C build failed: {cause}")
    return result.stdout
