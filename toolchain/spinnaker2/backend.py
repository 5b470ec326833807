"""The `spinnaker2` target."""

from pathlib import Path

import numpy as np

from ndtc.backends.backend import Backend, Deployment, Measurement, Order, Platform, trace_of
from ndtc.container import Compiled
from ndtc.machine.memory import Region
from ndtc.spinnaker2.chip import CHIP, CORE
from ndtc.spinnaker2.runner import PE_BYTES, ChipRunner
from ndtc.spinnaker2.updates import update_folder
from ndtc.support.errors import NdtcError


def _check_takes_bins(compiled: Compiled) -> None:
    if compiled.side:
        raise NdtcError("SpiNNaker2 takes no side inputs; have the model read them as its last channels")
    if compiled.detector:
        raise NdtcError(
            "SpiNNaker2 gets its input as bins from a host, not as voltage; export without --from-voltage"
        )


class Spinnaker2(Backend):
    takes = ("pes", "cc", "folder")

    def open(self, compiled: Compiled) -> ChipRunner:
        _check_takes_bins(compiled)
        return ChipRunner(compiled, self.pes, self.cc)

    def measure(self, compiled: Compiled, inputs: np.ndarray) -> Measurement:
        with self.open(compiled) as chip:
            trace = trace_of(chip, inputs, self.name)
        placement, pes, levels = chip.placement, trace.details["pes"], trace.details["energy_levels"]
        planned = next(level for level in levels if level["clock_hz"] == CHIP.clock_hz)
        return Measurement(
            self.name,
            trace,
            stages=tuple(stage for image in placement.images for stage in image.library.stages),
            clock_hz=CHIP.clock_hz,
            worst_case=placement.worst_case,
            estimated_worst_case=placement.busy_cycles,
            memory={
                "fits": True,
                "flash": 0,
                "ram": sum(pe["ram"] for pe in pes),
                "ram_size": len(pes) * PE_BYTES,
            },
            joules_per_step=planned["joules_per_step"],
            energy_source=CHIP.energy.source,
        )

    def deploy(self, compiled: Compiled, order: Order) -> Deployment:
        from ndtc.spinnaker2.deployment import deploy  # it brings in NIR and SciPy

        _check_takes_bins(compiled)
        return deploy(compiled, order, self.pes, self.cc)

    def update(self, compiled: Compiled, keep_state: bool, folder: Path | None) -> str:
        if folder is None or keep_state:
            raise NdtcError(
                "an update for spinnaker2 rewrites the weight regions of a deploy, and its next run starts "
                "from reset; give that --folder, and no --keep-state"
            )
        return update_folder(compiled, folder, self.pes, self.cc)

    def platform(self) -> Platform:
        """One PE, whose clock is for the host to set."""
        return Platform(CORE, [Region(0, CHIP.sram_bytes)], clock_hz=None)
