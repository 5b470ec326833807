"""A graph in NumPy."""

import numpy as np

from ndtc.backends.backend import Backend
from ndtc.backends.runner import Advance, Runner, Trace
from ndtc.container import Compiled
from ndtc.graph import Graph, Interpreter


class InterpretedRunner(Runner):
    def __init__(self, graph: Graph) -> None:
        self._interpreter = Interpreter(graph)

    def reset(self) -> None:
        self._interpreter.reset()

    def run(self, inputs: np.ndarray, advance: Advance | None = None) -> Trace:
        return Trace(self._interpreter.run(inputs, advance))


class Reference(Backend):
    local = defines = True

    def open(self, compiled: Compiled) -> Runner:
        return InterpretedRunner(compiled.quantized)


class Float(Backend):
    local, quantized = True, False

    def open(self, compiled: Compiled) -> Runner:
        return InterpretedRunner(compiled.source)
