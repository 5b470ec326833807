"""The generated C, compiled for this machine."""

import ctypes
import weakref

import numpy as np

from ndtc.backends.backend import Backend, Deployment, Measurement, Order
from ndtc.backends.folder import write_deployment
from ndtc.backends.runner import Advance, Runner, Trace
from ndtc.backends.saved_state import HEADER_BYTES, LAYOUT_BYTES, unsealed
from ndtc.build.native import load_native, private_copy
from ndtc.codegen import generate
from ndtc.container import Compiled
from ndtc.graph import Graph
from ndtc.machine.core import HOST
from ndtc.support.errors import NdtcError
from ndtc.support.firmware_files import firmware_sources

# Between blocks of this many steps, Python can show progress and be interrupted.
BLOCK_STEPS = 16_384
_libraries: weakref.WeakKeyDictionary[Graph, ctypes.CDLL] = weakref.WeakKeyDictionary()


def _library(graph: Graph) -> ctypes.CDLL:
    if graph not in _libraries:
        library = load_native(generate(graph, HOST).files | firmware_sources("host.c"))
        library.host_state_bytes.restype = ctypes.c_size_t
        _libraries[graph] = library
    return _libraries[graph]


def _pointer(array: np.ndarray) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class HostRunner(Runner):
    def __init__(self, graph: Graph) -> None:
        self._library = _library(graph)
        self._state = np.zeros(self._library.host_state_bytes() // 8 + 1, np.uint64)
        self._input = np.zeros(graph.input.size, np.uint8 if graph.input.dtype == "int32" else np.float32)
        self._output = np.zeros(graph.output.size, np.float32)
        # One argument costs less to pass from Python than three.
        self._arguments = (ctypes.c_void_p * 3)(*map(_pointer, (self._state, self._input, self._output)))
        self._step = self._library.host_step
        self._step.restype = None
        self._block: np.ndarray | None = None  # the weights in use, after an update
        self.reset()

    def reset(self) -> None:
        self._library.host_reset(_pointer(self._state))

    def run(self, inputs: np.ndarray, advance: Advance | None = None) -> Trace:
        outputs = np.empty((len(inputs), self._output.size), np.float32)
        for start in range(0, len(inputs), BLOCK_STEPS):
            block = np.ascontiguousarray(inputs[start : start + BLOCK_STEPS], self._input.dtype)
            self._library.host_run(
                _pointer(self._state), _pointer(block), _pointer(outputs[start:]), len(block)
            )
            if advance:
                advance(len(block))
        return Trace(outputs)

    def update(self, compiled: Compiled, keep_state: bool) -> None:
        if self._block is None:
            # All who share a library share its weights, and other streams must keep theirs.
            self._library = private_copy(self._library)
            self._step = self._library.host_step
            self._step.restype = None
        block = np.frombuffer(generate(compiled.quantized, HOST).block, np.uint64).copy()
        if self._library.host_use_weights(_pointer(self._state), _pointer(block), block.nbytes, keep_state):
            raise NdtcError("the new weights are for other code")
        self._block = block

    def save_state(self) -> bytes:
        saved = np.zeros(self._library.host_saved_bytes(), np.uint8)
        self._library.host_save(_pointer(self._state), _pointer(saved))
        return saved.tobytes()

    def restore_state(self, saved: bytes) -> None:
        own = self.save_state()
        unsealed(
            saved, own[:LAYOUT_BYTES], len(own) - HEADER_BYTES
        )  # it says what is wrong, which C does not
        self._library.host_restore(_pointer(self._state), saved, len(saved))

    def step(self, row: np.ndarray) -> np.ndarray:
        self._input[:] = row
        self._step(self._arguments)
        return self._output.copy()


class Host(Backend):
    local = True

    def open(self, compiled: Compiled) -> Runner:
        return HostRunner(compiled.quantized)

    def measure(self, compiled: Compiled, inputs: np.ndarray) -> Measurement:
        return Measurement(self.name, self.run(compiled, inputs), generate(compiled.quantized, HOST).stages)

    def deploy(self, compiled: Compiled, order: Order) -> Deployment:
        library = generate(
            compiled.quantized, HOST, order.name, detector=compiled.detector, side=compiled.side
        )
        return Deployment(self.name, order.folder, write_deployment(order.folder, compiled, library, {}))
