"""The layers as the firmware has them: what each executed and cost, and how far it strayed from float."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ndtc.codegen.library import Method, Stage
from ndtc.container import Compiled
from ndtc.graph import Graph, Node, ops
from ndtc.graph.interpreter import Values
from ndtc.graph.ir import ordered
from ndtc.profile.operations import fan_out
from ndtc.quantize import described, saturation_points
from ndtc.support.json_object import JsonObject


class _Product:
    """A product of the folded graph, and the quantized node that computes it."""

    def __init__(self, exact: Node, node: Node, clamp: Node | None) -> None:
        self.exact, self.node, self.clamp = exact, node, clamp
        self.active = np.zeros(node.inputs[0].size, np.int64)
        self.saturations = self.steps = 0
        self.squared_error = self.max_error = 0.0
        self._origin: np.ndarray | None = None
        self._sum, self._squares, self._running = np.zeros(exact.size), 0.0, np.zeros(exact.size)

    def add(self, folded: Values, quantized: Values) -> None:
        expected = folded[self.exact].astype(np.float64)
        error = self._real(quantized) - expected
        self.steps += len(error)
        self.squared_error += float(np.vdot(error, error))
        self.max_error = max(self.max_error, float(error.max()), -float(error.min()))
        self._origin = expected[0].copy() if self._origin is None else self._origin
        expected -= self._origin
        self._sum += expected.sum(axis=0)
        self._squares += float(np.vdot(expected, expected))
        self.active += np.count_nonzero(quantized[self.node.inputs[0]], axis=0)
        if (clamp := self.clamp) is not None:
            # A floor of zero is a ReLU doing its job.
            self.saturations += int(np.count_nonzero(quantized[clamp] == clamp["high"]))
            self.saturations += int(np.count_nonzero(quantized[clamp] == clamp["low"])) if clamp["low"] else 0

    def _real(self, quantized: Values) -> np.ndarray:
        if not self.node.attrs.get("incremental"):
            return quantized[self.node] * self.node.attrs.get("scale", 1.0)
        # Over a sliding sum, the node gives only the change since the last step.
        totals = self._running + np.cumsum(quantized[self.node], axis=0, dtype=np.float64)
        self._running = totals[-1]
        return totals * self.node["scale"] + self.exact["bias"]

    def error(self) -> dict[str, float]:
        """`relative` is the error's root mean square over that of the float values about their means."""
        deviation = self._squares - float(self._sum @ self._sum) / self.steps
        size = deviation if deviation > 0 else self.steps * float(np.square(self._origin).sum())  # type: ignore[arg-type]
        return {"relative": math.sqrt(self.squared_error / size) if size else 0.0, "max": self.max_error}

    def executed(self, method: Method) -> float:
        """The weights that a step applies, on average."""
        meetings = fan_out(self.node, skip_zero_weights=method.skips_zero_weights)
        return float(meetings @ self.active / self.steps if method.skips_zero_inputs else meetings.sum())


class LayerComparison:
    """Follows the folded float graph and the quantized one through the same steps."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled
        nodes = {node.layer: node for node in compiled.quantized.nodes if node.op.product}
        clamps = saturation_points(compiled.quantized)
        self._products = {
            node.layer: _Product(node, nodes[node.layer], clamps.get(node.layer))
            for node in compiled.folded.nodes
            if node.op.product and node.layer in nodes
        }

    def add(self, folded: Values, quantized: Values) -> None:
        with np.errstate(all="ignore"):
            for product in self._products.values():
                product.add(folded, quantized)

    def summary(self, stages: Sequence[Stage], stage_cycles: Mapping[str, float]) -> list[JsonObject]:
        """A row for each layer, in the order in which they run. `stage_cycles` are means per step."""
        by_layer = defaultdict(list)
        for stage in stages:
            by_layer[stage.layer].append(stage)
        names = list(dict.fromkeys([*by_layer, *self._products]))
        rows = []
        for name in names:
            kernels = list(dict.fromkeys(stage.kernel for stage in by_layer[name]))
            cycles = sum(stage_cycles.get(stage.function, 0) for stage in by_layer[name])
            rows.append(
                {
                    "name": name,
                    "reads": _layers_read(self.compiled.quantized, name, names),
                    "kernels": kernels,
                    "cycles": cycles if stage_cycles else None,
                    **self._product_figures(name, by_layer[name]),
                }
            )
        return rows

    def _product_figures(self, name: str, stages: list[Stage]) -> JsonObject:
        product = self._products.get(name)
        if product is None:
            return dict.fromkeys(
                ("kernel", "shape", "precision", "weight_bytes", "executed", "error", "saturations")
            )
        node = product.node
        kernel, method = next(((each.kernel, each.method) for each in stages if each.method), (None, None))
        return {
            "kernel": kernel,
            "shape": [node.inputs[0].size, node.size],
            "precision": described(node),
            "weight_bytes": node["weight"].nbytes,
            "executed": None if method is None else product.executed(method),
            "error": product.error(),
            "saturations": product.saturations,
        }

    def error_enters(self, output_error: float) -> str | None:
        """The product, or "output", whose error most exceeds that of the products that feed it."""
        graph, errors = (
            self.compiled.folded,
            {name: each.error()["relative"] for name, each in self._products.items()},
        )

        def inherited(node: Node, own: str) -> float:
            behind = ordered([node], lambda each: () if each.op.product else graph.sources(each))
            return max((errors.get(n.layer, 0) for n in behind if n.op.product and n.layer != own), default=0)

        growth = {
            name: errors[name] - inherited(each.exact.inputs[0], name)
            for name, each in self._products.items()
        }
        growth.setdefault("output", output_error - inherited(graph.output, ""))
        worst = max(growth, key=growth.__getitem__)
        return worst if growth[worst] > 0 else None


def _layers_read(graph: Graph, name: str, names: list[str]) -> list[str]:
    """The nearest listed layers whose values reach this one, in this step or through a state."""
    listed = set(names) - {name}
    own = [node for node in graph.nodes if node.layer == name and node.inputs]

    def is_listed(node: Node) -> bool:
        return node.layer in listed and bool(node.inputs) and node.op is not ops.GATHER

    behind = ordered(own, lambda node: () if is_listed(node) else graph.sources(node))
    return list(dict.fromkeys(node.layer for node in behind if is_listed(node)))
