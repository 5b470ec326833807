"""The default recipe: an evolution strategy tunes a ring's gains on the task's own score."""

from collections.abc import Iterator
from dataclasses import astuple, replace

import numpy as np
from cmaes import CMA
from torch import Tensor, nn

from ndtc.models.closed_loop.neurons import Population
from ndtc.models.closed_loop.outcomes import Outcomes, play
from ndtc.models.closed_loop.task import Task, Trials, random_stream
from ndtc.models.closed_loop.training.recipe import VALIDATION_TRIALS, Recipe, cost_in_steps
from ndtc.models.closed_loop.training.ring import STARTING_GAINS, Rings, fit_readout, ring_decoder
from ndtc.support.errors import NdtcError

GENERATIONS = 150
GENERATIONS_A_ROUND = 10
UNITS = 4
PEAK_SPEED = 60.0
CANDIDATES = 20
TRIALS = 48
STEPS = 130  # what a slower trial still lacks is estimated, not waited for
EXTRA_RETUNED = 0.25
INTACT_EVERY = 4

# Penalties, in steps.
OVERSPEED_WEIGHT = 100.0  # for each share of the limit
OVERSPEED_MARGIN = 0.98
TWIN_WEIGHT = 3.0
TWIN_TOLERANCE = 1e-3  # what export allows by default, as a share of the variance
SILENCE_WEIGHT = 5.0
SILENT_STEPS = 100


class Search(Recipe):
    def __init__(self, task: Task, seed: int, units: int, generations: int, peak_speed: float) -> None:
        if units < 3:
            raise NdtcError(f"a ring needs at least 3 units; for {units}, use --recipe paper")
        if not peak_speed > 0:
            raise NdtcError(f"the peak speed should be a positive number, not {peak_speed}")
        super().__init__(task, seed)
        self.units, self.generations, self.peak_speed = units, generations, peak_speed
        self.rounds = -(-generations // GENERATIONS_A_ROUND)
        self.readout = fit_readout(task, self.rng)
        self.state: tuple[Tensor, Tensor] | None = None
        self.strategy = CMA(STARTING_GAINS.copy(), 0.12, population_size=CANDIDATES)

    def advance(self) -> None:
        # A pickled strategy leaves its generator behind.
        self.strategy.reseed_rng(int(self.rng.integers(2**32)))
        for _ in range(min(GENERATIONS_A_ROUND, self.generations - self.strategy.generation)):
            gains = np.array([self.strategy.ask() for _ in range(CANDIDATES)])
            rings = Rings(self.readout, gains, self.units, twins=TRIALS // 4)
            if self.state:  # the harness never resets, so the search goes on from where its best left off
                rings.y, rings.h = self.state
            bouts = [play(trials, rings, STEPS) for trials in self._practice()]
            costs = self._cost(rings, Outcomes.joined(bouts))
            self.strategy.tell(list(zip(gains, costs.tolist(), strict=True)))
            self.state = rings.state_of(int(costs.argmin()))

    def decoder(self) -> nn.Module:
        return ring_decoder(self.readout, self.strategy.mean, self.units)

    def validate(self, seed: int) -> tuple[float, Outcomes]:
        rings = Rings(self.readout, self.strategy.mean[None], self.units, twins=VALIDATION_TRIALS // 4)
        outcomes = self.validation_outcomes(rings, seed)
        cost = self._cost(rings, outcomes).item()
        if self.task.perturbation.is_fresh:
            intact = Task(self.task.neurons).trials(random_stream(seed, "intact"), VALIDATION_TRIALS)
            cost += cost_in_steps(play(intact, rings)).item() / (2 * INTACT_EVERY)
        return cost, outcomes

    def _practice(self) -> Iterator[Trials]:
        """The two bouts of a generation."""
        neurons, perturbation = self.task.neurons, self.task.perturbation
        if not perturbation.is_fresh:
            yield from (self.task.trials(self.rng, TRIALS, CANDIDATES) for _ in range(2))
            return
        # Intact neurons give several times the signal, on which a decoder that never met them oscillates.
        intact = np.arange(TRIALS)[:, None] % INTACT_EVERY == 1
        pairs = zip(astuple(neurons), astuple(perturbation.apply(neurons, self.rng, TRIALS)), strict=True)
        yield Trials(Population(*(np.where(intact, *pair) for pair in pairs)), self.rng, TRIALS, CANDIDATES)
        # The draws that end in failure are too rare to steer a search, so it also practises on worse ones.
        extra = EXTRA_RETUNED * min(perturbation.retuned, 1 - perturbation.retuned)
        harsher = replace(perturbation, retuned=perturbation.retuned + extra)
        yield Task(neurons, harsher).trials(self.rng, TRIALS, CANDIDATES)

    def _cost(self, rings: Rings, outcomes: Outcomes) -> np.ndarray:
        overspeed = np.maximum(outcomes.peak_speed.mean(axis=0) / self.peak_speed - OVERSPEED_MARGIN, 0)
        parting = rings.twin_error / (rings.twin_power + 1e-9)
        return (
            cost_in_steps(outcomes)
            + OVERSPEED_WEIGHT * overspeed
            + TWIN_WEIGHT * np.log1p(parting / TWIN_TOLERANCE)
            + SILENCE_WEIGHT * rings.output_after_silence(SILENT_STEPS)
        )
