"""Integer layers side by side, whose sums reach the ends of their range and leave with every bit."""

import numpy as np

from ndtc.graph import Builder
from ndtc.graph.bounds import Interval, product_bounds


def _product(b, x, rng, outputs, largest, reach):
    weight = rng.integers(-largest, largest + 1, (outputs, x.size))
    extreme = rng.random(outputs) < 0.5
    weight[extreme] = largest * rng.choice([-1, 1], (extreme.sum(), 1))
    weight = weight.astype(np.int8 if largest == 127 else np.int16)
    bias = rng.integers(-100, 100, outputs) * rng.integers(2)
    shift = max(0, int(product_bounds(weight, bias, Interval(*reach)).magnitude).bit_length() - 31)
    attrs = {"bias": bias.astype(np.int64 if shift else np.int32), "shift": shift, "scale": np.ones(outputs)}
    attrs |= {"density": 0.2, "ones": 0.9, "compact": False}
    sums = b.node("linear", [x], outputs, "int32", weight=weight, **attrs)
    return halves(b, sums)


def halves(b, sums):
    """Floats hold 24 bits, so the two halves of each sum leave apart."""
    upper = b.apply("requantize", sums, shift=16, low=-(2**15), high=2**15 - 1)
    return [b.apply("to_float", half) for half in (upper, b.sub(sums, b.mul(upper, 2**16)))]


def every_shape(shapes, largest, reach, rng):
    (low, high), b = reach, Builder()
    source, results = b.input(max(inputs for inputs, _ in shapes), "int32"), []
    for inputs, outputs in shapes:
        b.layer = f"{inputs} to {outputs}"
        x = b.slice(source, source.size - inputs, source.size)
        if (low, high) != (0, 255):
            spread = b.mul(x, rng.choice([-129, 1, 129] if inputs % 2 else [-129 if low else 129], inputs))
            x = b.apply("requantize", spread, shift=0, low=low, high=high)
        results += _product(b, x, rng, outputs, largest, reach)
    return b.graph(source, b.concat(results))
