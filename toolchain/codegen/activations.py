"""Finding the activations that quantizing spelled out, so that C can call those of `ndtc_activations.h`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from ndtc.graph import Builder, Node, ops
from ndtc.graph.bounds import Bounds, Interval
from ndtc.graph.ir import DType, ordered
from ndtc.passes.merge_shifts import merged_shift
from ndtc.quantize import fixed_point, float_functions
from ndtc.quantize.curves import CURVES


@dataclass(frozen=True)
class Activation:
    noun: str
    function: str
    argument: Node  # the stand-in that `result` is computed from
    result: Node
    table_name: str

    @property
    def table(self) -> np.ndarray | None:
        return next((node["table"] for node in ordered([self.result]) if node.op is ops.LOOKUP), None)


@cache
def _activations() -> list[Activation]:
    """Each before those that it is made of."""

    def spelled(
        noun: str, suffix: str, spell: Callable[..., Node], table_name: str = "", dtype: DType = "float32"
    ) -> Activation:
        argument = Builder().input(1, dtype)
        return Activation(noun, f"ndtc_{noun}{suffix}", argument, spell(Builder(), x=argument), table_name)

    def relu(b: Builder, x: Node) -> Node:
        return b.relu(x)

    return [
        spelled("sigmoid", "_fixed", fixed_point.sigmoid_from_table, "tanh_table", "int32"),
        spelled("tanh", "_fixed", fixed_point.tanh_from_table, "tanh_table", "int32"),
        *(
            spelled(name, "_table", partial(float_functions.from_table, name=name), f"float_{name}_table")
            for name in CURVES
        ),
        *(spelled(name, "", spell, "powers_of_two") for name, spell in float_functions.PRECISE.items()),
        spelled("finite", "", float_functions.finite),
        spelled("relu", "f", relu),
        spelled("relu", "", relu, dtype="int32"),
    ]


def _same_operation(a: Node, b: Node) -> bool:
    if (a.op, a.dtype, a.attrs.keys()) != (b.op, b.dtype, b.attrs.keys()):
        return False
    # By their bytes, since 0.0 equals -0.0.
    return all(np.asarray(a[name]).tobytes() == np.asarray(b[name]).tobytes() for name in a.attrs)


def _is_shift_of(piece: Node, argument: Node, shift: Node) -> bool:
    """Whether `piece` is `shift` applied to `argument`, perhaps merged since with the shifts before it."""
    expected: Node | None = Node(shift.op, (argument,), piece.size, shift.dtype, shift.attrs)
    while expected and not (_same_operation(expected, piece) and expected.inputs == piece.inputs):
        expected = merged_shift(expected, inner_is_shared=True)
    return expected is not None


def _argument_of(activation: Activation, result: Node, loop: Collection[Node]) -> Node | None:
    """What `result` is this activation of, if the loop computes all that lies between."""
    found: dict[Node, Node] = {}

    def matches(pattern: Node, node: Node) -> bool:
        if pattern in found:
            return found[pattern] is node
        found[pattern] = node
        if pattern is activation.argument:
            return node.dtype == pattern.dtype
        if pattern.op is not ops.CONST and node not in loop:
            return False
        if pattern.op is ops.REQUANTIZE:
            return True  # checked once the argument is known
        return _same_operation(pattern, node) and all(map(matches, pattern.inputs, node.inputs, strict=False))

    if not matches(activation.result, result):
        return None
    argument, shifts = found[activation.argument], (each for each in found if each.op is ops.REQUANTIZE)
    return argument if all(_is_shift_of(found[shift], argument, shift) for shift in shifts) else None


def activations_in(loop: Collection[Node], known: Bounds) -> dict[Node, tuple[Activation, Node]]:
    """For each node of a loop that ends an activation: which one, and its argument."""
    calls = {}
    for node in loop:
        for activation in _activations():
            argument = _argument_of(activation, node, loop)
            if argument and (
                activation.table_name != "tanh_table" or _fits(activation, node, known[argument])
            ):
                calls[node] = activation, argument
                break
    return calls


def _fits(activation: Activation, result: Node, argument: Interval) -> bool:
    """The C does not clamp its argument. And a model's own `tanh(x) + 1` is a sigmoid at another scale."""
    own_sum = activation.noun == "sigmoid" and result.scale not in ((), (fixed_point.SIGMOID_SCALE,))
    return argument.within(*fixed_point.TANH_ARGUMENTS) and not own_sum
