"""Training a decoder in the closed-loop task."""

import math
from collections.abc import Callable
from functools import partial

import torch
from joblib import Parallel, delayed
from torch import nn

from ndtc.models.checkpoints import save_decoder
from ndtc.models.closed_loop.neurons import BIN_S
from ndtc.models.closed_loop.outcomes import Outcomes
from ndtc.models.closed_loop.task import Task
from ndtc.models.closed_loop.training import paper, search
from ndtc.models.closed_loop.training.recipe import Recipe
from ndtc.models.egru import EGRUDecoder
from ndtc.models.lstm import LSTMDecoder
from ndtc.models.threads import one_thread
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.progress import progress

KINDS: dict[str, type[nn.Module]] = {"egru": EGRUDecoder, "lstm": LSTMDecoder}


def train_in_loop(
    task: Task,
    output: PathLike | None = None,
    *,
    kind: str = "egru",
    recipe: str | None = None,
    units: int | None = None,
    iterations: int | None = None,
    peak_speed: float | None = None,
    seed: int = 0,
    seeds: int = 1,
    jobs: int | None = None,
) -> tuple[nn.Module, dict[str, float]]:
    """The best decoder from `seeds` seeds, counting up from `seed`, and how it did on validation trials.

    `recipe` is "search" (an EGRU's default) or "paper", and `iterations` its generations or episodes.
    Each new best is written to `output` at once, so an interruption loses one round at most.
    Seeds run through joblib, `jobs` at a time.
    """
    start = _starter(task, kind, recipe, units, iterations, peak_speed)
    with one_thread(), torch.random.fork_rng(devices=[]):
        runs = [start(seed + index) for index in range(seeds)]
    lowest, best = math.inf, None
    with progress("Training", runs[0].rounds) as advance, Parallel(1 if seeds == 1 else jobs) as parallel:
        for _ in range(runs[0].rounds):
            results = parallel(delayed(_one_round)(run, seed) for run in runs)
            runs = [run for run, *_ in results]
            for run, model, cost, outcomes in results:
                if cost < lowest:
                    lowest, best = cost, (model, {"seed": run.seed, **outcomes.summary()})
                    model.bin_s, model.channels = BIN_S, None
                    if output is not None:
                        save_decoder(model, output)
            advance(1)
    if best is None:
        raise NdtcError("training diverged before it had any decoder to keep; try another --seed")
    return best


def _starter(
    task: Task, kind: str, recipe: str | None, units: int | None, iterations: int | None, peak: float | None
) -> Callable[[int], Recipe]:
    if kind not in KINDS:
        raise NdtcError(f"{kind} is not trained in the closed loop; {' and '.join(KINDS)} are")
    recipe = recipe or ("search" if kind == "egru" else "paper")
    if recipe == "search" and kind == "egru":
        limit = search.PEAK_SPEED if peak is None else peak
        generations = iterations or search.GENERATIONS
        return partial(
            search.Search, task, units=units or search.UNITS, generations=generations, peak_speed=limit
        )
    if recipe != "paper":
        raise NdtcError(f"{kind} has no recipe named {recipe}; use --recipe paper")
    if peak is not None:
        raise NdtcError("the paper's recipe has no speed limit; leave out --peak-speed")
    episodes = iterations or paper.EPISODES
    return partial(paper.PaperRecipe, task, kind=KINDS[kind], units=units or paper.UNITS, episodes=episodes)


def _one_round(run: Recipe, validation_seed: int) -> tuple[Recipe, nn.Module, float, Outcomes]:
    with one_thread(), torch.random.fork_rng(devices=[]):
        run.advance()
        return run, run.decoder().eval(), *run.validate(validation_seed)
