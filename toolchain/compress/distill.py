"""A short training of a reduced graph toward the original's outputs.

Only the layers after the last memory are trained, so every step is a sample of its own.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ndtc.graph import Graph, Interpreter, Node, Operation, ops
from ndtc.graph.ir import ordered
from ndtc.passes.patterns import with_attributes

ITERATIONS, BATCH = 1200, 256
# Each layer's learning rate, as a share of its weights' size.
RATE = 0.02
SPECIAL: dict[Operation, Callable[..., Tensor]] = {
    ops.SELECT: lambda condition, chosen, otherwise: torch.where(condition != 0, chosen, otherwise),
    ops.SQRT: lambda x: x.clamp(min=1e-12).sqrt(),  # its slope at zero is infinite
}


def _evaluated(node: Node, operands: list[Tensor], parameters: dict[Node, list[Tensor]]) -> Tensor:
    x = operands[0]
    match node.op:
        case ops.LINEAR:
            return torch.nn.functional.linear(x, *parameters[node])
        case ops.GATHER:
            return x[:, node["index"].astype(np.int64)]
        case ops.CONCAT:
            return torch.cat(operands, dim=1)
        case ops.REDUCE:
            terms = x.reshape(-1, *node["shape"])
            return (terms.sum(dim=2) if node["kind"] == "sum" else terms.amax(dim=2)).flatten(1)
    return (SPECIAL.get(node.op) or getattr(torch, node.op))(*operands).float()


def _differentiable(op: Operation) -> bool:
    """An element-wise operation that PyTorch has under the same name is taken from there."""
    return op.view or op in (ops.LINEAR, ops.REDUCE, *SPECIAL) or (op.elementwise and hasattr(torch, op))


def _trainable(graph: Graph) -> list[Node]:
    """The nodes between the output and the nearest that must stay, starting from a linear layer."""
    staying = [*graph.updates.values(), *(node for node in graph.nodes if not _differentiable(node.op))]
    fixed = set(ordered(staying))
    trainable: dict[Node, None] = {}
    for node in graph.nodes:
        if node not in fixed and (
            node.op is ops.LINEAR or any(source in trainable for source in node.inputs)
        ):
            trainable[node] = None
    return list(trainable)


def distill(graph: Graph, inputs: np.ndarray, wanted: np.ndarray) -> Graph:
    nodes = _trainable(graph)
    if graph.output not in nodes:
        return graph
    given = list(dict.fromkeys(source for node in nodes for source in node.inputs if source not in nodes))
    blocks = [[values[node] for node in given] for values in Interpreter(graph).blocks(inputs)]
    recorded = {
        node: torch.from_numpy(np.concatenate(parts)) for node, *parts in zip(given, *blocks, strict=True)
    }
    layers = [node for node in nodes if node.op is ops.LINEAR]
    parameters = {
        node: [torch.tensor(node[part], requires_grad=True) for part in ("weight", "bias")] for node in layers
    }
    rates = [RATE * float(np.sqrt(np.square(node["weight"]).mean())) for node in layers]
    groups = [{"params": parameters[node], "lr": rate} for node, rate in zip(layers, rates, strict=True)]
    optimizer = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, ITERATIONS)
    targets, spread = torch.from_numpy(wanted), float(wanted.var(axis=0).mean())
    with torch.enable_grad():
        for batch in torch.from_numpy(
            np.random.default_rng(0).integers(len(inputs), size=(ITERATIONS, BATCH))
        ):
            values = {node: rows[batch] for node, rows in recorded.items()}
            for node in nodes:
                values[node] = _evaluated(node, [values[source] for source in node.inputs], parameters)
            loss = (values[graph.output] - targets[batch]).square().mean() / spread
            if not loss.requires_grad or not loss.isfinite():
                return graph
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()

    def trained(node: Node, original: Node) -> Node | None:
        if original not in parameters:
            return None
        weight, bias = (part.detach().numpy() for part in parameters[original])
        # Pruned weights stay pruned.
        return with_attributes(node, weight=weight * (original["weight"] != 0), bias=bias + 0)

    return graph.rewrite(trained)
