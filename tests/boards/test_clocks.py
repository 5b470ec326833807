"""Starting a PLL, and what is said of time and energy at each clock."""

import struct

import pytest
import unicorn
from profiled_decoders import COUNTS, mlp
from toy_library import toy_library
from unicorn import arm_const

from ndtc.backends.mcu.serial_link import END, Kind, decode_frame, encode_frame
from ndtc.build.image import build_image
from ndtc.machine.board import load_board
from ndtc.support.errors import NdtcError

CR, PLLCFGR, CFGR, ACR = 0x4002_3800, 0x4002_3804, 0x4002_3808, 0x4002_3C00
SR, DR, BRR = 0x4001_1000, 0x4001_1004, 0x4001_1008


class Stm32:
    """The clock tree, flash interface and USART1 of RM0090, with the limits that it sets."""

    def __init__(self, fault):
        self.fault, self.sent = fault, bytearray()
        self.registers = {CR: 0x83, PLLCFGR: 0x2400_3010}
        self.line = iter(b"\0" + encode_frame(Kind.HELLO, 0))

    def read(self, address):
        value = self.registers.get(address, 0)
        if address == CR and self.fault != "no lock":
            return value | (value >> 24 & 1) << 25
        if address == CFGR and self.fault != "no switch" and self.read(CR) >> 25 & 1:
            return value & ~0xC | (value & 3) << 2
        return {SR: 0xA0, DR: next(self.line, 0) if address == DR else 0}.get(address, value)

    def write(self, address, value):
        self.registers[address] = value
        assert (
            self.hz <= 30e6 * (self.read(ACR) % 8 + 1) and self.bus_hz(10) <= 42e6 and self.bus_hz(13) <= 84e6
        )
        if address == DR:
            assert self.bus_hz(13) / self.read(BRR) == pytest.approx(115_200, rel=0.005)
            self.sent.append(value)

    @property
    def hz(self):
        pll = self.read(PLLCFGR)
        if self.read(CFGR) & 0xC != 8:
            return 16e6
        oscillator = 16e6 / (pll & 63) * (pll >> 6 & 511)
        assert not pll >> 22 & 1 and pll >> 29 == 1 and 100e6 <= oscillator <= 432e6
        return oscillator / (2 + 2 * (pll >> 16 & 3))

    def bus_hz(self, bit):
        return self.hz / 2 ** max((self.read(CFGR) >> bit & 7) - 3, 0)


@pytest.mark.parametrize(("fault", "hz"), [(None, 168e6), ("no lock", 16e6), ("no switch", 16e6)])
def test_the_stm32f405_greets_with_the_clock_that_it_reached(fault, hz):
    board, chip = load_board("stm32f405"), Stm32(fault)
    binary = build_image(toy_library(), board).binary
    core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    for origin in (board.flash.origin, board.ram.origin, 0xE000_0000):
        core.mem_map(origin, 1 << 20)
    core.mem_write(board.flash.origin, binary)

    def write(core, offset, size, value, _):
        chip.write(0x4000_0000 + offset, value)
        if chip.sent.count(END) == 2:
            core.emu_stop()

    core.mmio_map(0x4000_0000, 1 << 20, lambda _, at, *__: chip.read(0x4000_0000 + at), None, write, None)
    stack, start = struct.unpack_from("<2I", binary)
    core.reg_write(arm_const.UC_ARM_REG_SP, stack)
    core.emu_start(start, 0, count=2_000_000)
    greeting = decode_frame(bytes(chip.sent).strip(END))[2]
    assert struct.unpack("<3I32x", greeting) == (1, 4, hz) and chip.hz == hz
    assert chip.read(ACR) == (0 if fault else 0x700 | board.flash.wait_states)


@pytest.fixture
def board_file(tmp_path):
    def write(base, *lines):
        (tmp_path / "own.toml").write_text("\n".join([f'base = "{base}"', *lines]))
        return tmp_path / "own.toml"

    return write


@pytest.mark.parametrize(
    ("lines", "missing"),
    [
        (["stm32f405", "clock_hz = 84e6"], "pll.setup"),
        (["stm32f405", "clock_hz = 180e6"], "flash.wait_states and no pll.setup"),
        (["stm32f405", "clock_hz = 168e6", "uart.setup = []"], "pll.setup"),
        (["microbit", "clock_hz = 64e6", "pll.setup = []"], "flash.wait_states"),
        (["rp2350", "clock_hz = 200e6"], "flash.wait_states"),
    ],
    ids=str,
)
def test_another_clock_gets_no_verdict_until_the_file_says_how(lines, missing, board_file, tmp_path):
    target, message = board_file(*lines), f"but no {missing} to go with it"
    profile = mlp().profile(COUNTS, target)
    assert not profile["latency"]["on_time"] and profile["energy"] is None and message in str(profile)
    for refused in (profile.raise_if_faulty, lambda: mlp().deploy(tmp_path / "out", target)):
        with pytest.raises(NdtcError, match=message):
            refused()
    assert "unchecked" in str(mlp().deploy(tmp_path / "out", target, allow_late=True))


@pytest.mark.parametrize(
    ("lines", "hz", "wait_states", "starts_pll"),
    [
        (["stm32f405", "flash.size = 524_288"], 168e6, 5, True),
        (["stm32f405", "clock_hz = 16e6"], 16e6, 0, False),
        (["stm32f405", "uart.setup = []"], 16e6, 0, False),  # as written for 0.1.0
        (["stm32f405", "clock_hz = 84e6", "flash.wait_states = 2", "pll.setup = []"], 84e6, 2, False),
        (["rp2350", "clock_hz = 48e6"], 48e6, 52, False),
        (["cortex-m4", "clock_hz = 400e6"], 400e6, None, False),
    ],
    ids=str,
)
def test_files_that_say_enough(lines, hz, wait_states, starts_pll, board_file):
    board = load_board(board_file(*lines))
    assert (board.clock_hz, board.flash.wait_states, board.untimed) == (hz, wait_states, "")
    assert bool(board.pll and board.pll.setup) == starts_pll


@pytest.mark.parametrize("target", ["cortex-m4", "stm32f405"])
def test_a_verdict_says_whether_it_counts_wait_states(target, tmp_path):
    (verdict,) = (line for line in str(mlp().profile(COUNTS, target)).splitlines() if "On time" in line)
    for text in (verdict, str(mlp().deploy(tmp_path, target))):
        assert ("with no wait states" in text) == (target == "cortex-m4")


@pytest.mark.parametrize(("hz", "running", "asleep"), [(168e6, 40e-3, 12e-3), (16e6, 5e-3, 2e-3)])
def test_energy_is_the_data_sheets_current_at_that_clock_awake_and_asleep(hz, running, asleep, board_file):
    profile = mlp().profile(COUNTS, board_file("stm32f405", f"clock_hz = {hz}"))
    awake = profile["cycles"]["mean"] / hz
    charge = running * awake + asleep * (0.01 - awake)
    assert profile["energy"]["joules_per_step"] == pytest.approx(3.3 * charge, rel=1e-4)
    assert profile["energy"]["mean_watts"] == pytest.approx(3.3 * charge / 0.01, rel=1e-4)


def test_no_energy_is_given_for_a_clock_or_a_chip_with_no_figure(board_file):
    assert load_board("rp2040").energy is load_board(board_file("nrf52840", "clock_hz = 32e6")).energy is None
