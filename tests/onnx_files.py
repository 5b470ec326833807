"""Small ONNX files: from PyTorch's two exporters, and from ONNX's text form."""

import warnings

import numpy as np
import onnx
import torch

from ndtc.frontends.convention import Options
from ndtc.frontends.onnx import read_onnx
from ndtc.graph import Interpreter

CHANNELS = 5
COUNTS = np.random.default_rng(0).poisson(1, (60, CHANNELS)).astype(np.float32)


def exported(path, module, *example, dynamo=False, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), example, path, dynamo=dynamo, verbose=False, **options)
    return path


def written(path, text, opset=20, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> model {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in weights.items()
    )
    onnx.save(model, path)
    return path


def graph_of(path, counts, **options):
    return read_onnx(path, Options(**options), counts).graph


def streamed(path, counts=COUNTS, **options):
    return Interpreter(graph_of(path, counts, **options)).run(counts)
