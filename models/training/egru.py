"""An EGRU trained as SSCDL is, with masking and consistency, and with a penalty on its activity."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from ndtc.models.adaptive_egru import AdaptiveEGRU
from ndtc.models.preprocessing import ASSUMED_BIN_S, Lookup
from ndtc.models.sscdl import squared_norm
from ndtc.models.training.consistency import Trained, channel_masks, is_check, update_teacher
from ndtc.models.training.examples import Examples, split
from ndtc.recordings import Recording

# Each stream runs on through several chunks under one mask. Gradients stay within a chunk.
STREAMS = 64
CHUNK = 20
CHUNKS_IN_A_RUN = 5
FIRST_MEMORY_BIAS = 1.5
# Drift weakens the whole population's signal as well as single channels.
POPULATION_GAIN_SD = 0.25
ACTIVITY_PENALTY = 6.0
# The penalty starts at this share of the limit, to leave room for a livelier day.
FIRING_MARGIN = 0.85
AHEAD_S, SUMMED_OVER_S = (0.1, 0.2), (0.22, 1.6)
# A later teacher averages more and stands drift better. An earlier one must lead by this R² for a whole run.
LATENESS_BONUS = 0.02


@dataclass(frozen=True)
class EGRURecipe:
    iterations: int = 3000
    units: int = 128
    features: int = 24
    firing: float = 0.2  # the largest mean share of units that may fire
    masked: int | None = None  # channels; by default, `masked_share` of them
    masked_share: float = 0.2
    consistency: float = 0.25
    warm_up: float = 0.6  # the share of iterations before the teacher starts averaging
    streams: int = STREAMS
    learning_rate: float = 1e-2
    weight_decay: float = 0.3

    def train(self, recording: Recording) -> Iterator[Trained | None]:
        return _train(split(recording), self)


def _side_targets(examples: Examples) -> Tensor:
    """The behaviour a little ahead, its leaky sums and its size. Together they weigh as much as it does."""
    bin_s = examples.bin_s or ASSUMED_BIN_S
    known = (examples.targets * (examples.weights > 0)[:, None]).numpy()
    parts = [np.roll(known, -round(ahead / bin_s), axis=0) for ahead in AHEAD_S]
    parts += [lfilter([1], [1, -np.exp(-bin_s / span)], known, axis=0) for span in SUMMED_OVER_S]
    side = np.hstack([*parts, np.linalg.norm(known, axis=1, keepdims=True)], dtype=np.float32)
    side -= side.mean(axis=0, dtype=np.float64)
    spread = side.std(axis=0)
    side *= np.sqrt(known.shape[1] / side.shape[1]) / np.where(spread > 0, spread, np.inf)
    return torch.from_numpy(side)


@torch.no_grad()
def _with_outputs(model: AdaptiveEGRU, count: int) -> AdaptiveEGRU:
    """A copy, reset, whose read-out is cut short or has new outputs after its own."""
    other, kept = copy.deepcopy(model), min(count, model.head.out_features)
    other.head, other.persistence = nn.Linear(model.head.in_features, count), nn.Parameter(torch.zeros(count))
    for new, old in zip(other.parameters(), model.parameters(), strict=True):
        new[:kept] = old[:kept]
    other.reset()
    return other


def _judged_runs(examples: Examples) -> Tensor:
    """Runs of bins, time first, whose first halves only let the state settle.

    The second halves cover the held-out bins and, for the sake of the firing, a sample of the whole day.
    """
    length, bins = 2 * CHUNK, len(examples.held_out)
    wanted = torch.cat([examples.held_out.nonzero()[:, 0], torch.arange(STREAMS) * bins // STREAMS])
    return ((wanted // length).unique() * length + torch.arange(-length, length)[:, None]) % bins


def _judge(
    teacher: AdaptiveEGRU, rows: Tensor, z: Tensor, examples: Examples
) -> tuple[AdaptiveEGRU, float, float]:
    """The decoder that the teacher makes, its score, and the share of its units that fire."""
    model = _with_outputs(teacher, examples.targets.shape[1]).requires_grad_(False)
    outputs, fired = (values.chunk(2)[1] for values in model.unroll(z))
    model.reset()
    score = examples.held_out_r2(model.in_units(outputs), rows.chunk(2)[1])
    return model, score, float(fired.mean())


def learn(
    student: AdaptiveEGRU, examples: Examples, z: Lookup, targets: Tensor, recipe: EGRURecipe
) -> Iterator[AdaptiveEGRU]:
    """The teacher after each chunk."""
    bins, channels = examples.counts.shape
    teacher = copy.deepcopy(student).requires_grad_(False)
    optimizer = torch.optim.AdamW(
        student.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    labelled = examples.weights.nonzero()[:, 0]

    for iteration in range(1, recipe.iterations + 1):
        if (iteration - 1) % CHUNKS_IN_A_RUN == 0:
            middles = labelled[torch.randint(len(labelled), (recipe.streams,))]
            rows = middles - CHUNK * CHUNKS_IN_A_RUN // 2 + torch.arange(-CHUNK, 0)[:, None]
            masks = channel_masks(recipe.streams, channels, recipe.masked, recipe.masked_share)
            masks *= (1 + POPULATION_GAIN_SD * torch.randn(recipe.streams, 1)) / masks.mean()
            student.reset()
            teacher.reset()
        rows = (rows + CHUNK) % bins
        clean, weights = z(rows), examples.weights[rows, None]
        outputs, fired = student.unroll(clean * masks)
        errors = squared_norm(outputs - targets[rows])
        if recipe.consistency:
            errors = errors + recipe.consistency * squared_norm(outputs - teacher.unroll(clean)[0])
        excess = (fired.mean() - FIRING_MARGIN * recipe.firing).relu()
        optimizer.zero_grad()
        ((errors * weights).sum() / weights.sum().clamp(min=1) + ACTIVITY_PENALTY * excess).backward()
        nn.utils.clip_grad_norm_(student.parameters(), 1.0)
        # Level at first, then down to a fifth.
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * min(
            1, 2.2 - 2 * iteration / recipe.iterations
        )
        optimizer.step()
        update_teacher(teacher, student, iteration - round(recipe.warm_up * recipe.iterations))
        yield teacher


def _train(examples: Examples, recipe: EGRURecipe) -> Iterator[Trained | None]:
    channels = examples.counts.shape[1]
    student = AdaptiveEGRU(channels, examples.targets.shape[1], recipe.features, recipe.units, examples.bin_s)
    nn.init.constant_(student.cell.bias[: recipe.units], FIRST_MEMORY_BIAS)
    judged = _judged_runs(examples)
    z, judged_z = examples.adapt(student, judged)
    targets = torch.hstack([examples.targets, _side_targets(examples)])
    student = _with_outputs(student, targets.shape[1])
    for iteration, teacher in enumerate(learn(student, examples, z, targets, recipe), 1):
        if not is_check(iteration, recipe.iterations):
            yield None
            continue
        model, score, firing = _judge(teacher, judged, judged_z, examples)
        rank = min(recipe.firing - firing, 0), score + LATENESS_BONUS * iteration / recipe.iterations
        yield Trained(model, {"held_out_r2": score, "firing": firing}, rank)
