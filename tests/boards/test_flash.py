import random

import pytest
from msgspec.structs import replace
from pyocd.probe.aggregator import DebugProbeAggregator
from stand_in_probe import PAGE_BYTES, Chip, StandInProbe

from ndtc.backends.mcu.flash import find_probe, flash_image
from ndtc.machine.board import Probe, load_board
from ndtc.machine.memory import Memory
from ndtc.support.errors import NdtcError

BOARD = load_board("microbit")
IMAGE = bytes(value | 0x80 for value in random.Random(0).randbytes(2500))
UNTOUCHED = Chip().flash


@pytest.fixture
def plugged_in(monkeypatch):
    """The list of probes that pyOCD finds, in place of whatever is on this machine's USB."""
    probes = []

    def matching(unique_id=None):
        return [probe for probe in probes if (unique_id or "") in probe.unique_id]

    monkeypatch.setattr(DebugProbeAggregator, "get_all_connected_probes", matching)
    return probes


def test_only_the_image_changes_and_it_is_started(tmp_path, monkeypatch):
    (tmp_path / "pyocd.yaml").write_text("chip_erase: chip\nkeep_unwritten: false\nauto_unlock: true\n")
    monkeypatch.chdir(tmp_path)
    probe = StandInProbe(chip := Chip())
    flash_image(IMAGE, BOARD, probe)
    assert not probe.session.options.get("auto_unlock")
    assert chip.flash == IMAGE + UNTOUCHED[len(IMAGE) :]
    assert chip.erased_pages == [0, 1, 2]
    assert not chip.mass_erased and not chip.halted


def test_the_mps2_is_loaded_as_ram():
    chip = Chip(cpuid=0x410F_C241, code_in_ram=True)
    chip.registers[0x4002_FFFC] = 0x4104_3860
    flash_image(IMAGE, load_board("mps2-an386"), StandInProbe(chip))
    assert chip.flash.startswith(IMAGE) and not chip.halted


def test_a_failed_read_back_names_the_byte_and_leaves_the_core_halted():
    chip = Chip(stuck_at=0x501)
    with pytest.raises(NdtcError, match=r"read-back failed: 1 of 2,500 bytes differ, the first at 0x501"):
        flash_image(IMAGE, BOARD, StandInProbe(chip))
    assert chip.halted


@pytest.mark.parametrize("origin", [0x0800_0000, 0x4_0000 - PAGE_BYTES])
def test_an_image_outside_the_memory_map_writes_nothing(origin):
    chip = Chip()
    with pytest.raises(NdtcError, match="outside the memory of nrf51"):
        flash_image(IMAGE, replace(BOARD, flash=Memory(origin, 1 << 18)), StandInProbe(chip))
    assert chip.flash == UNTOUCHED and not chip.halted


@pytest.mark.parametrize("other", [{"cpuid": 0x410F_C241}, {"pages": 128}])
def test_the_wrong_chip_is_left_as_it_was(other):
    chip = Chip(**other)
    with pytest.raises(NdtcError, match="not that of microbit"):
        flash_image(IMAGE, BOARD, StandInProbe(chip))
    assert chip.flash == UNTOUCHED and not chip.halted


def test_a_probe_with_nothing_on_its_wires_is_a_clear_error():
    probe = StandInProbe(None)
    with pytest.raises(NdtcError, match="check its power and wiring"):
        flash_image(IMAGE, BOARD, probe)
    assert not probe.is_open


def test_a_chip_that_pyocd_lacks_says_how_to_add_it():
    with pytest.raises(NdtcError, match="pyocd pack install unheard_of"):
        flash_image(IMAGE, replace(BOARD, probe=Probe("unheard_of")), StandInProbe(Chip()))


def test_there_must_be_exactly_one_probe(plugged_in):
    with pytest.raises(NdtcError, match="no debug probe is connected"):
        find_probe(BOARD)
    plugged_in += [StandInProbe(None, "aaa"), StandInProbe(None, "bbb")]
    with pytest.raises(NdtcError, match=r"2 debug probes .* aaa .* bbb .*--probe"):
        find_probe(BOARD)
    assert find_probe(BOARD, "bb") is plugged_in[1]
    with pytest.raises(NdtcError, match=r"no \[probe\] table"):
        find_probe(load_board("cortex-m4"))
