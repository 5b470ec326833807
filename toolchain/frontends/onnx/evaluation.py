"""Runs an ONNX graph on symbolic tensors, which leaves its arithmetic behind as graph nodes."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ndtc.frontends.onnx.arithmetic import ACTIVATIONS, ARITHMETIC
from ndtc.frontends.onnx.call import Call, Value
from ndtc.frontends.onnx.classical import CLASSICAL, DOMAIN
from ndtc.frontends.onnx.control import CONTROL
from ndtc.frontends.onnx.file import own_fact
from ndtc.frontends.onnx.layout import LAYOUT
from ndtc.frontends.onnx.products import PRODUCTS
from ndtc.frontends.tensor import Space, Tensor, Unsupported
from ndtc.frontends.timeline import Site, Timeline
from ndtc.graph import Builder

OPERATORS = {**LAYOUT, **ARITHMETIC, **ACTIVATIONS, **PRODUCTS}
TRUTHS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Not", "And", "Or", "Xor", "IsNaN")
MAX_TOTAL_VALUES = 1 << 25
BODY_VALUES = 32  # counted for each node in each turn of a loop, so that nested loops end
# What NumPy and onnx raise where a node's inputs or attributes do not fit together.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def layer_name(node: onnx.NodeProto) -> str:
    """The module that a node came from, as each of PyTorch's exporters records it."""
    for note in node.metadata_props:
        if note.key == "pkg.torch.onnx.name_scopes":
            return next(reversed(re.findall(r"'([^']*)'", str(note.value))[:-1]), "")
    name = str(node.name)
    if not name.startswith("/"):
        return name
    scopes = name.split("/")[1:-1]
    # A member of a Sequential repeats its container's name: /net/net.0/Gemm.
    kept = [a for a, b in zip(scopes, [*scopes[1:], ""], strict=False) if not b.startswith(f"{a}.")]
    return ".".join(kept)


def source_line(node: onnx.NodeProto) -> str:
    """The innermost line of the user's own code, which only PyTorch's newer exporter records."""
    trace = "".join(str(note.value) for note in node.metadata_props if note.key.endswith("stack_trace"))
    lines = [found for found in re.findall(r'File "(.*)", line (\d+)', trace) if "-packages" not in found[0]]
    return ":".join(lines[-1]) if lines else ""


def describe(node: onnx.NodeProto) -> str:
    text = f"{node.op_type!r} node {node.name or next(iter(node.output), '')!r}"
    if layer_name(node) not in ("", node.name):
        text += f" of layer {layer_name(node)!r}"
    return f"{text} ({source_line(node)})" if source_line(node) else text


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: onnx.NodeProto) -> list[str]:
    return [
        *node.input,
        *(name for graph in subgraphs(node) for inner in graph.node for name in reads(inner)),
    ]


class Evaluation:
    """`values` holds every tensor of the model by name, for the given inputs."""

    def __init__(self, model: onnx.ModelProto, space: Space, inputs: Mapping[str, Value]) -> None:
        self.space = space
        self.values: dict[str, Any] = {"": None, **inputs}
        self._opset = max((each.version for each in model.opset_import if not each.domain), default=0)
        self._truths: set[str] = set()
        self._makers = {name: node.op_type for node in model.graph.node for name in node.output}
        self.total = 0
        self._layers = set(map(layer_name, model.graph.node))
        with np.errstate(all="ignore"):
            self._run(model.graph)
        self.outputs = {
            port.name: space.tensor(self._read([port.name], "an output")[0]) for port in model.graph.output
        }
        names = own_fact(model, "activations", list)
        names = self._activation_names(model.graph) if names is None else list(map(str, names))
        layers = {name: self._layer(node) for node in model.graph.node for name in node.output}
        self.activations = [
            (layers.get(name, ""), value)
            for name in names
            if isinstance(value := self.values.get(name), Tensor) and value.size
        ]

    def _read(self, names: Iterable[str], reader: str) -> list[Any]:
        try:
            return [self.values[name] for name in names]
        except KeyError as error:
            raise Unsupported(f"{reader} reads {error}, which nothing before it makes") from None

    def _run(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            try:
                self.values[tensor.name] = numpy_helper.to_array(tensor)
            except MALFORMED as error:
                raise Unsupported(f"tensor {tensor.name!r} is damaged ({error})") from error
        for node in graph.node:
            try:
                results = self._results(node)
            except Unsupported as error:
                raise Unsupported(f"{describe(node)}: {error}") from error
            except MALFORMED as error:
                problem = " ".join(str(error).split())
                raise Unsupported(f"{describe(node)} does not fit its inputs ({problem})") from error
            # A loop also gives what it carried at every turn, which has no name in the file.
            unnamed = (
                f"{node.output[0]} {place}" for place in range(len(results)) if node.op_type in CONTROL
            )
            for name, result in zip([*node.output, *unnamed], results, strict=False):
                if name:
                    self.values[name] = np.asarray(result) if np.isscalar(result) else result
                    self.total += getattr(result, "size", 0)
            self._check_total()

    def _run_inner(self, graph: onnx.GraphProto, arguments: Sequence[Any]) -> list[Any]:
        self.total += BODY_VALUES * (len(graph.node) + 1)
        self._check_total()
        self.values.update(zip((port.name for port in graph.input), arguments, strict=True))
        self._makers |= {name: node.op_type for node in graph.node for name in node.output}
        self._run(graph)
        return self._read([port.name for port in graph.output], "it")

    def _check_total(self) -> None:
        if self.total > MAX_TOTAL_VALUES:
            raise Unsupported(f"its tensors hold more than the limit of {MAX_TOTAL_VALUES:,} values")

    def _results(self, node: onnx.NodeProto) -> list[Any]:
        on_truths = bool(node.input) and node.input[0] in self._truths
        inputs = self._read(node.input, "it")
        constant = not any(isinstance(value, Tensor | list) for value in inputs)
        call = Call(node, inputs, Space(Builder()) if constant else self.space, self._opset, on_truths)
        if node.op_type in CONTROL:
            call.space = self.space
            return CONTROL[node.op_type](call, self._run_inner)
        operators = {"": OPERATORS, "ai.onnx": OPERATORS, DOMAIN: CLASSICAL}.get(node.domain, {})
        if node.op_type not in operators:
            raise Unsupported("the operator is not supported; docs/onnx.md lists those that are")
        if node.op_type in TRUTHS or (on_truths and node.op_type in ("Cast", "Identity")):
            self._truths.update(node.output)
        self.space.builder.layer = self._layer(node)
        if isinstance(self.space, Timeline):
            self.space.site = Site(self._layer(node), source_line(node), self._role(node, inputs))
        results = operators[node.op_type](call)
        results = results if isinstance(results, list) else [results]
        return [result.value if constant and isinstance(result, Tensor) else result for result in results]

    def _role(self, node: onnx.NodeProto, inputs: list[Any]) -> Hashable:
        """What a node shares with its copies in a loop that the exporter unrolled, and with few others."""
        if node.op_type not in ARITHMETIC:
            return node.op_type
        return node.op_type, *(
            self._makers.get(name) if isinstance(value, Tensor) else np.asarray(value).tobytes()
            for name, value in zip(node.input, inputs, strict=True)
        )

    def _layer(self, node: onnx.NodeProto) -> str:
        """PyTorch's older exporter numbers the calls of a module: cell, cell_1, cell_2."""
        first_call = re.sub(r"_\d+(?=\.|$)", "", layer_name(node))
        return first_call if first_call in self._layers else layer_name(node)

    def _activation_names(self, graph: onnx.GraphProto) -> list[str]:
        """Activation layers and spikes, but not the gates of a cell."""
        factors = {name for node in graph.node if node.op_type == "Mul" for name in node.input}
        return [
            name
            for node in graph.node
            for name in node.output
            if (node.op_type in ACTIVATIONS and "max" not in node.op_type)
            or (node.op_type == "Cast" and name in self._truths)
            if node.op_type not in ("Sigmoid", "Tanh") or name not in factors
        ]
