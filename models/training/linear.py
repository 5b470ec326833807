"""The field's baselines, by least squares: a Wiener filter and a Kalman filter."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.signal import lfilter

from ndtc import metrics
from ndtc.models.linear_decoders import Kalman, Wiener
from ndtc.models.preprocessing import ASSUMED_BIN_S, BLOCK_BINS, AdaptivePreprocessing
from ndtc.models.training.consistency import Trained
from ndtc.models.training.examples import Examples, split
from ndtc.recordings import Recording
from ndtc.support.errors import NdtcError

WINDOW_S = 0.5
USUAL_TAPS, MOST_TAPS = 2048, 8192  # channels times bins
RIDGES = np.logspace(-5, 1, 7)  # as shares of each input's variance
SUMMED_OVER_S = 1.6


@dataclass(frozen=True)
class WienerRecipe:
    iterations: ClassVar[int] = 1
    window: int | None = None  # bins; by default, those in `WINDOW_S`
    preprocess: bool = False  # a running z-score comes first

    def train(self, recording: Recording) -> Iterator[Trained | None]:
        examples = split(recording)
        channels = examples.counts.shape[1]
        usual = min(round(WINDOW_S / (examples.bin_s or ASSUMED_BIN_S)), USUAL_TAPS // channels)
        window = max(usual, 1) if self.window is None else self.window
        if not 0 < window * channels <= MOST_TAPS:
            raise NdtcError(
                f"{window} bins of {channels} channels are outside the limit of 1 to {MOST_TAPS:,} weights "
                "for each output; choose another --window"
            )
        inputs, preprocessing = _inputs(examples, self.preprocess)
        taps, bias, score = _ridge(examples, inputs, window)
        settings = {"preprocess": self.preprocess, "bin_s": examples.bin_s}
        model = Wiener.from_matrices(taps, bias, channels=channels, lags="oldest-first", **settings)
        yield _trained(model, examples, preprocessing, score)


@dataclass(frozen=True)
class KalmanRecipe:
    iterations: ClassVar[int] = 1
    preprocess: bool = False

    def train(self, recording: Recording) -> Iterator[Trained | None]:
        examples = split(recording)
        inputs, preprocessing = _inputs(examples, self.preprocess)
        known, targets = (examples.weights > 0).numpy(), examples.targets.double().numpy()
        # Neurons follow position as well as velocity, so the state holds a leaky sum of the behaviour too.
        leak = np.exp(-(examples.bin_s or ASSUMED_BIN_S) / SUMMED_OVER_S)
        states = np.hstack([targets, lfilter([np.sqrt(1 - leak**2)], [1, -leak], targets, axis=0)])
        if (pairs := known[1:] & known[:-1]).sum() <= states.shape[1]:
            raise NdtcError(f"{recording.name} has too few bins in a row with behaviour for a Kalman filter")
        transition, wander = _least_squares(states[:-1][pairs], states[1:][pairs])
        tuning, noise = _least_squares(np.c_[states, np.ones(len(states))][known], inputs[known])
        model = Kalman.from_matrices(
            transition,
            wander,
            tuning[:, :-1],
            noise,
            baseline=tuning[:, -1],
            outputs=range(targets.shape[1]),
            preprocess=self.preprocess,
            bin_s=examples.bin_s,
        )
        model.output_scale.copy_(examples.scale)
        model.output_offset.copy_(examples.offset)
        yield _trained(model, examples, preprocessing)


def _inputs(examples: Examples, preprocess: bool) -> tuple[np.ndarray, AdaptivePreprocessing | None]:
    if not preprocess:
        return examples.counts.numpy(), None
    preprocessing = AdaptivePreprocessing(examples.counts.shape[1], examples.bin_s, smooth=False)
    preprocessing.calibrate(examples.counts.numpy())
    return preprocessing.whole(examples.counts).numpy(), preprocessing


def _trained(
    model: Wiener | Kalman,
    examples: Examples,
    preprocessing: AdaptivePreprocessing | None,
    score: float | None = None,
) -> Trained:
    model.channels, model.preprocessing = examples.channels, preprocessing or model.preprocessing
    if score is None:
        score = examples.held_out_r2(model.whole(examples.counts), torch.arange(len(examples.counts)))
    return Trained(model, {"held_out_r2": score}, (score,))


def _least_squares(given: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that maps each row of one to the other, and the covariance of what it leaves."""
    solution = np.linalg.lstsq(given, wanted.astype(np.float64))[0]
    # A constant column leaves only rounding, which would pass for a channel without noise.
    errors = (wanted - given @ solution) * (wanted != wanted[0]).any(axis=0)
    return solution.T, errors.T @ errors / len(errors)


def _ridge(examples: Examples, inputs: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The weights and bias, with the ridge that does best on the held-out bins, and their score there."""
    mean, spread = inputs.mean(axis=0, dtype=np.float64), inputs.std(axis=0, dtype=np.float64)
    spread[np.ptp(inputs, axis=0) == 0] = np.inf
    padded = np.pad(inputs, ((window - 1, 0), (0, 0)))
    weights, targets = examples.weights.double().numpy(), examples.targets.double().numpy()

    def windows(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for block in np.array_split(rows, len(rows) // BLOCK_BINS + 1):
            z = (padded[block[:, None] + np.arange(window)] - mean) / spread
            yield block, np.c_[z.reshape(len(block), -1), np.ones(len(block))]

    size = window * len(mean) + 1
    gram, moment = np.zeros((size, size)), np.zeros((size, targets.shape[1]))
    for block, z in windows(np.flatnonzero(weights)):
        share = np.sqrt(weights[block, None] / weights.sum())
        z *= share
        gram += z.T @ z
        moment += z.T @ (share * targets[block])
    penalised = np.diag(np.r_[np.ones(size - 1), 0])
    solutions = np.stack([np.linalg.solve(gram + ridge * penalised, moment) for ridge in RIDGES])
    solutions *= examples.scale.numpy()
    solutions[:, -1] += examples.offset.numpy()
    held_out = np.flatnonzero(examples.held_out)
    decoded = np.concatenate([z @ solutions for _, z in windows(held_out)], axis=1)
    scores = [metrics.r2(examples.behaviour[held_out], each) for each in decoded]
    best = solutions[np.argmax(scores)]
    taps = best[:-1] / np.tile(spread, window)[:, None]
    return taps, best[-1] - np.tile(mean, window) @ taps, max(scores)
