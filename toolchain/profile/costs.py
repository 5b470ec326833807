"""A target's cycles, latency, memory and energy."""

import numpy as np

from ndtc.backends.backend import Measurement
from ndtc.detector import Detector
from ndtc.machine.deadline import ALLOWANCE, is_on_time
from ndtc.support.json_object import JsonObject


def cost_figures(run: Measurement, bin_s: float | None) -> dict[str, object]:
    cycles = _spread(run.trace.cycles) | {"worst_case": run.worst_case}
    latency = {
        f"{key}_s": None if count is None or not run.clock_hz else count / run.clock_hz
        for key, count in cycles.items()
    }
    measured = None if run.on_board is None or run.on_board.cycles is None else _spread(run.on_board.cycles)
    return {
        "clock_hz": run.clock_hz,
        "cycles": cycles | {"measured": measured},
        "latency": latency | _deadline(run, bin_s),
        "memory": dict.fromkeys(("flash", "ram", "fits")) | run.memory,
        "energy": _energy(run, bin_s, latency["mean_s"]),
        "details": (run.on_board or run.trace).details,
    }


def voltage_figures(run: Measurement, detector: Detector) -> dict[str, object]:
    """`load` is the mean share of the core, and `delay_s` the most from a bin's last block to its output."""
    figures = {"detector": detector.described(), "channels": detector.channels, "rate_hz": detector.rate_hz}
    if run.trace.cycles is None or not run.clock_hz:
        return figures
    mean, longest = float(run.trace.cycles.mean()), run.voltage.get("longest_call")
    return figures | {
        "cycles_per_sample": mean / float(detector.bin_frames) / detector.channels,
        "load": mean / detector.bin_s / run.clock_hz,
        "delay_s": longest and longest / run.clock_hz,
        **run.voltage,
    }


def _energy(run: Measurement, bin_s: float | None, awake_s: float | None) -> dict[str, object] | None:
    if run.joules_per_step is None or run.untimed:
        return None
    asleep = None
    if run.sleep_watts and bin_s and awake_s:
        asleep = run.sleep_watts * max(bin_s - awake_s, 0)
    joules = run.joules_per_step + (asleep or 0)
    return {
        "joules_per_step": joules,
        "joules_asleep": asleep,
        "mean_watts": joules / bin_s if bin_s else None,
        "source": run.energy_source,
    }


def _deadline(run: Measurement, bin_s: float | None) -> JsonObject:
    found: JsonObject = dict.fromkeys(("basis", "longest_s", "allowance", "share_of_bin", "on_time"))
    found |= {"wait_states_counted": run.memory_timing, "untimed": run.untimed or None}
    emulated, measured = run.trace.cycles, run.on_board and run.on_board.cycles
    if emulated is None or not run.clock_hz:
        return found
    basis = "bound" if run.worst_case else "estimate" if run.estimated_worst_case else "seen"
    longest = max(run.worst_case or run.estimated_worst_case or 0, int(emulated.max()))
    # A board that is slower than the model, as wait states make it, is as much slower at its worst.
    allowance = ALLOWANCE if measured is None else max(ALLOWANCE, float((measured / emulated).max()))
    found |= {"basis": basis, "longest_s": longest / run.clock_hz, "allowance": allowance}
    if bin_s:
        found["share_of_bin"] = found["longest_s"] / bin_s
        trusted = basis != "seen" and not run.untimed
        found["on_time"] = trusted and is_on_time(longest, run.clock_hz, bin_s, allowance)
    return found


def _spread(cycles: np.ndarray | None) -> dict[str, float | None]:
    if cycles is None:
        return {"mean": None, "max": None}
    return {"mean": float(cycles.mean()), "max": int(cycles.max())}
