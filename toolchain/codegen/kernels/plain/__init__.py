"""Kernels in plain C, which every library has."""
