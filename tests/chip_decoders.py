"""Decoders for the SpiNNaker2 tests."""

from functools import cache
from types import SimpleNamespace

import numpy as np

import ndtc
from ndtc.api.decoder import Decoder
from ndtc.graph import Builder
from ndtc.passes import fold
from ndtc.quantize import quantize


def spikes(steps, channels, share, seed=0):
    return (np.random.default_rng(seed).random((steps, channels)) < share).astype(np.uint8)


def exported(graph, inputs, bin_s=None, tolerance=0.9, compact=False):
    folded = fold(graph, np.count_nonzero(inputs) / inputs.size)
    decoder = Decoder(graph, folded, quantize(graph, folded, inputs, tolerance, compact).graph, bin_s)
    return with_reference(decoder, inputs)


def with_reference(decoder, inputs):
    return SimpleNamespace(decoder=decoder, inputs=inputs, expected=decoder.run(inputs, target="reference"))


def lif_layer(b, x, weight, bias=None):
    membrane = b.state(np.zeros(len(weight)))
    voltage = b.add(b.mul(membrane, 0.9), b.linear(x, weight, bias))
    fired = b.apply("gt", voltage, 1)
    b.update(membrane, b.select(fired, 0, voltage))
    return fired


@cache
def small_snn(bin_s=0.004):
    """23 counts into 40 LIF neurons, read out by a plain linear layer."""
    rng, b = np.random.default_rng(0), Builder("hidden")
    x = b.input(23)
    fired = lif_layer(b, x, rng.normal(0.05, 0.3, (40, 23)), rng.normal(0, 0.02, 40))
    b.layer = "head"
    graph = b.graph(x, b.linear(fired, rng.normal(size=(2, 40)), [0.5, -0.25]))
    return exported(graph, spikes(300, 23, 0.2), bin_s)


def pruned_egru(units, kept=0.1, threshold=0.27):
    """About a tenth of its units fire."""
    rng, b = np.random.default_rng(0), Builder("cell")

    def pruned(x, outputs):
        weight = rng.uniform(-1, 1, (outputs, x.size)) * (rng.random((outputs, x.size)) < kept)
        return b.linear(x, weight * (3 / x.size / kept) ** 0.5, rng.uniform(-0.1, 0.1, outputs))

    x, y, h = b.input(96), b.state(np.zeros(units)), b.state(np.zeros(units))
    driven, fed = (
        [b.slice(gates, k * units, (k + 1) * units) for k in range(3)]
        for gates in (pruned(x, 3 * units), pruned(y, 3 * units))
    )
    keep, reset = (b.apply("sigmoid", b.add(driven[k], fed[k])) for k in (0, 1))
    fresh = b.apply("tanh", b.add(driven[2], b.mul(reset, fed[2])))
    value = b.add(b.mul(keep, h), b.mul(b.sub(1, keep), fresh))
    fired = b.apply("gt", value, threshold)
    b.update(y, output := b.mul(fired, value))
    b.update(h, b.sub(value, b.mul(fired, threshold)))
    b.layer = "head"
    return exported(b.graph(x, pruned(output, 2)), spikes(100, 96, 0.16), 0.001, tolerance=0.5)


@cache
def braille(data):
    inputs = spikes(300, 12, 0.1)
    decoder = ndtc.export(data / "nir" / "braille_noDelay_bias_zero.nir", inputs, dt=1e-4, reset="zero")
    return with_reference(decoder, inputs)
