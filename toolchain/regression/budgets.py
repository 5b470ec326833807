"""How far each figure may move."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ndtc.support.errors import NdtcError

Budgets = Mapping[str, str | float]
# The figures that can have a budget, and their defaults. `outputs` is against the baseline's outputs.
DEFAULTS = {
    "outputs.r2": "0.999",
    "outputs.max_error": "off",
    "fidelity.r2": "-0.001",
    "fidelity.max_error": "off",
    "fidelity.decisions_agreeing": "off",
    "task.r2": "-0.005",
    "task.accuracy": "-0.005",
    "cycles.mean": "+2%",
    "cycles.max": "+2%",
    "cycles.worst_case": "+2%",
    "memory.flash": "+2%",
    "memory.ram": "+2%",
    "saturations.total": "off",
}
_FORM = re.compile(r"(?P<sign>[-+]?)(?P<amount>(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?)(?P<percent>%?)")


@dataclass(frozen=True)
class Budget:
    """A limit such as `8192`, or a distance from the baseline such as `+5%` or `-0.01`."""

    figure: str
    text: str

    def __post_init__(self) -> None:
        if self.figure not in DEFAULTS:
            raise NdtcError(f"there is no budget named {self.figure!r}; choose from {', '.join(DEFAULTS)}")
        form, worse = _FORM.fullmatch(self.text), "-" if self.is_floor else "+"
        if self.text != "off" and (form is None or form["sign"] not in ("", worse)):
            raise NdtcError(
                f"the budget {self.figure}={self.text} should be a limit such as "
                f"{'0.9' if self.is_floor else '1000'}, a margin such as {worse}5% or {worse}0.01, or off"
            )

    @property
    def is_floor(self) -> bool:
        return self.figure.endswith((".r2", ".accuracy", "_agreeing"))

    @property
    def is_margin(self) -> bool:
        return self.text.startswith(("+", "-")) or self.text.endswith("%")

    def limit(self, baseline: float | None) -> float | None:
        """None where the budget is off, or is a margin on a figure that the baseline lacks."""
        form = _FORM.fullmatch(self.text)
        if form is None:
            return None
        if not self.is_margin:
            return float(form["amount"])
        if baseline is None:
            return None
        margin = float(form["amount"]) * (abs(baseline) / 100 if form["percent"] else 1)
        return baseline - margin if self.is_floor else baseline + margin


def merged(*layers: Budgets) -> dict[str, Budget]:
    """The defaults, overridden by each of `layers` in turn."""
    texts = {name.strip().lower(): value for layer in (DEFAULTS, *layers) for name, value in layer.items()}
    return {name: Budget(name, re.sub(r"[\s_]", "", str(value).lower())) for name, value in texts.items()}
