"""What the names and the edges of an ONNX graph say of its states. The format has no way to declare them."""

import re

import onnx

from ndtc.frontends.onnx.arithmetic import ACTIVATIONS
from ndtc.frontends.onnx.evaluation import TRUTHS, reads
from ndtc.frontends.onnx.layout import LAYOUT
from ndtc.frontends.onnx.products import PRODUCTS, RECURRENT
from ndtc.frontends.states import ARITHMETIC, CURVE, INPUT, PRODUCT, Flow

AFFIXES = r"in|out|input|output|next|new|prev|old|last|init|initial|past|present|updated|final"
STEPS = {
    **dict.fromkeys(LAYOUT, 0),
    **dict.fromkeys(PRODUCTS, PRODUCT),
    **dict.fromkeys((*ACTIVATIONS, *TRUTHS), CURVE),
}


def same_stem(state: str, output: str) -> bool:
    """As in h and h_out, state_2 and next_state_2, or h0 and hn."""

    def stem(name: str) -> str:
        return "".join(
            word for word in re.split(r"[\W_]+", str(name).lower()) if not re.fullmatch(AFFIXES, word)
        )

    name = stem(state)
    return bool(name) and not name.isdigit() and stem(output) in (name, re.sub("0$", "n", name))


def flow(graph: onnx.GraphProto, recording: str, states: list[str]) -> Flow:
    reached = {INPUT: _distances(graph, [recording])} | {
        state: _distances(graph, [state]) for state in states
    }
    return {
        port.name: {source: each[port.name] for source, each in reached.items() if port.name in each}
        for port in graph.output
    }


def final_states(graph: onnx.GraphProto) -> set[str]:
    """The values that are a recurrent layer's last state, only rearranged."""
    finals = [name for node in graph.node if node.op_type in RECURRENT for name in node.output[1:] if name]
    return {name for name, distance in _distances(graph, finals).items() if not distance}


def _distances(graph: onnx.GraphProto, sources: list[str]) -> dict[str, float]:
    distances = dict.fromkeys(sources, 0.0)
    for node in graph.node:
        known = [distances[name] for name in reads(node) if name in distances]
        if known and node.op_type != "Shape":
            reached = min(known) + STEPS.get(node.op_type, ARITHMETIC)
            distances.update((name, reached) for name in node.output if name and name not in sources)
        if node.op_type in RECURRENT:
            ends = zip(node.input[5:7], node.output[1:], strict=False)
            distances |= {
                end: distances[start] + ARITHMETIC
                for start, end in ends
                if end and start in distances and end not in sources
            }
    return distances
