"""A detector's own C, compiled for this machine."""

import ctypes

import numpy as np

from ndtc.build.native import load_native
from ndtc.codegen.detector import detector_sources
from ndtc.detector import Detector
from ndtc.machine.core import HOST
from ndtc.support.firmware_files import firmware_sources


class HostDetector:
    """`Definition.feed`, several hundred times faster."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._library = load_native(
            detector_sources(detector, HOST, "host") | firmware_sources("detector/host.c")
        )
        self._thresholds = np.array(detector.thresholds, np.int32)
        self._state = np.zeros(self._library.host_state_bytes(), np.uint8)
        self._library.host_detector_reset(self._state.ctypes, self._thresholds.ctypes)

    def feed(self, samples: np.ndarray) -> np.ndarray:
        detector = self._detector
        assert samples.dtype == np.int16 and samples.shape[1:] == (detector.channels,)
        samples = np.ascontiguousarray(samples)
        features = np.empty((detector.whole_bins(len(samples)) + 2, detector.features), detector.dtype)
        pointers = (each.ctypes for each in (self._state, self._thresholds, features, samples))
        return features[: self._library.host_feed(*pointers, ctypes.c_size_t(len(samples)))]
