"""What both recipes share: masked channels, the teacher's running average, and its checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ndtc.models.recording_decoder import RecordingDecoder
from ndtc.models.threads import one_thread
from ndtc.support.errors import NdtcError

CHECKS = 20


@dataclass(frozen=True)
class Trained:
    """A decoder, with how it did on the held-out bins. Of several, the highest rank is kept."""

    model: RecordingDecoder
    figures: dict[str, float]
    rank: tuple[float, ...]


def channel_masks(rows: int, channels: int, masked: int | None, usual_share: float) -> Tensor:
    """Rows of ones, each with `masked` zeros in random places; by default, `usual_share` of the channels."""
    if masked is None:
        masked = int(usual_share * channels)
    if not 0 <= masked < channels:
        raise NdtcError(f"cannot mask {masked} of {channels} channels; choose from 0 to {channels - 1}")
    return (torch.rand(rows, channels).argsort(dim=1) >= masked).float()


def update_teacher(teacher: nn.Module, student: nn.Module, since_warm_up: int) -> None:
    """The paper's equation 4: a copy of the student during warm-up, then its mean since."""
    with torch.no_grad():
        for average, latest in zip(teacher.parameters(), student.parameters(), strict=True):
            average.lerp_(latest, 1 / (max(since_warm_up, 0) + 1))


def is_check(iteration: int, iterations: int) -> bool:
    """Whether to score the teacher after this iteration, counted from 1. The last always is."""
    return (iterations - iteration) % max(iterations // CHECKS, 1) == 0


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Seeded, leaving the caller's random numbers as they were."""
    with one_thread(), torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        yield
