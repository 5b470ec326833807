"""Operations that exist only on the way to C. No file holds them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ndtc.graph import Graph, Node, Operation
from ndtc.graph.operations.intervals import of_inputs

COPY = Operation("copy", lambda _: np.asarray, bounds=of_inputs, c="{}", elementwise=True, view=True)
# Its input's values that are not zero, as its `listing` says.
LIST = Operation("list", bounds=of_inputs, c="{}", elementwise=True, noun="events")
# Sums of products of its two inputs. `ndtc_kernels.h` says what the attributes mean.
DOTS = Operation(
    "dots",
    attributes=("starts", "sizes", "steps", "range"),
    bounds=lambda node, _: node["range"],
    noun="sums",
)
SEND = Operation("send", attributes=("slot", "link", "first"), bounds=of_inputs)
RECEIVE = Operation("receive", attributes=("link", "phase", "range"), bounds=lambda node, _: node["range"])


@dataclass(frozen=True, eq=False)
class LinkedGraph(Graph):
    """One core's part of a placed decoder. Its step runs in phases, and a `RECEIVE` has its values from its
    `phase` on.
    """

    sends: tuple[Node, ...] = ()

    @property
    def roots(self) -> list[Node]:
        return [*super().roots, *self.sends]

    def _with_roots(self, new: Mapping[Node, Node]) -> Self:
        return replace(super()._with_roots(new), sends=tuple(new[node] for node in self.sends))
