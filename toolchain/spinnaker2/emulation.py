"""A placed decoder on emulated PEs, loaded from its manifest and the files that this names."""

import heapq
import json
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ndtc.backends.runner import Advance, Runner, Trace
from ndtc.spinnaker2.chip import CHIP, INDEX_BITS, Seat
from ndtc.spinnaker2.manifest import FORMAT, MANIFEST
from ndtc.spinnaker2.pe import PACKET_IRQ, TIMER_IRQ, EmulatedPE
from ndtc.support.errors import NdtcError
from ndtc.support.json_object import JsonObject

ENDLESS = 0  # as a number of steps
CLOSING = (1 << INDEX_BITS) - 1


class _Seated:
    """A PE, and the host's view of its regions."""

    def __init__(self, entry: JsonObject, manifest: JsonObject, read: Callable[[str], bytes]) -> None:
        self.entry, rows = entry, manifest["rows"]
        self.pe = EmulatedPE(
            read(entry["mem"]).decode(), entry["mem"], Seat(entry["quad"][0], entry["quad"][1], entry["pe"])
        )
        settings = np.array([manifest["timer_period"], ENDLESS, rows, False], "<u4")
        self.writes = [(load["address"], read(load["file"])) for load in entry["load"]]
        self.writes.append((entry["regions"]["settings"]["address"], settings.tobytes()))
        self.channels, self.columns = slice(*entry["inputs"]), slice(*entry["outputs"])
        self.inputs = self._region("inputs", manifest["input_type"]).reshape(rows, -1)
        self.inputs = self.inputs[:, : self.channels.stop - self.channels.start]
        self.outputs = self._region("outputs", "<f4").reshape(rows, -1)
        self.outputs = self.outputs[:, : self.columns.stop - self.columns.start]
        self.handler_began = 0
        self.status, self.queue = self._region("status", "<u4"), self._region("queue", "<u4")

    def reload(self, read: Callable[[str], bytes]) -> None:
        """Write the regions that come from files again, and leave the state."""
        for index, load in enumerate(self.entry["load"]):
            self.writes[index] = load["address"], read(load["file"])
            self.pe.machine.write(*self.writes[index])

    def _region(self, name: str, dtype: str) -> np.ndarray:
        region = self.entry["regions"][name]
        return self.pe.machine.view(region["address"], region["bytes"]).view(dtype)

    def receive(self, words: np.ndarray, now: int) -> int:
        room = len(self.queue) - 1
        for start in range(0, len(words), room):
            batch = words[start : start + room]
            self.queue[0], self.queue[1 : 1 + len(batch)] = len(batch) // 2, batch
            self.handler_began = now
            now = self.pe.interrupt(PACKET_IRQ, now)
        return now


class EmulatedChip(Runner):
    """A step's cycles are its critical path: from the tick until the last PE has finished."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self.manifest = manifest = json.loads(read(MANIFEST))
        if manifest["format"] != FORMAT:
            raise NdtcError(f"{MANIFEST} has format {manifest['format']}, not {FORMAT}; deploy it again")
        self.pes = [_Seated(entry, manifest, read) for entry in manifest["pes"]]
        self._routes = {route["key"] >> INDEX_BITS: route for route in manifest["routes"]}
        self._fed = [seated for seated in self.pes if seated.inputs.size]
        self._answering = [seated for seated in self.pes if seated.outputs.size]
        self.reset()

    def reset(self) -> None:
        for seated in self.pes:
            seated.pe.start(seated.writes)
        self._row = 0
        self._forget_counts()

    def _forget_counts(self) -> None:
        # For each PE, since the last run began.
        self.busy_total, self.busy_most = np.zeros((2, len(self.pes)), np.int64)
        self.sent, self.received = [0] * len(self.pes), [0] * len(self.pes)

    @property
    def missed_ticks(self) -> int:
        """Since reset, by the PE that reports the most."""
        return max(int(seated.status[2]) for seated in self.pes)

    def run(self, inputs: np.ndarray, advance: Advance | None = None) -> Trace:
        self._forget_counts()
        outputs = np.empty((len(inputs), self.manifest["outputs"]), np.float32)
        cycles, start = np.empty(len(inputs), np.int64), 0
        while start < len(inputs):
            count = 1 if len(self.pes) > 1 else min(len(inputs) - start, self.manifest["rows"] - self._row)
            block = slice(start, start := start + count)
            cycles[block] = self._steps(inputs[block], outputs[block])
            if advance:
                advance(count)
        return Trace(outputs, cycles)

    def step(self, row: np.ndarray) -> np.ndarray:
        outputs = np.empty((1, self.manifest["outputs"]), np.float32)
        self.last_cycles = int(self._steps(row[None], outputs)[0])
        return outputs[0]

    def _steps(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray | list[int]:
        rows = slice(self._row, self._row + len(inputs))
        for seated in self._fed:
            seated.inputs[rows] = inputs[:, seated.channels]
        if len(self.pes) > 1:
            cycles: np.ndarray | list[int] = [self._tick()]
        else:
            pe = self.pes[0].pe
            cycles = pe.ticks(len(inputs)) if len(inputs) > 1 else [pe.interrupt(TIMER_IRQ, 0)]
            self.busy_total[0] += sum(cycles)
            self.busy_most[0] = max(self.busy_most[0], *cycles)
        for seated in self._answering:
            outputs[:, seated.columns] = seated.outputs[rows]
        self._row = rows.stop % self.manifest["rows"]
        return cycles

    def _tick(self) -> int:
        """A link's packets reach its readers once the last of its senders has closed it."""
        arrivals: list[tuple[int, int]] = []
        pieces, closed = defaultdict(list), defaultdict(list)

        def collect(index: int, began: int) -> None:
            packets, start = self.pes[index].pe.take_packets(), 0
            self.sent[index] += len(packets)
            for last in np.flatnonzero(packets[:, 0] & CLOSING == CLOSING).tolist():
                key, _, time = packets[last].tolist()
                link = key >> INDEX_BITS
                pieces[link].append(packets[start : (start := last + 1), :2])
                closed[link].append(began + CHIP.interrupt_cycles // 2 + time)
                if len(closed[link]) == len(self._routes[link]["from"]):
                    heapq.heappush(arrivals, (max(closed[link]) + CHIP.network_cycles, link))

        free = [seated.pe.interrupt(TIMER_IRQ, 0) for seated in self.pes]
        busy = list(free)
        for index, seated in enumerate(self.pes):
            if seated.pe.devices.sent:
                collect(index, 0)
        while arrivals:
            time, link = heapq.heappop(arrivals)
            words = np.concatenate(pieces[link]).ravel()
            for index in self._routes[link]["to"]:
                seated, began = self.pes[index], max(time, free[index])
                free[index] = seated.receive(words, began)
                busy[index] += free[index] - began
                self.received[index] += len(words) // 2
                if seated.pe.devices.sent:
                    collect(index, seated.handler_began)
        if len({int(seated.status[1]) for seated in self.pes}) > 1:
            raise NdtcError(
                f"some PEs wait for packets that the routes in {MANIFEST} never bring; deploy again"
            )
        self.busy_total += busy
        np.maximum(self.busy_most, busy, out=self.busy_most)
        return max(free)
