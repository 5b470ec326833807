"""The closed-loop task: simulated neurons steer a cursor through a decoder. Only `training` imports torch."""

from pathlib import Path

from ndtc.models.closed_loop.demo import demo_files, demo_neurons
from ndtc.models.closed_loop.neuron_file import read_neurons
from ndtc.models.closed_loop.neurons import Perturbation, Population
from ndtc.models.closed_loop.running import run_trials
from ndtc.models.closed_loop.task import Task
from ndtc.support.files import PathLike

__all__ = ["Perturbation", "Population", "Task", "demo_files", "demo_neurons", "open_task", "run_trials"]


def open_task(
    neurons: PathLike | Population, retuned: float = 0.0, silenced: float = 0.0, draw: int | None = None
) -> Task:
    """`neurons` is a neuron file, a population, or "demo" for the neurons of the bundled decoder."""
    if neurons == "demo" and not Path("demo").is_file():
        neurons = demo_neurons()
    elif not isinstance(neurons, Population):
        neurons = read_neurons(neurons)
    return Task(neurons, Perturbation(retuned, silenced, draw))
