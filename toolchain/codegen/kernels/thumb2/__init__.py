"""Kernels in Thumb-2 with the DSP extension or an FPU, unrolled for each layer's shape."""
