"""No output destroys an input, a read-only file or the user's work, and none is left half written."""

import errno
import json
import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from profiled_decoders import mlp, ndtc_command, save_files

import ndtc
from ndtc.models.evaluation.studies import study
from ndtc.models.training import train_on_recording
from ndtc.support.cache import cached
from ndtc.support.files import write_file
from ndtc.support.output_folder import MANIFEST, open_folder, write_folder

OLD = {"a": b"old a", "library/b": b"old b", "library/stale": b"old"}
NEW = {"a": b"new a", "library/b": b"new b", "library/added": b"new"}
RENAMES = 7
MODEL = """import torch
def build():
    model = torch.nn.Linear(24, 2)
    model.load_state_dict(torch.load("own.pt"))
    return model
"""


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def visible(folder):
    return {name: data for name, data in contents(folder).items() if not Path(name).name.startswith(".")}


def renew(folder):
    with open_folder(folder) as opened:
        opened.write(NEW, OLD)


def after_rename(monkeypatch, number, action):
    rename, done = Path.replace, []

    def replace(path, target):
        done.append(rename(path, target))
        if len(done) == number:
            action()

    monkeypatch.setattr(Path, "replace", replace)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_files(tmp_path)
    Path("board.toml").write_text('base = "cortex-m4"')
    Path("model.py").write_text(MODEL)
    torch.save(torch.nn.Linear(24, 2).state_dict(), "own.pt")
    Path("link.png").symlink_to("r.npz")
    Path("circle").symlink_to("circle")
    os.link("r.npz", "twin.npz")
    write_file("locked.npy", "precious")
    Path("locked.npy").chmod(0o444)
    return contents()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run d.ndtc --input r.npz -o twin.npz", "also an input"),
        ("run d.ndtc --input r.npz --target board.toml -o board.toml", "also an input"),
        ("run d.ndtc --input r.npz -o locked.npy", "read-only"),
        ("run d.ndtc --input r.npz -o circle", "not an ordinary file"),
        ("profile d.ndtc --input r.npz --html link.png", "also an input"),
        ("check d.ndtc --input r.npz --record --junit d.baseline.json", "named twice"),
        ("stock d.ndtc --input r.npz -o d.ndtc", "also an input"),
        ("loop d.ndtc --neurons demo --record d.ndtc", "also an input"),
        ("loop d.ndtc --neurons demo --plot a.png --heat-map ./a.png", "named twice"),
        ("evaluate d.ndtc --input own.pt --input r.npz --plot link.png", "also an input"),
        ("study masking --data r.npz --input r.npz --plot link.png", "also an input"),
        ("train sscdl --data r.npz -o r.npz", "also an input"),
        ("train sscdl --data r.npz -o locked.npy", "read-only"),
        ("export model.py:build --calib r.npz -o model.py", "also an input"),
        ("export model.py:build --calib r.npz -o own.pt", "also an input"),
    ],
)
def test_a_command_spares_what_it_reads_and_what_is_read_only(command, message, files):
    result = ndtc_command(*command.split())
    assert result.exit_code == 1 and message in result.stderr
    assert contents() == files


def test_so_do_the_python_calls(files):
    exported, loaded = ndtc.export(torch.nn.Linear(24, 2), ndtc.load_recording("r.npz")), ndtc.load("d.ndtc")
    profile = loaded.profile("r.npz", "reference")
    for write in (
        lambda: exported.save("r.npz"),
        lambda: exported.save("locked.npy"),
        lambda: loaded.save("e.ndtc", onnx="d.ndtc"),
        lambda: profile.save_html("r.npz"),
        lambda: profile.save_html("d.ndtc"),
        lambda: train_on_recording("sscdl", "r.npz", "r.npz"),
    ):
        with pytest.raises(ndtc.NdtcError, match=r"also an input|read-only"):
            write()
    loaded.save("d.ndtc")
    assert contents() == files


def test_an_earlier_output_is_replaced_and_keeps_its_permissions(files):
    Path("y.npy").touch(0o600)
    for _ in range(2):
        assert (
            ndtc_command("run", "d.ndtc", "--input", "r.npz", "--target", "float", "-o", "y.npy").exit_code
            == 0
        )
    assert np.array_equal(np.load("y.npy"), mlp().run("r.npz", "float"))
    assert Path("y.npy").stat().st_mode & 0o777 == 0o600


def test_the_folder_of_a_study_is_checked_before_the_work(files):
    write_file("sscdl-0.ckpt", "mine")
    with pytest.raises(ndtc.NdtcError, match=r"sscdl-0\.ckpt exists, and ndtc did not write it"):
        study("decoders", "r.npz", ["r.npz"], keep=".")
    assert contents() == files | {"sscdl-0.ckpt": b"mine"}


def test_the_demo_takes_another_name_than_the_users(files, monkeypatch):
    monkeypatch.setattr("ndtc.cli.demo.TRIALS", 2)
    assert "the demo's is d-2.ndtc" in ndtc_command("demo", "-o", ".").stdout
    assert contents().items() > files.items() and ndtc.load("d-2.ndtc").digest != mlp().digest


def test_a_deploy_leaves_what_other_commands_wrote_into_its_folder(tmp_path):
    write_folder(tmp_path, {"d.ndtc": "the demo's"})
    mlp().deploy(tmp_path, "host")
    assert (tmp_path / "d.ndtc").read_text() == "the demo's"


def test_a_manifest_reaches_nothing_outside_its_folder(tmp_path):
    write_folder(tmp_path, {"kept": "same"})
    digest = json.loads((tmp_path / MANIFEST).read_text())["kept"]
    (tmp_path / "out").mkdir()
    for manifest in (json.dumps({"../kept": digest, str(tmp_path / "kept"): digest, "\0": 1}), "[", "7"):
        (tmp_path / "out" / MANIFEST).write_text(manifest)
        with open_folder(tmp_path / "out") as opened:
            opened.write({"new": "text"}, opened.written)
        assert (tmp_path / "kept").exists()


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("renames", range(RENAMES))
def test_a_failure_while_drafting_or_renaming_leaves_all_old(failure, renames, tmp_path, monkeypatch):
    def fail(*_):
        raise failure

    write_folder(tmp_path, OLD)
    before = contents(tmp_path)
    if renames:
        after_rename(monkeypatch, renames, fail)
    else:
        monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((ndtc.NdtcError, KeyboardInterrupt)):
        renew(tmp_path)
    assert contents(tmp_path) == before


def test_ctrl_c_waits_for_the_last_rename(tmp_path, monkeypatch):
    write_folder(tmp_path, OLD)
    after_rename(monkeypatch, 2, lambda: signal.raise_signal(signal.SIGINT))
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        renew(tmp_path)
    signal.signal(signal.SIGINT, usual)
    assert visible(tmp_path) == NEW and contents(tmp_path).keys() == {*NEW, MANIFEST}


@pytest.mark.parametrize("renames", range(1, RENAMES + 1))
def test_a_kill_never_mixes_old_with_new_and_the_next_write_mends_it(renames, tmp_path, monkeypatch):
    def killed():
        after_rename(monkeypatch, renames, lambda: os.kill(os.getpid(), signal.SIGKILL))
        renew(tmp_path)

    write_folder(tmp_path, OLD)
    process = multiprocessing.get_context("fork").Process(target=killed)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert visible(tmp_path).items() <= OLD.items() or visible(tmp_path).items() <= NEW.items()
    renew(tmp_path)
    assert visible(tmp_path) == NEW and contents(tmp_path / "library").keys() == {"b", "added"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"1235"),
        lambda path: path.unlink(),
        lambda path: (path.unlink(), path.mkdir()),
    ],
)
@pytest.mark.parametrize("part", ["*.txt", "*.sha256"])
def test_a_damaged_cache_entry_is_built_again(damage, part, tmp_path, monkeypatch):
    def build(folder):
        builds.append((folder / "cycles").write_text("1234"))
        return folder / "cycles"

    monkeypatch.setenv("NDTC_CACHE", str(tmp_path))
    builds = []
    cached(["key"], ".txt", build)
    damage(next(tmp_path.glob(part)))
    assert [cached(["key"], ".txt", build).read_text() for _ in range(2)] == ["1234"] * 2
    assert len(builds) == 2
