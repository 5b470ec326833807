"""The rules of the closed-loop task of IEEE BioCAS 2025. Points of the plane are complex numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ndtc.models.closed_loop.neurons import BIN_S, UNPERTURBED, Perturbation, Population

TARGET_DISTANCE = 8.0
TARGET_RADIUS = 2.5
HOLD_STEPS = 50
MOST_STEPS = 300
MOVE_PER_OUTPUT = 3.77 * BIN_S
FASTEST_WANTED_MOVE = 0.2
SLOWING_DISTANCE = 5.0
CORRECTION = 0.3
NOISE_BLOCK = 64  # bins of noise that a single trial draws at a time


class Cursor:
    """One cursor and its target, or an array of them: the same arithmetic serves both."""

    def __init__(self, target: Any) -> None:
        self.target = self.offset = target  # `offset` leads from the cursor to the target
        self.move = target * 0
        self.distance = abs(target)
        self.held: Any = 0
        self.steps: Any = 0

    def advance(self, output: Any) -> None:
        self.move = output * MOVE_PER_OUTPUT
        self.offset = self.offset - self.move
        self.distance = abs(self.offset)
        self.held = (self.held + 1) * (self.distance < TARGET_RADIUS)
        self.steps = self.steps + 1

    def wanted_move(self) -> Any:
        """Straight at the target, slowing with the square root of the distance once that is short."""
        near = self.distance < SLOWING_DISTANCE
        reach = self.distance + near * ((SLOWING_DISTANCE * self.distance) ** 0.5 - self.distance)
        return self.offset * (FASTEST_WANTED_MOVE / (reach + 1e-20))

    def intention(self) -> Any:
        """What the neurons encode: a correction of the last move."""
        return CORRECTION * (self.wanted_move() - self.move)

    @property
    def succeeded(self) -> Any:
        return self.held >= HOLD_STEPS

    @property
    def over(self) -> Any:
        return (self.held >= HOLD_STEPS) | (self.steps >= MOST_STEPS)


def random_targets(rng: np.random.Generator, count: int | None = None) -> Any:
    return TARGET_DISTANCE * np.exp(1j * rng.uniform(-np.pi, np.pi, count))


class Trial:
    """One trial, in Python's own numbers, which is the quickest way to feed one device."""

    def __init__(self, neurons: Population, rng: np.random.Generator) -> None:
        self.cursor = Cursor(complex(random_targets(rng)))
        self._neurons, self._rng = neurons, rng
        self._tuning = neurons.tuning()

    def spikes(self) -> np.ndarray:
        """The bin that the decoder sees next, as uint8. Call it once a step."""
        row = self.cursor.steps % NOISE_BLOCK
        if row == 0:
            self._thresholds = self._neurons.thresholds(self._rng, NOISE_BLOCK)
        intention = self.cursor.intention()
        drive = np.array((intention.real, intention.imag), np.float32).dot(self._tuning)
        return (drive > self._thresholds[row]).view(np.uint8)

    def step(self, output: np.ndarray) -> None:
        self.cursor.advance(complex(*output.tolist()))


class Trials:
    """Many trials in step, each tried by `decoders` decoders that meet the same target, neurons and noise.

    Arrays are (trials, decoders, ...). A trial that is over goes on, so the caller notes when it ended.
    """

    def __init__(self, neurons: Population, rng: np.random.Generator, trials: int, decoders: int = 1) -> None:
        targets = random_targets(rng, trials).astype(np.complex64)
        self.cursor = Cursor(np.repeat(targets[:, None], decoders, axis=1))
        self._neurons, self._rng = neurons, rng
        self._tuning = neurons.tuning()

    def spikes(self) -> np.ndarray:
        """The bins that the decoders see next, as float32."""
        drive = as_pairs(self.cursor.intention()) @ self._tuning
        return np.greater(drive, self._neurons.thresholds(self._rng, len(drive))[:, None], out=drive)

    def step(self, outputs: np.ndarray) -> None:
        self.cursor.advance(np.ascontiguousarray(outputs, np.float32).view(np.complex64)[..., 0])

    def replace(self, which: np.ndarray, others: Trials) -> None:
        """Put `others` in the places that the mask `which` marks, and let the rest go on."""
        for name, value in vars(others.cursor).items():
            merged = np.broadcast_to(getattr(self.cursor, name), self.cursor.offset.shape).copy()
            merged[which] = value
            setattr(self.cursor, name, merged)
        if self._tuning.ndim == 3:  # each trial has neurons of its own
            self._tuning[which] = others._tuning
            for name, value in vars(others._neurons).items():
                getattr(self._neurons, name)[which] = value


@dataclass(frozen=True)
class Task:
    """The neurons, and what becomes of them in a trial."""

    neurons: Population
    perturbation: Perturbation = UNPERTURBED

    def trial(self, rng: np.random.Generator) -> Trial:
        return Trial(self.perturbation.apply(self.neurons, rng), rng)

    def trials(self, rng: np.random.Generator, trials: int, decoders: int = 1) -> Trials:
        return Trials(self.perturbation.apply(self.neurons, rng, trials), rng, trials, decoders)


def random_stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Streams for different purposes are unrelated, so no evaluation meets a trial from training."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(*purpose.encode(), index)))


def as_pairs(points: ArrayLike) -> np.ndarray:
    """Complex numbers as float32, with x and y along a new last axis."""
    return np.ascontiguousarray(points, np.complex64)[..., None].view(np.float32)


def shaped_reward(distance: Any, steps: Any) -> Any:
    """The paper's three terms for one step, on numbers, arrays or tensors: arrival, earliness, distance."""
    depth = 2 * (TARGET_RADIUS - distance)
    inside = 0.5 + 0.5 * depth / (1 + abs(depth))
    return inside + inside * (1 - steps / MOST_STEPS) - distance / TARGET_DISTANCE
