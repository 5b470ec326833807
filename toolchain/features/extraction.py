"""Two passes over the voltage: one to set the thresholds, and one to detect."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ndtc.detector import Definition, Detector
from ndtc.features.host import HostDetector
from ndtc.recordings.voltage import Voltage
from ndtc.recordings.voltage.source import INT16
from ndtc.support.errors import NdtcError
from ndtc.support.progress import progress

# Converters' own clocks differ by this much, and some files state the measured rate.
RATE_TOLERANCE = 1e-4
# In counts. A flat channel's output is rounding alone, which must make no events.
SMALLEST_THRESHOLD = 0.5

Running = type[Definition] | type[HostDetector]


@dataclass(frozen=True, eq=False)
class Features:
    detector: Detector
    values: np.ndarray  # bins by features
    rms: np.ndarray  # of each filtered channel, in counts
    clipped: np.ndarray  # the share of each channel's samples that lie on a rail

    @property
    def crossings(self) -> np.ndarray:
        return self.values[:, : self.detector.channels]


def check_fit(detector: Detector, voltage: Voltage) -> None:
    if voltage.width != detector.channels:
        raise NdtcError(
            f"{voltage.name} has {voltage.width} channels, and the detector takes {detector.channels}"
        )
    if not math.isclose(voltage.rate_hz, detector.rate_hz, rel_tol=RATE_TOLERANCE):
        raise NdtcError(
            f"{voltage.name} is sampled at {voltage.rate_hz:,.10g} Hz, "
            f"and the detector was made for {detector.rate_hz:,.10g} Hz"
        )
    if not detector.whole_bins(voltage.frames):
        raise NdtcError(
            f"{voltage.name} lasts {voltage.frames / voltage.rate_hz:.3g} s, "
            f"less than one bin of {detector.bin_s:g} s"
        )


def _pass(
    detector: Detector, voltage: Voltage, task: str, kind: Running = HostDetector
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each chunk, and the crossings and power of the bins that it completes. Both passes share one build."""
    check_fit(detector, voltage)
    running = kind(replace(detector, power=True))
    with progress(task, voltage.frames) as advance:
        for chunk in voltage.chunks():
            yield chunk, running.feed(chunk)
            advance(len(chunk))


def calibrate(detector: Detector, voltage: Voltage, threshold: float) -> Detector:
    """With each threshold at `threshold` times its channel's filtered RMS, over all the voltage."""
    if not -math.inf < threshold < 0:
        raise NdtcError(f"--threshold is a negative multiple of the RMS, such as -4.5, not {threshold:g}")
    power = np.zeros(detector.channels)
    for _, rows in _pass(detector, voltage, "Setting thresholds"):
        power += rows[:, detector.channels :].sum(axis=0, dtype=np.float64)
    rms, designed = np.sqrt(power / detector.whole_bins(voltage.frames)), detector.filter
    least = max(SMALLEST_THRESHOLD, designed.proof.rounding / designed.count)
    return detector.with_thresholds(np.minimum(threshold * rms, -least))


def extract(detector: Detector, voltage: Voltage, running: Running = HostDetector) -> Features:
    values = np.empty((detector.whole_bins(voltage.frames), detector.features), detector.dtype)
    power, on_rails = np.zeros((2, detector.channels))
    done = looked_at = 0
    for chunk, rows in _pass(detector, voltage, "Detecting", running):
        values[done : done + len(rows)] = rows[:, : detector.features]
        power += rows[:, detector.channels :].sum(axis=0, dtype=np.float64)
        some = chunk[::17]
        on_rails += ((some == INT16.min) | (some == INT16.max)).sum(axis=0)
        done, looked_at = done + len(rows), looked_at + len(some)
    return Features(detector, values, np.sqrt(power / done), on_rails / looked_at)
