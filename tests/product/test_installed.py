"""The wheel, installed outside the checkout, runs the demo, the manual, every example and a board."""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from qemu_board import qemu

from ndtc.cli import cli
from ndtc.machine.board import load_board

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Shell blocks, and the Python blocks that are whole programs. The rest need the reader's own files.
BLOCK = re.compile(r"^```(sh|python(?=[^`]*^import ndtc$))\n(.*?)^```", re.MULTILINE | re.DOTALL)
DEMO = "ndtc demo -o demo\n"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("toolchain", "firmware", "hardware", "models"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=copy, check=True)
    return next(copy.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def shell(wheel, tmp_path_factory):
    """Runs a script in a new environment. It borrows our dependencies, but cannot see the checkout."""
    home = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    install = ["--python", home / "bin/python", "install", "--quiet", "--no-deps", "--no-index", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    def run(script, folder):
        environment = os.environ | {"PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        result = subprocess.run(
            ["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert run("python -c 'import ndtc.models as m; print(m.__file__)'", home).startswith(str(packages))
    return run


@pytest.fixture(scope="module")
def demo(shell, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert "100% of 20 targets reached" in shell(DEMO, folder)
    return folder / "demo"


def test_help_imports_no_large_library(shell, tmp_path):
    imported = shell("python -X importtime -m ndtc --help 2>&1", tmp_path)
    assert "click" in imported and "numpy" not in imported


def test_the_wheel_has_one_import_name_and_every_data_file(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"ndtc"}
    for folder, inside in (
        ("toolchain", "ndtc"),
        *((name, f"ndtc/{name}") for name in ("firmware", "hardware", "models")),
    ):
        files = (path for path in (ROOT / folder).rglob("*") if path.is_file() and path.suffix != ".pyc")
        assert [
            path for path in files if f"{inside}/{path.relative_to(ROOT / folder).as_posix()}" not in names
        ] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda p: p.name
)
def test_the_manuals_commands_run(shell, demo, page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for language, text in BLOCK.findall(page.read_text()):
        if DEMO in text:
            shutil.copytree(demo, tmp_path / "demo", dirs_exist_ok=True)
        if language == "python":
            (tmp_path / "block.py").write_text(text)
        # The examples have a test of their own.
        script = re.sub(r"^python examples/\w+\.py$", "", text.replace(DEMO, ""), flags=re.MULTILINE)
        shell("python block.py" if language == "python" else script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_the_examples_run(shell, example, tmp_path):
    shutil.copy(example, tmp_path / "example.py")
    assert shell("python example.py", tmp_path)


def test_two_processes_share_one_new_build_cache(shell, demo, tmp_path):
    run = f"ndtc run {demo}/d.ndtc --input {demo}/recording.npz"
    script = "export NDTC_CACHE=cache\n"
    for target in ("cortex-m4", "host"):
        script += (
            f"{run} --target {target} -o a.npy & {run} --target {target} -o b.npy; wait $!; cmp a.npy b.npy\n"
        )
    assert shell(script, tmp_path).count("wrote") == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_names_only_commands_and_options_that_exist(page):
    blocks = "".join(page.read_text().split("```")[1::2])
    for name, rest in re.findall(r"^ndtc (\w+)(.*)", blocks, re.MULTILINE):
        options = {option for parameter in cli.get_command(None, name).params for option in parameter.opts}
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", rest.partition("  #")[0])) <= options, name + rest


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="needs qemu-system-arm")
def test_a_deployed_image_answers_under_qemu(shell, demo, tmp_path):
    shell(f"ndtc deploy {demo}/d.ndtc --target microbit -o out", tmp_path)
    shell(
        f"python -c \"import numpy as n; n.save('x', n.load('{demo}/recording.npz')['counts'][:200])\"",
        tmp_path,
    )
    with qemu(load_board("microbit"), tmp_path / "out/firmware.elf") as port:
        shell(f"ndtc run {demo}/d.ndtc --input x.npy --target microbit --port {port} -o board.npy", tmp_path)
    shell(f"ndtc run {demo}/d.ndtc --input x.npy --target reference -o reference.npy", tmp_path)
    assert (tmp_path / "board.npy").read_bytes() == (tmp_path / "reference.npy").read_bytes()
