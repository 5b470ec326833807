"""The `library/` folder: the generated C, its self-test, and files for other people's build systems."""

from collections.abc import Mapping

import numpy as np

from ndtc import __version__
from ndtc.backends.cmake import cmake_target
from ndtc.codegen.library import Library
from ndtc.codegen.selftest import expected_outputs, selftest_bins
from ndtc.codegen.tables import ALWAYS, WITH_DSP, WITH_THUMB
from ndtc.codegen.text import string_literal
from ndtc.container import Compiled
from ndtc.graph.ir import Graph
from ndtc.support.firmware_files import render_firmware

# What a block's file is called, for a build that lacks some of the library's kernels.
LESSER_BUILDS = {WITH_DSP: "soft_float", WITH_THUMB: "thumb", ALWAYS: "plain_c"}


def library_folder(
    compiled: Compiled, library: Library, others: Mapping[str, list[str]] | None = None
) -> dict[str, str]:
    """Each file's text, by its path from the folder that is deployed to.

    `others` has the `.c` files of the libraries that share the folder, by their names.
    """
    name = library.name
    bins, expected = _test_vector(compiled.quantized)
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


def block_files(library: Library) -> dict[str, bytes]:
    """An updatable library's weights, by their paths from the folder that is deployed to."""
    blocks = {"": library.block} if library.block else {}
    blocks |= {f"_{LESSER_BUILDS[build]}": block for build, block in library.other_blocks.items()}
    return {f"library/{library.name}_weights{suffix}.bin": block for suffix, block in blocks.items()}


def _test_vector(quantized: Graph) -> tuple[list[list[str]], list[list[str]]]:
    """The self-test's bins, and the bits of their answers, as C literals."""
    bins, outputs = selftest_bins(quantized), expected_outputs(quantized).view(np.uint32)
    suffix = "f" if bins.dtype == np.float32 else ""
    literals = [[f"{value}{suffix}" for value in row] for row in bins.tolist()]
    return literals, [[f"0x{bits:08X}u" for bits in row] for row in outputs.tolist()]
