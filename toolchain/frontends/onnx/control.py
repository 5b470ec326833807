"""Branches and loops whose course is known without the input. They are followed, turn by turn."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx

from ndtc.frontends.onnx.call import Call, Value, check_repeats
from ndtc.frontends.tensor import Tensor, Unsupported, stack

Run = Callable[[onnx.GraphProto, Sequence[Any]], list[Any]]


def _truth(value: Value) -> bool:
    if isinstance(value, Tensor):
        raise Unsupported("control flow that follows the input cannot be compiled; choose with Where")
    return bool(value.item())


def _stacked(call: Call, values: Sequence[Value], axis: int = 0) -> Value:
    if all(isinstance(each, np.ndarray) for each in values):
        return np.stack(values, axis)  # type: ignore[arg-type]
    return stack([call.space.tensor(each) for each in values], axis)


def _histories(call: Call, carried: Sequence[Sequence[Value]]) -> list[Value]:
    return [_stacked(call, each) for each in carried if len({turn.shape for turn in each}) == 1]


def _if(call: Call, run: Run) -> list[Any]:
    return run(call.get("then_branch" if _truth(call.inputs[0]) else "else_branch"), [])


def _loop(call: Call, run: Run) -> list[Any]:
    limit, may_stop, carried = call.constant(0), call.given(1) is not None, call.inputs[2:]
    going, turns = call.inputs[1] if may_stop else np.array(True), []
    for turn in count():
        if (limit is not None and turn >= limit.item()) or not _truth(going):
            break
        check_repeats(turn)
        going, *results = run(call.get("body"), [np.array(turn), going, *carried])
        carried = results[: len(carried)]
        turns.append(results)
    columns = list(zip(*turns, strict=True))
    scanned = [_stacked(call, each) for each in columns[len(carried) :]]
    return [*carried, *scanned, *_histories(call, columns[: len(carried)])]


def _scan(call: Call, run: Run) -> list[Any]:
    states = len(call.inputs) - call.get("num_scan_inputs")
    if call.opset < 9 or any(call.get("scan_input_directions", []) + call.get("scan_output_directions", [])):
        raise Unsupported("only a forward scan, of opset 9 or later, can stream")
    carried, sequences = call.inputs[:states], [call.space.tensor(each) for each in call.inputs[states:]]
    axes = call.get("scan_input_axes", [0] * len(sequences))
    check_repeats(length := sequences[0].shape[axes[0]])
    turns = []
    for turn in range(length):
        taken = (each.layout(np.take, turn, axis) for each, axis in zip(sequences, axes, strict=True))
        turns.append(run(call.get("body"), [*carried, *taken]))
        carried = turns[-1][:states]
    columns = list(zip(*turns, strict=True))
    axes = call.get("scan_output_axes", [0] * (len(columns) - states))
    scanned = [_stacked(call, each, axis) for each, axis in zip(columns[states:], axes, strict=True)]
    return [*carried, *scanned, *_histories(call, columns[:states])]


CONTROL = {"If": _if, "Loop": _loop, "Scan": _scan}
