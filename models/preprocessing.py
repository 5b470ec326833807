"""Smoothing and z-scoring of spike counts: as a device can do it, and as the SSCDL paper does it offline."""

import cmath
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter
from torch import Tensor, nn

from ndtc.support.errors import NdtcError

ASSUMED_BIN_S = 0.05
# The smoothing filter is a damped spring. For the same delay it passes less noise than one pole does.
SMOOTHING_S = 0.13
SMOOTHING_HZ = 1.45
TRACKING_S = 60.0
# At reset, the calibration day's statistics weigh as much as this stretch of the new day.
PRIOR_S = 5.0
LARGEST_Z = 4.0
# Keeps the gain's update positive however wide the bins: rate / 2 * LARGEST_Z**2 stays below 1.
LARGEST_RATE = 0.05
# A silent channel's gain stops at this multiple of a typical channel's.
LARGEST_GAIN = 8.0
GAUSSIAN_SD_S = 0.1
BLOCK_BINS = 1024

Lookup = Callable[[Tensor], Tensor]


class AdaptivePreprocessing(nn.Module):
    """A step module from one bin of counts to smoothed z-scores, whose statistics follow the signal.

    The gain is corrected until the mean square of the z-scores is 1, so no step takes a root or divides.
    """

    first_mean: Tensor
    first_gain: Tensor
    largest_gain: Tensor

    def __init__(self, channels: int, bin_s: float | None, smooth: bool = True) -> None:
        super().__init__()
        self.smooth = smooth
        bin_s = bin_s or ASSUMED_BIN_S
        pole = cmath.exp(bin_s * complex(-1 / SMOOTHING_S, 2 * math.pi * SMOOTHING_HZ))
        self.inertia, self.stiffness = abs(pole) ** 2, abs(1 - pole) ** 2
        self.first_rate = min(bin_s / PRIOR_S, LARGEST_RATE)
        self.last_rate = min(bin_s / TRACKING_S, LARGEST_RATE)
        self.register_buffer("first_mean", torch.zeros(channels))
        self.register_buffer("first_gain", torch.ones(channels))
        self.register_buffer("largest_gain", torch.tensor(LARGEST_GAIN))
        self.reset()

    def calibrate(self, counts: np.ndarray) -> None:
        """Start each day from the statistics of these counts, time by channels."""
        mean = counts.mean(axis=0, dtype=np.float64)
        feedback = [1.0, self.stiffness - 1 - self.inertia, self.inertia]
        feedback = feedback if self.smooth else [1.0]
        columns = zip(counts.T, mean, strict=True)
        spread = np.array([lfilter([1.0], feedback, column - centre).std() for column, centre in columns])
        live = spread[np.ptp(counts, axis=0) > 0]
        floor = (np.median(live) if live.size else 1.0) / LARGEST_GAIN
        self.first_mean.copy_(torch.from_numpy(mean))
        self.first_gain.copy_(torch.from_numpy(1 / np.maximum(spread, floor)))
        self.largest_gain.fill_(1 / floor)
        self.reset()

    def reset(self) -> None:
        self.smoothed = torch.zeros_like(self.first_mean)[None]
        self.slope = torch.zeros_like(self.smoothed)
        # Views, so that they follow weights loaded after construction. No step writes in place.
        self.mean = self.first_mean[None]
        self.gain = self.first_gain[None]
        self.rate = torch.full((1, 1), self.first_rate)

    def forward(self, counts: Tensor) -> Tensor:
        deviation = counts - self.mean
        self.mean = self.mean + self.rate * deviation
        if self.smooth:
            self.slope = self.inertia * self.slope + (deviation - self.stiffness * self.smoothed)
            deviation = self.smoothed = self.smoothed + self.slope
        z = (deviation * self.gain).clamp(-LARGEST_Z, LARGEST_Z)
        half_rate = 0.5 * self.rate
        self.gain = torch.minimum(self.gain * ((1 + half_rate) - half_rate * (z * z)), self.largest_gain)
        # Close to 1 / steps, which makes the statistics plain averages until the window has filled.
        self.rate = (self.rate * (1 - self.rate)).clamp(min=self.last_rate)
        return z

    def whole(self, counts: Tensor) -> Tensor:
        """The z-scores of a recording, time by channels, from reset."""
        return run_steps(self, counts)

    def for_training(self, counts: Tensor, judged: Tensor) -> tuple[Lookup, Tensor]:
        """`whole` by bin number, kept in a byte a value as the counts are; and unrounded, at `judged`."""
        step = LARGEST_Z / torch.iinfo(torch.int8).max
        levels = torch.empty(counts.shape, dtype=torch.int8)
        exact = torch.empty(*judged.shape, counts.shape[1])
        for bins, z in _step_blocks(self, counts):
            levels[bins] = (z / step).round()
            inside = (judged >= bins.start) & (judged < bins.stop)
            exact[inside] = z[judged[inside] - bins.start]
        return lambda bins: levels[bins] * step, exact


class OfflinePreprocessing(nn.Module):
    """The paper's centred Gaussian and z-score over the whole day. Both see the future."""

    def __init__(self, bin_s: float | None) -> None:
        super().__init__()
        self.sd_bins = GAUSSIAN_SD_S / (bin_s or ASSUMED_BIN_S)

    def calibrate(self, counts: np.ndarray) -> None:
        """Each day is z-scored by itself."""

    def reset(self) -> None:
        """There is no state."""

    def forward(self, counts: Tensor) -> Tensor:
        raise NdtcError(
            "this decoder has the offline preprocessing, which looks into the future and cannot run on a "
            "device; train it again without --offline"
        )

    def whole(self, counts: Tensor) -> Tensor:
        rates = gaussian_filter1d(counts.double().numpy(), self.sd_bins, axis=0, truncate=3.0)
        spread = np.where(np.ptp(rates, axis=0) > 0, rates.std(axis=0), np.inf)
        return torch.from_numpy((rates - rates.mean(axis=0)) / spread).float()

    def for_training(self, counts: Tensor, judged: Tensor) -> tuple[Lookup, Tensor]:
        z = self.whole(counts)
        return z.__getitem__, z[judged]


class NoPreprocessing(nn.Identity):
    def reset(self) -> None:
        """There is no state."""


def adaptive_preprocessing(counts: np.ndarray, bin_s: float | None) -> AdaptivePreprocessing:
    """The on-device preprocessing, calibrated on counts (time by channels), to put before any model."""
    preprocessing = AdaptivePreprocessing(counts.shape[1], bin_s)
    preprocessing.calibrate(counts)
    return preprocessing


def _step_blocks(module: nn.Module, inputs: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Block by block, since a tensor for each bin takes many times the memory of its values."""
    module.reset()  # type: ignore[operator]
    for start in range(0, len(inputs), BLOCK_BINS):
        bins = slice(start, start + BLOCK_BINS)
        with torch.no_grad():
            block = torch.cat([module(row) for row in inputs[bins].float().split(1)])
        yield bins, block
    module.reset()  # type: ignore[operator]


def run_steps(module: nn.Module, inputs: Tensor) -> Tensor:
    """Step a module from reset through inputs that have time first, and leave it reset."""
    outputs = None
    for bins, block in _step_blocks(module, inputs):
        outputs = block.new_empty(len(inputs), *block.shape[1:]) if outputs is None else outputs
        outputs[bins] = block
    assert outputs is not None
    return outputs
