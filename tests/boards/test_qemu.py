"""Unmodified images on QEMU, which is also an independent check of our emulator's arithmetic."""

import json
import select
import socket
import threading
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
import serial
from board_decoders import case, same_bits
from click.testing import CliRunner
from qemu_board import connect, qemu, relay
from serial import rfc2217

from ndtc.backends.mcu import serial_link
from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.backends.mcu.serial_runner import SerialRunner
from ndtc.cli import cli
from ndtc.machine.board import load_board
from ndtc.support.errors import NdtcError

BOARDS = ["stm32f405", "microbit", "mps2-an386", "mps2-an505"]


def booted(decoder, board):
    return qemu(load_board(board), EmulatedRunner(decoder, board).image.elf)


def check_on_board(example, board, tmp_path):
    example.decoder.deploy(tmp_path, board)
    with qemu(load_board(board), tmp_path / "firmware.elf") as port:
        assert same_bits(example.decoder.run(example.inputs, target=board, port=port), example.expected)


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("name", ["egru-2", "snn2"])
def test_trained_decoders_meet_their_bins_and_give_the_reference_bits(name, board, data, tmp_path):
    check_on_board(case(name, data), board, tmp_path)


@pytest.mark.parametrize("board", BOARDS)
def test_sscdl_gives_the_reference_bits(board, tmp_path):
    check_on_board(case("sscdl"), board, tmp_path)


def test_a_stream_of_features_resets_and_reconnects_on_the_raw_binary(tmp_path):
    example = case("features")
    example.decoder.deploy(tmp_path)
    with qemu(load_board("cortex-m4"), tmp_path / "firmware.bin") as port:
        for _ in range(2):
            with example.decoder.stream(target="cortex-m4", port=port) as stream:
                assert same_bits(
                    np.array([stream.step(row) for row in example.inputs[:20]]), example.expected[:20]
                )
                stream.reset()
                assert same_bits(stream.step(example.inputs[0]), example.expected[0])


def test_the_closed_loop_task_completes_through_a_port(tmp_path):
    decoder = case("demo").decoder
    decoder.save(tmp_path / "d.ndtc")
    command = ["loop", str(tmp_path / "d.ndtc"), "--neurons", "demo", "--trials", "4", "--json", "--target"]
    with booted(decoder, "microbit") as port:
        on_board = json.loads(CliRunner().invoke(cli, [*command, "microbit", "--port", port]).stdout)
    reference = json.loads(CliRunner().invoke(cli, [*command, "reference"]).stdout)
    assert on_board["success"] == 1
    assert on_board["time_to_target_s"] == reference["time_to_target_s"]


def test_a_pll_that_does_not_lock_is_reported_and_judged_at_the_clock_that_is_left(caplog):
    example = case("demo")
    with booted(example.decoder, "stm32f405") as port:
        profile = example.decoder.profile(example.inputs[:20], "stm32f405", port=port)
    assert profile.bit_exact and profile["clock_hz"] == 16e6
    assert all("16 MHz, not 168: its PLL did not lock" in text for text in (str(profile), caplog.text))


def test_one_bad_byte_in_a_hundred_changes_no_output():
    example = case("demo")
    with (
        booted(example.decoder, "microbit") as port,
        relay(port, 0.01) as (noisy, _),
        SerialRunner(example.decoder, "microbit", noisy) as runner,
    ):
        trace = runner.run(example.inputs[:300])
    assert same_bits(trace.outputs, example.expected[:300])
    assert trace.details["resent_frames"] > 50 and trace.cycles is None


def test_a_board_behind_an_rfc2217_server():
    def serve():
        with suppress(OSError), listener.accept()[0] as host, connect(port) as board:
            manager = rfc2217.PortManager(
                serial.serial_for_url("loop://"), SimpleNamespace(write=host.sendall)
            )
            while data := (ready := select.select([host, board], [], [])[0][0]).recv(4096):
                if ready is host:
                    board.sendall(b"".join(manager.filter(data)))
                else:
                    host.sendall(b"".join(manager.escape(data)))

    example = case("demo")
    with booted(example.decoder, "stm32f405") as port, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        url = f"rfc2217://127.0.0.1:{listener.getsockname()[1]}"
        assert same_bits(
            example.decoder.run(example.inputs[:10], "stm32f405", port=url), example.expected[:10]
        )


def test_a_hopeless_line_is_an_error(monkeypatch):
    monkeypatch.setattr(serial_link, "PATIENCE_S", 1.0)
    decoder = case("demo").decoder
    with (
        booted(decoder, "microbit") as port,
        relay(port, 0.5) as (noisy, _),
        pytest.raises(NdtcError, match=r"too noisy|did not answer"),
    ):
        SerialRunner(decoder, "microbit", noisy)


def test_a_restart_is_detected_and_a_reset_recovers():
    example = case("demo")
    with (
        booted(example.decoder, "microbit") as first,
        booted(example.decoder, "microbit") as restarted,
        relay(first) as (port, detours),
        SerialRunner(example.decoder, "microbit", port) as runner,
    ):
        runner.run(example.inputs[:5])
        detours.append(restarted)
        with pytest.raises(NdtcError, match="restarted and lost"):
            runner.step(example.inputs[5])
        runner.reset()
        assert same_bits(runner.run(example.inputs[:5]).outputs, example.expected[:5])


def test_another_decoder_or_board_is_refused_and_a_lost_one_is_noticed():
    example = case("demo")
    with booted(example.decoder, "microbit") as port:
        with pytest.raises(NdtcError, match="holds another decoder"):
            SerialRunner(case("features").decoder, "microbit", port)
        with pytest.raises(NdtcError, match="is a cortex-m0 at 16 MHz, but stm32f405"):
            SerialRunner(example.decoder, "stm32f405", port)
        runner = SerialRunner(example.decoder, "cortex-m4", port)
        assert (runner.board.core.name, runner.board.clock_hz) == ("cortex-m0", 16_000_000)
    with runner, pytest.raises(NdtcError, match="lost the board"):
        runner.step(example.inputs[0])


def test_a_port_with_no_board_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(serial_link, "PATIENCE_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port, message in [
            (f"socket://127.0.0.1:{silent.getsockname()[1]}", "did not answer"),
            ("loop://", "no whole answer"),
            (str(tmp_path / "ttyNone"), "cannot open the port"),
            ("rfc2217://", "cannot open the port"),
            ("hwgrep://(", "cannot open the port"),
            ("unheard-of://", "cannot open the port"),
        ]:
            with pytest.raises(NdtcError, match=message):
                SerialRunner(case("features").decoder, "microbit", port)
