"""SSCDL: three perceptrons for velocity, direction and speed, joined by the paper's equation 8."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ndtc.models.preprocessing import AdaptivePreprocessing, OfflinePreprocessing
from ndtc.models.recording_decoder import RecordingDecoder

BRANCHES = ("velocity", "direction", "speed")
WIDTHS = (64, 48, 24)
# Added to a squared norm before dividing by its root: a vanishing direction fades out, and stays finite.
NORM_FLOOR = 1e-4


def squared_norm(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(dim=-1, keepdim=True)


def ensemble(velocity: Tensor, direction: Tensor, speed: Tensor) -> Tensor:
    """Equation 8, with one division and one root."""
    stretch = torch.sqrt(squared_norm(speed) / (squared_norm(direction) + NORM_FLOOR))
    return 0.5 * (stretch * direction + velocity)


def _perceptron(sizes: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class SSCDL(RecordingDecoder):
    """With `branch`, that one of `BRANCHES` alone: the velocity branch is the paper's CND."""

    preprocessing: AdaptivePreprocessing | OfflinePreprocessing

    def __init__(
        self,
        inputs: int = 96,
        outputs: int = 2,
        widths: Sequence[int] = WIDTHS,
        bin_s: float | None = None,
        offline: bool = False,
        branch: str | None = None,
        behaviour: str | None = None,
    ) -> None:
        super().__init__(
            inputs=inputs,
            outputs=outputs,
            widths=list(widths),
            bin_s=bin_s,
            offline=offline,
            branch=branch,
            behaviour=behaviour,
        )
        self.preprocessing = OfflinePreprocessing(bin_s) if offline else AdaptivePreprocessing(inputs, bin_s)
        self.branches = BRANCHES if branch is None else (BRANCHES[BRANCHES.index(branch)],)
        for name in self.branches:
            self.add_module(name, _perceptron([inputs, *widths, outputs]))

    def reset(self) -> None:
        self.preprocessing.reset()

    def forward(self, counts: Tensor) -> Tensor:
        return self.decode(self.preprocessing(counts))

    def decode(self, z: Tensor) -> Tensor:
        """Behaviour from preprocessed bins."""
        outputs = [self.get_submodule(name)(z) for name in self.branches]
        return self.in_units(ensemble(*outputs) if len(outputs) > 1 else outputs[0])

    def whole(self, counts: Tensor) -> Tensor:
        return self.decode(self.preprocessing.whole(counts))

    def alone(self, branch: str) -> SSCDL:
        """A copy with one branch."""
        settings: dict[str, Any] = self.settings | {"branch": branch}
        single = SSCDL(**settings)
        single.load_state_dict({name: self.state_dict()[name] for name in single.state_dict()})
        single.channels, single.rates = self.channels, self.rates
        return single.eval()
