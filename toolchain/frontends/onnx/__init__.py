"""Reading ONNX files: step functions, and models that run over a time axis."""

import numpy as np

from ndtc.frontends.onnx.file import load_model, own_fact, recorded_binning
from ndtc.frontends.onnx.ports import find_ports, forget_shapes
from ndtc.frontends.onnx.sequences import read_sequence, read_window
from ndtc.frontends.onnx.steps import read_step
from ndtc.frontends.onnx.time_axis import find_time_axis, for_one_recording, with_true_lengths
from ndtc.graph import Graph
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

__all__ = ["read_onnx", "recorded_binning"]

CHECKED_STEPS = 1000


def read_onnx(path: PathLike, calib: Array, time_axis: int | None = None, window: int | None = None) -> Graph:
    """The model as a step function, checked against onnxruntime on `calib` and on harsher inputs.

    With `window`, each output is the model's on the last so many bins.
    """
    model = load_model(path)
    rows = np.asarray(calib[:CHECKED_STEPS], np.float32).reshape(min(len(calib), CHECKED_STEPS), -1)
    try:
        if own_fact(model, "quantized", bool):
            raise NdtcError("this is the quantized copy of a decoder; export from the float file beside it")
        ports = find_ports(model.graph, rows.shape[1], time_axis)
        forget_shapes(model.graph)
        ports = with_true_lengths(model, ports)
        axis = find_time_axis(model, ports) if time_axis is None else time_axis % len(ports.dims)
        ports = for_one_recording(model, ports, axis)
        if axis is None and window:
            raise NdtcError("--window does not apply, as the model takes one bin at a time")
        if axis is None:
            return read_step(model, ports, rows)
        return (
            read_window(model, ports, axis, window, rows)
            if window
            else read_sequence(model, ports, axis, rows)
        )
    except NdtcError as error:
        raise NdtcError(f"{path}: {error}") from error
