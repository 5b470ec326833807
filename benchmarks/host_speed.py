"""How fast this machine runs a decoder: natively, through onnxruntime, and on the emulator."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import onnxruntime
from measuring import network_graph
from tables import table, times
from workloads import exported, workload

from ndtc.backends.mcu.emulated import EmulatedRunner
from ndtc.graph import Graph
from ndtc.interchange import onnx_bytes

STREAMED_STEPS = 2000


def best_seconds(work: Callable[[], object], repeats: int = 5, warm: bool = True) -> float:
    """The least CPU time, by default after one call to warm up."""
    if warm:
        work()
    spans = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        spans.append(time.process_time() - started)
    return min(spans)


def _onnxruntime_step(graph: Graph, inputs: np.ndarray) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_bytes(graph), options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    results = [each.name for each in session.get_outputs()]
    rows = list(inputs[:STREAMED_STEPS, None].astype(np.float32))

    def run() -> None:
        values = [np.zeros(each.shape, np.float32) for each in session.get_inputs()]
        for values[0] in rows:
            values = session.run(results, dict(zip(names, values, strict=False)))

    return best_seconds(run) / len(rows)


def _row(name: str) -> list[object]:
    load, decoder = workload(name), exported(name)
    theirs = _onnxruntime_step(network_graph(load.network, load.network_inputs), load.network_inputs)
    whole = best_seconds(lambda: decoder.run(load.inputs, target="host")) / len(load.inputs)
    rows = list(load.inputs[:STREAMED_STEPS])
    with decoder.stream(target="host") as stream:
        streamed = best_seconds(lambda: [stream.step(row) for row in rows]) / len(rows)
    runner, counts = EmulatedRunner(decoder, "cortex-m4"), load.inputs[:STREAMED_STEPS]
    emulated = runner.run(counts).cycles.sum() / best_seconds(lambda: runner.run(counts), repeats=3)
    microseconds = [f"{seconds * 1e6:.2f}" for seconds in (whole, streamed, theirs)]
    return [f"`{name}`", *microseconds, times(theirs / whole), emulated / 1e6]


def host(names: Sequence[str]) -> str:
    head = [
        "`.run` (µs)",
        "`stream.step` (µs)",
        "onnxruntime (µs)",
        "Speed-up of `.run`",
        "Emulator (M cycles/s)",
    ]
    return table(["Workload", *head], map(_row, names))
