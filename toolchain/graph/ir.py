"""A decoder as a step function over flat vectors. `spec.py` says which graphs are legal."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple, NoReturn, Self

import numpy as np

DType = Literal["float32", "int32"]
Evaluator = Callable[..., np.ndarray]
type Attributes = Mapping[str, Any]  # each operation's shape rule checks its own
MAX_COUNT = 255  # of an integer input


class Interval(NamedTuple):
    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high


def _undefined(node: Node, *_: object) -> NoReturn:
    raise NotImplementedError(f"{node} has no such rule")


@dataclass(frozen=True, eq=False, repr=False)
class Operation(str):
    """All that is known of one kind of node. As a string it is its name, which is what files store."""

    name: str
    # The function from the values of a node's inputs to its own.
    meaning: Callable[[Node], Evaluator] = _undefined
    _: KW_ONLY
    # What it takes and gives, such as "fTT>T": float, integer, or either but the same throughout.
    types: str = ""
    attributes: tuple[str, ...] = ()  # those that every node has
    legal: Callable[[Node, Sequence[Node]], bool] = _undefined  # the shape rule, given what a node reads
    bounds: Callable[[Node, Mapping[Node, Interval]], Interval] = _undefined
    c: str = ""  # one element in C, with {} for each operand
    c_int: str = ""  # the same for integer operands, if it differs
    float_only: bool = False  # firmware does not have it, so quantizing spells it out
    # How, for one with no routine of its own: in other operations, given `Builder.apply` and the operands.
    formula: Callable[..., Node] | None = None
    onnx: str = ""  # the ONNX operator that does the same
    noun: str = "values"  # what the C calls its result
    role: str = "constant"  # and a constant that it reads

    elementwise: bool = False
    product: bool = False  # it has weights, and a precision of its own
    reads_whole: bool = False  # each result combines many values of its input
    memory: bool = False  # it gives what it took in at an earlier step
    view: bool = False  # it only picks and arranges values
    comparison: bool = False  # it gives 0 or 1
    conditions: int = 0  # how many of its inputs, from the first, only choose among the rest
    commutative: bool = False
    identity: float = math.nan  # the second operand that leaves the first as it is
    whole: bool = False  # it gives whole numbers, if those that it stores are
    keeps_whole: bool = False  # it gives whole numbers for whole numbers
    keeps_scale: bool = False  # in fixed point, its result has its operands' scale
    exact: bool = False  # it never rounds
    jumps: bool = False  # the least change of an input can change its result by 1
    gentle: bool = False  # it never magnifies a change of an input
    saturates: bool = False  # it is smooth, and flat far from zero

    def __new__(cls, name: str, *_: object, **__: object) -> Self:
        return super().__new__(cls, name)

    def __reduce__(self) -> tuple[Callable[[str], object], tuple[str]]:
        """Operations compare by identity, so a copied or pickled graph must get the table's own."""
        return resolve_name, (f"ndtc.graph.operations.table:{self.upper()}",)

    def c_for(self, operands: DType) -> str:
        return self.c_int if operands == "int32" and self.c_int else self.c


@dataclass(frozen=True, eq=False)
class Node:
    """One vector of `size` values, computed once a step. Nodes compare by identity."""

    op: Operation
    inputs: tuple[Node, ...]
    size: int
    dtype: DType = "float32"
    attrs: Attributes = field(default_factory=dict)
    layer: str = ""  # the layer of the source model that it came from
    # What an integer of 1 stands for, or the least and the greatest if elements differ. Only comments use it.
    scale: tuple[float, ...] = ()

    def __getitem__(self, attribute: str) -> Any:
        return self.attrs[attribute]

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}[{self.size}] {self.layer!r}>"


def ordered(
    roots: Iterable[Node], inputs: Callable[[Node], Iterable[Node]] = lambda n: n.inputs
) -> list[Node]:
    """All that `roots` depend on, each node after its inputs."""
    seen: set[Node] = set()
    order: list[Node] = []
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(list(inputs(node))))
    return order


@dataclass(frozen=True, eq=False)
class Graph:
    """`updates` gives, for each `state` and `delay` node, the value that it takes in when a step ends.

    `activations` are the outputs of the model's activation and spiking layers. They only serve
    to count sparsity, and need not lead to the output.
    """

    input: Node
    output: Node
    updates: Mapping[Node, Node] = field(default_factory=dict)
    activations: tuple[Node, ...] = ()

    @property
    def roots(self) -> list[Node]:
        """The nodes that are live whether or not anything reads them."""
        return [self.input, self.output, *self.activations]

    def _with_roots(self, new: Mapping[Node, Node]) -> Self:
        activations = tuple(new[node] for node in self.activations)
        return replace(self, input=new[self.input], output=new[self.output], activations=activations)

    @cached_property
    def nodes(self) -> list[Node]:
        """The live nodes in an order in which a step can compute them."""
        live = ordered(self.roots, self.sources)
        return ordered([*self.roots, *(self.updates[node] for node in live if node in self.updates)])

    @cached_property
    def memories(self) -> list[Node]:
        """The live `state` and `delay` nodes."""
        return [node for node in self.nodes if node in self.updates]

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        """What reads each node, counting the memory that it updates."""
        users = defaultdict(list)
        for node in self.nodes:
            for source in self.sources(node):
                users[source].append(node)
        return users

    def sources(self, node: Node) -> tuple[Node, ...]:
        """What a node reads, in this step or an earlier one."""
        return (self.updates[node],) if node in self.updates else node.inputs

    def operands(self, node: Node) -> tuple[Node, ...]:
        """Its sources, less those that only choose among the rest."""
        return self.sources(node)[node.op.conditions :]

    def only_user(self, node: Node) -> Node | None:
        readers = set(self.users[node])
        return readers.pop() if len(readers) == 1 and node is not self.output else None

    def narrow(self, members: set[Node], stays: Callable[[Node], bool]) -> None:
        """Take nodes out of `members` until `stays` holds for all that are left."""
        before = None
        while before != len(members):
            before = len(members)
            for node in self.nodes:
                if node in members and not stays(node):
                    members.remove(node)

    def rewrite(
        self, rule: Callable[[Node, Node], Node | None], added: Mapping[Node, Node] | None = None
    ) -> Self:
        """A graph with each node replaced by `rule(node, original)`, or kept where that is None.

        `node` is `original` with its inputs already rewritten. The rule enters each memory that
        it makes in `added`, with an update from either graph.
        """
        new: dict[Node, Node] = {}
        for original in self.nodes:
            inputs = tuple(new[source] for source in original.inputs)
            node = original if inputs == original.inputs else replace(original, inputs=inputs)
            new[original] = rule(node, original) or node
        updates = {
            memory: new.get(value, value) for memory, value in {**self.updates, **(added or {})}.items()
        }
        graph = replace(self._with_roots(new), updates=updates)
        return replace(graph, updates={memory: updates[memory] for memory in graph.memories})
