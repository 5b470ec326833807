"""Collects the linear operations between two NIR nodes into one matrix for each source."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ndtc.graph import Node, ops
from ndtc.graph.operations import Array, conv_patches
from ndtc.interchange.nir.algebra import Expansion, Polynomial
from ndtc.interchange.nir.shapes import Shapes
from ndtc.support.errors import NdtcError

MAX_MATRIX_VALUES = 1 << 25
# Sparse while it only scales and picks values; an array once it holds a layer's weights.
type Matrix = sparse.sparray | Array
NAMES = {
    ops.MUL: "a product of two signals",
    ops.DIV: "a division by a signal",
    ops.REDUCE: "a maximum",
    ops.MAXIMUM: "a ReLU, clamp or maximum",
    ops.MINIMUM: "a clamp or minimum",
    ops.EQ: "a test of equality",
    ops.SELECT: "a choice between signals",
}


def inexpressible(node: Node, what: str | None = None) -> NdtcError:
    where = f"layer {node.layer!r}" if node.layer else "the model"
    return NdtcError(
        f"NIR cannot express {what or NAMES.get(node.op, node.op)} in {where}; use --onnx instead"
    )


class LinearMap:
    """A polynomial as `bias + sum(matrix @ atom)`, over atoms that are NIR nodes of their own."""

    def __init__(
        self, value: Polynomial, size: int, expansion: Expansion, shapes: Shapes, simplify: Callable
    ) -> None:
        self.bias = np.zeros(size)
        self.matrices: dict[Node, Matrix] = {}
        self.layers: dict[Node, str] = {}
        self._expansion, self._shapes = expansion, shapes
        waiting = [(value, sparse.eye_array(size, format="csr"), "")]
        for polynomial, matrix, layer in waiting:
            for monomial, factor in simplify(polynomial).items():
                factor = np.broadcast_to(factor, matrix.shape[1])
                if not monomial:
                    self.bias += matrix @ factor
                elif len(monomial) > 1:
                    raise self._product_error(monomial)
                else:
                    waiting += self._follow(next(iter(monomial)), matrix @ sparse.diags_array(factor), layer)

    def _follow(self, atom: Node, matrix: Matrix, layer: str) -> list[tuple[Polynomial, Matrix, str]]:
        if atom.op is ops.CONCAT:
            ends = np.cumsum([source.size for source in atom.inputs])
            return [
                (self._expansion.of[source], matrix[:, end - source.size : end], layer)
                for source, end in zip(atom.inputs, ends, strict=True)
            ]
        if atom.op is ops.LINEAR and sparse.issparse(matrix):
            self.bias += matrix @ atom["bias"]
            matrix, layer = matrix @ atom["weight"].astype(np.float64), atom.layer
        elif atom.op is ops.CONV and atom not in self._shapes.convs:
            self.bias += matrix @ np.repeat(atom["bias"], atom.size // len(atom["bias"]))
            matrix, layer = matrix @ _conv_matrix(atom), layer or atom.layer
        elif atom.op is ops.GATHER:
            matrix = matrix @ _picking(atom["index"][:, None], 1, atom.inputs[0].size)
        elif atom.op is ops.REDUCE and atom["kind"] == "sum" and atom not in self._shapes.pools:
            index = np.arange(atom.inputs[0].size).reshape(atom["shape"]).transpose(0, 2, 1)
            matrix = matrix @ _picking(index.reshape(atom.size, -1), 1, index.size)
        else:
            self.matrices[atom] = self.matrices[atom] + matrix if atom in self.matrices else matrix
            self.layers[atom] = self.layers.get(atom) or layer
            return []
        return [(self._expansion.of[atom.inputs[0]], matrix, layer)]

    def _product_error(self, monomial: frozenset[Node]) -> NdtcError:
        made_by, tests = self._expansion.made_by, self._expansion.tests
        node = made_by.get(monomial) or min(monomial, key=lambda atom: atom.layer)
        for atom in sorted(monomial, key=lambda atom: (atom.layer, atom.op)):
            if atom.op in (ops.SIGMOID, ops.TANH):
                return inexpressible(atom, f"a {atom.op} gate")
        if any(atom in tests for atom in monomial):
            return inexpressible(
                node,
                "a product with a spike other than a plain reset (such as a pause after the spike, "
                "a graded event, or reading a membrane that resets)",
            )
        return inexpressible(node, NAMES[ops.MUL])


def diagonal(matrix: Matrix) -> Array | None:
    """The factors, if the matrix only scales."""
    if isinstance(matrix, np.ndarray) or matrix.shape[0] != matrix.shape[1]:
        return None
    factors = matrix.diagonal()
    return factors if np.count_nonzero(factors) == matrix.count_nonzero() else None


def dense(matrix: Matrix, source: Node) -> Array:
    if np.prod(matrix.shape) > MAX_MATRIX_VALUES:
        raise inexpressible(source, f"a rearrangement of {source.size:,} values, except as a vast matrix,")
    return np.ascontiguousarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), np.float32)


def _picking(index: Array, weights: Array | float, columns: int) -> Matrix:
    """Row `r` adds up the values at `index[r]`."""
    rows = np.repeat(np.arange(len(index)), index.shape[1])
    values = np.broadcast_to(weights, index.shape).astype(np.float64).ravel()
    return sparse.csr_array((values, (rows, index.ravel())), (len(index), columns))


def _conv_matrix(node: Node) -> Matrix:
    patches, channels = conv_patches(node.attrs), len(node["weight"])
    index = np.repeat(patches, channels // len(patches), axis=0).reshape(node.size, -1)
    weights = np.repeat(node["weight"].reshape(channels, -1), patches.shape[1], axis=0)
    return _picking(index, weights, node.inputs[0].size + 1)[:, :-1]
