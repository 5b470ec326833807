"""Kernels in the 16-bit instructions that every Cortex-M has. Costs are cycles of a Cortex-M0."""
