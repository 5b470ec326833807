"""The task for Gymnasium. Importing this module registers `ndtc/ClosedLoop-v0`.

An observation is one bin of spikes, and an action is the decoder's output. The reward is the paper's shaped
one. A success terminates an episode, and running out of time truncates it.
"""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from ndtc.models.closed_loop import open_task
from ndtc.models.closed_loop.neurons import Population
from ndtc.models.closed_loop.task import MOST_STEPS, MOVE_PER_OUTPUT, Cursor, as_pairs, shaped_reward
from ndtc.support.files import PathLike

Info = dict[str, Any]


def _action_space() -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (2,), np.float32)


def _info(cursor: Cursor, shape: tuple[int, ...]) -> Info:
    points = {
        "position": cursor.target - cursor.offset,
        "target": cursor.target,
        "wanted_action": cursor.wanted_move() / MOVE_PER_OUTPUT,
    }
    return {name: as_pairs(point).reshape(shape).copy() for name, point in points.items()}


class ClosedLoopEnv(gymnasium.Env):
    """`perturbation` is `retuned`, `silenced` and `draw`, as on the command line."""

    def __init__(self, neurons: PathLike | Population = "demo", **perturbation: Any) -> None:
        self.task = open_task(neurons, **perturbation)
        self.observation_space = spaces.Box(0, 1, (self.task.neurons.size,), np.uint8)
        self.action_space = _action_space()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._trial = self.task.trial(self.np_random)
        return self._trial.spikes(), _info(self._trial.cursor, (2,))

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, Info]:
        self._trial.step(np.asarray(action).reshape(2))
        cursor = self._trial.cursor
        reward = shaped_reward(cursor.distance, cursor.steps)
        return self._trial.spikes(), reward, cursor.succeeded, cursor.steps >= MOST_STEPS, _info(cursor, (2,))


class ClosedLoopVectorEnv(VectorEnv):
    """Many environments as arrays. One whose episode has ended restarts at the next step."""

    metadata: ClassVar[Info] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self, num_envs: int = 1, neurons: PathLike | Population = "demo", **perturbation: Any
    ) -> None:
        self.task, self.num_envs = open_task(neurons, **perturbation), num_envs
        self.single_observation_space = spaces.Box(0, 1, (self.task.neurons.size,), np.uint8)
        self.single_action_space = _action_space()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._trials = self.task.trials(self.np_random, self.num_envs)
        self._trials.cursor.steps = np.zeros((self.num_envs, 1), int)
        return self._observe()

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        cursor = self._trials.cursor
        ended = cursor.over[:, 0]
        self._trials.step(np.reshape(actions, (self.num_envs, 1, 2)))
        if ended.any():
            self._trials.replace(ended, self.task.trials(self.np_random, int(ended.sum())))
        rewards = shaped_reward(cursor.distance, cursor.steps)[:, 0] * ~ended
        spikes, info = self._observe()
        return spikes, rewards, cursor.succeeded[:, 0], cursor.steps[:, 0] >= MOST_STEPS, info

    def _observe(self) -> tuple[np.ndarray, Info]:
        return self._trials.spikes()[:, 0].astype(np.uint8), _info(self._trials.cursor, (self.num_envs, 2))


gymnasium.register(
    "ndtc/ClosedLoop-v0",
    entry_point=f"{__name__}:ClosedLoopEnv",
    vector_entry_point=f"{__name__}:ClosedLoopVectorEnv",
)
