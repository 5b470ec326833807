"""What the firmware writes to registers that QEMU does not model."""

from board_decoders import case

from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.emulator import Machine, Region
from ndtc.machine.board import load_board

DEMCR, DWT_CTRL = 0xE000_EDFC, 0xE000_1000
RCC_AHB1ENR, GPIOA, GPIOB = 0x4002_3830, 0x4002_0000, 0x4002_0400
MODER, PUPDR, AFRL = 0x00, 0x0C, 0x20


def test_the_cycle_counter_starts_again_after_a_debugger_has_stopped_it():
    runner = EmulatedRunner(case("features").decoder, "stm32f405")
    machine = Machine(runner.program, "cortex-m4", [*runner.board.regions, Region(0xE000_0000, 0x10000)])
    for _ in range(2):
        machine.write(DEMCR, bytes(4))
        machine.call("ndtc_cycle_count")
        words = [int.from_bytes(machine.read(address, 4), "little") for address in (DEMCR, DWT_CTRL)]
        assert words == [1 << 24, 1]


def test_the_stm32f405_talks_on_pb6_and_pb7():
    bits = {access.address: access.set for access in load_board("stm32f405").uart.setup}
    assert not any(GPIOA <= address < GPIOB for address in bits) and bits[RCC_AHB1ENR] == 1 << 1
    assert bits[GPIOB + MODER] == sum(0b10 << 2 * pin for pin in (6, 7))
    assert bits[GPIOB + AFRL] == sum(7 << 4 * pin for pin in (6, 7))
    assert bits[GPIOB + PUPDR] == 0b01 << 2 * 7
