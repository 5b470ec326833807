"""The simulated user's neurons: cosine-tuned, rectified and saturating, with at most one spike in a bin."""

from dataclasses import dataclass

import numpy as np

from ndtc.support.errors import NdtcError

BIN_S = 0.01
SATURATION = 0.06 / 1.5  # the intention, along its direction, at which a neuron reaches its highest rate


@dataclass(frozen=True, eq=False)
class Population:
    """Neurons lie along the last axis. An axis before it gives each trial neurons of its own."""

    direction: np.ndarray  # complex, x + iy
    low_hz: np.ndarray
    high_hz: np.ndarray

    @classmethod
    def random(cls, rng: np.random.Generator, shape: int | tuple[int, ...] = 96) -> Population:
        direction = np.exp(1j * rng.uniform(-np.pi, np.pi, shape))
        return cls(direction, rng.uniform(0, 5, shape), rng.uniform(40, 100, shape))

    @property
    def size(self) -> int:
        return self.direction.shape[-1]

    def tuning(self) -> np.ndarray:
        """The matrix, 2 by neurons, that takes an intention (x, y) to each neuron's drive."""
        return (np.stack([self.direction.real, self.direction.imag], axis=-2) / SATURATION).astype(np.float32)

    def thresholds(self, rng: np.random.Generator, bins: int) -> np.ndarray:
        """The drive above which each neuron spikes, in each of `bins` bins.

        A neuron spikes with probability `low + (high - low) * clip(drive, 0, 1)`. Solving that for the
        drive lets the noise be drawn ahead of time, and be shared by decoders that are being compared.
        """
        low = (self.low_hz * BIN_S).astype(np.float32)
        span = ((self.high_hz - self.low_hz) * BIN_S).astype(np.float32)
        with np.errstate(divide="ignore", invalid="ignore"):
            level = (rng.random((bins, self.size), dtype=np.float32) - low) / span
            # Dividing by False sends a level outside [0, 1) to the infinity on its own side.
            return level / ((level >= 0) & (level < 1))


@dataclass(frozen=True)
class Perturbation:
    """Track 2: a share of the neurons is redrawn at random and, independently, a share is silenced."""

    retuned: float = 0.0
    silenced: float = 0.0
    draw: int | None = None  # the seed of one draw that all trials share; None draws afresh for each

    def __post_init__(self) -> None:
        for name, share in (("retuned", self.retuned), ("silenced", self.silenced)):
            if not 0 <= share <= 1:
                raise NdtcError(f"{name} is a share of the neurons, from 0 to 1, but it is {share}")

    @property
    def is_fresh(self) -> bool:
        """Whether the neurons differ from trial to trial."""
        return bool(self.retuned or self.silenced) and self.draw is None

    def apply(self, neurons: Population, rng: np.random.Generator, trials: int | None = None) -> Population:
        """The neurons of one trial, or of `trials` trials at once."""
        if not (self.retuned or self.silenced):
            return neurons
        if self.draw is not None:
            rng, trials = np.random.default_rng(self.draw), None
        shape = (neurons.size,) if trials is None else (trials, neurons.size)
        retuned, silenced = (_choose(share, rng, shape) for share in (self.retuned, self.silenced))
        others = Population.random(rng, shape)
        return Population(
            np.where(retuned, others.direction, neurons.direction),
            np.where(retuned, others.low_hz, neurons.low_hz) * ~silenced,
            np.where(retuned, others.high_hz, neurons.high_hz) * ~silenced,
        )


UNPERTURBED = Perturbation()


def _choose(share: float, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    chosen = np.arange(shape[-1]) < int(shape[-1] * share)
    return rng.permuted(np.broadcast_to(chosen, shape), axis=-1)
