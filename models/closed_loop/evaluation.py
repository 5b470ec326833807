"""The task with a compiled decoder in the loop, on any target."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ndtc.models.closed_loop.neurons import BIN_S
from ndtc.models.closed_loop.running import Block, run_trials
from ndtc.models.closed_loop.task import Task
from ndtc.profile.operations import count_operations
from ndtc.support.errors import NdtcError
from ndtc.support.json_object import JsonObject
from ndtc.support.progress import progress

if TYPE_CHECKING:
    from ndtc.api.decoder import Decoder

MAP_SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


@dataclass
class Evaluation:
    decoder: Decoder
    task: Task
    block: Block

    def summary(self) -> JsonObject:
        """What `ndtc loop --json` prints. Operations and cycles are for a trial, as in the paper."""
        outcomes, cycles = self.block.outcomes, self.block.cycles
        return {
            "trials": len(outcomes.steps),
            **outcomes.summary(),
            "time_standard_error_s": float(outcomes.steps.std() * BIN_S / math.sqrt(len(outcomes.steps))),
            **self._operations(),
            "cycles": None
            if cycles is None
            else {
                "per_trial": float(cycles[:, 0].mean()),
                "mean_per_step": float(cycles[:, 0].sum() / outcomes.steps.sum()),
                "max_per_step": int(cycles[:, 1].max()),
            },
        }

    def _operations(self) -> JsonObject:
        """NeuroBench's counts for the model as written: those of a step in the kept trials, times a trial."""
        counted = count_operations(self.decoder.source, self.block.recording().counts.astype(np.float32))
        steps = float(self.block.outcomes.steps.mean())
        return {
            "operations": {kind: count * steps for kind, count in counted["operations"].items()},
            "activation_sparsity": counted["activation_sparsity"],
        }


def evaluate(
    decoder: Decoder, task: Task, trials: int = 200, seed: int = 0, reset: bool = False, **target: Any
) -> Evaluation:
    """Run `trials` trials through `decoder.stream(**target)`."""
    _check_fit(decoder, task, trials)
    with decoder.stream(**target) as stream, progress("Trials", trials) as advance:
        return Evaluation(decoder, task, run_trials(stream, task, trials, seed, reset, advance))


def success_map(
    decoder: Decoder,
    task: Task,
    trials: int = 50,
    seed: int = 0,
    reset: bool = False,
    jobs: int | None = None,
    **target: Any,
) -> np.ndarray:
    """Success at each of `MAP_SHARES` silenced (rows) and retuned (columns). Rows run through joblib."""
    from joblib import Parallel, delayed

    _check_fit(decoder, task, trials)
    # A real board has one port, which only this process may hold.
    parallel = Parallel(1 if target.get("port") else jobs, return_as="generator")
    rows = []
    with progress("Heat map", len(MAP_SHARES)) as advance:
        for row in parallel(
            delayed(_map_row)(decoder, task, s, trials, seed, reset, target) for s in MAP_SHARES
        ):
            rows.append(row)
            advance(1)
    return np.array(rows)


def _map_row(
    decoder: Decoder,
    task: Task,
    silenced: float,
    trials: int,
    seed: int,
    reset: bool,
    target: dict[str, Any],
) -> list[float]:
    perturbations = [replace(task.perturbation, retuned=retuned, silenced=silenced) for retuned in MAP_SHARES]
    with decoder.stream(**target) as stream:
        blocks = (run_trials(stream, Task(task.neurons, each), trials, seed, reset) for each in perturbations)
        return [block.outcomes.summary()["success"] for block in blocks]


def _check_fit(decoder: Decoder, task: Task, trials: int) -> None:
    inputs, outputs = decoder.source.input.size, decoder.source.output.size
    if trials < 1:
        raise NdtcError(f"expected at least one trial, not {trials}")
    if inputs != task.neurons.size:
        raise NdtcError(
            f"the decoder takes {inputs} channels, but the neuron file has {task.neurons.size} neurons; "
            "use the neurons that it was trained on"
        )
    if outputs != 2:
        raise NdtcError(f"the task needs a velocity (x, y), but the decoder has {outputs} outputs")
    if decoder.bin_s is not None and not math.isclose(decoder.bin_s, BIN_S, rel_tol=1e-4):
        raise NdtcError(
            f"the decoder takes bins of {decoder.bin_s * 1000:g} ms, but the task's are {BIN_S * 1000:g} ms; "
            "train one with `ndtc train egru --neurons`"
        )
