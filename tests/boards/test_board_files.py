import os
import random
from importlib import resources

import pytest
from toy_library import toy_library

from ndtc.build.image import build_image
from ndtc.machine.board import board_names, load_board
from ndtc.machine.core import cores
from ndtc.machine.memory import Memory
from ndtc.support.errors import NdtcError

OWN = """\
core = "cortex-m4"
clock_hz = 64e6
flash = { origin = 0x27000, size = 0x59000 }
ram = { origin = 0x20002000, size = 57_344 }
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "My board.TOML"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_board(path)

    return load


@pytest.mark.parametrize("name", board_names())
def test_shipped_boards_give_their_sources(name):
    board = load_board(name)
    assert all(part.source for part in (board, board.pll, board.uart, board.probe, board.energy) if part)


def test_a_greeting_tells_the_cores_apart():
    assert len({core.number for core in cores().values()}) == len(cores())


def test_four_lines_describe_a_board_as_windows_saves_them(load):
    board = load("\ufeff" + OWN.replace("\n", "\r\n").replace("cortex-m4", "Cortex-M4"))
    assert (board.name, board.core.name, board.clock_hz) == ("My board", "cortex-m4", 64_000_000)
    reset_handler = int.from_bytes(build_image(toy_library(), board).binary[4:8], "little")
    assert board.flash.origin < reset_handler < board.flash.end


def test_a_board_can_change_a_shipped_one(load):
    board, base = load('base = "microbit"\nram.size = 32768'), load_board("microbit")
    assert (board.ram, board.flash, board.uart) == (Memory(base.ram.origin, 32768), base.flash, base.uart)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "core is missing"),
        (OWN[:50], "not valid TOML"),
        (b"\x7fELF\xff\x00", "not valid TOML"),
        ("a = " + "[" * 30_000, "not valid TOML"),
        ("#" * 70_000, "larger than the limit"),
        (OWN.replace("m4", "m7"), "core must be one of cortex-m0, "),
        (OWN.replace("64e6", '"64 MHz"'), "clock_hz must be a whole number"),
        (OWN.replace("64e6", "nan"), "clock_hz must be a whole number"),
        (OWN.replace("64e6", "0"), "clock_hz must be above 0"),
        (OWN.replace("clock_hz", "clock"), "unknown field 'clock', expected one of .*clock_hz"),
        (OWN.replace("57_344", "0xFFFFFFFF"), "ram: size must be"),
        (OWN.replace("57_344", "-1"), "ram.size must be"),
        (OWN.replace("0x20002000", "0x30000"), "overlap"),
        (OWN.replace("0x20002000", "0x20002001"), "multiple of 8"),
        (OWN + "probe.name = 1", "unknown field 'probe.name', expected one of target"),
        (OWN + "energy = { source = 'x' }", "energy.joules_per_cycle is missing"),
        (OWN + "uart = 3", "uart must be a table, not 3"),
        (OWN + "memories.fast = { origin = 8 }", "memories.fast: size is missing"),
        (OWN + "memories.fast = 3", "memories.fast: .*must be a table"),
        (OWN + "memories.'a */ b' = { origin = 8, size = 8 }", "a name is up to 32 small letters"),
        (OWN + "memories.fast = { origin = 0x27000, size = 8 }", "flash and fast overlap"),
        (OWN + "pll.setup = [{ address = 4, set = 1 }]", "pll: setup needs reset_hz"),
        ('base = "stm32f405"\nclock_hz = "fast"', "clock_hz must be a whole number"),
        ('base = "stm32f405"\nflash.fetch = "no"', "flash.fetch: Invalid"),
        ('base = "../cores/cortex-m4"', "base must be one of"),
        ('base = "microbit"\nuart.setup = [{address = 4}]', r"uart.setup\[0\]: needs exactly one"),
        ('base = "microbit"\nuart.send_data = "0); evil("', "uart.send_data must be a whole number"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_file_gets_one_line_that_names_it(load, content, message):
    with pytest.raises(NdtcError, match=message) as refusal:
        load(content)
    assert "My board.TOML" in str(refusal.value) and "\n" not in str(refusal.value)


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.toml")
    for target, message in [
        ("pipe.toml", "ordinary"),
        ("absent.toml", "cannot read"),
        ("x", "unknown target"),
    ]:
        with pytest.raises(NdtcError, match=message):
            load_board(tmp_path / target)


def test_a_damaged_file_loads_or_is_refused(load):
    original = resources.files("ndtc.hardware.boards").joinpath("microbit.toml").read_bytes()
    rng, refused = random.Random(0), 0
    for _ in range(400):
        at = rng.randrange(len(original))
        patch = rng.choice([rng.randbytes(1), b"", b"[", b"-", b"999999999999", b'"', b"true", b"{}"])
        try:
            load(original[:at] + patch + original[at + rng.choice([0, 1, 8, 5000]) :])
        except NdtcError:
            refused += 1
    assert 100 < refused < 400
