"""An EGRU for recordings: behind the on-device preprocessing, with a leaky read-out of its events."""

import torch
from torch import Tensor, nn

from ndtc.models.egru import EGRUCell
from ndtc.models.preprocessing import AdaptivePreprocessing
from ndtc.models.recording_decoder import RecordingDecoder


class AdaptiveEGRU(RecordingDecoder):
    preprocessing: AdaptivePreprocessing

    def __init__(
        self,
        inputs: int = 96,
        outputs: int = 2,
        features: int = 24,
        units: int = 64,
        bin_s: float | None = None,
        behaviour: str | None = None,
    ) -> None:
        super().__init__(
            inputs=inputs, outputs=outputs, features=features, units=units, bin_s=bin_s, behaviour=behaviour
        )
        # The cell learns a better filter than a fixed one would be.
        self.preprocessing = AdaptivePreprocessing(inputs, bin_s, smooth=False)
        self.projection = nn.Linear(inputs, features, bias=False)
        self.cell = EGRUCell(features, units)
        self.head = nn.Linear(units, outputs)
        # Events come and go from bin to bin, and the behaviour does not.
        self.persistence = nn.Parameter(torch.zeros(outputs))
        self.reset()

    def reset(self) -> None:
        self.preprocessing.reset()
        self.y = torch.zeros(1, self.head.in_features)
        self.h = torch.zeros(1, self.head.in_features)
        self.level = torch.zeros(1, self.head.out_features)

    def forward(self, counts: Tensor) -> Tensor:
        self.y, self.h = self.cell(self.projection(self.preprocessing(counts)), self.y, self.h)
        self.level = torch.sigmoid(self.persistence) * self.level + self.head(self.y)
        return self.in_units(self.level)

    def whole(self, counts: Tensor) -> Tensor:
        return self.whole_with_firing(counts)[0]

    @torch.no_grad()
    def whole_with_firing(self, counts: Tensor) -> tuple[Tensor, float]:
        """Also the mean share of units that fired."""
        self.reset()
        levels, fired = self.unroll(self.preprocessing.whole(counts)[:, None])
        self.reset()
        return self.in_units(levels[:, 0]), float(fired.mean())

    def unroll(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Go on through preprocessed bins, (time, batch, channels): z-scored outputs, and who fired."""
        events, firing, levels = [], [], []
        y, h = self.y, self.h
        for drive in self.cell.drive(self.projection(z)).unbind():
            y, h, fired = self.cell.advance(drive, y, h)
            events.append(y)
            firing.append(fired)
        persistence, level = torch.sigmoid(self.persistence), self.level
        for push in self.head(torch.stack(events)).unbind():
            level = persistence * level + push
            levels.append(level)
        self.y, self.h, self.level = y.detach(), h.detach(), level.detach()
        return torch.stack(levels), torch.stack(firing)
