"""Quantizing for code that other weights will use too. docs/updates.md says what is code and what is data."""

from ndtc.quantize.updatable.layout import Layout, Misfit
from ndtc.quantize.updatable.search import quantize_updatable

__all__ = ["Layout", "Misfit", "quantize_updatable"]
