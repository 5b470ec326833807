"""Delay `f(value)` in place of `value` where a window on its last steps is only ever read through `f`.

A bin is then made an integer once, as it arrives, and waits in half the memory.
"""

from dataclasses import replace

from ndtc.graph import Builder, Graph, Node, ops
from ndtc.graph.ir import ordered
from ndtc.graph.parameters import varies
from ndtc.passes.compute_before_storing import applied, sole_function
from ndtc.passes.patterns import as_tap


def _moved(graph: Graph, window: Node) -> Graph | None:
    parts = ordered([window], lambda node: node.inputs if node.op.view else ())
    taps = {part: as_tap(graph, part) for part in parts if not part.op.view}
    delays = [part for part, (_, lag) in taps.items() if lag]
    sources = {source for source, _ in taps.values()}
    if not delays or sum(source.size for source in sources) >= window.size:
        return None
    function = sole_function(graph, window)
    if not function or any(
        x.op is ops.CONST and (x.size > 1 or varies(x)) for node in function[1:] for x in node.inputs
    ):
        return None
    kept = [part for part in parts if part is not window and (part.op.view or part in delays)]
    if graph.output in kept or any(user not in parts for part in kept for user in graph.users[part]):
        return None
    b, last = Builder(window.layer), function[-1]
    if applied(function, b.const([0], window.dtype))["value"].any():
        return None  # a line starts full of zeros
    results = {source: applied(function, source) for source in sources}
    new = {part: b.delay(part.size, taps[part][1], last.dtype) for part in delays}
    new = {part: replace(line, scale=last.scale) for part, line in new.items()}
    updates = {line: results[taps[part][0]] for part, line in new.items()}
    for part in parts:
        if part.op.view:
            inputs = tuple(new[source] for source in part.inputs)
            new[part] = replace(part, inputs=inputs, dtype=last.dtype, scale=last.scale)
        elif part not in new:
            new[part] = results[part]
    # Both stay alive until the rewrite has run, as what is delayed may depend on the old window.
    both = replace(graph, updates={**graph.updates, **updates}, activations=(new[window],))
    return replace(both.rewrite(lambda _, old: new[window] if old is last else None), activations=())


def compute_before_delaying(graph: Graph) -> Graph:
    while any(memory.op is ops.DELAY for memory in graph.memories):
        moves = (_moved(graph, node) for node in graph.nodes if node.op.view)
        if (moved := next(filter(None, moves), None)) is None:
            break
        graph = moved
    return graph
