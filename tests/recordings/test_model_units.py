"""Models that were trained in other units than a recording's."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from recording_files import save_v5

import ndtc
from ndtc.metrics import r2
from ndtc.models.checkpoints import load_decoder
from ndtc.models.evaluation import evaluate
from ndtc.models.evaluation.tables import days_table
from ndtc.models.training.recipes import train_on_recording
from ndtc.profile.phrases import verdicts

WIDTH = 0.05
COUNTS = np.random.default_rng(0).poisson(0.8, (300, 6))
WEIGHTS = np.random.default_rng(1).normal(size=(6, 2)).astype(np.float32)


@pytest.fixture
def model():
    linear = torch.nn.Linear(6, 2, bias=False)
    linear.weight.data = torch.tensor(WEIGHTS.T)
    return linear


def day(counts=COUNTS, **more):
    return {"counts": counts, "bin_s": WIDTH, **more}


def test_a_model_trained_on_rates_runs_on_counts_and_on_rates(model, tmp_path):
    expected = COUNTS / WIDTH @ WEIGHTS
    fields = {"timeframe": np.arange(300) * WIDTH, "spikeratedata": COUNTS / WIDTH, "velocbin": expected}
    path = save_v5(tmp_path / "b.mat", {"binnedData": fields})
    ndtc.export(model, path, input_units="hz").save(tmp_path / "d.ndtc")
    decoder = ndtc.load(tmp_path / "d.ndtc")
    assert decoder.takes_counts
    assert decoder.provenance["settings"]["input_units"] == "hz"
    for data in (path, COUNTS, day(), day(COUNTS / WIDTH)):
        assert r2(expected, decoder.run(data, "reference")) > 0.999


def test_binary_inputs_and_outputs_per_bin(model):
    data = day(vel=np.minimum(COUNTS, 1) @ WEIGHTS / WIDTH)
    task = ndtc.export(model, data, input_units="binary", output_scale=20).profile(data, "reference")["task"]
    assert (task["r2"], task["mismatch"]) == (pytest.approx(1, abs=1e-3), None)


def test_a_difference_of_scale_is_named_beside_the_score(model):
    data = day(vel=COUNTS @ WEIGHTS * 20)
    decoder = ndtc.export(model, data)
    said = "the behaviour is 20 times as large"
    assert any(said in verdict.reason for verdict in verdicts(decoder.profile(data, "reference")))
    assert said in days_table([{"decoder": "d", **evaluate(decoder, [data], target="float")[0].summary()}])


def test_a_decoder_calibrated_on_rates_is_given_rates(model):
    decoder = ndtc.export(model, day(COUNTS / WIDTH))
    for data in (day(), day(COUNTS / WIDTH)):
        np.testing.assert_array_equal(decoder.checked_inputs(data), COUNTS / WIDTH)
    older = replace(decoder, provenance={})
    np.testing.assert_array_equal(older.checked_inputs(day()), COUNTS)


def test_rates_in_wider_bins_are_averaged():
    wide = ndtc.load_recording(day(COUNTS / WIDTH), bin_s=2 * WIDTH)
    np.testing.assert_array_equal(wide.counts, (COUNTS / WIDTH).reshape(-1, 2, 6).mean(axis=1))


def test_a_checkpoint_remembers_that_it_learnt_from_rates(tmp_path):
    velocity = COUNTS @ WEIGHTS
    train_on_recording("sscdl", day(COUNTS / WIDTH, vel=velocity), tmp_path / "m.ckpt", iterations=2)
    days = evaluate(load_decoder(tmp_path / "m.ckpt"), [day(vel=velocity), day(COUNTS / WIDTH, vel=velocity)])
    np.testing.assert_array_equal(days[0].decoded, days[1].decoded)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (COUNTS, {"input_units": "hz"}, "give --bin"),
        (day(COUNTS / 3), {"input_units": "hz"}, "holds other values"),
        (COUNTS * 20, {"input_units": "hz", "bin_s": WIDTH}, "holds other values"),
        (COUNTS, {"input_units": "volts"}, "expected one of"),
        (COUNTS, {"output_scale": 0}, "expected a factor"),
        (day(), {"dt": 0.02}, "50 ms bins where 20 ms are needed"),
    ],
)
def test_units_that_cannot_be_met_are_refused(model, data, options, message):
    with pytest.raises(ndtc.NdtcError, match=message):
        ndtc.export(model, data, **options)


@pytest.mark.parametrize(
    ("options", "width"), [({"dt": 0.1}, 0.1), ({"dt": 1e-4}, WIDTH), ({"dt": 1e-3, "bin_s": WIDTH}, WIDTH)]
)
def test_dt_is_the_bin_width_unless_it_is_meant_for_nir(model, options, width):
    assert ndtc.export(model, day(), **options).bin_s == width
