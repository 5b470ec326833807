"""A long recording is interpreted in stretches side by side, and the figures are those of one run."""

import numpy as np
import pytest
from profiled_decoders import COUNTS, compiled

from ndtc.graph import Builder
from ndtc.profile import graph_runs, stretches


def leaky(decay):
    rng, b = np.random.default_rng(0), Builder("cell")
    x, level = b.input(COUNTS.shape[1]), b.state(np.zeros(6, np.float32))
    drive = b.linear(b.add(x, b.delayed(x, 3)), rng.normal(size=(6, x.size)))
    b.update(level, new := b.add(b.apply("mul", level, decay), drive))
    b.layer = "head"
    b.activations.append(active := b.relu(new))
    return compiled(b.graph(x, b.linear(active, rng.normal(size=(2, 6)))))


@pytest.mark.parametrize(("decay", "runs_in_order"), [(0.2, 0), (0.7, 0), (1.0, 1)])
def test_stretches_count_only_where_they_join(decay, runs_in_order, monkeypatch):
    decoder, counts, calls = leaky(decay), COUNTS[:599], []
    whole = decoder.profile(counts, "reference")
    monkeypatch.setattr(stretches, "SHORTEST_STRETCH", 100)
    monkeypatch.setattr(graph_runs, "RASTER_STEPS", 100)
    monkeypatch.setattr(graph_runs, "in_order", lambda *given: calls.append(1) or stretches.in_order(*given))
    split = decoder.profile(counts, "reference")
    assert split.bit_exact and len(calls) == runs_in_order
    np.testing.assert_allclose(split.float_outputs, whole.float_outputs, atol=1e-4)
    assert all(split[key] == whole[key] for key in ("operations", "layers", "saturations"))
    for ours, theirs in zip(split["firmware_layers"], whole["firmware_layers"], strict=True):
        assert ours["error"] == pytest.approx(theirs["error"], rel=1e-2)
    assert all(
        np.array_equal(a, b[:100]) for (_, a), (_, b) in zip(split.rasters, whole.rasters, strict=True)
    )
