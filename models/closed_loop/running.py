"""Trials one after another, with one decoder that is stepped as a device would be."""

import cmath
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ndtc.models.closed_loop.neurons import BIN_S
from ndtc.models.closed_loop.outcomes import Outcomes
from ndtc.models.closed_loop.task import MOVE_PER_OUTPUT, TARGET_RADIUS, Cursor, Task, as_pairs, random_stream
from ndtc.recordings import Recording, Trials
from ndtc.support.errors import NdtcError

# Every trial is scored, but only these first ones are kept in full, so that memory stays flat.
KEPT_TRIALS = 200
RECORDED_TRIALS = 50
RECORDING_SEED = 1 << 40  # past the seeds that evaluations use


class Stream(Protocol):
    @property
    def last_cycles(self) -> int | None: ...

    def step(self, counts: np.ndarray, /) -> np.ndarray: ...

    def reset(self) -> None: ...


@dataclass
class KeptTrial:
    target: complex
    moves: np.ndarray  # complex, one for each step
    counts: np.ndarray

    def wanted_outputs(self) -> np.ndarray:
        """What the decoder should have said at each step, to move the cursor as the user wanted."""
        before_each_step = Cursor(self.target - (self.moves.cumsum() - self.moves))
        return as_pairs(before_each_step.wanted_move() / MOVE_PER_OUTPUT)


@dataclass
class Block:
    """A run of trials."""

    outcomes: Outcomes
    kept: list[KeptTrial]
    cycles: np.ndarray | None  # for each trial, the sum and the largest of its steps' cycles

    def recording(self) -> Recording:
        """The kept trials end to end. The behaviour is the wanted velocity, in the decoder's units."""
        edges = np.cumsum([0, *(len(trial.moves) for trial in self.kept)]) * BIN_S
        targets = as_pairs([trial.target for trial in self.kept])
        return Recording(
            np.concatenate([trial.counts for trial in self.kept]),
            bin_s=BIN_S,
            behaviour=np.concatenate([trial.wanted_outputs() for trial in self.kept]),
            behaviour_name="vel",
            trials=Trials(edges[:-1], edges[1:], target=targets),
            name="the simulated trials",
        )

    def npz_bytes(self) -> bytes:
        recording, file = self.recording(), io.BytesIO()
        np.savez_compressed(file, counts=recording.counts, bin_s=BIN_S, vel=recording.required_behaviour())
        return file.getvalue()


def run_trials(
    stream: Stream,
    task: Task,
    trials: int,
    seed: int = 0,
    reset: bool = False,
    advance: Callable[[float], None] | None = None,
) -> Block:
    """As in the official harness, the decoder keeps its state between trials, unless `reset` is set.

    A trial's target, neurons and noise depend only on the seed and its number, not on the decoder.
    """
    rows: list[tuple[Any, ...]] = []
    kept, cycles = [], []
    for index in range(trials):
        if reset or index == 0:
            stream.reset()
        trial = task.trial(random_stream(seed, "evaluation", index))
        cursor, counts, moves, step_cycles = trial.cursor, [], [], []
        while not cursor.over:
            counts.append(trial.spikes())
            trial.step(stream.step(counts[-1]))
            moves.append(cursor.move)
            step_cycles.append(stream.last_cycles)
        if not cmath.isfinite(cursor.offset):
            raise NdtcError(f"the decoder's output was NaN or infinite in trial {index + 1}; it is unstable")
        lengths = np.abs(moves)
        gap = max(cursor.distance - TARGET_RADIUS, 0)
        rows.append((cursor.steps, cursor.succeeded, lengths.max() / BIN_S, lengths.sum(), cursor.held, gap))
        if None not in step_cycles:
            cycles.append((sum(step_cycles), max(step_cycles)))  # type: ignore[arg-type,type-var]
        if index < KEPT_TRIALS:
            kept.append(KeptTrial(cursor.target, np.array(moves), np.array(counts)))
        if advance:
            advance(1)
    outcomes = Outcomes(*map(np.array, zip(*rows, strict=True)))
    return Block(outcomes, kept, np.array(cycles) if len(cycles) == trials else None)


class ModuleStream:
    """A PyTorch step module as a stream."""

    last_cycles = None

    def __init__(self, model: Any) -> None:
        import torch

        self._torch, self._model = torch, model

    def reset(self) -> None:
        self._model.reset()

    def step(self, counts: np.ndarray) -> np.ndarray:
        with self._torch.no_grad():
            return self._model(self._torch.from_numpy(counts[None].astype(np.float32))).numpy()[0]


def record_module(model: Any, task: Task) -> Block:
    """Trials with a PyTorch decoder in the loop, to calibrate its firmware on."""
    return run_trials(ModuleStream(model), task, RECORDED_TRIALS, RECORDING_SEED)
