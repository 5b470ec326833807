"""A graph in NumPy."""

import io

import numpy as np

from ndtc.backends.backend import Backend
from ndtc.backends.runner import Advance, Runner, Trace
from ndtc.backends.saved_state import sealed, unsealed
from ndtc.codegen.block import layout_hash
from ndtc.container import Compiled
from ndtc.container.encoding import graph_digest
from ndtc.graph import Graph, Interpreter
from ndtc.graph.parameters import is_updatable, skeleton
from ndtc.support.errors import NdtcError


class InterpretedRunner(Runner):
    def __init__(self, graph: Graph, quantized: bool = True) -> None:
        self._interpreter, self._quantized = Interpreter(graph), quantized

    def update(self, compiled: Compiled, keep_state: bool) -> None:
        new = Interpreter(compiled.quantized if self._quantized else compiled.source)
        if keep_state:
            if [each.shape for each in new.state] != [each.shape for each in self._interpreter.state]:
                raise NdtcError("the two float models lay their states out differently, so it cannot be kept")
            new.state = self._interpreter.state
        self._interpreter = new

    @property
    def _layout(self) -> bytes:
        graph = self._interpreter.graph
        return layout_hash("NumPy", skeleton(graph) if is_updatable(graph) else graph_digest(graph))

    def save_state(self) -> bytes:
        return sealed(self._layout, b"".join(each.tobytes() for each in self._interpreter.state))

    def restore_state(self, saved: bytes) -> None:
        held = self._interpreter.state
        values = io.BytesIO(unsealed(saved, self._layout, sum(each.nbytes for each in held)))
        self._interpreter.state = [
            np.frombuffer(values.read(each.nbytes), each.dtype).reshape(each.shape) for each in held
        ]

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
        return InterpretedRunner(compiled.source, quantized=False)
