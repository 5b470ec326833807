"""The `library/` folder: the generated C, its self-test, and files for other people's build systems."""

from collections.abc import Mapping

import numpy as np

from ndtc import __version__
from ndtc.backends.cmake import cmake_target
from ndtc.codegen.library import Library
from ndtc.codegen.text import string_literal
from ndtc.container import Compiled
from ndtc.graph.interpreter import MAX_COUNT, Interpreter
from ndtc.graph.ir import Graph
from ndtc.support.firmware_files import render_firmware

# The size of each test bin's values: mean counts, or the spread of features.
LEVELS = (0.05, 0.2, 0.1, 0.5, 0.0, 0.15, 1.0, 0.3, 0.02, 3.0, 0.2, 0.1, 10.0)
MAX_STEPS = 128
MAX_EXPECTED_VALUES = 2048


def library_folder(
    compiled: Compiled, library: Library, others: Mapping[str, list[str]] | None = None
) -> dict[str, str]:
    """Each file's text, by its path from the folder that is deployed to.

    `others` has the `.c` files of the libraries that share the folder, by their names.
    """
    name = library.name
    bins, expected = _test_vector(compiled.quantized, library)
    values = {"name": name, "library": library, "bins": bins, "expected": expected, "version": __version__}
    files = dict(library.files)
    for suffix in ("h", "c"):
        files[f"{name}_selftest.{suffix}"] = render_firmware(f"portable/selftest.{suffix}.j2", **values)
    files[f"{name}_recording.h"] = render_firmware(
        "portable/recording.h.j2",
        name=name,
        bin_us=round((compiled.bin_s or 0) * 1e6),
        channels=[string_literal(channel) for channel in compiled.channels or ()],
    )
    units = {**(others or {}), name: sorted(file for file in files if file.endswith(".c"))}
    targets = {each: cmake_target(each) for each in sorted(units)}
    for file in ("CMakeLists.txt", "library.properties"):
        files[file] = render_firmware(f"portable/{file}.j2", units=units, targets=targets, **values)
    return {f"library/{file}": text for file, text in files.items()}


def _test_vector(quantized: Graph, library: Library) -> tuple[list[list[str]], list[list[str]]]:
    """Bins from silent to busy, and the bits that the interpreter answers them with, as C literals."""
    # Unlike the newer generators, this one gives the same numbers in every release of NumPy.
    random = np.random.RandomState(0)
    levels = np.broadcast_to(np.array(LEVELS)[:, None], (len(LEVELS), library.inputs))
    if library.input_dtype is np.uint8:
        bins = np.minimum(random.poisson(levels), MAX_COUNT).astype(np.uint8)
        literals = [[str(count) for count in row] for row in bins.tolist()]
    else:
        # Multiples of 1/256 are exact in a few decimal digits, whatever the compiler.
        bins = (np.rint(random.normal(levels, levels * 2) * 256) / 256).astype(np.float32)
        literals = [[f"{value}f" for value in row] for row in bins.tolist()]
    steps = int(np.clip(MAX_EXPECTED_VALUES // library.outputs, len(bins), MAX_STEPS))
    outputs = Interpreter(quantized).run(bins[np.arange(steps) % len(bins)])
    return literals, [[f"0x{bits:08X}u" for bits in row] for row in outputs.view(np.uint32).tolist()]
