"""A float graph as NIR.

`algebra` multiplies the element-wise arithmetic out, so that spelling no longer matters; `dynamics`
finds neurons in the result; `shapes` gives convolutions their axes back; `writer` makes the nodes.
"""

import io

import h5py
import nir

from ndtc.graph import Graph
from ndtc.interchange.nir.writer import Writer
from ndtc.passes.find_delay_lines import find_delay_lines

__all__ = ["nir_bytes", "nir_file", "to_nir"]

# What snnTorch takes every file's step to be.
NOMINAL_DT = 1e-4


def to_nir(graph: Graph, dt: float | None = None, bin_s: float | None = None) -> nir.NIRGraph:
    """The same dynamics under forward-Euler steps of `dt`, or an NdtcError naming what NIR lacks.

    `bin_s` is the time that a step really takes, where that is not `dt`. The graph's metadata has `dt`
    and, if all neurons agree, `reset`. Each spiking node's has `reset` and, unless zero, `v_initial`.
    """
    if any(update.op.view for update in graph.updates.values()):
        graph = find_delay_lines(graph)  # or a window would shift along through one vast matrix
    result = Writer(graph, dt or bin_s or NOMINAL_DT).write()
    if not dt and not bin_s:
        result.metadata["dt_is_nominal"] = True
    elif dt and bin_s and dt != bin_s:
        result.metadata["bin_s"] = bin_s
    return result


def nir_bytes(graph: Graph, dt: float | None = None, bin_s: float | None = None) -> bytes:
    return nir_file(to_nir(graph, dt, bin_s))


def nir_file(graph: nir.NIRGraph) -> bytes:
    """nir 1.0.4 refuses a file with `v_reset`, and later releases take a missing one as zero."""
    file = io.BytesIO()
    nir.write(file, graph)
    with h5py.File(file, "r+") as written:
        for node in written["node/nodes"].values():
            if "v_reset" in node and not node["v_reset"][()].any():
                del node["v_reset"]
    return file.getvalue()
