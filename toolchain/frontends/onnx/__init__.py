"""Reading ONNX files: step functions, and models that run over a time axis."""

import numpy as np

from ndtc.frontends.capture import Captured, checked_rows, trace
from ndtc.frontends.convention import Options
from ndtc.frontends.expected import Expected
from ndtc.frontends.finder import find_convention
from ndtc.frontends.onnx.classical import keep_scores
from ndtc.frontends.onnx.file import load_model, own_fact
from ndtc.frontends.onnx.model import OnnxModel
from ndtc.frontends.onnx.side import join_side_inputs
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike


def stated_classes(path: PathLike) -> list[int | str] | None:
    return keep_scores(load_model(path))


def read_onnx(path: PathLike, options: Options, calib: Array, expected: Expected | None = None) -> Captured:
    """The model as a step function, checked against onnxruntime."""
    file = load_model(path)
    keep_scores(file)
    try:
        if own_fact(file, "quantized", bool):
            raise NdtcError("this is the quantized copy of a decoder; export from the float file beside it")
        if options.side:
            join_side_inputs(file, options.side)
        model = OnnxModel(file, checked_rows(np.asarray(calib), options), options)
        convention = find_convention(model, options, expected)
        return Captured(trace(model, convention), convention.described(model, options))
    except NdtcError as error:
        raise NdtcError(f"{path}: {error}") from error
