"""Giving an ONNX file its side inputs as the last channels of its first input."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ndtc.frontends.tensor import Unsupported

JOINED = "x and its side inputs"


def join_side_inputs(model: onnx.ModelProto, columns: Mapping[str, range]) -> None:
    graph, channels = model.graph, min(each.start for each in columns.values())
    ports = {port.name: port for port in graph.input}
    if missing := columns.keys() - ports.keys():
        raise Unsupported(f"--side names {min(missing)!r}, and its inputs are {list(ports)}")

    def sizes(name: str) -> list[int]:
        return [dim.dim_value for dim in ports[name].type.tensor_type.shape.dim]

    main = next((name for name in ports if name not in columns and channels in sizes(name)), None)
    if main is None:
        raise Unsupported(f"no input has an axis of {channels} channels")
    axis = max(axis for axis, size in enumerate(sizes(main)) if size == channels)
    joined = onnx.ValueInfoProto()
    joined.CopyFrom(ports[main])
    joined.name = JOINED
    joined.type.tensor_type.shape.dim[axis].dim_value = max(each.stop for each in columns.values())
    nodes = []
    for name, taken in {main: range(channels), **columns}.items():
        if len(sizes(name)) != len(sizes(main)) or sizes(name)[axis] not in (0, len(taken)):
            raise Unsupported(f"input {name!r} should have the axes of {main!r}, with {len(taken)} channels")
        graph.initializer.append(numpy_helper.from_array(np.array(taken), f"columns of {name}"))
        nodes.append(helper.make_node("Gather", [JOINED, f"columns of {name}"], [name], axis=axis))
    inputs = [joined, *(port for name, port in ports.items() if name != main and name not in columns)]
    for field, members in ((graph.input, inputs), (graph.node, [*nodes, *graph.node])):
        copies = [type(each).FromString(each.SerializeToString()) for each in members]
        del field[:]
        field.extend(copies)
