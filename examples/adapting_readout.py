"""Learning on the device: a readout that is state, adapted by normalised LMS from a side input.

With no arguments it makes up two days. Or give two recordings and a behaviour: `DAY0 DAY1 vel`.
"""

import sys

import numpy as np
import torch
from scipy.signal import lfilter
from torch import nn

import ndtc
from ndtc.metrics import r2

SMOOTHING, DRIFT = 0.25, 1 / 2400  # a bin's share in the rates, and in their running mean


class Adapting(nn.Module):
    """Where `rate` is 0 it only decodes. Each output is computed before that bin's target is used."""

    def __init__(self, counts, behaviour):
        super().__init__()
        rates = lfilter([SMOOTHING], [1, SMOOTHING - 1], counts, axis=0)
        mean, spread = rates.mean(0), rates.std(0) + 0.1
        features = np.c_[(rates - mean) / spread, np.ones(len(rates))]
        ridge = features.T @ features + 100 * np.eye(features.shape[1])
        fitted = {
            "mean": mean,
            "gain": 1 / spread,
            "weight": np.linalg.solve(ridge, features.T @ behaviour).T,
        }
        self.fitted = {name: torch.tensor(value).float() for name, value in fitted.items()}
        self.reset()

    def reset(self):
        self.rates, self.mean, self.weight = (
            self.fitted[name].clone() for name in ("mean", "mean", "weight")
        )

    def forward(self, counts, target, rate):
        self.rates = self.rates + SMOOTHING * (counts[0] - self.rates)
        self.mean = self.mean + DRIFT * (self.rates - self.mean)
        features = torch.cat([(self.rates - self.mean) * self.fitted["gain"], torch.ones(1)])
        output = (self.weight * features).sum(1)
        change = (target[0] - output) * rate[0] / features.square().sum()
        self.weight = self.weight + change[:, None] * features
        return output


def made_up_days():
    random = np.random.default_rng(0)
    tuning = random.normal(0, 0.4, (2, 32))
    for _ in range(2):
        velocity = lfilter([0.3], [1, -0.95], random.normal(size=(3000, 2)), axis=0)
        yield ndtc.Recording(random.poisson(np.exp(velocity @ tuning)), 0.05, behaviour=velocity)
        tuning = tuning + random.normal(0, 0.4, tuning.shape)


def with_labels(day, learning):
    """The arrays of a recording. A product would call decoder_set_target and decoder_set_rate."""
    target = np.where(learning[:, None], day.behaviour, 0)
    return {"counts": day.counts, "bin_s": day.bin_s, "target": target, "rate": 0.05 * learning}


def compare(first, second):
    """R² on the second day's last 30 %: frozen, and after learning from the 120 s before."""
    model = Adapting(first.counts, first.behaviour)
    start = first.stretch(slice(2000))
    decoder = ndtc.export(model, with_labels(start, np.arange(2000) % 400 < 200), side=["target", "rate"])
    bins, end = np.arange(len(second)), int(0.7 * len(second))
    scores = []
    for learning in (bins < 0, (bins < end) & (bins >= end - 120 / second.bin_s)):
        outputs = decoder.run(with_labels(second, learning), target="cortex-m4")
        assert np.array_equal(outputs, decoder.run(with_labels(second, learning), target="reference"))
        scored = second.mask & (bins >= end)
        scores.append(r2(second.behaviour[scored], outputs[scored]))
    return scores


if __name__ == "__main__":
    days = [ndtc.load_recording(path, sys.argv[3]) for path in sys.argv[1:3]] or made_up_days()
    print(
        "R² of the emulated firmware on the second day: {:.3f} frozen, {:.3f} adapted".format(*compare(*days))
    )
