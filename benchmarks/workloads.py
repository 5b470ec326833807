"""The five decoders of the headline table."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import decoders
import numpy as np
import torch
from measuring import kept
from torch import Tensor, nn

import ndtc
from ndtc.models.checkpoints import load_decoder
from ndtc.models.training import train_on_recording
from ndtc.recordings import Recording, load_recording
from ndtc.support.cache import cached

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

WINDOW_BINS = 50


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    calibration: Recording
    recording: Recording  # what it is measured on
    # The model without its preprocessing, and that part's input. Peers run only this.
    network: nn.Module
    network_inputs: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        return self.recording.counts


def data_file(name: str) -> Path:
    path = Path(os.environ.get("NDTC_TEST_DATA", ROOT.parent / "shared" / "data"), name)
    if not path.is_file():
        raise ndtc.NdtcError(f"{path} is missing; set NDTC_TEST_DATA to the folder of real test data")
    return path


def sscdl_checkpoint() -> Path:
    """Trained once for each version of the recipe, and kept in ndtc's cache, unless one is given."""
    if given := os.environ.get("NDTC_BENCH_SSCDL"):
        return Path(given)
    day = data_file("jango/jango_20160626.npz")

    def train(folder: Path) -> Path:
        train_on_recording("sscdl", day, folder / "sscdl.ckpt")
        return folder / "sscdl.ckpt"

    files = ["sscdl.py", "preprocessing.py"]
    files += [f"training/{name}.py" for name in ("sscdl", "consistency", "examples", "recipes")]
    return cached(
        [day.read_bytes(), *((ROOT / "models" / name).read_bytes() for name in files)], ".ckpt", train
    )


class _Call(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def _sscdl() -> Workload:
    model = load_decoder(sscdl_checkpoint())
    first, later = (load_recording(data_file(f"jango/jango_{day}.npz")) for day in (20160626, 20160711))
    z = model.preprocessing.whole(torch.from_numpy(later.counts).float())
    return Workload(model, first, later, _Call(model.decode), z.numpy())


def _on_trace(model: nn.Module, trace: str) -> Workload:
    recording = load_recording(data_file(trace))
    return Workload(model.eval(), recording, recording, model, recording.counts)


def _neurobench_model(name: str) -> nn.Module:
    from neurobench_models import CHECKPOINTS, trained

    return trained(name, data_file(f"neurobench/{CHECKPOINTS[name]}").parents[1])


def _ann2d() -> Workload:
    model = _neurobench_model("ann2d")
    recording = load_recording(data_file("neurobench/ann2d_trace.npz"))
    totals = np.cumsum(recording.counts, axis=0, dtype=np.float32)
    layers = [model.fc1, nn.ReLU(), model.batchnorm1, model.fc2, nn.ReLU(), model.batchnorm2, model.fc3]
    return Workload(
        model,
        recording,
        recording,
        nn.Sequential(*layers).eval(),
        totals[WINDOW_BINS:] - totals[:-WINDOW_BINS],
    )


@cache
def workload(name: str) -> Workload:
    egru_trace = "egru/track1_neuron1_trace.npz"
    match name:
        case "sscdl":
            return _sscdl()
        case "egru-2":
            return _on_trace(load_decoder(data_file("egru/track1_neuron1.pth")), egru_trace)
        case "egru-64":
            return _on_trace(
                decoders.build("egru", load_recording(data_file(egru_trace)).counts, [64]), egru_trace
            )
        case "snn2":
            return _on_trace(_neurobench_model("snn2"), "neurobench/snn2_trace.npz")
    return _ann2d()


@cache
def exported(name: str, **options: Any) -> ndtc.Decoder:
    label = " ".join([name, *(f"{option} {value}" for option, value in options.items())])
    return kept(label, lambda: ndtc.export(workload(name).model, workload(name).calibration, **options))
