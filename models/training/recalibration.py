"""Carrying an earlier day's decoder on to a new day, with a few minutes of labels."""

import copy
import logging
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ndtc import metrics
from ndtc.models.adaptive_egru import AdaptiveEGRU
from ndtc.models.checkpoints import load_decoder
from ndtc.models.sscdl import SSCDL
from ndtc.models.training import egru, sscdl
from ndtc.models.training.consistency import Trained
from ndtc.models.training.examples import Examples, split
from ndtc.recordings import Recording
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

# With so few bins, noise on every channel serves SSCDL better than masks do.
SSCDL_RECIPE = sscdl.SSCDLRecipe(
    iterations=500, learning_rate=2e-3, weight_decay=0.0, masked=0, noise=1.0, consistency=0.0
)
EGRU_RECIPE = egru.EGRURecipe(
    iterations=150, learning_rate=2e-3, weight_decay=0.0, streams=32, consistency=0.0, warm_up=0.3
)
# The weights go back toward the earlier ones by this share, or less where that would cost more R² than this.
MOST_RETURNED, COST_OF_RETURN = 0.3, 0.012
# The recipes' iterations are for this many bins of labels, and follow their number within these factors.
USUAL_BINS, FACTORS = 2400, (0.25, 2.0)
JUDGED_BINS = 4000
# A behaviour this many times larger or smaller than the decoder's is in other units.
OTHER_UNITS = 5.0

Earlier = SSCDL | AdaptiveEGRU


def load_earlier(source: Earlier | PathLike) -> Earlier:
    model = source if isinstance(source, torch.nn.Module) else load_decoder(source)
    if not isinstance(model, Earlier):
        raise NdtcError(
            f"--from takes an SSCDL or an EGRU that was trained with --data, not a {type(model).__name__}"
        )
    return model


def kind_of(model: Earlier) -> str:
    return "sscdl" if isinstance(model, SSCDL) else "egru"


def _last[T](teachers: Iterator[T]) -> Generator[None, None, T]:
    for teacher in teachers:
        last = teacher
        yield None
    return last


@dataclass(frozen=True)
class Recalibration:
    earlier: Earlier
    iterations: int
    masked: int | None = None  # channels

    @staticmethod
    def of(earlier: Earlier, recording: Recording) -> Recalibration:
        usual = (SSCDL_RECIPE if isinstance(earlier, SSCDL) else EGRU_RECIPE).iterations
        return Recalibration(earlier, round(usual * np.clip(recording.labelled.sum() / USUAL_BINS, *FACTORS)))

    def train(self, recording: Recording) -> Iterator[Trained | None]:
        examples = self._examples(recording)
        start = copy.deepcopy(self.earlier).requires_grad_(True)
        start.preprocessing.calibrate(recording.counts)
        start.channels = start.channels or recording.channels
        last = int(np.flatnonzero(recording.mask)[-1]) + 1
        judged = torch.arange(max(last - JUDGED_BINS, 0), last)
        z, judged_z = start.preprocessing.for_training(examples.counts, judged)
        scored = recording.mask[judged.numpy()]
        truth = examples.behaviour[judged].numpy()[scored]

        @torch.no_grad()
        def run(model: Earlier) -> tuple[np.ndarray, dict[str, float]]:
            if isinstance(model, SSCDL):
                return model.decode(judged_z).numpy()[scored], {}
            model.reset()
            levels, fired = model.unroll(judged_z[:, None])
            model.reset()
            return model.in_units(levels[:, 0]).numpy()[scored], {"firing": float(fired.mean())}

        before, activity = run(start)
        earlier_r2 = metrics.r2(truth, before)
        if earlier_r2 < 0 and (remark := metrics.mismatch(truth, before)):
            logging.getLogger("ndtc").warning("%s, by the earlier decoder: %s", recording.name, remark)
        changes: dict[str, Any] = {"iterations": self.iterations}
        changes |= {} if self.masked is None else {"masked": self.masked}
        model = copy.deepcopy(start)
        if isinstance(model, SSCDL):
            pool = examples.draw(sscdl.ROW_POOL)
            layers = yield from _last(sscdl.learn(model, examples, z, pool, replace(SSCDL_RECIPE, **changes)))
            layers.write_to(model)
        else:
            # Its cycles follow its firing, so that is held where it was.
            recipe = replace(EGRU_RECIPE, firing=activity["firing"] / egru.FIRING_MARGIN, **changes)
            model = yield from _last(egru.learn(model, examples, z, examples.targets, recipe))
        # Near a minimum, going back a share of the way loses the square of that share of the gain.
        gain = metrics.r2(truth, run(model)[0]) - earlier_r2
        returned = min(MOST_RETURNED, math.sqrt(COST_OF_RETURN / gain)) if gain > 0 else 1.0
        with torch.no_grad():
            for new, old in zip(model.parameters(), start.parameters(), strict=True):
                new.lerp_(old, returned)
        after, activity = run(model)
        score = metrics.r2(truth, after)
        yield Trained(model, {"earlier_r2": earlier_r2, "training_r2": score, **activity}, (score,))

    def _examples(self, recording: Recording) -> Examples:
        """Every bin is learnt from, in the earlier decoder's scale."""
        earlier = self.earlier
        recording.check_sizes(earlier.settings["inputs"], earlier.settings["outputs"])
        examples = split(recording, hold_out=False)
        scale, offset = earlier.output_scale, earlier.output_offset
        ratio = float(examples.scale.norm() / scale.norm())
        if not 1 / OTHER_UNITS < ratio < OTHER_UNITS:
            raise NdtcError(
                f"{recording.name}: the behaviour varies {ratio:.3g} times as much as the earlier decoder's; "
                "give it in the same units, or train afresh"
            )
        targets = (examples.targets * examples.scale + examples.offset - offset) / scale.where(
            scale > 0, math.inf
        )
        return replace(examples, targets=targets, scale=scale, offset=offset)
