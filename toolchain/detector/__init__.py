"""The stage before the graph: electrode voltage in, a bin of threshold crossings and power out."""

from ndtc.detector.definition import Definition
from ndtc.detector.detector import Detector

__all__ = ["Definition", "Detector"]
