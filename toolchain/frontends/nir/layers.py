"""NIR's nodes without a membrane."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ndtc.frontends.layers import pool
from ndtc.frontends.nir.file import Entry
from ndtc.frontends.tensor import POSITION_MASK, Space
from ndtc.graph import Builder, Node
from ndtc.graph.operations import conv_output_shape

# For one node: its values, the values that its windows read, or the values that its delay holds.
MAX_VALUES = POSITION_MASK
Shape = tuple[int, ...]


class Signal(NamedTuple):
    node: Node
    shape: Shape


def check_values(entry: Entry, count: float) -> None:
    if count > MAX_VALUES:
        raise entry.error(f"would need {count:.3g} values, and the limit is {MAX_VALUES:,}")


def per_value(entry: Entry, field: str, shape: Shape, default: float | None = None) -> np.ndarray:
    """A parameter as one number, or as one for each value of a signal."""
    value = entry.numbers(field, default)
    if value.size not in (1, math.prod(shape)):
        try:
            value = np.broadcast_to(value, shape)
        except ValueError:
            raise entry.error(f"has {field} of shape {value.shape}, but its input is {shape}") from None
    value = value.ravel()
    return value[:1] if np.all(value == value[0]) else value


def input_shape(entry: Entry) -> Shape:
    """The shape that a node at the start of the graph takes."""
    if entry.kind in ("Affine", "Linear"):
        weight = entry.numbers("weight")
        return (*weight.shape[:-2], *weight.shape[-1:])
    for field in ("r", "scale", "threshold", "delay"):
        if field in entry.fields:
            return entry.numbers(field).shape
    if entry.kind != "Input":
        raise entry.error("starts the graph but has no shape; put an Input node before it")
    shape = entry.integers("shape", 1) if np.size(entry.fields.get("shape", 1)) else ()
    check_values(entry, math.prod(shape))
    return shape


def _affine(builder: Builder, entry: Entry, x: Signal) -> Signal:
    weight = entry.numbers("weight")
    if weight.ndim < 2 or x.node.size % (weight.size // weight.shape[-2]):
        raise entry.error(f"has a weight of shape {weight.shape}, but its input is {x.shape}")
    *batch, rows, columns = weight.shape
    if x.node.size != math.prod(batch) * columns:
        if batch or x.shape[-1] != columns:
            raise entry.error(f"has a weight of shape {weight.shape}, but its input is {x.shape}")
        batch = list(x.shape[:-1])
    count, shape = math.prod(batch), (*batch, rows)
    check_values(entry, count * max(rows * columns, 1024) if count > 1 else 0)
    bias = per_value(entry, "bias", shape) if entry.kind == "Affine" else 0
    biases = np.broadcast_to(bias, count * rows).reshape(count, rows)
    weights = np.broadcast_to(weight.reshape(-1, rows, columns), (count, rows, columns))
    parts = [builder.slice(x.node, index * columns, (index + 1) * columns) for index in range(count)]
    return Signal(builder.concat(list(map(builder.linear, parts, weights, biases, strict=False))), shape)


def _image(entry: Entry, x: Signal, rank: int) -> Shape:
    """The input as (channels, height, width); a line is one pixel high."""
    shape = (1,) * (rank + 1 - len(x.shape)) + x.shape
    if len(x.shape) <= rank and "input_shape" in entry.fields:
        extent = entry.integers("input_shape", 1)
        shape = (x.node.size // math.prod(extent), *extent)
    if len(shape) <= rank or math.prod(shape[-rank - 1 :]) != x.node.size:
        raise entry.error(f"expects channels and {rank} more axes, but its input is {x.shape}")
    return (shape[-rank - 1], 1, shape[-1]) if rank == 1 else shape[-3:]


def _pair(entry: Entry, field: str, rank: int, least: int) -> Shape:
    values = entry.integers(field, least, default=least)
    if len(values) not in (1, rank):
        raise entry.error(f"has {field} {values}; expected one number for each of {rank} axes")
    check_values(entry, max(values))
    return (least, values[0]) if rank == 1 else (values[0], values[-1])


def _geometry(entry: Entry, image: Shape, kernel: Shape, rank: int) -> tuple[dict, Shape]:
    """The arguments of `Builder.conv`, and the output's shape."""
    dilation, padding = _pair(entry, "dilation", rank, 1), entry.fields.get("padding")
    if isinstance(padding, str) and padding in ("same", "valid"):
        reach = [
            gap * (size - 1) * (padding == "same") for gap, size in zip(dilation, kernel[2:], strict=True)
        ]
        padding = (*(total // 2 for total in reach), *(total - total // 2 for total in reach))
    else:
        padding = _pair(entry, "padding", rank, 0) * 2
    check_values(entry, image[0] * (image[1] + sum(padding[::2])) * (image[2] + sum(padding[1::2])))
    check_values(entry, math.prod(kernel[2:]))
    geometry = {"shape": image, "stride": _pair(entry, "stride", rank, 1), "padding": padding}
    geometry["dilation"] = dilation
    shape = conv_output_shape({**geometry, "weight": np.broadcast_to(0, kernel)})
    if min(shape) < 1:
        raise entry.error(f"has a kernel of {kernel[2:]}, larger than its input of {image}")
    check_values(entry, math.prod(shape[1:]) * max(shape[0], image[0] * math.prod(kernel[2:])))
    return geometry, shape


def _conv(builder: Builder, entry: Entry, x: Signal) -> Signal:
    rank = 1 if entry.kind == "Conv1d" else 2
    weight, image, groups = entry.numbers("weight"), _image(entry, x, rank), entry.integers("groups", 1, 1)[0]
    if weight.ndim != rank + 2 or weight.shape[1] * groups != image[0] or len(weight) % groups:
        raise entry.error(
            f"has a weight of shape {weight.shape} in {groups} groups, but its input is {x.shape}"
        )
    kernel = weight[:, :, None] if rank == 1 else weight
    geometry, shape = _geometry(entry, image, kernel.shape, rank)
    node = builder.conv(x.node, kernel, per_value(entry, "bias", shape[:1], 0), groups=groups, **geometry)
    return Signal(node, (shape[0], *shape[-rank:]))


def _pool(builder: Builder, entry: Entry, x: Signal) -> Signal:
    image, window = _image(entry, x, 2), _pair(entry, "kernel_size", 2, 1)
    geometry, shape = _geometry(entry, image, (image[0], 1, *window), 2)
    padding = [geometry["padding"][axis::2] for axis in (0, 1)]
    kind = "sum" if entry.kind == "SumPool2d" else "mean"
    return Signal(
        pool(kind, Space(builder).wrap(x.node, image), window, geometry["stride"], padding).node, shape
    )


def _flatten(builder: Builder, entry: Entry, x: Signal) -> Signal:
    start = entry.integers("start_dim", -len(x.shape), 1)[0]
    stop = entry.integers("end_dim", -max(len(x.shape), 1), -1)[0] + 1 or len(x.shape)
    shape = (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])
    if math.prod(shape) != x.node.size:
        raise entry.error(f"has a start_dim after its end_dim, for an input of {x.shape}")
    return Signal(x.node, shape)


def _scale(builder: Builder, entry: Entry, x: Signal) -> Signal:
    return Signal(builder.mul(x.node, per_value(entry, "scale", x.shape)), x.shape)


def _threshold(builder: Builder, entry: Entry, x: Signal) -> Signal:
    return Signal(spikes_above(builder, x.node, per_value(entry, "threshold", x.shape)), x.shape)


def spikes_above(builder: Builder, x: Node, threshold: np.ndarray) -> Node:
    spikes = builder.apply("gt", x, np.minimum(threshold, np.finfo(np.float32).max))
    builder.activations.append(spikes)
    return spikes


def _port(builder: Builder, entry: Entry, x: Signal) -> Signal:
    return x


LAYERS: dict[str, Callable[[Builder, Entry, Signal], Signal]] = {
    "Input": _port,
    "Output": _port,
    "Affine": _affine,
    "Linear": _affine,
    "Scale": _scale,
    "Threshold": _threshold,
    "Conv1d": _conv,
    "Conv2d": _conv,
    "SumPool2d": _pool,
    "AvgPool2d": _pool,
    "Flatten": _flatten,
}
