"""State that is not a tensor of activity: step counters, pointers and lists that grow.

A trace shows only what the first steps do. It holds for ever if this state repeats too, or if it counts
up steadily and the model behaves no differently after a jump to any count that its code mentions.
"""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from ndtc.frontends.pytorch.contents import Slot, Snapshot, tensors_in
from ndtc.frontends.pytorch.modes import Operators
from ndtc.frontends.pytorch.stepper import Stepper
from ndtc.frontends.pytorch.surroundings import SMALL, is_number, milestones
from ndtc.frontends.pytorch.tracer import Tracer
from ndtc.frontends.streams import ChangesLater, Unsteady
from ndtc.frontends.timeline import Site, sources_of

FAR_COUNTS = (10**4, 10**5, 10**6, 10**9)
MAX_PADDING = 4_000_000  # values put in front of a list or tensor that grows
UNFILLED = ("a buffer", "unfilled", 0)
Key = tuple[str, str, int]  # a path, what is measured there, and of which axis or element


def _repeats(values: list[Any]) -> bool:
    texts = list(map(repr, values))  # so that NaN equals itself
    return any(texts[gap:] == texts[:-gap] for gap in range(1, len(texts) // 2 + 1))


class Ledger:
    """That state after each traced step."""

    def __init__(self, stepper: Stepper, tracer: Tracer) -> None:
        self.stepper, self.tracer = stepper, tracer
        self.entries: list[dict[Key, Any]] = []
        self.sites: dict[str, Site] = {}  # of the tensors that no input is behind

    def note(self) -> None:
        entry: dict[Key, Any] = {UNFILLED: 0}
        for path, holder, _, value in self.stepper.slots():
            listed = not isinstance(holder, dict)
            if isinstance(value, torch.Tensor):
                if not isinstance(value, nn.Parameter):
                    self._note_tensor(entry, path, value, listed and len(holder) > SMALL)
            elif listed and (value is None or len(holder) > SMALL):
                entry[UNFILLED] += value is None
            elif isinstance(value, list | deque | dict | set | tuple):
                entry[path, "length", 0] = len(value)
            elif is_number(value):
                entry[path, "number", 0] = value
            elif isinstance(value, np.ndarray):
                entry[path, "other", 0] = value.tobytes()
            elif isinstance(value, bool | str | itertools.count | None):
                entry[path, "other", 0] = repr(value)
        self.entries.append(entry)

    def _note_tensor(self, entry: dict[Key, Any], path: str, tensor: torch.Tensor, one_of_many: bool) -> None:
        memory, timeline = self.tracer.memory, self.tracer.timeline
        traced = memory.holds(tensor)
        if one_of_many:
            entry[UNFILLED] += not traced
            return
        addresses = memory.read(tensor) if traced else np.full(tensor.numel(), -1, np.int8)
        entry[UNFILLED] += int(np.count_nonzero(addresses < 0))
        entry.update({(path, "size", axis): size for axis, size in enumerate(tensor.shape)})
        if tensor.numel() <= SMALL and not (traced and timeline.depends_on_input(addresses)):
            entry.update(
                {(path, "value", place): value for place, value in enumerate(tensor.flatten().tolist())}
            )
            self.sites.pop(path, None)
            if (addresses >= 0).any():
                self.sites[path] = timeline.events[sources_of([addresses])[0]].site

    def changing(self) -> dict[Key, list[Any]]:
        """The recent values of whatever does not repeat, apart from tensors that only feed arithmetic."""
        later = self.entries[len(self.entries) // 2 :]
        followed = {path for path, site in self.sites.items() if site not in self.tracer.steering}
        keys = [key for key in later[len(later) // 2] if not (key[1] == "value" and key[0] in followed)]
        series = {key: [entry.get(key) for entry in later] for key in keys}
        return {
            key: values[len(values) // 2 :]
            for key, values in series.items()
            if not _repeats(values) and not _repeats(values[len(values) // 2 :])
        }

    def slopes(self, period: int) -> dict[Key, float]:
        """How fast each counter climbs. Raises `Unsteady` if something does neither that nor repeat."""
        slopes = {}
        for key, values in self.changing().items():
            if key == UNFILLED:
                if values[-1] < values[0]:
                    left = values[-1] * (len(values) - 1) // (values[0] - values[-1])
                    raise ChangesLater("a buffer is still filling", len(self.entries) + left)
                continue
            rises = np.subtract(values[period:], values[:-period]) if all(map(is_number, values)) else []
            if not len(rises) or not np.allclose(rises, rises[0], rtol=1e-4, atol=0) or not rises[0]:
                raise Unsteady(f"'{key[0]}' still changes after {len(self.entries)} steps")
            slopes[key] = float(rises[0]) / period
        return slopes


def as_tensors(stepper: Stepper, paths: set[str]) -> None:
    """Turn Python numbers into tensors, so that arithmetic on them is traced."""
    for path, holder, key, value in list(stepper.slots()):
        if path in paths and is_number(value) and not isinstance(holder, tuple):
            holder[key] = torch.tensor(
                value, dtype=torch.float64 if isinstance(value, float) else torch.int64
            )


@dataclass
class Probe:
    """Compares a module's next steps with the same steps after its counters have jumped ahead."""

    stepper: Stepper
    paused: Snapshot  # of it, after `ledger`'s steps
    ledger: Ledger
    slopes: dict[Key, float]
    inputs: Sequence[torch.Tensor]
    compare_outputs: bool

    def check(self, period: int) -> None:
        """Raise `ChangesLater` if some later step differs."""
        last, marks = self.ledger.entries[-1], milestones(self.stepper.module) | {0.0}
        # A ring buffer's pointer must come round to where it was.
        lengths = sorted({value for key, value in last.items() if key[1] in ("size", "length") and value})
        cycles = [math.lcm(period, length) for length in (1, *lengths) if length <= len(self.ledger.entries)]
        cycle = next((each for each in cycles if self._same(each, self._behaviour(0, each + 4))), period)
        pairs = list(itertools.product(sorted(marks)[-12:] + sorted(marks)[1:5], repeat=2))
        marks |= (
            {a * b for a, b in pairs} | {a / b for a, b in pairs if 0 < b < 1} | {a + b for a, b in pairs}
        )
        waits = {(mark - last[key]) / slope for key, slope in self.slopes.items() for mark in marks}
        jumps = {
            int(wait - 2) // cycle * cycle for wait in (*waits, *FAR_COUNTS, cycle + 2) if 2 <= wait < 1e12
        }
        usual = self._behaviour(0, cycle + 4)
        for jump in sorted(jumps):
            if not self._same(jump, usual):
                step = len(self.ledger.entries) + jump + cycle + 4
                names = ", ".join(sorted({f"'{key[0]}'" for key in self.slopes}))
                raise ChangesLater(f"its behaviour changes by about step {step:,}, as {names} grows", step)

    def _same(self, jump: int, usual: tuple[list[Any], list[Any]]) -> bool:
        try:
            operations, outputs = self._behaviour(jump, len(usual[1]))
        except Exception:  # such as an index past the end of a table
            return False
        return operations == usual[0] and (outputs == usual[1] or not self.compare_outputs)

    def _behaviour(self, jump: int, steps: int) -> tuple[list[Any], list[Any]]:
        self.paused.restore()
        for slot in list(self.stepper.slots()) if jump else ():
            for (path, measure, place), slope in self.slopes.items():
                if path == slot.path:
                    _advance(slot, measure, place, slope * jump)
        operations: list[Any] = []

        def note(func: Any, args: Any, kwargs: Any) -> Any:
            result = func(*args, **kwargs)
            numbers = [] if func.is_view else [each for each in args if isinstance(each, int | float)]
            operations.append((func, numbers, result if isinstance(result, bool) else None))
            return result

        inputs = [x.clone() for x in itertools.islice(itertools.cycle(self.inputs), steps)]
        outputs = []
        for x in inputs:
            with Operators(note):
                given = self.stepper(x)
            outputs.append([each.detach().numpy().tobytes() for each in tensors_in(given)])
        return operations, outputs


def _advance(slot: Slot, measure: str, place: int, amount: float) -> None:
    """Move a counter on. What grows is padded at its old end, with values that show if they are read."""
    value = slot.holder[slot.key]
    if measure == "number":
        slot.holder[slot.key] = value + (amount if isinstance(value, float) else round(amount))
    elif measure == "value":
        value.view(-1)[place] += amount if value.is_floating_point() else round(amount)
    elif measure == "size":
        shape = list(value.shape)
        shape[place] = min(round(amount), MAX_PADDING * shape[place] // value.numel())
        slot.holder[slot.key] = torch.cat([value.new_full(shape, 7), value], place)
    elif isinstance(value, list | deque):
        filler = torch.full_like(value[0], 7) if isinstance(value[0], torch.Tensor) else value[0]
        padded = [filler] * min(round(amount), MAX_PADDING // 32) + list(value)
        value.clear()
        value.extend(padded)
