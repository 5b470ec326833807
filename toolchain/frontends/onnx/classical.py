"""The operators of ai.onnx.ml in which skl2onnx writes linear models and scalers."""

import numpy as np
import onnx
from onnx import numpy_helper

from ndtc.frontends import layers
from ndtc.frontends.onnx.call import Call, Operator, Value, check_repeats, check_shape
from ndtc.frontends.tensor import Tensor, Unsupported, apply, concat, linear

DOMAIN = "ai.onnx.ml"
SMALLEST = float(np.finfo(np.float32).tiny)


def _floats(call: Call, name: str, default: float) -> np.ndarray:
    return np.array(call.get(name) or [default], np.float32)


def _rows(x: Tensor) -> Tensor:
    return x.reshape((1, -1)) if x.ndim < 2 else x


def _linear_model(call: Call) -> Tensor:
    x = _rows(call.x)
    weight = _floats(call, "coefficients", 0).reshape(-1, x.shape[-1])
    check_shape([*x.shape[:-1], len(weight)])
    check_repeats(x.size // x.shape[-1])
    scores = linear(x, weight, np.broadcast_to(_floats(call, "intercepts", 0), len(weight)))
    match call.get("post_transform", "NONE"):
        case "NONE":
            return scores
        case "SOFTMAX":
            return layers.softmax(scores, -1)
        case "LOGISTIC":
            return layers.sigmoid(scores)
        case other:
            raise Unsupported(f"post_transform {other} is not supported")


def _normalizer(call: Call) -> Tensor:
    x, norm = call.x, call.get("norm", "MAX")
    if norm == "MAX":
        size = x.max(-1, keepdims=True)
        return x / apply("select", apply("eq", size, 0), 1, size)
    size = abs(x).sum(-1, keepdims=True) if norm == "L1" else apply("sqrt", (x * x).sum(-1, keepdims=True))
    return x / layers.clip(size, SMALLEST)


def _imputer(call: Call) -> Tensor:
    missing = call.get("replaced_value_float", 0.0)
    if np.isnan(missing):  # a decoder's input never is
        return call.x
    return apply("select", apply("eq", call.x, missing), _floats(call, "imputed_value_floats", 0), call.x)


def _feature_extractor(call: Call) -> Value:
    indices = call.integers(1)
    check_shape([*call.inputs[0].shape[:-1], len(indices)])
    return call.move(lambda x: np.atleast_2d(x)[..., indices])


def _vectorizer(call: Call) -> Tensor:
    check_shape([sum(part.size for part in call.inputs)])
    return concat([_rows(call.space.tensor(part)) for part in call.inputs], -1)


CLASSICAL: dict[str, Operator] = {
    "LinearRegressor": _linear_model,
    "LinearClassifier": lambda call: [None, _linear_model(call)],
    "Scaler": lambda call: (call.x - _floats(call, "offset", 0)) * _floats(call, "scale", 1),
    "Normalizer": _normalizer,
    "Binarizer": lambda call: call.x > call.get("threshold", 0.0),
    "Imputer": _imputer,
    "ArrayFeatureExtractor": _feature_extractor,
    "FeatureVectorizer": _vectorizer,
}


def keep_scores(model: onnx.ModelProto) -> list[int | str] | None:
    """Leave a classifier its scores as a plain tensor, without its label and ZipMap, and give its classes."""
    graph, classes = model.graph, None
    if not any(node.domain == DOMAIN for node in graph.node):
        return None
    makers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        if node.op_type == "ZipMap" or _changes_nothing(node, makers):
            node.op_type, node.domain = "Identity", ""
            node.ClearField("attribute")
    for port in list(graph.output):
        if port.type.HasField("sequence_type"):
            port.ClearField("type")
        elif found := _label(port.name, makers, graph):
            classes, scores = found
            if len(graph.output) > 1:
                graph.output.remove(port)
            else:
                port.CopyFrom(onnx.ValueInfoProto(name=scores))
    if classes is not None:
        needed = {port.name for port in graph.output}
        for index in reversed(range(len(graph.node))):
            if needed.isdisjoint(graph.node[index].output):
                del graph.node[index]
            else:
                needed.update(graph.node[index].input)
    return classes


def _attribute(node: onnx.NodeProto, name: str) -> onnx.AttributeProto:
    return next((each for each in node.attribute if each.name == name), onnx.AttributeProto())


def _changes_nothing(node: onnx.NodeProto, makers: dict[str, onnx.NodeProto]) -> bool:
    """skl2onnx divides a softmax by its sum."""
    if node.op_type != "Normalizer" or _attribute(node, "norm").s != b"L1" or not node.input:
        return False
    return _attribute(makers.get(node.input[0], node), "post_transform").s == b"SOFTMAX"


def _label(
    name: str, makers: dict[str, onnx.NodeProto], graph: onnx.GraphProto
) -> tuple[list[int | str], str] | None:
    """The classes, and the scores that choose among them, if the value `name` is a label."""
    table: list[int | str] | None = None
    for _ in makers:
        if (node := makers.get(name)) is None or not node.input:
            break
        if node.op_type == "LinearClassifier" and node.output[0] == name:
            words = _attribute(node, "classlabels_strings").strings
            return _names([*words] or [*_attribute(node, "classlabels_ints").ints]), node.output[-1]
        if node.op_type == "ArgMax" and table:
            return table, node.input[0]
        if node.op_type == "ArrayFeatureExtractor":
            stored = next((each for each in graph.initializer if each.name == node.input[0]), None)
            try:
                table = _names(numpy_helper.to_array(stored).ravel().tolist()) if stored else None
            except ValueError, TypeError, KeyError, OverflowError:
                break  # evaluating the graph says which tensor is damaged
            name = node.input[-1]
        elif node.op_type in ("Cast", "Reshape", "Identity"):
            name = node.input[0]
        else:
            break
    return None


def _names(labels: list[bytes | str | float]) -> list[int | str]:
    decoded = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in labels)
    return [each if isinstance(each, str) else int(each) for each in decoded]
