"""Placed decoders on emulated PEs."""

import json
from dataclasses import replace

import numpy as np
import pytest
from board_decoders import case, same_bits
from chip_decoders import braille, exported, lif_layer, pruned_egru, small_snn, spikes
from click.testing import CliRunner
from random_graphs import random_decoder, with_extremes

from ndtc.cli import cli
from ndtc.graph import Builder, Graph, Node, ops
from ndtc.spinnaker2 import load_chip, open_chip
from ndtc.spinnaker2.chip import SEATS
from ndtc.spinnaker2.emulation import EmulatedChip
from ndtc.spinnaker2.manifest import chip_files
from ndtc.spinnaker2.parts import split
from ndtc.spinnaker2.placement import build_parts, place
from ndtc.spinnaker2.populations import Populations
from ndtc.support.errors import NdtcError


@pytest.mark.parametrize("name", ["sscdl", "egru-2", "snn2", "braille"])
def test_deployed_files_alone_give_the_reference_bits(name, data, tmp_path):
    example = braille(data) if name == "braille" else case(name, None if name == "sscdl" else data)
    example.decoder.deploy(tmp_path, "spinnaker2")
    (tmp_path / "chip" / "pe000.elf").unlink()
    chip = load_chip(tmp_path)
    assert len(chip.pes) == 1
    assert same_bits(chip.run(example.inputs).outputs, example.expected)
    assert chip.missed_ticks == 0


def test_three_pes_shorten_sscdl_by_its_branches():
    example = case("sscdl")
    chips = [open_chip(example.decoder, pes) for pes in (1, 3)]
    one, three = (chip.run(example.inputs[:100]) for chip in chips)
    assert same_bits(three.outputs, example.expected[:100])
    assert one.cycles.mean() >= 2.2 * three.cycles.mean()
    assert one.cycles.max() <= chips[0].placement.worst_case
    assert all(pe["cycles_max"] <= three.cycles.max() for pe in three.details["pes"])


@pytest.mark.parametrize("seed", range(10))
def test_any_division_of_any_graph_changes_no_bit(seed):
    rng = np.random.default_rng(seed)
    graph, inputs = random_decoder(seed)
    decoder, inputs = exported(graph, inputs).decoder, with_extremes(rng, inputs[:70])
    populations, units = Populations(decoder.quantized), [{}, {}, {}]
    for population in populations.all:
        ends = [0, *sorted(rng.integers(0, population.size + 1, 2).tolist()), population.size]
        for pe, start, stop in zip(rng.permutation(3), ends, ends[1:], strict=False):
            units[pe] |= {population: range(start, stop)} if start < stop else {}
    images = build_parts(split(populations, [owned for owned in units if owned]))
    chip = EmulatedChip(chip_files(decoder, images).__getitem__)
    assert same_bits(chip.run(inputs).outputs, decoder.run(inputs, target="reference"))


def test_a_layer_too_large_for_one_pe_is_split_by_units():
    rng, b = np.random.default_rng(0), Builder("wide")
    x = b.input(600)
    example = exported(b.graph(x, lif_layer(b, x, rng.normal(0, 0.1, (400, 600)))), spikes(60, 600, 0.1))
    chip = open_chip(example.decoder)
    assert 3 <= len(chip.pes) <= 7
    assert same_bits(chip.run(example.inputs).outputs, example.expected)
    with pytest.raises(NdtcError, match=r"does not fit --pes 2: its weights alone take [\d,]+ bytes"):
        open_chip(example.decoder, pes=2)


@pytest.mark.sweep
def test_a_pruned_egru_of_1024_units_keeps_a_millisecond_step():
    example = pruned_egru(1024)
    trace = open_chip(example.decoder).run(example.inputs)
    pes = len(trace.details["pes"])
    assert same_bits(trace.outputs, example.expected)
    assert trace.cycles.max() <= 300_000 and trace.details["missed_ticks"] == 0
    # Only events travel: each goes to the cell and to the head, and each PE closes both links.
    assert 0.07 < (trace.details["packets_sent_per_step"] / 2 - pes) / 1024 < 0.14


def test_a_decoder_that_misses_its_bin_is_split_and_a_missed_tick_is_reported(tmp_path):
    rng, b = np.random.default_rng(0), Builder("layer")
    x = b.input(96)
    example = exported(b.graph(x, lif_layer(b, x, rng.normal(0, 0.1, (256, 96)))), spikes(60, 96, 0.9))
    slowest = open_chip(example.decoder).run(example.inputs).cycles.min()
    hurried = replace(example.decoder, bin_s=0.7 * slowest / 300e6)
    alone, shared = (open_chip(hurried, pes).run(example.inputs) for pes in (1, None))
    assert (alone.details["missed_ticks"], shared.details["missed_ticks"]) == (60, 0)
    assert len(shared.details["pes"]) > 1
    assert same_bits(alone.outputs, example.expected) and same_bits(shared.outputs, example.expected)
    with pytest.raises(NdtcError, match=r"can miss its deadline on 1 of .* --allow-late"):
        hurried.deploy(tmp_path, "spinnaker2", pes=1)
    assert not list(tmp_path.iterdir())


def test_a_decoder_larger_than_the_chip_is_refused_with_the_numbers():
    x = Node(ops.INPUT, (), 4000, "int32")
    product = Node(ops.LINEAR, (x,), 4000, "int32", {"weight": np.ones((4000, 4000), np.int8)})
    with pytest.raises(NdtcError, match=r"16,000,000 bytes, and its 148 PEs hold 93,696 bytes"):
        place(Graph(x, product), None)
    assert len(set(SEATS)) == 148


@pytest.mark.parametrize(("pes", "message"), [(0, "1 to 148"), (149, "1 to 148"), (148, "only .* units")])
def test_impossible_counts_are_refused(pes, message):
    with pytest.raises(NdtcError, match=message):
        open_chip(small_snn().decoder, pes)


@pytest.mark.parametrize("pes", [1, 2])
def test_a_stream_steps_and_resets(pes):
    example = small_snn()
    with example.decoder.stream("spinnaker2", pes=pes) as stream:
        for _ in range(2):
            assert same_bits(
                np.array([stream.step(row) for row in example.inputs[:40]]), example.expected[:40]
            )
            assert stream.last_cycles > 0
            stream.reset()


def test_the_profile_shows_load_traffic_and_energy(tmp_path):
    example = small_snn()
    example.decoder.save(tmp_path / "d.ndtc")
    np.savez(tmp_path / "x.npz", counts=example.inputs)
    arguments = ["profile", tmp_path / "d.ndtc", "--input", tmp_path / "x.npz", "--target", "spinnaker2"]
    arguments += ["--pes", 2, "--json", "--html", tmp_path / "report.html"]
    figures = json.loads(CliRunner().invoke(cli, map(str, arguments), catch_exceptions=False).stdout)
    details = figures["details"]
    assert figures["bit_exact"] and len(details["pes"]) == 2
    assert details["packets_received_per_step"] >= details["packets_sent_per_step"] > 0
    cycles = sum(pe["cycles_mean"] for pe in details["pes"])
    assert [level["joules_per_step"] / cycles for level in details["energy_levels"]] == pytest.approx(
        [8.3e-12, 15e-12], abs=1e-15
    )
    assert "PE 1" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("file", ["manifest.json", "pe000.mem", "pe000.table.bin"])
def test_a_damaged_folder_is_one_line(file, tmp_path):
    small_snn().decoder.deploy(tmp_path, "spinnaker2")
    (tmp_path / "chip" / file).write_bytes(b"\0" * 8)
    with pytest.raises(NdtcError, match="deploy the decoder again"):
        load_chip(tmp_path)
