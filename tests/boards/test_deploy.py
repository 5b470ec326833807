import copy
import hashlib
import json
import math
import subprocess
import sys

import pytest
from board_decoders import case
from click.testing import CliRunner
from intelhex import IntelHex
from pyocd.probe.aggregator import DebugProbeAggregator
from stand_in_probe import Chip, StandInProbe

from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.cli import cli
from ndtc.machine.board import load_board
from ndtc.support.errors import NdtcError
from ndtc.support.output_folder import MANIFEST


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def saved(tmp_path):
    case("demo").decoder.save(tmp_path / "d.ndtc")
    return str(tmp_path / "d.ndtc")


def test_the_three_images_agree_and_the_elf_is_the_one_emulated(saved, tmp_path):
    out = tmp_path / "out"
    result = CliRunner().invoke(cli, ["deploy", saved, "--target", "stm32f405", "-o", str(out), "--json"])
    summary, runner = json.loads(result.stdout), EmulatedRunner(case("demo").decoder, "stm32f405")
    assert (out / "firmware.elf").read_bytes() == runner.image.elf.read_bytes()
    subprocess.run(
        ["arm-none-eabi-objcopy", "-O", "binary", "firmware.elf", "../copy.bin"], cwd=out, check=True
    )
    records, binary = IntelHex(str(out / "firmware.hex")), (out / "firmware.bin").read_bytes()
    assert binary == (tmp_path / "copy.bin").read_bytes() == records.tobinstr()
    assert records.minaddr() == 0x0800_0000 and summary["memory"]["flash"] == len(binary)
    assert runner.run(case("demo").inputs).cycles.max() <= summary["cycles"]["worst_case"]


def test_another_process_writes_the_same_bytes_without_torch(saved, tmp_path, monkeypatch):
    case("demo").decoder.deploy(tmp_path / "one", "microbit")
    monkeypatch.setenv("NDTC_CACHE", str(tmp_path / "another cache"))
    command = [sys.executable, "-X", "importtime", "-m", "ndtc", "deploy", saved, "--target", "microbit"]
    result = subprocess.run([*command, "-o", "two"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert all(word in result.stdout for word in ("flash", "RAM", "stack", "of the 10 ms bin"))
    assert "torch" not in result.stderr


def test_a_decoder_one_cycle_late_is_refused_unless_allowed(tmp_path):
    decoder, board = copy.copy(case("demo").decoder), load_board("microbit")
    cycles = EmulatedRunner(decoder, board).worst_case()
    object.__setattr__(decoder, "bin_s", 1.0)
    needed = math.ceil(cycles * 1.1)  # a chip may be a tenth slower than the emulator
    late, timely = tmp_path / "late.toml", tmp_path / "timely.toml"
    late.write_text(f'base = "microbit"\nclock_hz = {needed - 1}')
    timely.write_text(f'base = "microbit"\nclock_hz = {needed}')
    out = tmp_path / "out"
    with pytest.raises(NdtcError, match=rf"{cycles:,} emulated cycles.*needs a clock.*--allow-late"):
        decoder.deploy(out, late)
    assert not out.exists()
    assert decoder.deploy(out, late, allow_late=True).worst_case == cycles
    assert decoder.deploy(out, timely).worst_case == cycles


def test_a_new_deploy_removes_the_old_images_and_nothing_else(tmp_path):
    decoder, out = case("features").decoder, tmp_path / "out"
    decoder.deploy(out, "cortex-m4")
    mine = {"notes.txt": b"mine", "library/mine.c": b"mine", "firmware.hex": b"edited"}
    for name, data in mine.items():
        (out / name).write_bytes(data)
    (out / "firmware.bin").chmod(0o444)
    mine["firmware.bin"] = (out / "firmware.bin").read_bytes()
    decoder.deploy(out, "host")
    decoder.deploy(tmp_path / "fresh", "host")
    assert contents(out) == contents(tmp_path / "fresh") | mine


@pytest.mark.parametrize("name", ["library/CMakeLists.txt", "library/decoder.c", "firmware.bin"])
def test_a_file_of_the_users_or_an_edited_one_is_not_written_over(name, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(NdtcError, match=f"{name} exists, and ndtc did not write it"):
        case("features").decoder.deploy(tmp_path, "cortex-m4")
    assert contents(tmp_path) == {name: b"mine"}
    (tmp_path / name).unlink()
    case("features").decoder.deploy(tmp_path, "cortex-m4")
    (tmp_path / name).write_bytes(b"edited")
    before = contents(tmp_path)
    with pytest.raises(NdtcError, match=f"{name} exists, and was edited"):
        case("demo").decoder.deploy(tmp_path, "cortex-m4")
    assert contents(tmp_path) == before


def test_a_named_decoders_images_stand_beside_the_users_firmware(tmp_path):
    (tmp_path / "firmware.bin").write_bytes(b"mine")
    assert "firmware-hand.elf" in str(case("features").decoder.deploy(tmp_path, "cortex-m4", name="hand"))
    assert [path.read_bytes() for path in tmp_path.glob("firmware.*")] == [b"mine"]
    assert (tmp_path / "firmware-hand.bin").exists()


def test_libraries_of_any_name_share_a_folder_and_build_with_cmake(tmp_path):
    decoder, out, names = case("features").decoder, tmp_path / "out", ["hand", "hand_left", "all", "debug"]
    for name in [*names, "hand"]:
        decoder.deploy(out, "host", name=name)
    for name in ("Hand", "hand_weights"):
        with pytest.raises(NdtcError, match="would both have"):
            decoder.deploy(out, "host", name=name)
    includes = "".join(f'#include "{name}_selftest.h"\n' for name in names)
    tests = " | ".join(f"{name}_selftest(&({name}_state){{0}})" for name in names)
    (tmp_path / "main.c").write_text(f"{includes}int main(void) {{ return {tests}; }}\n")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(user C)\nadd_subdirectory(out/library)\n"
        "add_executable(user main.c)\ntarget_link_libraries(user hand hand_left ndtc::all ndtc_debug)\n"
    )
    for command in (["cmake", "-B", "build"], ["cmake", "--build", "build"], ["build/user"]):
        subprocess.run(command, cwd=tmp_path, check=True)
    (out / "library" / "hand.c").unlink()
    decoder.deploy(out, "host", name="all")
    left = {path.stem.removeprefix("hand_left") for path in out.glob("library/hand*")}
    assert not any(stem.startswith("hand") for stem in left) and "_selftest" in left
    assert "hand.c" not in (out / "library" / "CMakeLists.txt").read_text()


def test_another_versions_library_keeps_its_headers_until_it_is_deployed_again(tmp_path):
    decoder, header = case("features").decoder, "library/ndtc_math.h"
    decoder.deploy(tmp_path, "host", name="hand")
    (tmp_path / header).write_bytes(b"older")
    listed = json.loads((tmp_path / MANIFEST).read_text()) | {header: hashlib.sha256(b"older").hexdigest()}
    (tmp_path / MANIFEST).write_text(json.dumps(listed))
    with pytest.raises(NdtcError, match="deploy hand again first"):
        decoder.deploy(tmp_path, "host", name="arm")
    for name in ("hand", "arm"):
        decoder.deploy(tmp_path, "host", name=name)
    assert {"library/hand.c", "library/arm.c"} < contents(tmp_path).keys()


def test_the_command_flashes_what_it_writes(saved, tmp_path, monkeypatch):
    chip, probes, out = Chip(), [], tmp_path / "out"
    monkeypatch.setattr(DebugProbeAggregator, "get_all_connected_probes", lambda unique_id=None: probes)
    command = ["deploy", saved, "--target", "microbit", "-o", str(out), "--flash"]
    assert "no debug probe" in CliRunner().invoke(cli, command).stderr and not out.exists()
    probes.append(StandInProbe(chip))
    assert "read back" in CliRunner().invoke(cli, command).stdout
    assert chip.flash.startswith((out / "firmware.bin").read_bytes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "reference"], "has no C"),
        (["--target", "host", "--flash"], "needs a microcontroller"),
        (["--target", "arduino"], "unknown target"),
        (["--pes", "2"], "only applies"),
        (["--probe", "1"], "add --flash"),
        (["--name", "math"], "cannot name a library"),
        (["--name", "../up"], "cannot name a library"),
    ],
)
def test_options_that_make_no_sense_get_one_line(options, message, saved, tmp_path):
    result = CliRunner().invoke(cli, ["deploy", saved, "-o", str(tmp_path / "out"), *options])
    assert result.exit_code == 1 and message in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_targets_lists_them_all():
    names = [target["name"] for target in json.loads(CliRunner().invoke(cli, ["targets", "--json"]).stdout)]
    assert {"float", "reference", "host", "spinnaker2", "cortex-m4", "stm32f405", "microbit"} < set(names)
    assert all(name in CliRunner().invoke(cli, ["targets"]).stdout for name in names)
