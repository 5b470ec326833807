"""A recording, split into bins to learn from and bins to judge by."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ndtc import metrics
from ndtc.models.adaptive_egru import AdaptiveEGRU
from ndtc.models.preprocessing import Lookup
from ndtc.models.sscdl import SSCDL
from ndtc.recordings import Recording
from ndtc.support.errors import NdtcError

STRETCHES = 40
HOLD_OUT_EVERY = 10
LONGEST_STRETCH = 2500  # bounds the time and memory that judging takes
FEWEST_BINS, FEWEST_TO_CARRY_ON = 200, 50  # the second where none is held out
# The decoder runs between trials too, so by default it learns from those bins as well.
UNSCORED_WEIGHT = 0.25


@dataclass(frozen=True)
class Examples:
    counts: Tensor  # time by channels, in the recording's own compact type
    targets: Tensor  # z-scored behaviour; zero where it was not measured
    scale: Tensor
    offset: Tensor
    weights: Tensor  # how much each bin counts in training; zero where it is held out or not measured
    held_out: Tensor  # true in the scored bins that are kept from training
    behaviour: Tensor
    bin_s: float | None
    channels: tuple[str, ...] | None

    def draw(self, count: int) -> Tensor:
        """Random bins to learn from, each as likely as its weight."""
        totals = self.weights.double().cumsum(dim=0)
        return torch.searchsorted(totals, totals[-1] * torch.rand(count, dtype=torch.float64), right=True)

    def adapt(self, model: SSCDL | AdaptiveEGRU, judged: Tensor) -> tuple[Lookup, Tensor]:
        """Give a new model this recording's units and statistics, and return its preprocessed counts."""
        model.channels = self.channels
        model.output_scale.copy_(self.scale)
        model.output_offset.copy_(self.offset)
        model.preprocessing.calibrate(self.counts.numpy())
        return model.preprocessing.for_training(self.counts, judged)

    def held_out_r2(self, decoded: Tensor, rows: Tensor) -> float:
        """The score of behaviour that was decoded in the bins `rows`, of which those held out count."""
        scored = self.held_out[rows]
        return metrics.r2(self.behaviour[rows][scored].numpy(), decoded[scored].detach().numpy())


def split(recording: Recording, unscored_weight: float = UNSCORED_WEIGHT, hold_out: bool = True) -> Examples:
    """Hold out a tenth in a few long stretches: neighbouring bins are too alike to test each other."""
    behaviour = recording.required_behaviour()
    scored = np.flatnonzero(recording.mask)
    fewest = FEWEST_BINS if hold_out else FEWEST_TO_CARRY_ON
    if len(scored) < fewest:
        raise NdtcError(
            f"{recording.name} has {len(scored)} scored bins with behaviour; "
            f"training needs at least {fewest}, so use a longer recording"
        )
    reserved = np.zeros(len(recording), bool)
    for stretch in np.array_split(scored, STRETCHES)[HOLD_OUT_EVERY // 2 :: HOLD_OUT_EVERY]:
        reserved[stretch[0] : stretch[:LONGEST_STRETCH][-1] + 1] = hold_out
    training = recording.labelled & ~reserved
    for what, values in (("behaviour", behaviour), ("neural data", recording.counts)):
        if not np.ptp(values[training], axis=0).any():
            raise NdtcError(f"{recording.name}: the {what} never changes, so there is nothing to learn")
    offset = behaviour[training].mean(axis=0, dtype=np.float64)
    scale = behaviour[training].std(axis=0, dtype=np.float64)
    targets = np.where(recording.labelled[:, None], (behaviour - offset) / np.where(scale > 0, scale, 1), 0)
    return Examples(
        counts=torch.from_numpy(np.require(recording.counts, requirements="W")),
        targets=torch.from_numpy(targets).float(),
        scale=torch.from_numpy(scale).float(),
        offset=torch.from_numpy(offset).float(),
        weights=torch.from_numpy(training * np.where(recording.mask, 1, unscored_weight)).float(),
        held_out=torch.from_numpy(reserved & recording.mask),
        behaviour=torch.tensor(behaviour),
        bin_s=recording.bin_s,
        channels=recording.channels,
    )
