"""The voltage detector as C, with a kernel for each instruction set."""

from ndtc.codegen.detector.sources import detector_sources

__all__ = ["detector_sources"]
