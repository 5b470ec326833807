"""What a model's inputs are: which one takes the recording, along which axes, and which are states."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ndtc.frontends.convention import Layout, Options
from ndtc.frontends.onnx.call import check_shape
from ndtc.frontends.tensor import Unsupported
from ndtc.graph.operations import Array

# None is an axis of any length.
Dims = tuple[int | None, ...]


@dataclass(frozen=True)
class Ports:
    name: str
    dims: Dims
    channel_axes: Mapping[int, int]  # with their lengths
    states: Mapping[str, Dims]
    fixed: Mapping[str, Array]
    channels: int  # fewer than the axes hold, where a window is flattened

    @property
    def frame(self) -> tuple[int, ...]:
        return tuple(self.channel_axes.values())

    @property
    def shape(self) -> Dims:
        return tuple(self.channel_axes.get(axis, size) for axis, size in enumerate(self.dims))

    def layouts(self, may_be_one_bin: bool) -> list[Layout]:
        """One bin; and time along each axis that is not declared to be 1, unless the example had one bin."""
        axes = "".join("C" if axis in self.channel_axes else "B" for axis in range(len(self.dims)))
        if math.prod(self.frame) > self.channels:
            orders = [(order, newest_first) for order in ("TC", "CT") for newest_first in (False, True)]
            return [Layout(axes[:-1] + order, (self.channels,), True, newest) for order, newest in orders]
        free = [axis for axis, letter in enumerate(axes) if letter == "B"]
        times = [axis for axis in free if self.dims[axis] != 1] or (free if may_be_one_bin else [])
        timed = [
            Layout(f"{axes[:axis]}T{axes[axis + 1 :]}", self.frame, False, newest)
            for newest in (False, True)
            for axis in times
        ]
        return [Layout(axes, self.frame), *timed]

    def initial(self, is_single: bool) -> dict[str, Array]:
        """Zero states and the fixed inputs; `is_single` drops the batch that the exporter's example had."""
        batches = {
            size
            for axis, size in enumerate(self.dims)
            if is_single and axis not in self.channel_axes and size != 1
        }
        states = {}
        for name, dims in self.states.items():
            batch = next((axis for axis, size in enumerate(dims[:-1]) if size in batches), None)
            states[name] = np.zeros(
                [1 if axis == batch else size or 1 for axis, size in enumerate(dims)], np.float32
            )
        return {**states, **self.fixed}


def find_ports(graph: onnx.GraphProto, channels: int, options: Options) -> Ports:
    stored = {tensor.name for tensor in graph.initializer}
    ports = {port.name: port for port in graph.input if port.name not in stored}
    fixed = {
        name: _filled(name, ports.pop(name, None), value) for name, value in (options.arguments or {}).items()
    }
    inputs, time_axis = {name: _dims(port) for name, port in ports.items()}, options.time_axis
    if not inputs:
        raise Unsupported("the model has no input")
    for name, dims in inputs.items():
        if time_axis is None or -len(dims) <= time_axis < len(dims):
            axes = _channel_axes(dims, channels, None if time_axis is None else time_axis % len(dims))
            if axes is not None:
                return Ports(
                    name,
                    dims,
                    axes,
                    {other: inputs[other] for other in inputs if other != name},
                    fixed,
                    channels,
                )
    name, dims = next(iter(inputs.items()))
    if dims and dims[-1] and dims[-1] % channels == 0 and time_axis is None:
        del inputs[name]
        return Ports(name, dims, {len(dims) - 1: dims[-1]}, inputs, fixed, channels)
    shown = ", ".join(str(length or "any") for length in dims)
    beside = "" if time_axis is None else f", beside time on axis {time_axis}"
    raise Unsupported(f"its input {name!r} has shape ({shown}), but the data has {channels} channels{beside}")


def _filled(name: str, port: onnx.ValueInfoProto | None, value: Any) -> Array:
    if port is None:
        raise Unsupported(f"--arg names {name!r}, which is not one of its inputs")
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        return np.full([size or 1 for size in _dims(port)], value, dtype)
    except (ValueError, TypeError, KeyError) as error:
        raise Unsupported(f"--arg {name}={value} does not fit that input ({error})") from error


def forget_shapes(graph: onnx.GraphProto) -> None:
    """Lets onnxruntime try lengths other than those of the example that the model was exported with."""
    graph.ClearField("value_info")
    stored = {tensor.name for tensor in graph.initializer}
    for port in (*graph.input, *graph.output):
        if port.name not in stored and port.type.HasField("tensor_type"):
            port.type.tensor_type.ClearField("shape")


def _dims(port: onnx.ValueInfoProto) -> Dims:
    if not port.type.tensor_type.HasField("shape"):
        raise Unsupported(f"input {port.name!r} declares no shape; give it one")
    dims = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in port.type.tensor_type.shape.dim)
    if len(dims) > 8:
        raise Unsupported(f"input {port.name!r} has {len(dims)} axes, and the limit is 8")
    try:
        check_shape([length or 1 for length in dims])
    except Unsupported as error:
        raise Unsupported(f"input {port.name!r}: {error}") from None
    return dims


def _channel_axes(dims: Dims, channels: int, time_axis: int | None) -> dict[int, int] | None:
    fixed = {axis: length for axis, length in enumerate(dims) if length and axis != time_axis}
    if not dims and channels == 1:
        return {}
    exact = [axis for axis, length in fixed.items() if length == channels]
    if len(exact) > 1 and channels > 1:
        raise Unsupported(f"axes {exact} of its input could each be the channels; pass --time-axis")
    if exact:
        return {exact[-1]: channels}
    for first in reversed(fixed):
        image = {axis: length for axis, length in fixed.items() if axis >= first}
        if math.prod(image.values()) == channels:
            return image
    if dims and dims[-1] is None and len(dims) - 1 != time_axis and set(fixed.values()) <= {1}:
        return {len(dims) - 1: channels}
    return None
