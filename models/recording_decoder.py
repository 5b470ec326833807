"""What the decoders that are trained on recordings have in common."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from ndtc.models.preprocessing import AdaptivePreprocessing, NoPreprocessing, OfflinePreprocessing


class RecordingDecoder(nn.Module, ABC):
    """A step module from one bin of raw counts, (batch, channels), to behaviour in its own units."""

    preprocessing: AdaptivePreprocessing | OfflinePreprocessing | NoPreprocessing
    output_scale: Tensor
    output_offset: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.bin_s: float | None = settings["bin_s"]
        self.channels: tuple[str, ...] | None = None
        self.rates: bool | None = None  # whether it learnt from rates in Hz, where its data showed that
        self.register_buffer("output_scale", torch.ones(settings["outputs"]))
        self.register_buffer("output_offset", torch.zeros(settings["outputs"]))

    @property
    def behaviour(self) -> str | None:
        """What the training data called the behaviour that it decodes, if it had a name."""
        return self.settings["behaviour"] and str(self.settings["behaviour"])

    def in_units(self, z_scores: Tensor) -> Tensor:
        return z_scores * self.output_scale + self.output_offset

    @abstractmethod
    def whole(self, counts: Tensor) -> Tensor:
        """What stepping from reset through a recording, time by channels, would give, but quicker."""
