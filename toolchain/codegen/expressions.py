"""Element-wise operations as C expressions for one element."""

from collections import Counter

import numpy as np

from ndtc.codegen.activations import activations_in
from ndtc.codegen.function import Function
from ndtc.codegen.labels import meaning_of
from ndtc.codegen.storage import SHORT
from ndtc.codegen.text import C_TYPES, literal
from ndtc.graph import Node, ops
from ndtc.graph.bounds import INT32, Bounds, Interval, span
from ndtc.graph.ir import ordered
from ndtc.graph.parameters import varies
from ndtc.passes.patterns import with_constant

# These take no constant as an immediate, so a wide one is better kept in a register.
WITHOUT_IMMEDIATES = (ops.MUL_HIGH, ops.MAXIMUM, ops.MINIMUM)
SMALL_FACTOR = 2**30 - 2**17  # see `ndtc_mul_high_small`


def bare(expression: str) -> str:
    """Every expression that starts with a bracket is wrapped in it whole."""
    return expression[1:-1] if expression.startswith("(") else expression


def _exponent(number: int) -> int | None:
    return number.bit_length() - 1 if number > 1 and number.bit_count() == 1 else None


def has_gain(node: Node) -> bool:
    """Whether it is a product with a constant that `ndtc_floats.h` can take apart."""
    if node.op is not ops.MUL or node.dtype != "float32" or node.inputs[1].op is not ops.CONST:
        return False
    gain = node.inputs[1]
    return (Interval(*gain["room"]) if varies(gain) else span(gain["value"])).within(2.0**-60, 2.0**60)


class Expressions:
    """Of one loop. `text` holds what it has computed so far, and a comparison is a bool there."""

    def __init__(self, function: Function, loop: list[Node], stored: list[Node], known: Bounds) -> None:
        self.function, self.known, self._stored = function, known, stored
        self.index = "i" if loop[0].size > 1 else "0"
        self.text: dict[Node, str] = {}
        self.decided: dict[Node, bool] = {}  # within a branch on a comparison
        self._constants: dict[tuple[Node, str, str], str] = {}
        self._loop = loop
        self.activations = activations_in(set(loop), known)
        self.nodes = self.needed_for(stored)
        self.uses = Counter(source for node in self.nodes for source in self._operands(node))
        for node in self.nodes:
            for source in self._operands(node) if node.op in WITHOUT_IMMEDIATES and node.size > SHORT else ():
                is_literal = source.op is ops.CONST and source.dtype == "int32" and not varies(source)
                if is_literal and abs(source["value"]).max() > 0xFFFF:
                    self._hold(source, node)

    def _operands(self, node: Node) -> tuple[Node, ...]:
        if node in self.activations:
            return (self.activations[node][1],)
        if node.op is ops.SELECT and node.inputs[0] in self.decided:
            return (node.inputs[1 if self.decided[node.inputs[0]] else 2],)
        return node.inputs

    def needed_for(self, results: list[Node]) -> list[Node]:
        """The loop without the insides of activations, and without the sides that a branch rules out."""
        members = set(self._loop)
        needed = set(ordered(results, lambda node: self._operands(node) if node in members else ()))
        return [node for node in self._loop if node in needed]

    def _hold(self, constant: Node, user: Node) -> None:
        """Or the compiler would build it again for every element."""
        if constant in self.text:
            return
        function, (layer, role) = self.function, self.function.labels.of_constant(user)
        if constant.size == 1:
            value = literal(constant["value"][0])
            name = self.text[constant] = function.declare(
                "int32_t", layer, role, value, meaning_of(constant, user)
            )
        else:
            table = function.tables.add(layer, f"{role}s", constant["value"])
            name = function.declare("const int32_t *", layer, f"held_{role}s", table)
            self.text[constant] = f"{name}[i]"
        function.declarations.append(f"NDTC_HOLD({name});")

    def _constant(self, constant: Node, user: Node) -> str:
        function, (layer, role) = self.function, self.function.labels.of_constant(user)
        if constant.size > 1:
            return f"{function.table(constant, layer, f'{role}s')}[{self.index}]"
        value = constant["value"][0]
        if value in (0, 1) and not varies(constant):
            return literal(value)
        key = constant, role, meaning_of(constant, user)
        if key not in self._constants:
            ctype = f"const {C_TYPES[constant.dtype]}"
            self._constants[key] = function.declare(
                ctype, layer, role, function.scalar(constant, layer, role), key[2]
            )
        return self._constants[key]

    def value(self, node: Node, user: Node) -> str:
        if node in self.decided:
            return "1.0f" if self.decided[node] else "0.0f"
        if node in self.text:
            return f"((float){self.text[node]})" if node.op.comparison else self.text[node]
        if node.op is ops.CONST:
            return self._constant(node, user)
        element = self.function.element(node, self.index)
        return f"((int32_t){element})" if self.function.is_unsigned(node) else element

    def _condition(self, node: Node, user: Node) -> str:
        if node in self.text and node.op.comparison:
            return self.text[node]
        return f"({self.value(node, user)} != 0.0f)"

    def _call(self, name: str, user: Node, *operands: Node | str) -> str:
        texts = (each if isinstance(each, str) else self.value(each, user) for each in operands)
        return f"{name}({', '.join(map(bare, texts))})"

    def _limited(self, general: str, by_bits: str, node: Node, *x: str) -> str:
        """A call that keeps `x` within a node's limits, which are mostly those of so many bits."""
        low, high = node["low"], node["high"]
        if (bits := _exponent(high + 1)) and low == -high - 1:
            return self._call(f"{by_bits}_signed", node, *x, str(bits + 1))
        if bits and low == 0:
            return self._call(f"{by_bits}_unsigned", node, *x, str(bits))
        layer = self.function.labels.layer(node)
        limits = (
            self.function.declare("const int32_t", layer, role, literal(limit)) if limit else "0"
            for role, limit in (("lower_limit", low), ("upper_limit", high))
        )
        return self._call(general, node, *x, *limits)

    def _requantized(self, node: Node, x: str) -> str:
        shift, low, high = node["shift"], node["low"], node["high"]
        shifted = f"ndtc_shr({bare(x)}, {shift})" if shift else x
        reached = self.known[node.inputs[0]]
        if (low, high) == INT32 or (low <= int(reached.low) >> shift and int(reached.high) >> shift <= high):
            return shifted
        return self._limited("ndtc_clamp", "ndtc_saturate", node, shifted)

    def _high_product(self, name: str, product: Node, *base: str) -> str:
        for other, factor in (product.inputs, product.inputs[::-1]):
            if self.known[factor].magnitude < SMALL_FACTOR:
                return self._call(f"{name}_small", product, *base, other, factor)
        return self._call(name, product, *base, *product.inputs)

    def _selected(self, node: Node) -> str:
        if node.inputs[0] in self.decided:
            return self.value(self._operands(node)[0], node)
        condition = self._condition(node.inputs[0], node)
        return f"({condition} ? {self.value(node.inputs[1], node)} : {self.value(node.inputs[2], node)})"

    def _activated(self, node: Node) -> str:
        activation, argument = self.activations[node]
        table = activation.table
        tables = [] if table is None else [self.function.tables.add("", activation.table_name, table)]
        return self._call(activation.function, node, argument, *tables)

    def of(self, node: Node) -> str:
        first = node.inputs[0]
        if node in self.activations:
            return self._activated(node)
        if node.op is ops.SELECT:
            return self._selected(node)
        for base, product in (node.inputs, node.inputs[::-1]) if node.op is ops.ADD else ():
            if product.op is ops.MUL_HIGH and product in self.text and self.is_used_once(product):
                return self._high_product("ndtc_add_mul_high", product, self.value(base, node))
        if node.op is ops.TO_INT and first.op.comparison and node["high"] > 0:
            if first in self.decided:
                return str(int(self.decided[first]))
            return f"((int32_t){self._condition(first, node)})"
        if node.op is ops.TO_INT and first in self.text and self.is_used_once(first) and has_gain(first):
            x, gain = (self.value(factor, first) for factor in first.inputs)
            return self._limited("ndtc_scale_to_int", "ndtc_scale_to", node, x, gain)
        x, scaled = self.value(first, node), with_constant(node, ops.MUL)
        if (
            first.op is ops.TO_FLOAT
            and has_gain(node)
            and not varies(node.inputs[1])
            and np.all(np.frexp(node.inputs[1]["value"])[0] == 0.5)
        ):
            return self._call("ndtc_times_power", node, x, node.inputs[1])
        if (
            scaled
            and node.dtype == "int32"
            and scaled[1].size == 1
            and not varies(node.inputs[1])
            and (bits := _exponent(int(scaled[1][0])))
        ):
            return f"ndtc_shl({bare(x)}, {bits})"
        match node.op:
            case ops.TO_INT:
                return self._limited("ndtc_to_int", "ndtc_to", node, x)
            case ops.REQUANTIZE:
                return self._requantized(node, x)
            case ops.MUL_HIGH:
                return self._high_product("ndtc_mul_high", node)
            case ops.LOOKUP:
                return f"{self.function.tables.add('', 'curve', node['table'])}[{x} + {-node['first']}]"
        template, operands = node.op.c_for(first.dtype), [self.value(each, node) for each in node.inputs]
        return template.format(*map(bare, operands) if template[0].isalpha() else operands)

    def is_used_once(self, node: Node) -> bool:
        return self.uses[node] == 1 and node not in self._stored
