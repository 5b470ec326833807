import numpy as np
import pytest

from ndtc import NdtcError
from ndtc.graph import Builder, Interpreter
from ndtc.passes import fold
from ndtc.quantize import quantize
from ndtc.quantize.agreement import agreement
from ndtc.quantize.copies import KINDS, varied_copies
from ndtc.quantize.forecast import Forecast, thresholds


def quantized(graph, inputs):
    return quantize(graph, fold(graph, 0.3), inputs, 0.999, False)


def counts(steps, rate=0.5, seed=0):
    return np.random.default_rng(seed).poisson(rate, (steps, 16)).astype(np.uint8)


def spiking(decay, feedback=0.0, threshold=1.0, spikes=False):
    """24 neurons that reset by subtraction."""
    b, random = Builder("in"), np.random.default_rng(0)
    x, membrane, before = b.input(16), b.state(np.zeros(24)), b.state(np.zeros(24))
    value = b.add(b.mul(membrane, decay), b.linear(x, random.normal(0.02, 0.1, (24, 16))))
    if feedback:
        b.layer = "feedback"
        value = b.add(value, b.linear(before, random.normal(0, feedback, (24, 24))))
    fired = b.apply("gt", value, b.const([threshold]))
    b.update(membrane, b.sub(value, fired))
    b.update(before, fired)
    b.layer = "out"
    return b.graph(x, fired if spikes else b.linear(fired, random.normal(size=(2, 24))))


def forecast(graph, inputs, spikes=False):
    return Forecast(graph, inputs, Interpreter(graph).run(inputs), spikes, True, lambda _: None)


def test_copies_vary_the_rates_and_lose_channels():
    inputs = counts(500)
    copies = varied_copies(inputs, 400, 80)
    assert copies.dtype == np.uint8 and copies.tobytes() == varied_copies(inputs, 400, 80).tobytes()
    kinds = {kind: copies[:, index :: len(KINDS)] for index, kind in enumerate(KINDS)}
    rates = {kind: lanes.mean() / inputs.mean() for kind, lanes in kinds.items()}
    assert rates == pytest.approx({"mixed": 1, "quieter": 0.75, "busier": 1.5, "lost": 0.9}, rel=0.1)
    assert [kind for kind, lanes in kinds.items() if not lanes.any(axis=0).all()] == ["lost"]
    assert len(np.unique(copies.reshape(-1, 16), axis=0)) > 20 * len(inputs)


def test_copies_keep_the_kind_of_data():
    assert varied_copies(np.minimum(counts(200), 1), 100, 8).max() == 1
    assert varied_copies(counts(200) // 2 * 255 | 128, 100, 8).min() >= 128
    powers = np.random.default_rng(0).uniform(100, 101, (200, 16)).astype(np.float32)
    copies = varied_copies(powers, 100, 8)
    assert 100 <= copies.min() < copies.max() < 102


@pytest.mark.filterwarnings("ignore:on a long recording")
@pytest.mark.parametrize("bins", [30, 1000])
@pytest.mark.parametrize(("decay", "spikes"), [(0.9, False), (0.99, True), (1.0, False)])
def test_the_figure_holds_on_a_long_recording_at_another_rate(bins, decay, spikes):
    graph, fresh = spiking(decay, spikes=spikes), counts(10_000, 0.7, seed=1)
    result = quantized(graph, counts(bins))
    found = agreement(*(Interpreter(each).run(fresh) for each in (graph, result.graph)), spikes)
    assert found.value >= result.agreement.value - 0.001


def test_a_net_that_never_forgets_has_its_errors_grow_with_the_recording():
    assert np.max(forecast(spiking(0.8), counts(500)).growth) == pytest.approx(1)
    assert np.min(forecast(spiking(1.0), counts(500)).growth) > 5


def test_a_few_spikes_vouch_for_nothing():
    rare, busy = (spiking(0.5, threshold=threshold, spikes=True) for threshold in (3.0, 0.5))
    assert forecast(rare, counts(500), True).bracket(rare, may_slip=True).low < 0.999
    assert forecast(busy, counts(500), True).bracket(busy, may_slip=True).low > 0.9999


def test_a_net_too_large_to_run_for_long_is_not_taken_for_exact(monkeypatch):
    monkeypatch.setattr("ndtc.quantize.forecast.MOST_WORK", 1e6)
    with pytest.warns(UserWarning, match="on a long recording"):
        result = quantized(spiking(1.0), counts(30))
    assert set(result.precision.values()) == {"float32"} and result.agreement.value < 0.999


def test_a_chaotic_net_is_refused_though_its_calibration_is_too_short_to_show_it():
    b, random = Builder("in"), np.random.default_rng(0)
    x, state = b.input(16), b.state(np.zeros(40))
    drive = b.linear(x, random.normal(0, 0.1, (40, 16)))
    b.layer = "feedback"
    b.update(state, value := b.apply("tanh", b.add(drive, b.linear(state, random.normal(0, 0.6, (40, 40))))))
    with pytest.raises(NdtcError, match="even in float32"):
        quantized(b.graph(x, value), counts(12))


def test_a_choice_between_branches_is_no_threshold():
    b = Builder()
    x = b.input(3)
    assert not thresholds(b.graph(x, b.select(b.apply("gt", x, b.const([0.0])), x, b.mul(x, 0.1))))
    assert len(thresholds(spiking(0.9))) == 1


def test_a_classifier_is_widened_until_its_decisions_agree_on_fresh_data():
    random, builder = np.random.default_rng(0), Builder()
    x = builder.input(32)
    # The classes' scores share most of their variance, as an LDA's do, so R² hides their differences.
    weight = (random.normal(size=32) + 0.3 * random.normal(size=(8, 32))).astype(np.float32)
    graph = builder.graph(x, builder.linear(x, weight, -weight.sum(axis=1)))
    inputs, fresh = random.poisson(1, (2, 4000, 32)).astype(np.uint8)

    def agreeing(decide):
        result = quantize(graph, fold(graph, 1), inputs, 0.999, False, decide)
        first, second = (Interpreter(each).run(fresh).argmax(axis=1) for each in (graph, result.graph))
        return np.mean(first == second)

    assert agreeing(None) < 0.999 <= agreeing(lambda outputs: outputs.argmax(axis=-1))
