"""A decoder as a step function over flat vectors. `spec.py` says which graphs are legal."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

DType = Literal["float32", "int32"]


@dataclass(frozen=True, eq=False)
class Node:
    """One vector of `size` values, computed once a step. Nodes compare by identity."""

    op: str
    inputs: tuple[Node, ...]
    size: int
    dtype: DType = "float32"
    attrs: Mapping[str, Any] = field(default_factory=dict)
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

    One core's part of a placed decoder also has `sends`, and `receive` nodes for what other cores send.
    Its step runs in phases, and a `receive` has its values from its `phase` on.
    """

    input: Node
    output: Node
    updates: Mapping[Node, Node] = field(default_factory=dict)
    activations: tuple[Node, ...] = ()
    sends: tuple[Node, ...] = ()

    @cached_property
    def nodes(self) -> list[Node]:
        """The live nodes in an order in which a step can compute them."""
        roots = [self.input, self.output, *self.activations, *self.sends]
        live = ordered(roots, self.sources)
        return ordered([*roots, *(self.updates[node] for node in live if node in self.updates)])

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
    ) -> Graph:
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
        graph = Graph(new[self.input], new[self.output], updates, tuple(new[n] for n in self.activations))
        graph = replace(graph, sends=tuple(new[node] for node in self.sends))
        return replace(graph, updates={memory: updates[memory] for memory in graph.memories})
