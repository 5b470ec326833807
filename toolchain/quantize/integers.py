"""Which values of a float graph are held as integers."""

from ndtc.graph import Graph, Node, ops
from ndtc.graph.bounds import Bounds
from ndtc.graph.ir import ordered
from ndtc.passes.patterns import is_relu, with_constant
from ndtc.quantize.plan import Arithmetic, Plan, Precision

# Fixed point has these, and all that keep whole numbers whole.
IN_FIXED_POINT = (ops.CONST, ops.SIGMOID, ops.TANH)
# Beyond this, 32 bits would leave too few for the fraction.
LARGEST_VALUE = 2**22


def keeps_scales(node: Node) -> bool:
    """Whether the node works on a product's result as it is, with a scale for each output."""
    return is_relu(node) or node.op is ops.GATHER


def accumulated_products(graph: Graph, state: Node) -> list[Node]:
    """The products of two values that a state adds up, such as a variance's squares."""

    def terms(node: Node) -> tuple[Node, ...]:
        return node.inputs if node.op is ops.ADD or with_constant(node, ops.MUL) else ()

    return [node for node in ordered([graph.updates[state]], terms) if node.op is ops.MUL and not terms(node)]


def _converts_for_nothing(product: Node) -> bool:
    """Making a float an integer takes two float operations, and so does its share of a single output."""
    return product.size == 1 and product.inputs[0].op is not ops.WINDOW_SUM


def integer_nodes(graph: Graph, plan: Plan, known: Bounds, whole: set[Node]) -> set[Node]:
    """Integer products and comparisons, and what follows from them within a proved range."""

    def is_product_result(node: Node) -> bool:
        return node.op.product or (keeps_scales(node) and is_product_result(node.inputs[0]))

    def stays(node: Node) -> bool:
        if node.op.product:
            as_cheap = _converts_for_nothing(node) and node.inputs[0] not in members and not plan.compact
            return plan.precision[node.layer] is not Precision.FLOAT32 and not as_cheap
        if node.op is ops.INPUT:
            return node in whole
        if node.op.comparison:
            return True
        if not members.issuperset(graph.operands(node)):
            return False
        if is_product_result(node):
            return True
        allowed = node in whole or plan.arithmetic is Arithmetic.FIXED or node.op is ops.CONST
        bounded = known[node].magnitude <= LARGEST_VALUE or node.op not in (
            ops.CONST,
            ops.STATE,
            ops.DELAY,
            ops.MUL,
        )
        return allowed and bounded and (node.op.keeps_whole or node.op in IN_FIXED_POINT)

    members = set(graph.nodes)
    graph.narrow(members, stays)
    return members
