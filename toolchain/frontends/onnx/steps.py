"""Models that are step functions: one bin in, with any state as pairs of inputs and outputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx

from ndtc.frontends.onnx.evaluation import Evaluation
from ndtc.frontends.onnx.ports import Ports
from ndtc.frontends.onnx.runtime import Runtime
from ndtc.frontends.onnx.states import pair_states
from ndtc.frontends.tensor import Space, Tensor, Unsupported
from ndtc.frontends.verify import stress_inputs, verify
from ndtc.graph import Builder, Graph, Node, spec
from ndtc.graph.ir import ordered
from ndtc.graph.operations import Array
from ndtc.support.progress import progress


class Window(NamedTuple):
    axis: int
    length: int
    answer: Callable[[list[Array]], Array]  # picks the decoder's output from the model's results


def read_step(model: onnx.ModelProto, ports: Ports, calib: Array, window: Window | None = None) -> Graph:
    builder = Builder()
    space, zeros = Space(builder), ports.zero_states()
    axis, length = window[:2] if window else (None, 1)
    source = builder.input(calib.shape[1])
    bins = [space.wrap(builder.delayed(source, age)).addresses for age in reversed(range(length))]
    memories = {} if window else {name: builder.state(zero) for name, zero in zeros.items()}
    inputs = {name: space.wrap(memory, zeros[name].shape) for name, memory in memories.items()}
    inputs[ports.name] = Tensor(space, ports.arrange(np.stack(bins), axis))
    run = Evaluation(model, space, {**zeros, **inputs})
    pairs, kept = choose_outputs(model, {name: zeros[name] for name in memories}, run)

    def answer(results: list[Array]) -> Array:
        return window.answer(results) if window else np.concatenate([results[at].ravel() for at in kept])

    results = [run.outputs[port.name].addresses for port in model.graph.output]
    for name, position in pairs.items():
        builder.update(memories[name], space.node(results[position]))
    # A test of the stored membrane alone is a neuron's reset, not its spike.
    activations = [tensor.node for _, tensor in run.activations]
    builder.activations += [node for node in activations if node.op != "gt" or source in ordered([node])]
    graph = _restore_initial_states(builder.graph(source, space.node(answer(results))))
    spec.check(graph)

    runtime, states, expected = Runtime(model), dict(zeros), []
    rows = np.concatenate([calib, stress_inputs(calib)])
    padded = np.pad(rows, ((length - 1, 0), (0, 0)))
    with progress("checking against onnxruntime", len(rows)) as advance:
        for step in range(len(rows)):
            results = runtime.run({ports.name: ports.arrange(padded[step : step + length], axis), **states})
            states |= {name: results[position].reshape(zeros[name].shape) for name, position in pairs.items()}
            expected.append(answer(results))
            advance(1)
    verify(graph, rows, np.array(expected), "onnxruntime")
    return graph


def choose_outputs(
    model: onnx.ModelProto, states: dict[str, Array], run: Evaluation
) -> tuple[dict[str, int], list[int]]:
    """The position of each state's next value, and those of the decoder's own outputs."""
    sizes = {name: tensor.size for name, tensor in run.outputs.items()}
    if not all(sizes.values()):
        raise Unsupported(f"output {min(sizes, key=sizes.__getitem__)!r} is empty")
    pairs = pair_states(model.graph, {name: zero.size for name, zero in states.items()}, sizes)
    others = [position for position in range(len(model.graph.output)) if position not in pairs.values()]
    return pairs, others or [0]


def _restore_initial_states(graph: Graph) -> Graph:
    """Undoes how ndtc's writer starts a state elsewhere than at zero: `select(started, state, initial)`."""
    builder = Builder()

    def is_constant(node: Node, value: float) -> bool:
        return node.op == "const" and bool(np.all(node["value"] == value))

    def rule(node: Node, original: Node) -> Node | None:
        if original.op != "select":
            return None
        test, state, initial = original.inputs
        if (test.op, state.op, initial.op) != ("gt", "state", "const") or state.size != node.size:
            return None
        flag, level = test.inputs
        if flag.op != "state" or not (is_constant(graph.updates[flag], 1) and is_constant(level, 0)):
            return None
        builder.layer = node.layer
        restored = builder.state(np.broadcast_to(initial["value"], state.size))
        builder.update(restored, graph.updates[state])
        return restored

    return graph.rewrite(rule, builder.updates)
