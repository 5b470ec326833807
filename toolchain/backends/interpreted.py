"""A graph in NumPy."""

import numpy as np

from ndtc.backends.runner import Advance, Runner, Trace
from ndtc.graph import Graph, Interpreter


class InterpretedRunner(Runner):
    def __init__(self, graph: Graph) -> None:
        self._interpreter = Interpreter(graph)

    def reset(self) -> None:
        self._interpreter.reset()

    def run(self, inputs: np.ndarray, advance: Advance | None = None) -> Trace:
        return Trace(self._interpreter.run(inputs, advance))
