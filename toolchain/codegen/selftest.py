"""The bins of the library's self-test, and what the interpreter answers them with."""

import numpy as np

from ndtc.graph import Graph, Interpreter
from ndtc.graph.interpreter import MAX_COUNT

# The size of each test bin's values: mean counts, or the spread of features.
LEVELS = (0.05, 0.2, 0.1, 0.5, 0.0, 0.15, 1.0, 0.3, 0.02, 3.0, 0.2, 0.1, 10.0)
MAX_STEPS = 128
MAX_EXPECTED_VALUES = 2048


def selftest_bins(quantized: Graph) -> np.ndarray:
    """From silent to busy."""
    # Unlike the newer generators, this one gives the same numbers in every release of NumPy.
    random = np.random.RandomState(0)
    levels = np.broadcast_to(np.array(LEVELS)[:, None], (len(LEVELS), quantized.input.size))
    if quantized.input.dtype == "int32":
        return np.minimum(random.poisson(levels), MAX_COUNT).astype(np.uint8)
    # Multiples of 1/256 are exact in a few decimal digits, whatever the compiler.
    return (np.rint(random.normal(levels, levels * 2) * 256) / 256).astype(np.float32)


def expected_outputs(quantized: Graph) -> np.ndarray:
    bins = selftest_bins(quantized)
    steps = int(np.clip(MAX_EXPECTED_VALUES // quantized.output.size, len(bins), MAX_STEPS))
    return Interpreter(quantized).run(bins[np.arange(steps) % len(bins)])
