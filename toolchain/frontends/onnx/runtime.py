"""The same file in onnxruntime, which says what it means."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import onnx
import onnxruntime
from onnx import version_converter
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from ndtc.frontends.convention import ModelFails
from ndtc.graph.operations import Array


class Runtime:
    """Make one only for a model that has been evaluated, as that checks its operators and sizes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._types = {port.name: port.type.tensor_type.elem_type for port in model.graph.input}
        with _reporting():
            self._session = onnxruntime.InferenceSession(
                _in_known_opset(model).SerializeToString(),
                options,
                ["CPUExecutionProvider"],
                enable_fallback=False,
            )

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        with _reporting():
            dtype = onnx.helper.tensor_dtype_to_np_dtype
            return self._session.run(
                None, {name: x.astype(dtype(self._types[name])) for name, x in inputs.items()}
            )


def _in_known_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx writes its newest opset by default, which onnxruntime takes up only later."""
    known = max(schema.since_version for schema in get_all_operator_schema() if not schema.domain)
    if any(each.version > known for each in model.opset_import if not each.domain):
        model = version_converter.convert_version(model, known)
    model.ir_version = min(model.ir_version, onnx.helper.find_min_ir_version_for(model.opset_import, True))
    return model


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors share no other base
        raise ModelFails(f"onnxruntime cannot run it ({' '.join(str(error).split())[:300]})") from error
