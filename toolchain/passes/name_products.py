"""Give each product a name of its own, by which its precision is chosen and reported."""

from dataclasses import replace

from ndtc.graph import Graph, Node


def name_products(graph: Graph) -> Graph:
    taken: set[str] = set()

    def rule(node: Node, _: Node) -> Node | None:
        if not node.op.product:
            return None
        name = base = node.layer or node.op
        repeats = 1
        while name in taken:
            repeats += 1
            name = f"{base} #{repeats}"
        taken.add(name)
        return replace(node, layer=name)

    return graph.rewrite(rule)
