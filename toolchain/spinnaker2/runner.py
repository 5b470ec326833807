"""A decoder placed and emulated, with the figures that a profile shows."""

import numpy as np
from msgspec.structs import asdict

from ndtc.backends.runner import Advance, Trace
from ndtc.container import Compiled
from ndtc.graph.parameters import running_sums
from ndtc.spinnaker2.chip import CHIP, REGION_BYTES
from ndtc.spinnaker2.emulation import EmulatedChip
from ndtc.spinnaker2.manifest import chip_files
from ndtc.spinnaker2.placement import place
from ndtc.spinnaker2.updates import changed_files
from ndtc.support.errors import NdtcError
from ndtc.support.json_object import JsonObject
from ndtc.support.tables import with_unit

PE_BYTES = CHIP.code_bytes + REGION_BYTES


class ChipRunner(EmulatedChip):
    """Runs the very files that `deploy` writes."""

    def __init__(self, compiled: Compiled, pes: int | None = None, cc: str | None = None) -> None:
        self.placement = place(compiled.quantized, compiled.bin_s, pes, cc)
        self.files = chip_files(compiled, self.placement.images)
        self._options = pes, cc
        super().__init__(self.files.__getitem__)

    def update(self, compiled: Compiled, keep_state: bool) -> None:
        if keep_state and running_sums(compiled.quantized):
            raise NdtcError(
                "on SpiNNaker2, a sum over a window cannot outlast an update; leave keep_state out"
            )
        self.files |= changed_files(compiled, self.files.get, *self._options)
        for seated in self.pes:
            seated.reload(self.files.__getitem__)
        if not keep_state:
            self.reset()

    def run(self, inputs: np.ndarray, advance: Advance | None = None) -> Trace:
        trace = super().run(inputs, advance)
        if len(inputs):
            trace.details = self._details(len(inputs))
        return trace

    def _details(self, steps: int) -> JsonObject:
        pes = [self._pe_details(index, steps) for index in range(len(self.pes))]
        cycles, levels = float(self.busy_total.sum()) / steps, CHIP.energy.levels
        energy = [asdict(level) | {"joules_per_step": cycles * level.joules_per_cycle} for level in levels]
        return {
            "latency_steps": 0,
            "pes": pes,
            "step_cycles": "the critical path, from the tick until the last PE has finished",
            "packets_sent_per_step": sum(self.sent) / steps,
            "packets_received_per_step": sum(self.received) / steps,
            "missed_ticks": self.missed_ticks,
            "energy_levels": energy,
            **{
                f"estimated_energy_at_{level['clock_hz'] // 10**6}_MHz": (
                    f"{with_unit(level['joules_per_step'], 'J')} a step, "
                    f"beside {with_unit(level['idle_watts'], 'W')} for the idle chip"
                )
                for level in energy
            },
        }

    def _pe_details(self, index: int, steps: int) -> JsonObject:
        seated, routes = self.pes[index], self.manifest["routes"]
        entry, mean = seated.entry, float(self.busy_total[index]) / steps
        (x, y), within = entry["quad"], entry["pe"]
        return {
            "index": index,
            "x": 2 * x + within % 2,
            "y": 2 * y + within // 2,
            "quad": entry["quad"],
            "layers": entry["layers"],
            "cycles_mean": mean,
            "cycles_max": int(self.busy_most[index]),
            "load": mean / seated.pe.period,
            "ram": entry["code_bytes"] + entry["data_bytes"],
            "ram_size": PE_BYTES,
            "code": entry["code_bytes"],
            "packets_sent": self.sent[index] / steps,
            "packets_received": self.received[index] / steps,
            "sends_to": sorted(
                {to for route in routes if index in route["from"] for to in route["to"]} - {index}
            ),
        }
