"""SSCDL's recipe: each branch learns from masked channels, and from a teacher that sees them all."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ndtc.models.preprocessing import Lookup
from ndtc.models.sscdl import NORM_FLOOR, SSCDL, WIDTHS, ensemble, squared_norm
from ndtc.models.training.consistency import Trained, channel_masks, is_check, update_teacher
from ndtc.models.training.examples import UNSCORED_WEIGHT, Examples, split
from ndtc.recordings import Recording

BATCH = 128
# Batches are drawn from pools that are made once, which is quicker than making each afresh.
MASK_POOL = 4096
ROW_POOL = 2**20
GAIN_ROWS = 4096


@dataclass(frozen=True)
class SSCDLRecipe:
    iterations: int = 3000
    widths: tuple[int, ...] = WIDTHS
    branch: str | None = None  # one branch alone, in place of the ensemble
    offline: bool = False  # the paper's preprocessing, which cannot be exported
    masked: int | None = None  # channels; by default, `masked_share` of them
    masked_share: float = 1 / 4
    consistency: float = 1.0  # the paper's lambda
    warm_up: float = 0.3  # the share of iterations before the teacher starts averaging; 1 for never
    dropout: float = 0.0
    unscored_weight: float = UNSCORED_WEIGHT
    calibrated: bool = True  # make up for the masked channels, and fit the size of the output
    noise: float = 0.0  # the standard deviation of what is added to the student's z-scores
    learning_rate: float = 5e-3
    weight_decay: float = 5e-4

    def train(self, recording: Recording) -> Iterator[Trained | None]:
        return _train(split(recording, self.unscored_weight), self)


PAPER_RECIPE = SSCDLRecipe(masked_share=1 / 6, dropout=0.25, unscored_weight=0.0, calibrated=False)


class _Stacked(nn.Module):
    """The branches with their layers stacked, so that one product serves them all."""

    def __init__(self, model: SSCDL) -> None:
        super().__init__()
        layers = list(self._layers(model))
        self.weights = nn.ParameterList(torch.stack([one.weight.T for one in same]) for same in layers)
        self.biases = nn.ParameterList(torch.stack([one.bias[None] for one in same]) for same in layers)
        self.pairs = list(zip(self.weights, self.biases, strict=True))

    @staticmethod
    def _layers(model: SSCDL) -> Iterator[tuple[nn.Linear, ...]]:
        branches = (model.get_submodule(name).children() for name in model.branches)
        return zip(*([one for one in all_ if isinstance(one, nn.Linear)] for all_ in branches), strict=True)

    def forward(self, z: Tensor, dropout: float = 0.0) -> Tensor:
        last_weight, last_bias = self.pairs[-1]
        z = z.expand(len(last_weight), -1, -1)
        for weight, bias in self.pairs[:-1]:
            z = torch.baddbmm(bias, z, weight).relu()
            if dropout:
                # The branches are independent, so they may share their random numbers.
                z = z * (torch.rand(z.shape[1:]) >= dropout).div(1 - dropout)
        return torch.baddbmm(last_bias, z, last_weight)

    @torch.no_grad()
    def write_to(self, model: SSCDL) -> None:
        for same, (weights, biases) in zip(self._layers(model), self.pairs, strict=True):
            for layer, weight, bias in zip(same, weights, biases, strict=True):
                layer.weight.copy_(weight.T)
                layer.bias.copy_(bias[0])


def branch_loss(branch: str, output: Tensor, goal: Tensor, true_speed: Tensor) -> Tensor:
    """The paper's equations 5 to 7, for each row.

    The true speed weighs the direction's error even against the teacher, whose own norm nothing bounds.
    """
    if branch == "velocity":
        return squared_norm(output - goal)
    norm, goal_norm = ((squared_norm(vectors) + NORM_FLOOR).sqrt() for vectors in (output, goal))
    if branch == "speed":
        return (norm - goal_norm).square()
    return true_speed * (1 - (output * goal).sum(dim=-1, keepdim=True) / (norm * goal_norm))


@torch.no_grad()
def _fit_gains(model: SSCDL, z: Tensor, targets: Tensor) -> None:
    """Scale each term of equation 8 by least squares, in the last layer of its branch.

    Averaged weights and the teacher's pull shrink the velocity, while the other term overshoots
    wherever the direction is in doubt.
    """
    terms = {name: model.get_submodule(name)(z) for name in model.branches}
    if len(terms) > 1:
        terms["speed"] = 2 * ensemble(torch.zeros_like(targets), terms.pop("direction"), terms["speed"])
    for name, term in terms.items():
        gain = (term * targets).sum() / term.square().sum().clamp(min=1e-12)
        for parameter in list(model.get_submodule(name).children())[-1].parameters():
            parameter.mul_(gain)


def learn(
    model: SSCDL, examples: Examples, z: Lookup, pool: Tensor, recipe: SSCDLRecipe
) -> Iterator[_Stacked]:
    """The teacher after each batch from the bins in `pool`, starting from `model`'s weights."""
    masks = channel_masks(MASK_POOL, examples.counts.shape[1], recipe.masked, recipe.masked_share)
    if recipe.calibrated:
        # Otherwise the teacher sees more drive than the student, and each teaches the other to grow.
        masks /= masks.mean()
    student = _Stacked(model)
    teacher = copy.deepcopy(student).requires_grad_(False)
    optimizer = torch.optim.Adam(
        student.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    shares = torch.tensor([1.0, recipe.consistency])[:, None, None] / BATCH

    for iteration in range(1, recipe.iterations + 1):
        rows = pool[torch.randint(ROW_POOL, (BATCH,))]
        clean, truth = z(rows), examples.targets[rows]
        seen = clean * masks[torch.randint(MASK_POOL, (BATCH,))]
        outputs = student(
            seen + recipe.noise * torch.randn_like(seen) if recipe.noise else seen, recipe.dropout
        )
        goals = torch.stack([truth.expand_as(outputs), teacher(clean)], dim=1)
        speed = truth.norm(dim=1, keepdim=True)
        losses = [branch_loss(*each, speed) for each in zip(model.branches, outputs, goals, strict=True)]
        optimizer.zero_grad()
        (torch.stack(losses) * shares).sum().backward()
        optimizer.step()
        update_teacher(teacher, student, iteration - round(recipe.warm_up * recipe.iterations))
        yield teacher


def _train(examples: Examples, recipe: SSCDLRecipe) -> Iterator[Trained | None]:
    channels, targets = examples.counts.shape[1], examples.targets
    # In one dimension a direction is only a sign, which gives its branch no gradient to learn from.
    branch = "velocity" if targets.shape[1] == 1 else recipe.branch
    model = SSCDL(channels, targets.shape[1], recipe.widths, examples.bin_s, recipe.offline, branch)
    pool, held_out = examples.draw(ROW_POOL), examples.held_out.nonzero()[:, 0]
    z, held_out_z = examples.adapt(model, held_out)
    for iteration, teacher in enumerate(learn(model, examples, z, pool, recipe), 1):
        if not is_check(iteration, recipe.iterations):
            yield None
            continue
        teacher.write_to(model)
        if recipe.calibrated:
            _fit_gains(model, z(pool[:GAIN_ROWS]), targets[pool[:GAIN_ROWS]])
        score = examples.held_out_r2(model.decode(held_out_z), held_out)
        yield Trained(model, {"held_out_r2": score}, (score,))
