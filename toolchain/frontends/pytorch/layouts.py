"""The shapes in which a module may expect its input."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from ndtc.frontends.pytorch.broadcasts import Crossings
from ndtc.frontends.pytorch.calling import Convention, Stepper, find_convention, input_type
from ndtc.frontends.pytorch.instance import describe, slots
from ndtc.graph.operations import Array
from ndtc.support.errors import NdtcError

MAX_WINDOW = 2000
# A letter an axis: a batch of one, time, channels (or an image's axes), or time and channels flattened.
STEP_AXES = ("bc", "c", "btc", "bct")
SEQUENCE_AXES = ("btc", "tbc", "tc", "bct", "ct", "bbct", "bbtc")


def repeated(rows: Array, steps: int) -> Array:
    return rows[np.arange(steps) % len(rows)]


@dataclass(frozen=True)
class Layout:
    axes: str
    frame: tuple[int, ...]
    dtype: torch.dtype

    @property
    def time_axis(self) -> int:
        before = self.axes[: self.axes.index("t")]
        return len(before) + ("c" in before) * (len(self.frame) - 1)

    def has_time_axis(self, axis: int | None) -> bool:
        rank = len(self.axes) + len(self.frame) - 1
        return axis is None or ("t" in self.axes and axis in (self.time_axis, self.time_axis - rank))

    def arranged(self, rows: Array) -> Array:
        """Rows of values or addresses, time first, as the module takes them."""
        if self.axes == "bf":
            return rows.reshape(1, -1)
        shape = [size for axis in self.axes for size in {"b": (1,), "t": (), "c": self.frame}[axis]]
        if "t" not in self.axes:
            return rows.reshape(shape)
        return np.moveaxis(rows.reshape(len(rows), *shape), 0, self.time_axis)

    def tensor(self, rows: Array) -> torch.Tensor:
        return torch.from_numpy(self.arranged(rows).copy()).to(self.dtype)


@dataclass(frozen=True)
class Call:
    """A way in which the module runs."""

    layout: Layout
    convention: Convention


class Fitting:
    """Tries shapes on a module, remembering why they fail."""

    def __init__(self, module: nn.Module, method: str, frame: tuple[int, ...], time_axis: int | None) -> None:
        self.module, self.method, self.frame, self.time_axis = module, method, frame, time_axis
        self.channels = math.prod(frame)
        self._errors: list[Exception] = []

    def calls(self, axes: tuple[str, ...], rows: Array) -> Iterator[Call]:
        """Those of these layouts in which the module takes `rows`."""
        for frame in self._frames():
            for letters in axes:
                layout = Layout(letters, frame, input_type(self.module))
                if not layout.has_time_axis(self.time_axis) or (letters in ("bc", "c") and len(rows) > 1):
                    continue
                try:
                    call = Call(layout, find_convention(self.module, self.method, layout.tensor(rows)))
                    if not self._runs_by_accident(call, rows):
                        yield call
                except NdtcError:
                    raise
                except Exception as error:
                    self._errors.append(error)

    def _runs_by_accident(self, call: Call, rows: Array) -> bool:
        """Whether the module's values for each channel fell on another axis than the data's channels.

        A bank of filters crosses its input on purpose: it has another size, and fixes the channels' number.
        """
        if self.time_axis is not None or len(call.layout.frame) > 1:
            return False
        stepper, x = Stepper(self.module, call.convention), call.layout.tensor(rows)
        with Crossings(x) as crossings:
            stepper(x)
        if not crossings.sizes or self.channels in crossings.sizes:
            return bool(crossings.sizes)
        wider = replace(call.layout, frame=(self.channels + 1,))
        try:
            Stepper(self.module, call.convention)(wider.tensor(np.pad(rows, ((0, 0), (0, 1)))))
        except Exception:
            return False
        return True

    def stretched_window(self, rows: Array, outputs: int) -> tuple[int, bool] | None:
        """The length of the window that the module is written for, if one bin runs only by being broadcast.

        A position embedding or a weight for each lag does that. Such a module takes no batch of bins,
        but does take a batch of windows of one length. The flag says that it takes both, as an ensemble
        with stacked weights does too.
        """
        tensors = [slot.value for slot in slots(self.module) if isinstance(slot.value, torch.Tensor)]
        sizes = sorted({size for each in tensors for size in each.shape if size > 1})
        other = next(count for count in itertools.count(2) if count not in (*sizes, self.channels))
        bins = repeated(rows, other)
        if len(self.frame) > 1:
            return None
        doubtful = any(self.calls(("tc",), bins))
        groups = [("tbc",)] if doubtful else [("btc", "bct"), ("tbc",)]
        fixed = tuple(axes for group in groups if not any(self.calls(group, bins)) for axes in group)
        for length in (size for size in sizes if size <= MAX_WINDOW):
            window = repeated(rows, length)
            for call in self.calls(fixed, window):
                batch = torch.cat([call.layout.tensor(window)] * other, call.layout.axes.index("b"))
                with suppress(Exception):
                    output = Stepper(self.module, call.convention)(batch)
                    if output is not None and output.numel() == other * outputs:
                        return length, doubtful
        return None

    def _frames(self) -> list[tuple[int, ...]]:
        """The data's own shape; and for a model that starts on images, a square one of that size."""
        first = next(
            (each for each in self.module.modules() if isinstance(each, nn.Conv2d | nn.Linear)), None
        )
        if isinstance(first, nn.Conv2d) and len(self.frame) == 1:
            side = math.isqrt(self.channels // first.in_channels)
            if first.in_channels * side * side == self.channels:
                return [self.frame, (first.in_channels, side, side)]
        return [self.frame, (1, *self.frame)] if isinstance(first, nn.Conv2d) else [self.frame]

    def sizes(self) -> list[int]:
        return list(dict.fromkeys(size for each in self.module.parameters() for size in each.shape[1::-1]))

    def first_layer_inputs(self) -> int | None:
        return next((each.shape[1] for each in self.module.parameters() if each.ndim > 1), None)

    def channels_taken(self) -> int | None:
        """Another number of channels, on which the module does run."""
        for channels in self.sizes()[:6]:
            other = Fitting(self.module, self.method, (channels,), self.time_axis)
            trials = (other.calls(STEP_AXES, np.zeros((bins, channels), np.float32)) for bins in (1, 67))
            if channels != self.channels and any(map(any, trials)):
                return channels
        return None

    def failure(self, bins: int) -> NdtcError:
        """Why no shape fits data of so many bins."""
        if channels := self.channels_taken():
            hint = "; if it takes a flattened window, give --window" if channels % self.channels == 0 else ""
            hint = "; the data should be time by channels" if bins == channels else hint
            return NdtcError(f"the model takes {channels} channels, and the data has {self.channels}{hint}")
        if not self._errors and self.time_axis is None:
            return NdtcError("cannot tell which axis of the model's input is time; give --time-axis")
        if not self._errors:
            return NdtcError(
                f"--time-axis is {self.time_axis}; expected 0, 1 or 2, as in (batch, time, channels)"
            )
        return NdtcError(
            f"the model does not run on {self.channels} channels in any usual shape "
            f"(see --window, --step and --time-axis): {describe(self._errors[0])}"
        )
