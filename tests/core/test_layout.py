"""The rules of docs/internals.md about what may know of what."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ndtc.machine.core import cores
from ndtc.targets import TARGETS

ROOT = Path(__file__).parents[2]
# Those whose names are no everyday words.
TARGET_NAMES = {*TARGETS} - {"float"}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A copy laid out as the wheel is, since import-linter finds modules by folder."""
    package = tmp_path_factory.mktemp("tree") / "ndtc"
    shutil.copytree(ROOT / "toolchain", package)
    for part in ("models", "firmware", "hardware"):
        shutil.copytree(ROOT / part, package / part)
    return package


def python(package, code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    result = subprocess.run(command, cwd=package.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def nodes(package):
    for path in set(package.rglob("*.py")) - set(package.glob("firmware/**/*.py")):
        name = path.relative_to(package).as_posix()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield name, node


def test_imports_go_one_way(package):
    code = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    assert "3 kept" in python(package, code, "--no-cache", "--config", ROOT / "pyproject.toml")


def test_no_modules_import_each_other(package):
    code = (
        "import grimp; graph = grimp.build_graph('ndtc', cache_dir=None);"
        "print({m: graph.find_modules_directly_imported_by(m) or () for m in graph.modules - {'ndtc'}})"
    )
    # A cycle raises an error that lists it.
    order = list(graphlib.TopologicalSorter(ast.literal_eval(python(package, code))).static_order())
    assert order.index("ndtc.models.egru") < order.index("ndtc.models.training.egru")


def test_few_modules_lie_loose():
    assert len(list((ROOT / "toolchain").glob("*.py"))) <= 5


def test_only_machine_knows_a_core_by_name(package):
    name = re.compile("|".join([*cores(), r"cortex-m(\d|$)"]))
    found = [
        f"{file}:{node.lineno}"
        for file, node in nodes(package)
        if isinstance(node, ast.Constant) and name.search(str(node.value)) and not file.startswith("machine/")
    ]
    assert not found


def test_nothing_compares_a_targets_name(package):
    def chooses(comparison):
        words = {node.value for node in ast.walk(comparison) if isinstance(node, ast.Constant)}
        return words & TARGET_NAMES or ("float" in words and "target" in ast.unparse(comparison))

    assert not [
        f"{f}:{node.lineno}" for f, node in nodes(package) if isinstance(node, ast.Compare) and chooses(node)
    ]


def test_help_loads_nothing_heavy(package):
    code = "import sys, ndtc.cli; ndtc.cli.cli(['--help'], standalone_mode=False); print(*sys.modules)"
    assert not {"numpy", "torch", "msgspec"} & set(python(package, code).split())
