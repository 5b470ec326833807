"""The stack that a step can take in a build that ndtc never sees."""

from dataclasses import dataclass

from ndtc.graph import Graph

# For saved registers and spills. Unoptimised code keeps every value in a slot of its own, and more so
# around instrumentation.
FIXED_ALLOWANCE, OPERATION_ALLOWANCE = 512, 40
# For the frame of `step_events`, and for the compiler's own routines, such as those for floats.
CALLS_ALLOWANCE = 128


@dataclass(frozen=True)
class StackBound:
    arrays: int
    kernels: int
    allowance: int
    step_frame: int  # what all this leaves for the step function itself

    @property
    def total(self) -> int:
        return self.arrays + self.kernels + self.allowance


def stack_bound(graph: Graph, arrays: int, kernels: int) -> StackBound:
    counts = graph.input.size if graph.input.dtype == "int32" else 0  # which `step_events` gathers
    operations = sum(bool(node.inputs) for node in graph.nodes)
    spills = FIXED_ALLOWANCE + OPERATION_ALLOWANCE * operations
    return StackBound(
        arrays + counts, kernels, spills + CALLS_ALLOWANCE, step_frame=max(arrays, counts) + spills
    )
