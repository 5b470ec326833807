"""From a file of raw voltage to a recording that holds what the firmware will compute."""

from ndtc.features.extraction import Features, calibrate, check_fit, extract
from ndtc.features.file import detector_of, save_features

__all__ = ["Features", "calibrate", "check_fit", "detector_of", "extract", "save_features"]
