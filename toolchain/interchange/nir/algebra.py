"""Element-wise arithmetic, multiplied out.

Each node becomes a polynomial with a coefficient for each element. Its variables, the atoms, are the
nodes that are not arithmetic: matrix products, memories, comparisons. `v - s * v`, `v * (1 - s)` and
`select(s, 0, v)` then are one and the same thing.
"""

from collections.abc import Mapping

import numpy as np

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.operations import Array

Monomial = frozenset[Node]
Polynomial = dict[Monomial, Array]
CONSTANT: Monomial = frozenset()
ZERO, ONE = np.zeros(1), np.ones(1)
# Coefficients come from float32 constants, so terms that agree this closely cancel.
ROUNDING = 4e-7
MAX_TERMS = 256


def constant(value: Array | float) -> Polynomial:
    return add({}, {CONSTANT: np.atleast_1d(np.asarray(value, np.float64))})


def variable(atom: Node) -> Polynomial:
    return {frozenset([atom]): ONE}


def coefficient(p: Polynomial, *atoms: Node) -> Array:
    return p.get(frozenset(atoms), ZERO)


def is_constant(p: Polynomial) -> bool:
    return not any(p)


def add(p: Polynomial, q: Polynomial, factor: Array | float = 1) -> Polynomial:
    """`p + factor * q`."""
    total = dict(p)
    for monomial, value in q.items():
        old, new = total.get(monomial, ZERO), value * factor
        total[monomial] = np.where(abs(old + new) < ROUNDING * abs(new), 0, old + new)
        if not total[monomial].any():
            del total[monomial]
    return total


def split(p: Polynomial, atom: Node) -> tuple[Polynomial, Polynomial]:
    """`(a, b)` such that `p = a + atom * b`."""
    without = {monomial: value for monomial, value in p.items() if atom not in monomial}
    return without, {monomial - {atom}: value for monomial, value in p.items() if atom in monomial}


def proportion(p: Polynomial, q: Polynomial) -> tuple[Array, Polynomial] | None:
    """`(k, rest)` such that `p = k * q + rest`, where `rest` has none of `q`'s variable terms."""
    terms = [monomial for monomial in q if monomial]
    if not terms or any(monomial not in p for monomial in terms):
        return None
    norm = sum((q[monomial] ** 2 for monomial in terms), ZERO)
    overlap = sum((p[monomial] * q[monomial] for monomial in terms), ZERO)
    factor = (overlap + (norm == 0)) / (norm + (norm == 0))
    rest = add(p, q, -factor)
    return None if any(monomial in rest for monomial in terms) else (factor, rest)


def crossing(test: Polynomial, value: Polynomial) -> Array | None:
    """The level such that `test > 0` is `value > level`, if there is one."""
    found = proportion(test, value)
    if found and np.all(found[0] > 0) and is_constant(found[1]):
        return -coefficient(found[1]) / found[0]
    return None


class Expansion:
    """A graph's polynomials. A state's atom stands for its change since reset, so all start at zero."""

    def __init__(self, graph: Graph, spike_memories: Mapping[Node, Array] | None = None) -> None:
        self.of: dict[Node, Polynomial] = {}
        # Each comparison is `tests[atom] > 0`, or `>=` for those in `inclusive`.
        self.tests: dict[Node, Polynomial] = {}
        self.inclusive: set[Node] = set()
        self.made_by: dict[Monomial, Node] = {}
        self._heights = spike_memories or {}
        self._binary = set(self._heights)
        for node in graph.nodes:
            self.of[node] = self._expand(node)
            for monomial in self.of[node]:
                self.made_by.setdefault(monomial, node)
        self.updates: dict[Node, Polynomial] = {}
        for memory in graph.memories:
            change = add(self.of[graph.updates[memory]], constant(memory.attrs.get("initial", 0)), -1)
            self.updates[memory] = add({}, change, 1 / self._heights.get(memory, ONE))

    @classmethod
    def of_graph(cls, graph: Graph) -> Expansion:
        """Expands twice: the first pass finds the states that hold last step's spikes."""
        first = cls(graph)
        heights = {
            memory: coefficient(update, atom)
            for memory, update in first.updates.items()
            for atom in next(iter(update), ())
            if memory.attrs.get("steps", 1) == 1 and len(update) == 1 and atom in first.tests
            if np.all(coefficient(update, atom) > 0)
        }
        return cls(graph, heights) if heights else first

    def _expand(self, node: Node) -> Polynomial:
        if node.op is ops.CONST:
            return constant(node["value"])
        if node.op.memory:
            return add(constant(node.attrs.get("initial", 0)), variable(node), self._heights.get(node, ONE))
        if not node.op.elementwise:
            return variable(node)
        operands = [
            self.of[source]
            if source.size == node.size or is_constant(self.of[source])
            else variable(Builder(node.layer).broadcast(source, node.size))
            for source in node.inputs
        ]
        result = self._arithmetic(node, *operands)
        return variable(node) if result is None else result

    def _arithmetic(self, node: Node, *operands: Polynomial) -> Polynomial | None:
        a, b = operands[0], operands[-1]
        match node.op:
            case ops.ADD | ops.SUB:
                return add(a, b, 1 if node.op is ops.ADD else -1)
            case ops.NEG:
                return add({}, a, -1)
            case ops.MUL:
                return self._product(a, b)
            case ops.DIV if is_constant(b) and coefficient(b).all():
                return add({}, a, 1 / coefficient(b))
            case ops.SELECT if (square := self._product(a, a)) is not None and not add(square, a, -1):
                change = self._product(a, add(operands[1], b, -1))
                return None if change is None else add(b, change)
        atoms = {atom for operand in operands for monomial in operand for atom in monomial}
        if len(atoms) <= 1 and atoms <= self._binary:
            return self._by_cases(node, operands, list(atoms))
        return self._comparison(node, add(a, b, -1)) if node.op in (ops.GT, ops.GE) else None

    def _by_cases(self, node: Node, operands: tuple[Polynomial, ...], atoms: list[Node]) -> Polynomial | None:
        """Any function of one spike is a straight line through its two values."""
        with np.errstate(all="ignore"):
            off = node.op.meaning(node)(*(coefficient(p) for p in operands))
            on = node.op.meaning(node)(*(coefficient(p) + coefficient(p, *atoms) for p in operands))
        if not np.isfinite(on + off).all():
            return None
        return add(constant(off), variable(atoms[0]), on - off) if atoms else constant(off)

    def _product(self, p: Polynomial, q: Polynomial) -> Polynomial | None:
        if len(p) * len(q) > MAX_TERMS:
            return None
        total: Polynomial = {}
        for left, factor in p.items():
            for right, value in q.items():
                if not left & right <= self._binary:
                    return None
                total = add(total, {left | right: value}, factor)
        return total

    def _comparison(self, node: Node, test: Polynomial) -> Polynomial:
        """One atom for all the ways of making one comparison, turned so that a high membrane gives 1."""
        membranes = [
            value
            for monomial, value in test.items()
            if len(monomial) == 1 and all(atom.op is ops.STATE for atom in monomial - self._binary)
            if monomial - self._binary
        ]
        turned = bool(membranes) and all(np.all(value <= 0) for value in membranes)
        test, inclusive = add({}, test, -1 if turned else 1), (node.op is ops.GE) != turned
        atom = node
        for known, other in self.tests.items():
            if known.size == node.size and (known in self.inclusive) == inclusive:
                level = crossing(test, other)
                if level is not None and not level.any():
                    atom = known
                    break
        else:
            self.tests[node] = test
            self._binary.add(node)
            if inclusive:
                self.inclusive.add(node)
        return add(constant(1), variable(atom), -1) if turned else variable(atom)
