"""The operations of a graph. `table.py` has an entry for each, which is `ndtc.graph.ops` to other parts."""

from ndtc.graph.operations.meanings import Array, conv_output_shape, conv_patches

__all__ = ["Array", "conv_output_shape", "conv_patches"]
