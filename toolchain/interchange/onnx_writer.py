"""A graph as an ONNX step function: `(input, state_0, ...) -> (output, next_state_0, ...)`.

Every value has the shape (1, size). Every state starts at zero, as those who run ONNX files expect.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from ndtc import __version__
from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.ir import MAX_COUNT
from ndtc.graph.operations import conv_patches
from ndtc.passes.patterns import is_constant, is_relu, is_slice

OPSET, IR_VERSION = 17, 8


def onnx_bytes(graph: Graph, bin_s: float | None = None, channels: Sequence[str] | None = None) -> bytes:
    """The ONNX file of a float or quantized graph. The same graph gives the same bytes."""
    quantized = any(node.dtype == "int32" or node.attrs.get("ordered") for node in graph.nodes)
    graph = _starting_from_zero(graph)
    writer = _QuantizedWriter(graph) if quantized else _Writer(graph)
    model = helper.make_model(
        writer.step_function(),
        producer_name="ndtc",
        producer_version=__version__,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        doc_string="One step of a decoder. Start each state at zero, then pass next_state_N back as state_N.",
    )
    facts = {
        "quantized": quantized,
        "bin_s": None if bin_s is None else float(bin_s),
        "channels": None if channels is None else list(map(str, channels)),
        "activations": [writer.names[node] for node in graph.activations],
    }
    helper.set_model_props(model, {f"ndtc.{key}": json.dumps(value) for key, value in facts.items()})
    return model.SerializeToString(deterministic=True)


def _starting_from_zero(graph: Graph) -> Graph:
    """Moves initial values into the step, which tells from one more state whether it is the first."""
    builder = Builder()
    started = builder.state([0])
    builder.update(started, 1)

    def rule(node: Node, original: Node) -> Node | None:
        if node.op is not ops.STATE or not node["initial"].any():
            return None
        builder.layer = node.layer
        zeroed = builder.state(np.zeros(node.size), node.dtype)
        builder.update(zeroed, graph.updates[original])
        return builder.select(builder.apply("gt", started, 0), zeroed, node["initial"])

    return graph.rewrite(rule, builder.updates)


class _Writer:
    """Writes with the commonest operators, so that any ONNX compiler takes the file."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names: dict[Node, str] = {}
        self._states = {node: f"state_{index}" for index, node in enumerate(graph.memories)}
        self._truths: dict[Node, str] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[bytes, onnx.TensorProto] = {}
        self._layer = ""

    def step_function(self) -> onnx.GraphProto:
        for node in self.graph.nodes:
            self._layer = node.layer
            self.names[node] = self.value(node, *(self.names[source] for source in node.inputs))
        self._layer = ""
        inputs = [_declare("input", "float32", self.graph.input.size)]
        outputs = [_declare("output", self.graph.output.dtype, self.graph.output.size)]
        results = [self.names[self.graph.output]]
        for memory, name in self._states.items():
            size = memory.size * memory.attrs.get("steps", 1)
            inputs.append(_declare(name, memory.dtype, size))
            outputs.append(_declare(f"next_{name}", memory.dtype, size))
            result = self.names[self.graph.updates[memory]]
            if size > memory.size:
                result = self.op("Concat", self.slice(name, memory.size, size), result, axis=1)
            results.append(result)
        for result, output in zip(results, outputs, strict=True):
            self._nodes.append(helper.make_node("Identity", [result], [output.name], output.name))
        needed = {output.name for output in outputs}
        for proto in reversed(self._nodes):
            if proto.output[0] in needed:
                needed.update(proto.input)
        nodes = [proto for proto in self._nodes if proto.output[0] in needed]
        constants = [tensor for tensor in self._constants.values() if tensor.name in needed]
        return helper.make_graph(nodes, "decoder_step", inputs, outputs, constants)

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        # Named as PyTorch names them, which is how viewers and our reader find the layer.
        name = f"/{self._layer}/{op_type}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def const(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        tensor = numpy_helper.from_array(np.asarray(value, dtype))
        content = tensor.SerializeToString()
        tensor.name = f"constant_{len(self._constants)}"
        return self._constants.setdefault(content, tensor).name

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.const(shape, np.int64))

    def slice(self, x: str, start: int, stop: int, axis: int = 1) -> str:
        return self.op("Slice", x, *(self.const([bound], np.int64) for bound in (start, stop, axis)))

    def value(self, node: Node, *inputs: str) -> str:
        match node.op:
            case ops.INPUT:
                return "input"
            case ops.CONST:
                return self.const(node["value"][None])
            case ops.STATE:
                return self._states[node]
            case ops.DELAY:
                return self.slice(self._states[node], 0, node.size)
            case _ if node.op.comparison:
                self._truths[node] = self.op(node.op.onnx, *inputs)
                return self.cast(self._truths[node], np.float32)
            case ops.SELECT:
                truth = self._truths.get(node.inputs[0]) or self.cast(inputs[0], bool)
                return self.op("Where", truth, *inputs[1:])
            case _ if is_relu(node) and node.dtype == "float32" and node.inputs[0].size == node.size:
                return self.op("Relu", inputs[0])
            case ops.CONCAT:
                return self.op("Concat", *inputs, axis=1)
            case ops.GATHER:
                index = node["index"]
                if is_slice(node):
                    return self.slice(inputs[0], index[0], index[-1] + 1)
                return self.op("Gather", inputs[0], self.const(index, np.int64), axis=1)
            case ops.LINEAR:
                return self.linear(node, inputs[0])
            case ops.CONV:
                return self.reshape(self.conv(node, inputs[0]), 1, node.size)
            case ops.REDUCE:
                return self.reshape(self.reduce(node, self.reshape(inputs[0], *node["shape"])), 1, node.size)
        return self.op(node.op.onnx, *inputs)

    def linear(self, node: Node, x: str) -> str:
        return self.op("Gemm", x, self.const(node["weight"]), self.const(node["bias"]), transB=1)

    def conv(self, node: Node, x: str) -> str:
        return self.op(
            "Conv",
            self.reshape(x, 1, *node["shape"]),
            self.const(node["weight"]),
            self.const(node["bias"]),
            kernel_shape=node["weight"].shape[2:],
            strides=node["stride"],
            pads=node["padding"],
            dilations=node["dilation"],
            group=node["groups"],
        )

    def reduce(self, node: Node, terms: str) -> str:
        if node["kind"] == "sum":
            return self.op("ReduceSum", terms, self.const([1], np.int64))
        return self.op("ReduceMax", terms, axes=[1])


class _QuantizedWriter(_Writer):
    """Leaves a runtime no choice of order or rounding, so that it computes what the firmware does."""

    def value(self, node: Node, *inputs: str) -> str:
        match node.op:
            case ops.INPUT if node.dtype == "int32":
                return self.cast(self.clip("input", 0, MAX_COUNT, np.float32), np.int32)
            case ops.MAXIMUM | ops.MINIMUM if node.dtype == "float32":
                return self.op(
                    "Where", self.op("Greater" if node.op is ops.MAXIMUM else "Less", *inputs), *inputs
                )
            case ops.SQRT:
                # The double's root rounds to the right float, whatever shortcuts the runtime takes.
                return self.cast(self.op("Sqrt", self.cast(inputs[0], np.float64)), np.float32)
            case ops.DIV if is_constant(node.inputs[0], 1) and node.inputs[1].size == node.size:
                # onnxruntime would rewrite (1 / a) * b as b / a.
                return self.op("Reciprocal", inputs[1])
            case ops.TO_FLOAT:
                return self.cast(inputs[0], np.float32)
            case ops.TO_INT:
                number = self.op("Where", self.op("IsNaN", inputs[0]), self.const(0, np.float32), inputs[0])
                return self.cast(
                    self.op("Round", self.clip(number, node["low"], node["high"], "f4")), np.int32
                )
            case ops.REQUANTIZE:
                shifted = self.shift_right(self.cast(inputs[0], np.int64), node["shift"])
                return self.clip(shifted, node["low"], node["high"], np.int32)
            case ops.MUL_HIGH:
                product = self.op("Mul", *(self.cast(factor, np.int64) for factor in inputs))
                return self.shift_right(self.op("Add", product, self.const(1 << 31, np.int64)), 32)
            case ops.LOOKUP:
                index = self.op("Sub", inputs[0], self.const(node["first"], np.int32))
                return self.op("Gather", self.const(node["table"]), index)
        return super().value(node, *inputs)

    def clip(self, x: str, low: int, high: int, dtype: DTypeLike) -> str:
        return self.op("Clip", x, self.const(low, dtype), self.const(high, dtype))

    def shift_right(self, x: str, shift: ArrayLike) -> str:
        """From 64 bits to 32. Div rounds towards zero, so the remainder is taken off first."""
        if np.any(shift):
            divisor = self.const(1 << np.asarray(shift, np.int64))
            x = self.op("Div", self.op("Sub", x, self.op("Mod", x, divisor)), divisor)
        return self.cast(x, np.int32)

    def sum_in_order(self, terms: str, axis: int, count: int) -> str:
        return self.slice(self.op("CumSum", terms, self.const(axis, np.int64)), count - 1, count, axis)

    def product(self, node: Node, x: str, weight: np.ndarray, bias: np.ndarray, columns: int) -> str:
        """`weight @ x + bias` for `x` of (groups, inputs, columns), `weight` of (groups, rows, inputs)."""
        groups, rows, width = weight.shape
        bias = bias.reshape(groups, rows, 1)
        if node.dtype == "int32":
            total = self.op("MatMul", self.cast(self.const(weight), np.int64), self.cast(x, np.int64))
            return self.shift_right(self.op("Add", total, self.const(bias, np.int64)), node["shift"])
        terms = self.op("Mul", self.const(weight[..., None]), self.reshape(x, groups, 1, width, columns))
        first = self.op("Expand", self.const(bias[..., None]), self.const([1, 1, 1, columns], np.int64))
        return self.sum_in_order(self.op("Concat", first, terms, axis=2), 2, width + 1)

    def linear(self, node: Node, x: str) -> str:
        total = self.product(node, self.reshape(x, 1, -1, 1), node["weight"][None], node["bias"], 1)
        return self.reshape(total, 1, node.size)

    def conv(self, node: Node, x: str) -> str:
        patches = conv_patches(node.attrs).transpose(0, 2, 1)
        groups, width, pixels = patches.shape
        padded = self.reshape(self.op("Concat", x, self.const([[0]], node.inputs[0].dtype), axis=1), -1)
        columns = self.op("Gather", padded, self.const(patches, np.int32))
        return self.product(node, columns, node["weight"].reshape(groups, -1, width), node["bias"], pixels)

    def reduce(self, node: Node, terms: str) -> str:
        if node["kind"] == "sum":
            return self.sum_in_order(terms, 1, node["shape"][1])
        return super().reduce(node, terms)


def _declare(name: str, dtype: str, size: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [1, size])
