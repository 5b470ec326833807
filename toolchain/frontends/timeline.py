"""A record of a model's arithmetic over many steps, which `rolling.py` turns into one step."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ndtc.frontends.tensor import POSITION_BITS, Space, Tensor, constant_addresses, source_addresses
from ndtc.graph import Builder
from ndtc.graph.operations import Array, conv_output_shape

ROOTS = ("output", "activation")
NEVER = -1  # the newest input behind something that depends on none


@dataclass(frozen=True)
class Site:
    """Where in the model something is computed. Events of one site at different steps become one node."""

    layer: str = ""
    line: str = ""
    key: Hashable = None

    def __str__(self) -> str:
        name = f"layer '{self.layer}'" if self.layer else "the model"
        return f"{name} ({self.line})" if self.line else name


@dataclass
class Event:
    """One operation at one step. Beyond the graph's operations: `activation`, `output` and `unsupported`."""

    op: str
    operands: list[Array]
    size: int
    site: Site
    settings: dict[str, Any] = field(default_factory=dict)
    variant: Hashable = None  # tells apart settings that differ


class Timeline(Space):
    """A space that makes events in place of nodes.

    A step function is run once a step, with `now` set. A whole sequence is run once, with `now` left
    at None; an operation on many steps at once is then cut into an event for each.
    """

    def __init__(self) -> None:
        super().__init__(Builder())
        self.events: list[Event] = []
        self.site = Site()
        self.now: int | None = None
        self.size = 0  # of all operands
        self.padded_lengths = {0}  # of time axes, which show how far back a model reaches
        # For each event, and last for constants: its newest input, step, whether it evolves, and mixes.
        self._facts = np.full((64, 4), NEVER)
        self._settings: dict[Hashable, dict[str, Any]] = {}

    @property
    def newest_inputs(self) -> Array:
        """For each event, the step of the newest input that it depends on."""
        return self._facts[: len(self.events), 0]

    @property
    def steps(self) -> Array:
        """For each event, the step that made it."""
        return self._facts[: len(self.events), 1]

    def newest_input(self, addresses: Array) -> Array:
        return self._facts[np.maximum(addresses >> POSITION_BITS, -1), 0]

    def depends_on_input(self, addresses: Array) -> bool:
        return bool((self.newest_input(addresses) > NEVER).any())

    def evolves(self, addresses: Array) -> bool:
        """Whether these values were computed from those of an earlier step."""
        return bool((self._facts[np.maximum(addresses >> POSITION_BITS, -1), 2] > 0).any())

    def mixes_steps(self, addresses: Array) -> bool:
        """Whether any of these values depends on the inputs of several steps."""
        return bool((self._facts[np.maximum(addresses >> POSITION_BITS, -1), 3] > 0).any())

    def input(self, size: int, step: int) -> Tensor:
        addresses = self.record(Event("input", [], size, Site()))
        self._facts[len(self.events) - 1, :2] = step
        return Tensor(self, addresses)

    def output(self, value: Tensor, step: int) -> None:
        self.record(Event("output", [value.addresses.ravel()], value.size, Site()))
        self._facts[len(self.events) - 1, 1] = step

    def activation(self, value: Tensor) -> None:
        if value.size:
            self.elementwise("activation", [value.addresses])

    def record(self, event: Event) -> Array:
        number = len(self.events)
        addresses = source_addresses(number, event.size)
        if number + 1 == len(self._facts):
            self._facts = np.concatenate([self._facts, np.full_like(self._facts, NEVER)])
        newest, evolves, mixes = NEVER, False, False
        if event.operands:
            read = self._facts[sources_of(event.operands)]
            newest, _, inherited, mixed = read.max(axis=0, initial=NEVER)
            evolves = inherited > 0 or (self.now is not None and bool((read[:, 1] < self.now).any()))
            mixes = mixed > 0 or bool(((read[:, 0] > NEVER) & (read[:, 0] < newest)).any())
            self.size += sum(operand.size for operand in event.operands)
        self._facts[number] = newest, NEVER if self.now is None else self.now, evolves, mixes
        self.events.append(event)
        return addresses

    def elementwise(self, op: str, operands: Sequence[Array], per_unit: Sequence[int] = ()) -> Array:
        result, settings = np.empty(operands[0].shape, np.int64), {"per_unit": per_unit}
        if self.now is not None and sum(length > 1 for length in operands[0].shape) > 1:
            # Oldest values first, so that a window lines up from step to step whichever axis is its time.
            leading = next((operand for operand in operands if operand.max() >= 0), operands[0])
            order = np.argsort(leading, axis=None, kind="stable")
            flat = [operand.ravel()[order] for operand in operands]
            result.flat[order] = self.record(Event(op, flat, order.size, self.site, settings))
            return result
        for part in self._parts(operands):
            flat = [operand[part].flatten() for operand in operands]
            result[part] = self.record(Event(op, flat, flat[0].size, self.site, settings)).reshape(
                result[part].shape
            )
        return result

    def reduce(self, kind: str, terms: Array) -> Array:
        result = np.empty(terms.shape[1:], np.int64)
        for part in self._parts(terms):
            columns = terms[(slice(None), *part)].reshape(len(terms), -1).copy()
            event = Event(
                "reduce", [columns], columns.shape[1], self.site, {"kind": kind}, (kind, columns.shape[1])
            )
            result[part] = self.record(event).reshape(result[part].shape)
        return result

    def linear(self, rows: Array, weight: Array, bias: Array | None) -> Array:
        settings, variant = self._shared(weight, bias)
        events = (Event("linear", [row.copy()], len(weight), self.site, settings, variant) for row in rows)
        return np.stack([self.record(event) for event in events])

    def conv(self, image: Array, weight: Array, bias: Array | None, **geometry: Any) -> Array:
        axis = self.time_axis([image])
        if axis in (1, 2):
            return self._conv_over_time(image, weight, bias, axis, geometry)
        shape = conv_output_shape({"weight": weight, "shape": image.shape, **geometry})
        settings, variant = self._shared(weight, bias, shape=image.shape, **geometry)
        event = Event("conv", [image.flatten()], int(np.prod(shape)), self.site, settings, variant)
        return self.record(event).reshape(shape)

    def _conv_over_time(
        self, image: Array, weight: Array, bias: Array | None, axis: int, geometry: dict[str, Any]
    ) -> Array:
        """A convolution for each step, on just the steps that the kernel meets."""
        stride, dilation, padding = (list(geometry[name]) for name in ("stride", "dilation", "padding"))
        side = axis - 1
        widths = [(0, 0)] * 3
        widths[axis] = (padding[side], padding[side + 2])
        padded = np.pad(image, widths, constant_values=constant_addresses(0))
        self.padded_lengths.add(padded.shape[axis] - padding[side + 2])
        taps = np.arange(weight.shape[axis + 1]) * dilation[side]
        starts = range(0, padded.shape[axis] - taps[-1], stride[side])
        is_plain = stride == dilation == [1, 1] and not (padding[1 - side] or padding[3 - side])
        if is_plain and (sums := self._leaky_sums(np.moveaxis(padded, axis, 0), weight, axis)):
            offset = 0 if bias is None else bias[:, None]
            return np.stack([(each + offset).addresses for each in sums], axis)
        stride[side], dilation[side], padding[side], padding[side + 2] = 1, 1, 0, 0
        slabs = np.stack([padded.take(start + taps, axis) for start in starts])
        if slabs.shape[1:] == weight.shape[1:] and not any(padding):
            rows = self.linear(slabs.reshape(len(slabs), -1), weight.reshape(len(weight), -1), bias)
            return np.expand_dims(rows.T, 3 - axis)
        geometry = {**geometry, "stride": stride, "dilation": dilation, "padding": padding}
        shape = conv_output_shape({"weight": weight, "shape": slabs.shape[1:], **geometry})
        settings, variant = self._shared(weight, bias, shape=slabs.shape[1:], **geometry)
        events = [
            Event("conv", [slab.ravel()], int(np.prod(shape)), self.site, settings, variant) for slab in slabs
        ]
        return np.concatenate([self.record(event).reshape(shape) for event in events], axis)

    def _leaky_sums(self, bins: Array, weight: Array, axis: int) -> list[Tensor]:
        """A decaying kernel that is as long as the sequence is a recurrence in its parallel form."""
        length, channels = weight.shape[axis + 1], bins.shape[1]
        is_whole = len(bins) == 2 * length - 1 > 8 and (bins[: length - 1] == constant_addresses(0)).all()
        if not is_whole or len(weight) != channels or weight.size != channels * length:
            return []
        taps = weight.reshape(channels, length)[:, ::-1].astype(float)
        gain, decay = taps[:, :1], taps[:, 1:2] / np.where(taps[:, :1], taps[:, :1], 1)
        if abs(decay).max() > 1 or not np.allclose(gain * decay ** np.arange(length), taps, 1e-4, 1e-30):
            return []
        self.padded_lengths.discard(len(bins))
        site, total, sums = self.site, self.constant(np.zeros(bins.shape[1:])), []
        for x in bins[length - 1 :]:
            self.site = replace(site, key=(site.key, "new"))
            new = Tensor(self, x) * gain
            self.site = site
            sums.append(total := total * decay + new)
        self.site = replace(site, key=(site.key, "bias"))
        return sums

    def time_axis(self, operands: Sequence[Array] | Array) -> int | None:
        """The axis along which these operands of one shape span the most steps, in a whole sequence."""
        if self.now is not None:
            return None
        newest = self.newest_input(np.asarray(operands)).max(axis=0)
        if newest.min() == newest.max():
            return None
        spans = [np.unique(_along(newest, axis)).size for axis in range(newest.ndim)]
        return int(np.argmax(spans)) if max(spans) > 1 else None

    def note_padding(self, padded: Array) -> None:
        if padded.size and (axis := self.time_axis([padded])) is not None:
            self.padded_lengths.add(padded.shape[axis])

    def _parts(self, operands: Sequence[Array] | Array) -> list[tuple[Any, ...]]:
        axis = self.time_axis(operands)
        if axis is None:
            return [(...,)]
        steps = _along(self.newest_input(np.asarray(operands)).max(axis=0), axis)
        return [(*[slice(None)] * axis, np.flatnonzero(steps == step)) for step in np.unique(steps)]

    def _shared(self, weight: Array, bias: Array | None, **geometry: Any) -> tuple[dict[str, Any], int]:
        """One copy of a layer's settings, however many steps use them, and a number for it."""
        weight = np.array(weight, np.float32, order="C")
        bias = np.zeros(len(weight), np.float32) + (0 if bias is None else np.asarray(bias, np.float32))
        key = (weight.shape, weight.tobytes(), bias.tobytes(), repr(geometry))
        settings = self._settings.setdefault(key, {"weight": weight, "bias": bias, **geometry})
        return settings, id(settings)


def _along(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).max(axis=1)


def sources_of(operands: Sequence[Array]) -> Array:
    """The numbers of the events that these addresses lie in; some may repeat."""
    sources = np.concatenate([operand.ravel() for operand in operands]) >> POSITION_BITS
    sources = sources[sources >= 0]
    return sources[np.flatnonzero(np.diff(sources, prepend=-1))]
