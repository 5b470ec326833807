"""`--updatable` and `--like`: from a float graph to weights for code that outlasts them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ndtc.codegen import generate
from ndtc.codegen.updates import detector_code
from ndtc.container import Compiled, read_compiled
from ndtc.detector import Detector
from ndtc.graph import Graph, Node
from ndtc.graph.parameters import skeleton
from ndtc.machine.core import HOST, cores
from ndtc.passes import finish, simplify, stack
from ndtc.passes.mark_parameters import separate_parameters
from ndtc.passes.units import ModelUnits
from ndtc.quantize import Quantized
from ndtc.quantize.agreement import Decide
from ndtc.quantize.updatable import Layout, Misfit, quantize_updatable
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.json_object import JsonObject


@dataclass(frozen=True)
class Original:
    """The decoder whose code new weights must fit."""

    name: str
    compiled: Compiled

    @staticmethod
    def of(like: Compiled | PathLike) -> Original:
        if isinstance(like, Compiled):
            original = Original("the old decoder", like)
        else:
            original = Original(str(like), read_compiled(like))
        if not original.compiled.updatable:
            raise NdtcError(f"{original.name} has its weights in its code; export it with --updatable first")
        original.layout  # noqa: B018 - a damaged one is refused before the model is read
        return original

    @cached_property
    def layout(self) -> Layout:
        try:
            return Layout.decoded(self.compiled.provenance["updatable"])
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise NdtcError(f"{self.name} is damaged: its layout cannot be read; export it again") from error

    @property
    def settings(self) -> JsonObject:
        return self.compiled.provenance["settings"]

    def check_form(
        self, bin_s: float | None, counts: bool, channels: tuple[str, ...] | None, units: ModelUnits
    ) -> None:
        """What the device's own code, around the decoder, relies on."""
        old = self.compiled
        if bin_s and old.bin_s and not math.isclose(bin_s, old.bin_s, rel_tol=1e-6):
            raise NdtcError(f"the model is for bins of {bin_s:g} s, and {self.name} for {old.bin_s:g} s")
        if old.takes_counts and not counts:
            raise NdtcError(f"{self.name} takes spike counts, and the calibration data holds other values")
        if channels and old.channels and channels != old.channels:
            raise NdtcError(f"the model's channels are not those of {self.name}, in the same order")
        for option, neutral in {"input_units": "counts", "output_scale": 1}.items():
            if self.settings.get(option) not in (None, neutral) and getattr(units, option) is None:
                flag = f"--{option.replace('_', '-')}"
                raise NdtcError(
                    f"{self.name} was exported with {flag} {self.settings[option]}; "
                    f"give that again, or {flag} {neutral} if this model needs none"
                )

    def check_detector(self, detector: Detector | None) -> None:
        if detector_code(detector) != detector_code(self.compiled.detector):
            raise NdtcError(
                f"{self.name} has {'another' if self.compiled.detector else 'no'} detector, of which only "
                "the thresholds can change; give ndtc features and --from-voltage as they were for it"
            )


def _shape(node: Node) -> str:
    if node.op.product:
        return f"a {node.op} of {node.inputs[0].size} to {node.size} values"
    return f"{node.op!s} on {node.size} values"


def _check_alike(graph: Graph, old: Graph) -> None:
    for node, other, own, wanted in zip(graph.nodes, old.nodes, skeleton(graph), skeleton(old), strict=False):
        if own != wanted:
            if not node.inputs and graph.users[node] and old.users[other] and node is not graph.input:
                node, other = graph.users[node][0], old.users[other][0]
            if _shape(node) == _shape(other):
                raise Misfit.of(
                    node, f"differs from the code's in a setting or a whole number, at {_shape(node)}"
                )
            raise Misfit.of(node, f"has {_shape(node)} where the code has {_shape(other)}")
    if len(graph.nodes) != len(old.nodes):
        raise Misfit(f"the model has {len(graph.nodes)} operations, and the code {len(old.nodes)}")


def _named_like(graph: Graph, old: Graph) -> Graph:
    """The C takes its names from the layers, which an exporter may number anew each time."""
    _check_alike(graph, old)
    layers = {node: other.layer for node, other in zip(graph.nodes, old.nodes, strict=True)}
    memories = {memory: replace(memory, layer=layers[memory]) for memory in graph.memories}
    updates = {memories[memory]: graph.updates[memory] for memory in graph.memories}
    return graph.rewrite(lambda node, was: memories.get(was) or replace(node, layer=layers[was]), updates)


def _check_same_code(graph: Graph, old: Graph) -> None:
    for core in (HOST, *cores().values()):
        ours, theirs = generate(graph, core), generate(old, core)
        for name in sorted(ours.files.keys() - {"decoder_weights.h"}):
            if ours.files[name] != theirs.files.get(name):
                raise Misfit(f"its weights would change {name}")


def quantized_for_updates(
    reference: Graph,
    inputs: np.ndarray,
    tolerance: float,
    compact: bool,
    decide: Decide | None,
    like: Original | None,
) -> tuple[Graph, Quantized, JsonObject]:
    """The folded graph, the quantized one, and what a later `--like` needs to know of them."""
    old = like.compiled if like else None
    density = old.provenance["updatable"]["density"] if old else float(np.count_nonzero(inputs) / inputs.size)
    folded = separate_parameters(finish(stack(simplify(reference, density, updatable=True))))
    try:
        folded = _named_like(folded, old.folded) if old else folded
        quantized, layout = quantize_updatable(
            reference, folded, inputs, tolerance, compact, decide, like.layout if like else None
        )
        if old:
            quantized = replace(quantized, graph=_named_like(quantized.graph, old.quantized))
            _check_same_code(quantized.graph, old.quantized)
    except Misfit as error:
        if not like:
            raise
        raise NdtcError(
            f"the model does not fit the code of {like.name}: {error}; "
            "export it with --updatable, and deploy new code"
        ) from error
    return folded, quantized, layout.encoded() | {"density": density}
