"""The choices that shape an updatable decoder's code. The first export makes them for all later ones."""

from dataclasses import dataclass, field
from typing import Any, Self

from ndtc.graph import Node
from ndtc.quantize.plan import Arithmetic, Plan, Precision
from ndtc.support.errors import NdtcError
from ndtc.support.json_object import JsonObject


class Misfit(NdtcError):
    """Weights that the code of an earlier decoder cannot take."""

    @classmethod
    def of(cls, node: Node, reason: str) -> Self:
        return cls(f"{f'layer {node.layer!r}' if node.layer else 'the model'} {reason}")


@dataclass(frozen=True)
class Layout:
    plan: Plan
    choices: dict[str, Any] = field(default_factory=dict)  # by a node's number in the float graph, and topic

    def keep[T](self, key: str, proposal: T) -> T:
        """What was chosen before, or else `proposal`, which is the choice from now on."""
        return self.choices.setdefault(key, proposal)

    def encoded(self) -> JsonObject:
        return {
            "precision": {layer: precision.name for layer, precision in self.plan.precision.items()},
            "arithmetic": self.plan.arithmetic.name,
            "compact": self.plan.compact,
            "choices": self.choices,
        }

    @classmethod
    def decoded(cls, encoded: JsonObject) -> Self:
        precision = {layer: Precision[name] for layer, name in encoded["precision"].items()}
        plan = Plan(precision, Arithmetic[encoded["arithmetic"]], encoded["compact"])
        return cls(plan, dict(encoded["choices"]))
