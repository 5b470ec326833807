"""Two profiles side by side."""

from dataclasses import dataclass
from typing import Any

from ndtc.profile import Profile
from ndtc.quantize.closeness import closeness
from ndtc.support.json_object import JsonObject
from ndtc.support.tables import number, table

FIGURES = (
    "cycles.mean",
    "cycles.max",
    "cycles.worst_case",
    "latency.worst_case_s",
    "latency.on_time",
    "memory.flash",
    "memory.ram",
    "memory.fits",
    "energy.joules_per_step",
    "operations.dense",
    "operations.effective_macs",
    "operations.effective_acs",
    "operations.executed",
    "activation_sparsity",
    "fidelity.r2",
    "fidelity.worst_r2",
    "fidelity.max_error",
    "fidelity.decisions_agreeing",
    "fidelity.kept",
    "saturations.total",
    "bit_exact",
    "task.accuracy",
    "task.r2",
    "task.cc",
    "task.speed_error",
    "task.angle_error",
)
# Scores near 1 are compared by their difference, and costs by their ratio.
SCORES = ("r2", ".cc", "_sparsity", ".accuracy", "_agreeing")


def change(figure: str, before: float | None, after: float | None) -> str:
    if before is None or after is None or before == after or isinstance(before, bool):
        return ""
    if figure.endswith(SCORES) or not before:
        return f"{after - before:+.3g}"
    return f"{after / before:.3g}x" if after >= 2 * before else f"{(after / before - 1) * 100:+.3g} %"


def _shown(value: Any) -> str:
    return ("yes" if value else "NO") if isinstance(value, bool) else number(value, 6)


@dataclass(frozen=True)
class Comparison:
    first: Profile
    second: Profile
    names: tuple[str, str] = ("first", "second")

    def outputs(self) -> JsonObject | None:
        """How near the second's outputs are to the first's, where they have one shape."""
        first, second = self.first.outputs, self.second.outputs
        if first.shape != second.shape:
            return None
        return closeness(first, second) | {"identical": first.tobytes() == second.tobytes()}

    def summary(self) -> JsonObject:
        return {"first": self.first.summary(), "second": self.second.summary(), "outputs": self.outputs()}

    def __str__(self) -> str:
        rows = [["", *self.names, ""], ["", self.first["target"], self.second["target"], "Change"]]
        for figure in FIGURES:
            first, second = self.first.figure(figure), self.second.figure(figure)
            if (first, second) != (None, None):
                rows.append([figure, _shown(first), _shown(second), change(figure, first, second)])
        if (outputs := self.outputs()) is None:
            verdict = "differ in shape, and cannot be compared"
        elif outputs["identical"]:
            verdict = "are the same, bit for bit"
        else:
            verdict = (
                f"agree to R² {outputs['worst_r2']:.6f} at worst; "
                f"the largest difference is {number(outputs['max_error'])}"
            )
        return f"{table(rows)}\n\nThe outputs {verdict}."
