"""A profile in words and rows of text, shared by the terminal's table and the page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ndtc.machine.deadline import ALLOWANCE
from ndtc.support.tables import ABSENT, confusion_rows, number, percent, with_unit

Figures = Mapping[str, Any]
Rows = list[list[str]]


@dataclass(frozen=True)
class Verdict:
    question: str
    answer: str
    good: bool | None  # None where this target or recording cannot tell
    reason: str


def verdicts(figures: Figures) -> list[Verdict]:
    return [_fit(figures), _timing(figures), _accuracy(figures), _exactness(figures)]


def _fit(figures: Figures) -> Verdict:
    memory = figures["memory"]
    if memory["fits"] is None:
        return Verdict("Fits", "n/a", None, f"{figures['target']} has no memory limits")
    reason = "; ".join(
        f"{label} {memory[key]:,} of {size:,} bytes ({percent(memory[key] / size)})"
        for key, label in (("flash", "flash"), ("ram", "RAM"))
        if (size := memory.get(f"{key}_size"))
    )
    return Verdict("Fits", "yes" if memory["fits"] else "NO", memory["fits"], reason)


def _timing(figures: Figures) -> Verdict:
    latency = figures["latency"]
    if latency["max_s"] is None:
        return Verdict("On time", "n/a", None, f"{figures['target']} counts no cycles")
    if latency["untimed"]:
        return Verdict("On time", "UNKNOWN", latency["on_time"], latency["untimed"])
    which = {"bound": "worst case", "estimate": "estimated worst case", "seen": "no bound; slowest step"}
    reason = f"{which[latency['basis']]} {with_unit(latency['longest_s'], 's')}"
    reason += f" at {with_unit(figures['clock_hz'], 'Hz')}"
    if latency["on_time"] is None:
        return Verdict("On time", "n/a", None, f"{reason}; neither decoder nor recording gives a bin width")
    share = latency["share_of_bin"]
    reason += f", {percent(share)} of the {with_unit(figures['bin_s'], 's')} bin; "
    reason += f"up to {percent(share * latency['allowance'])} on a chip"
    if latency["allowance"] > ALLOWANCE:
        reason += " as the board's counter shows"
    elif not latency["wait_states_counted"] and not figures["cycles"]["measured"]:
        reason = f"with no wait states: {reason}"
    return Verdict("On time", "yes" if latency["on_time"] else "NO", latency["on_time"], reason)


def _accuracy(figures: Figures) -> Verdict:
    fidelity, task = figures["fidelity"], figures.get("task")
    if "spikes_agreeing" in fidelity:
        reason = f"{percent(fidelity['spikes_agreeing'])} of spikes agree with float"
        reason += f" (at least {percent(fidelity['least'])})"
    else:
        reason = f"R² {fidelity['worst_r2']:.6f} against float (at least {fidelity['least']:.6g})"
        if figures["decoder"]["outputs"] > 1:
            reason += f" at output {fidelity['worst_output']}, the worst"
        reason += f"; largest error {number(fidelity['max_error'], 3)}"
    if "decisions_agreeing" in fidelity:
        reason += f"; {100 * fidelity['decisions_agreeing']:.2f} % of decisions agree with float"
    if task and "accuracy" in task:
        reason += (
            f"; task accuracy {100 * task['accuracy']:.2f} %, float {100 * task['float']['accuracy']:.2f} %"
        )
    elif task:
        reason += f"; task R² {task['r2']:.4f}, float {task['float']['r2']:.4f}"
        reason += f"; {task['mismatch']}" if task["mismatch"] else ""
    return Verdict("Accuracy", "kept" if fidelity["kept"] else "REDUCED", fidelity["kept"], reason)


def _exactness(figures: Figures) -> Verdict:
    if figures["bit_exact"] is None:
        return Verdict("Bit-exact", "n/a", None, "the float model is not quantized")
    if figures["bit_exact"]:
        return Verdict(
            "Bit-exact", "yes", True, f"all {figures['steps']:,} steps equal the reference interpreter's"
        )
    first = figures["first_difference"]
    return Verdict("Bit-exact", "NO", False, f"{first['steps']:,} steps differ, from step {first['step']}")


def cycle_rows(figures: Figures) -> Rows:
    cycles, latency, keys = figures["cycles"], figures["latency"], ("mean", "max", "worst_case")
    if cycles["mean"] is None:
        return []
    rows = [
        ["Per step", "Mean", "Max", "Worst case"],
        ["Cycles, emulated", *(number(cycles[key]) for key in keys)],
    ]
    if "port" in figures["details"] and "voltage" not in figures:
        measured = cycles["measured"] or {"mean": None, "max": None}
        label = "Cycles, measured" if cycles["measured"] else "Cycles, measured (the board has no counter)"
        rows.append([label, *(number(measured.get(key)) for key in keys)])
    label = "Busy, emulated" if "voltage" in figures else "Latency, emulated"
    return [*rows, [label, *(with_unit(latency[f"{key}_s"], "s") for key in keys)]]


def task_rows(figures: Figures) -> Rows:
    task = figures.get("task")
    if not task:
        return []
    if "accuracy" in task:
        return confusion_rows(task)
    heading = f"{task['behaviour'] or 'Behaviour'}, {task['bins']:,} scored bins"
    return [[heading, "R²", "CC", "Speed error", "Angle error"]] + [
        [
            name,
            f"{row['r2']:.4f}",
            f"{row['cc']:.4f}",
            number(row["speed_error"]),
            f"{row['angle_error']:.2f}°",
        ]
        for name, row in (("float", task["float"]), (figures["target"], task))
    ]


def model_rows(figures: Figures) -> Rows:
    def row(name: str, layer: Figures) -> list[str]:
        operations = layer["operations"]
        counts = [
            operations[kind] if operations["dense"] else None
            for kind in ("dense", "effective_macs", "effective_acs")
        ]
        sparsities = (percent(layer[f"{kind}_sparsity"]) for kind in ("activation", "connection"))
        return [name or "(model)", *map(number, counts), *sparsities, number(layer["footprint"] or None)]

    heading = ["Model as written", "Dense", "MACs", "ACs", "Act. sparsity", "Conn. sparsity", "Bytes"]
    return [heading, *(row(layer["name"], layer) for layer in figures["layers"]), row("total", figures)]


def firmware_rows(figures: Figures) -> Rows:
    if figures["bit_exact"] is None:
        return []
    layers, mean = figures["firmware_layers"], figures["cycles"]["mean"]
    rows = [["As compiled", "Precision", "Kernel", "Executed", "Cycles", "Error", "Saturated"]]
    for layer in layers:
        rows.append(
            [
                layer["name"] or "(model)",
                layer["precision"] or ABSENT,
                main_kernel(layer),
                number(layer["executed"]),
                number(layer["cycles"]),
                percent(layer["error"] and layer["error"]["relative"]),
                number(layer["saturations"]),
            ]
        )
    if rest := unattributed_cycles(figures):
        rows.append(["(between layers)", ABSENT, ABSENT, ABSENT, number(rest), ABSENT, ABSENT])
    if saturated := figures["saturations"]["input"]:
        rows.append(["(counts over 255)", ABSENT, ABSENT, ABSENT, ABSENT, ABSENT, number(saturated)])
    totals = (
        number(figures["operations"]["executed"]),
        number(mean),
        percent(figures["fidelity"]["relative_error"]),
    )
    return [*rows, ["total", "", "", *totals, number(figures["saturations"]["total"])]]


def main_kernel(layer: Figures) -> str:
    return layer["kernel"] or "; ".join(layer["kernels"]) or ABSENT


def unattributed_cycles(figures: Figures) -> float:
    """The step's entry, calls and exit."""
    cycles = [layer["cycles"] for layer in figures["firmware_layers"] if layer["cycles"] is not None]
    return round(figures["cycles"]["mean"] - sum(cycles), 6) if cycles else 0


def pe_rows(figures: Figures) -> Rows:
    rows = [
        [
            f"{pe['index']}: {', '.join(pe['layers'])}",
            number(pe["cycles_mean"]),
            number(pe["cycles_max"]),
            number(pe["ram"]),
            ", ".join(map(str, pe["sends_to"])) or ABSENT,
        ]
        for pe in figures["details"].get("pes", ())
    ]
    return [["PE", "Mean cycles", "Max cycles", "SRAM bytes", "Sends to"], *rows] if rows else []


def energy_sentence(figures: Figures) -> str | None:
    if not (energy := figures["energy"]):
        return None
    power = f", {with_unit(energy['mean_watts'], 'W')} mean power" if energy["mean_watts"] else ""
    asleep = energy["joules_asleep"]
    sleep = "sleep left out" if asleep is None else f"{with_unit(asleep, 'J')} of it asleep"
    return f"{with_unit(energy['joules_per_step'], 'J')} a step ({sleep}){power}"


def voltage_sentence(figures: Figures) -> str | None:
    if not (voltage := figures.get("voltage")):
        return None
    parts = [voltage["detector"]]
    if "load" in voltage:
        cycles, load = voltage["cycles_per_sample"], percent(voltage["load"])
        parts.append(f"{cycles:.1f} cycles a sample in all, {load} of the core")
    if "buffer_bytes" in voltage:
        blocks, frames, size = (voltage[key] for key in ("buffer_blocks", "block_frames", "buffer_bytes"))
        parts.append(f"an output within {with_unit(voltage['delay_s'], 's')} of its last block")
        parts.append(f"a buffer of {blocks} blocks of {frames} frames ({size:,} bytes)")
    return "; ".join(parts)


def remarks(figures: Figures) -> list[str]:
    details = [
        f"{key.replace('_', ' ')}: {number(value) if isinstance(value, float) else value}"
        for key, value in figures["details"].items()
        if isinstance(value, str | int | float)
    ]
    return [*details, *figures["notes"]]
