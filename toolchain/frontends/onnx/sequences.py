"""Models that take many bins at once, turned into a step that takes one."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx
from onnx import numpy_helper

from ndtc.frontends.onnx.ports import Ports
from ndtc.frontends.onnx.runtime import Runtime
from ndtc.frontends.onnx.steps import Window, read_step
from ndtc.frontends.onnx.unrolling import Unrolled
from ndtc.frontends.rolling import roll
from ndtc.frontends.scheduling import LooksAhead
from ndtc.frontends.streams import Unsteady
from ndtc.frontends.tensor import Unsupported
from ndtc.frontends.verify import stress_inputs, verify
from ndtc.graph import Graph, spec
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

# Each is tried if the one before was too short for the model to settle.
LENGTHS = (37, 293, 1171)
MAX_LENGTH = 10_000
CHECKED_SEQUENCES = 12


def read_sequence(model: onnx.ModelProto, ports: Ports, axis: int, calib: Array) -> Graph:
    declared = ports.dims[axis] if ports.dims[axis] != 1 else None
    if declared and declared > MAX_LENGTH:
        raise Unsupported(f"its input is {declared:,} bins long, and the limit is {MAX_LENGTH:,}")
    original = Unrolled(model, ports, axis, declared) if declared else None
    if original and not original.mark_outputs():
        return read_window(model, ports, axis, original.length, calib)
    rows = np.concatenate([calib, stress_inputs(calib)])
    failure: NdtcError = Unsupported("it has no output that follows the last bin of its input")
    for unrolled, any_length in _attempts(model, ports, axis, original):
        try:
            graph = roll(unrolled.timeline, unrolled.length)
            if unrolled.still_reads_padding():
                raise Unsteady("a convolution reaches back further than that")
        except LooksAhead as error:
            raise Unsupported(f"{error.event.site} looks into the future, so it cannot stream") from error
        except Unsteady as error:
            failure = Unsupported(
                f"it does not settle into one repeated step within {unrolled.length} bins ({error}); "
                "it must give one output a bin, and be exported with a longer example or a dynamic time axis"
            )
            continue
        spec.check(graph)
        if original:
            _check(graph, original, rows, [original.length] * CHECKED_SEQUENCES)
        if any_length:
            count = CHECKED_SEQUENCES if unrolled.answers_once else 1
            _check(graph, unrolled, rows, np.geomspace(len(rows), unrolled.length, count, dtype=int).tolist())
        return graph
    raise failure


def read_window(model: onnx.ModelProto, ports: Ports, axis: int, length: int, calib: Array) -> Graph:
    """Each step runs the model afresh on the last `length` bins, with zeros before the first."""
    if not 0 < length <= MAX_LENGTH:
        raise Unsupported(f"--window is {length}; expected 1 to {MAX_LENGTH:,} bins")
    unrolled = Unrolled(model, ports, axis, length)
    return read_step(model, ports, calib, Window(axis, length, unrolled.last_bin))


def _attempts(
    model: onnx.ModelProto, ports: Ports, axis: int, original: Unrolled | None
) -> Iterator[tuple[Unrolled, bool]]:
    """Timelines with their outputs marked, and whether the model behind each takes any length."""
    if original is None:
        for length in _lengths(model, ports, axis):
            unrolled = Unrolled(model, ports, axis, length)
            if not unrolled.mark_outputs():
                raise Unsupported(
                    "its output depends on the whole sequence, however long, so it cannot stream; "
                    "pass --window N to run it on the last N bins at each step"
                )
            if unrolled.reaches_the_end:
                yield unrolled, True
        return
    # The length in the file is seldom more than that of the exporter's example.
    stretched = _stretched(model, original.length)
    for length in LENGTHS:
        try:
            unrolled = Unrolled(stretched, ports, axis, length)
        except Unsupported:
            break
        same_outputs = (unrolled.outputs, unrolled.skipped) == (original.outputs, original.skipped)
        if not (same_outputs and unrolled.reaches_the_end and unrolled.mark_outputs()):
            break
        yield unrolled, True
    yield original, False


def _lengths(model: onnx.ModelProto, ports: Ports, axis: int) -> tuple[int, ...]:
    """Leaves out the shortest if a convolution without padding is longer."""
    with suppress(Unsupported):
        Unrolled(model, ports, axis, LENGTHS[0])
        return LENGTHS
    return LENGTHS[1:]


def _stretched(model: onnx.ModelProto, length: int) -> onnx.ModelProto:
    """A copy whose Reshape nodes leave open the axis that has this length."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    shapes = {node.input[1] for node in copy.graph.node if node.op_type == "Reshape" and len(node.input) > 1}
    for tensor in copy.graph.initializer:
        if tensor.name in shapes:
            shape = numpy_helper.to_array(tensor).ravel().tolist()
            if length in shape and -1 not in shape:
                shape[shape.index(length)] = -1
                tensor.CopyFrom(numpy_helper.from_array(np.array(shape, np.int64), tensor.name))
    return copy


def _check(graph: Graph, unrolled: Unrolled, rows: Array, lengths: list[int]) -> None:
    """Compares with onnxruntime on sequences of these lengths, taken from all over `rows`."""
    runtime, ports = Runtime(unrolled.model), unrolled.ports
    for start, length in zip(np.linspace(0, len(rows), len(lengths), False, dtype=int), lengths, strict=True):
        inputs = rows.take(np.arange(start, start + length), axis=0, mode="wrap")
        answers = unrolled.rows(
            runtime.run({ports.name: ports.arrange(inputs, unrolled.axis), **ports.zero_states()})
        )
        if not unrolled.answers_once and len(answers) != length - unrolled.skipped:
            raise Unsupported(f"it gives {len(answers)} outputs for {length} bins; expected one for each")
        expected = np.full((length, answers.shape[1]), np.nan)
        expected[length - len(answers) :] = answers
        verify(graph, inputs, expected, "onnxruntime")
