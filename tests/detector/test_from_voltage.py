"""A decoder with its detector: export, every way to run it, its deadline, and the timer example."""

import itertools
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from voltage_decoders import KINDS, voltage, voltage_case

import ndtc
from ndtc.backends.mcu.emulated import EmulatedRunner, library_for
from ndtc.backends.mcu.fed import with_buffer
from ndtc.build.image import STATE_SYMBOL
from ndtc.cli import cli
from ndtc.codegen import generate
from ndtc.detector import Detector
from ndtc.machine.board import load_board
from ndtc.regression import check

TIMER_EXAMPLE = Path(__file__).parents[2] / "examples" / "timer_loop" / "run.sh"


@pytest.mark.parametrize(
    "kind, target",
    [
        *itertools.product(KINDS, ("host", "nrf52840")),
        ("uneven", "rp2040"),
        ("uneven", "reference"),
    ],
)
def test_every_target_decodes_voltage_as_the_model_does_its_features(kind, target):
    case = voltage_case(kind)
    assert case.decoder.run(case.raw, target).tobytes() == case.expected.tobytes()
    assert len(np.unique(case.expected, axis=0)) > 20


@pytest.mark.parametrize("target", ["host", "nrf52840"])
def test_a_stream_takes_blocks_of_any_length(target):
    case = voltage_case("uneven")
    with case.decoder.stream(target) as stream:
        stream.feed(case.inputs[-70:])
        stream.reset()
        outputs = [stream.feed(part) for part in np.split(case.inputs, [0, 1, 58, 59, 59, 400, 4000])]
        with pytest.raises(ndtc.NdtcError, match="time by 7 channels"):
            stream.feed(case.inputs[:, :3])
    assert np.concatenate(outputs).tobytes() == case.expected.tobytes()


def test_the_file_keeps_the_detector_and_the_digest_covers_its_thresholds(tmp_path):
    case = voltage_case("uneven")
    case.decoder.save(tmp_path / "d.ndtc")
    loaded = ndtc.load(tmp_path / "d.ndtc")
    assert loaded.detector == case.decoder.detector and loaded.digest == case.decoder.digest
    for data in (case.day, case.inputs, np.load(case.day)["counts"], np.load(case.raw)):
        assert loaded.run(data, "host").tobytes() == case.expected.tobytes()
    other = replace(loaded, detector=loaded.detector.with_thresholds(loaded.detector.threshold_counts * 2))
    first, second = (
        generate(each.quantized, "cortex-m4", detector=each.detector).files for each in (loaded, other)
    )
    assert other.digest != loaded.digest and loaded.digest in first["decoder.h"]
    assert [name for name in first if first[name] != second[name] and "detector" in name] == []
    with pytest.raises(ndtc.NdtcError, match="made by another detector"):
        other.run(case.day, "host")


def test_what_does_not_suit_the_detector_gets_one_line(tmp_path):
    case = voltage_case("counts")
    np.savez(counts := tmp_path / "counts.npz", counts=np.load(case.day)["counts"], bin_s=0.004)
    swapped = dict(np.load(case.raw)) | {"channels": [f"e{11 - at}" for at in range(12)]}
    refusals = {
        "sampled at 20,000 Hz": lambda: case.decoder.run(voltage(20_000, 12), "host"),
        "has 5 channels, and the detector takes 12": lambda: case.decoder.run(voltage(30_000, 5), "host"),
        "'e11' as channel 0": lambda: case.decoder.run(swapped, "host"),
        "no broadband": lambda: case.decoder.run(counts, "host"),
        "profile it on raw voltage": lambda: case.decoder.profile(case.day, "nrf52840"),
        "not as voltage": lambda: case.decoder.deploy(tmp_path / "out", "spinnaker2"),
        "SpiNNaker2 gets": lambda: case.decoder.run(case.raw, "spinnaker2"),
        "not written by ndtc features": lambda: ndtc.export(case.model, counts, from_voltage=True),
        "compute the features again": lambda: ndtc.export(
            voltage_case("uneven").model, voltage_case("uneven").day, bin_s=0.006, from_voltage=True
        ),
    }
    for message, attempt in refusals.items():
        with pytest.raises(ndtc.NdtcError, match=message):
            attempt()
    assert not (tmp_path / "out").exists()


def test_a_model_with_wider_bins_gets_a_detector_with_them():
    case = voltage_case("counts")
    decoder = ndtc.export(case.model, case.day, bin_s=0.008, from_voltage=True)
    assert np.array_equal(decoder.run(case.raw, "host"), decoder.run(case.day, "host"))


@pytest.mark.parametrize("kind, slack", [("counts", 1.05), ("uneven", 1.45)])
def test_a_profile_covers_the_whole_path(kind, slack, tmp_path):
    case = voltage_case(kind)
    found = case.decoder.profile(case.raw, "nrf52840")
    cycles, figures, first = found["cycles"], found["voltage"], found["firmware_layers"][0]
    assert found.bit_exact and found["latency"]["on_time"] and found["task"]["behaviour"] == "vel"
    # The decoder's own bound is for input that this recording lacks; the detector's must be close.
    step = EmulatedRunner(replace(case.decoder, detector=None), "nrf52840").worst_case()
    assert cycles["max"] <= cycles["worst_case"] < step + slack * first["cycles"]
    assert first["name"] == "(detector)" and 0.85 * cycles["mean"] < first["cycles"] < cycles["mean"]
    assert (
        figures["cycles_per_sample"] > 13 and found["memory"]["ram_map"]["buffers"] >= figures["buffer_bytes"]
    )
    found.save_html(tmp_path / "report.html")
    assert "a buffer of" in repr(found) and "a buffer of" in (tmp_path / "report.html").read_text()
    assert check(case.decoder, case.raw, tmp_path / "baseline.json", "host", record=True).passed


@pytest.mark.parametrize("kind, target", [("uneven", "stm32f405"), ("counts", "rp2040")])
def test_no_call_passes_its_bound_even_with_an_event_on_every_channel(kind, target):
    decoder = voltage_case(kind).decoder
    runner = with_buffer(decoder, load_board(target), None)
    samples = np.random.default_rng(0).integers(-32768, 32768, (2400, decoder.detector.channels), np.int16)
    trace = runner.feed(samples)
    assert runner.machine.watched.max() <= runner.schedule.longest_call
    assert trace.cycles.max() <= runner.schedule.bin_cycles


def test_an_update_replaces_the_thresholds_and_no_code(tmp_path):
    case = voltage_case("counts")
    first = ndtc.export(case.model, case.day, from_voltage=True, updatable=True)
    first.save(tmp_path / "first.ndtc")
    louder = case.inputs * np.int16(6)
    np.savez(tmp_path / "raw.npz", samples=louder, rate_hz=30_000)

    def tomorrow(*options):
        command = ["features", tmp_path / "raw.npz", "--bin", 0.004, "-o", tmp_path / "day.npz", *options]
        assert CliRunner().invoke(cli, list(map(str, command))).exit_code == 0
        return ndtc.export(case.model, tmp_path / "day.npz", from_voltage=True, like=tmp_path / "first.ndtc")

    with pytest.raises(ndtc.NdtcError, match="only the thresholds can change"):
        tomorrow("--order", 2)
    second, runner = tomorrow(), with_buffer(first, load_board("nrf52840"), None)
    block, machine = library_for(second, runner.board).block, runner.machine
    before = runner.feed(louder).outputs
    machine.write(place := machine.allocate(len(block)), block)
    machine.call("decoder_use_weights", machine.address(STATE_SYMBOL), place, len(block), 0)
    assert machine.result == 0
    runner.reset()
    after = runner.feed(louder)
    assert after.outputs.tobytes() == second.run(louder, "host").tobytes() != before.tobytes()
    assert after.cycles.max() <= runner.worst_case()


def wide(channels, hidden, bin_s):
    model = torch.nn.Sequential(
        torch.nn.Linear(channels, hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, 2)
    )
    decoder = ndtc.export(model, np.random.default_rng(0).poisson(2, (200, channels)))
    return replace(decoder, bin_s=bin_s, detector=Detector(30000.0, bin_s, (-9999,) * channels))


def test_deploy_judges_the_detector_too_and_sizes_the_buffer(tmp_path):
    decoder = wide(96, 1000, 0.05)
    with pytest.raises(ndtc.NdtcError, match=r"can miss its deadline.*fewer channels"):
        voltage_case("counts").decoder.deploy(tmp_path, "microbit")
    deployed = decoder.deploy(tmp_path, "nrf52840")
    schedule = deployed.schedule
    assert (schedule.buffer_blocks - 1) * 64_000 >= 1.1 * schedule.longest_call > 2 * 64_000
    assert f"BUFFER_BLOCKS {schedule.buffer_blocks}\n" in (tmp_path / "library/decoder_buffer.h").read_text()
    in_ram = sum(sizes.get("ram", 0) for sizes in deployed.image.placed.values())
    assert schedule.buffer_bytes + in_ram < deployed.image.variables + in_ram <= 196_608


def test_the_timer_example_decodes_its_electrodes(tmp_path):
    decoder = voltage_case("counts").decoder
    decoder.deploy(tmp_path, "mps2-an386")
    run = subprocess.run([TIMER_EXAMPLE, tmp_path / "library"], capture_output=True, text=True, timeout=300)
    *lines, last = run.stdout.splitlines() or [run.stderr]
    frames, channels = (
        np.arange(decoder.detector.first_frame(100))[:, None],
        np.arange(decoder.detector.channels),
    )
    samples = 500 + frames * (7 + channels) % 9 - 400 * ((frames + 50) % (300 + 9 * channels) < 5)
    expected = decoder.run(samples, "reference")
    assert last == "done" and len(np.unique(expected, axis=0)) > 10
    assert [[int(word, 16) for word in line.split()] for line in lines] == expected.view(np.uint32).tolist()
