"""The C library's checks, and updates over a serial line to unmodified images under QEMU."""

import subprocess
from pathlib import Path

import pytest
from board_decoders import same_bits
from click.testing import CliRunner
from msgspec.structs import replace
from qemu_board import qemu, relay
from updatable_decoders import counts_of, decoder_of, stepped

import ndtc
from ndtc.backends.mcu.emulated import EmulatedRunner, library_for
from ndtc.backends.mcu.serial_link import Kind, Link, Refused
from ndtc.backends.mcu.serial_runner import SerialRunner
from ndtc.cli import cli
from ndtc.machine.board import load_board

pytestmark = pytest.mark.filterwarnings("ignore:layer .* silent in the calibration")
BOARD, COUNTS = "microbit", counts_of(0, 12)


@pytest.fixture
def port():
    with qemu(load_board(BOARD), EmulatedRunner(decoder_of("gru", 0), BOARD).image.elf) as url:
        yield url


def answers_as(decoder, port, board=BOARD):
    return same_bits(decoder.run(COUNTS, board, port=port), decoder.run(COUNTS, "reference"))


def test_a_mutated_block_or_state_changes_nothing_under_the_sanitizers(tmp_path):
    old, new = decoder_of("window", 0), decoder_of("window", 1)
    old.deploy(tmp_path / "old", "host")
    assert "decoder_weights.bin" in str(new.deploy(tmp_path / "new", "host"))
    library = tmp_path / "old" / "library"
    flags = "-std=c99 -O1 -Wall -Wextra -pedantic -Werror -fsanitize=address,undefined -fno-sanitize-recover"
    units = [Path(__file__).with_name("mutations.c"), *library.glob("*.c")]
    subprocess.run(["gcc", *flags.split(), "-I", library, *units, "-o", tmp_path / "test"], check=True)
    block = tmp_path / "new" / "library" / "decoder_weights.bin"
    assert subprocess.check_output([tmp_path / "test", block], text=True) == new.digest


@pytest.mark.parametrize("compiler", ["gcc -std=c99", "g++ -x c++ -std=c++11"])
def test_a_tuned_library_is_strict_c_and_cxx_without_its_kernels(compiler, tmp_path):
    for name, text in library_for(decoder_of("window", 0), load_board("cortex-m4")).files.items():
        (tmp_path / name).write_text(text)
    flags = "-Wall -Wextra -pedantic -Werror -fsyntax-only decoder.c"
    subprocess.run([*compiler.split(), *flags.split()], cwd=tmp_path, check=True)


def test_an_update_arrives_whole_through_a_line_that_damages_a_byte_in_a_hundred(port, tmp_path):
    new = decoder_of("gru", 1)
    new.save(tmp_path / "new.ndtc")
    with relay(port, 0.01) as (noisy, _):
        result = CliRunner().invoke(
            cli, ["update", str(tmp_path / "new.ndtc"), "--target", BOARD, "--port", noisy]
        )
    assert f"now reports decoder {new.digest}" in result.output
    assert answers_as(new, port)


def test_an_update_that_breaks_off_anywhere_leaves_the_old_decoder(port):
    first, second = decoder_of("gru", 0), decoder_of("gru", 1)
    second.update(BOARD, port=port)
    first.update(BOARD, port=port)  # the spare block now holds the second, whole
    block, rows = library_for(second, load_board(BOARD)).block, counts_of(0, 60)
    with SerialRunner(first, BOARD, port) as runner:
        link, outputs = runner._link, []

        def switches(crc):
            return not any(link.request(Kind.SWITCH_BLOCK, crc + b"\0"))

        with link.aside():
            assert not switches(bytes(4))
            link.request(Kind.BLOCK_PART, (len(block) - 4).to_bytes(4, "little") + b"over")
            for offset in (len(block) - 3, 2**32 - 1):
                with pytest.raises(Refused):
                    link.request(Kind.BLOCK_PART, offset.to_bytes(4, "little") + b"over")
        for offset, row in zip(range(0, len(block) - 64, 64), rows, strict=False):
            with link.aside():
                link.request(Kind.BLOCK_PART, offset.to_bytes(4, "little") + block[offset : offset + 64])
                assert not switches(block[4:8])
            outputs.append(runner.step(row).tobytes())
    assert b"".join(outputs) == first.run(rows[: len(outputs)], "reference").tobytes()
    assert answers_as(first, port)


def test_a_repeated_switch_is_answered_again_but_switches_once(port):
    new = decoder_of("gru", 1)
    block, link = library_for(new, load_board(BOARD)).block, Link(port, 115_200)
    for offset in range(0, len(block), 256):
        link.request(Kind.BLOCK_PART, offset.to_bytes(4, "little") + block[offset : offset + 256])
    for _ in range(2):
        link._sequence = 7
        assert link.request(Kind.SWITCH_BLOCK, block[4:8] + b"\0") == bytes(4)
    link.close()
    assert answers_as(new, port)


def test_a_stream_keeps_its_state_across_an_update_and_other_code_is_refused(port):
    old, new = decoder_of("gru", 0), decoder_of("gru", 1)
    with pytest.raises(ndtc.NdtcError, match="has other code, and keeps its decoder"):
        decoder_of("window", 0).update(BOARD, port=port)
    with old.stream(BOARD, port=port) as board, old.stream("reference") as reference:
        for decoder in (new, old):
            assert same_bits(stepped(board, COUNTS), stepped(reference, COUNTS))
            board.update(decoder, keep_state=True)
            reference.update(decoder, keep_state=True)


def test_a_board_with_a_slow_flash_starts_in_ram_and_takes_any_number_of_updates():
    old, new, board = decoder_of("window", 0), decoder_of("window", 1), load_board("stm32f405")
    runner = EmulatedRunner(old, board)
    runner.machine.call("decoder_weights_in_use")
    assert runner.machine.result == runner.machine.address("ndtc_served_blocks")
    with qemu(board, runner.image.elf) as port:
        for decoder in (new, old, new):
            decoder.update("stm32f405", port=port)
            runner.update(decoder, keep_state=False)
            trace = runner.run(COUNTS)
            assert same_bits(decoder.run(COUNTS, "stm32f405", port=port), trace.outputs)
            assert trace.cycles.max() <= runner.worst_case()


@pytest.mark.parametrize(("spare", "refusal"), [(0, "takes no updates"), (1, "room for one update")])
def test_a_board_with_little_ram_gets_fewer_updates(spare, refusal):
    old, new, board = decoder_of("gru", 0), decoder_of("gru", 1), load_board("stm32f405")
    roomy = EmulatedRunner(old, board)
    size = roomy.image.variables - (2 - spare) * len(roomy.library.block) + 64
    image = EmulatedRunner(old, replace(board, ram=replace(board.ram, size=size))).image
    assert (roomy.image.spare_blocks, image.spare_blocks) == (2, spare)
    with qemu(board, image.elf) as port:
        if spare:
            link = Link(port, 115_200)
            link.request(Kind.BLOCK_PART, bytes(260))  # into the block that the decoder started in
            link.close()
            assert answers_as(old, port, board.name)
            new.update(board.name, port=port)
        with pytest.raises(ndtc.NdtcError, match=refusal):
            new.update(board.name, port=port)
        assert answers_as(new if spare else old, port, board.name)
