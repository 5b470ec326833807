"""The same file in onnxruntime, which says what it means."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import onnx
import onnxruntime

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
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        with _reporting():
            dtype = onnx.helper.tensor_dtype_to_np_dtype
            return self._session.run(
                None, {name: x.astype(dtype(self._types[name])) for name, x in inputs.items()}
            )


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors share no other base
        raise ModelFails(f"onnxruntime cannot run it ({' '.join(str(error).split())[:300]})") from error
