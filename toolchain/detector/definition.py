"""What a detector computes. The C and the assembly give these bits."""

import numpy as np

from ndtc.detector.detector import COMPARE_SHIFT, MOST_EVENTS, Detector
from ndtc.detector.filters import SIGNAL, MultiplyAdd, Scale, Subtract

# A sum of squares is three words: 32 bits, 28 bits, and the rest. That leaves room to add a run of frames.
MIDDLE_BITS = 28


def _shifted(values: np.ndarray, shift: int) -> np.ndarray:
    if not shift:
        return values
    return values << shift if shift > 0 else values >> -shift


class Definition:
    """A running detector. Samples are int16, frames by channels, in blocks of any length."""

    def __init__(self, detector: Detector) -> None:
        self._detector, self._filter = detector, detector.filter
        zeros = np.zeros(detector.channels, np.int64)
        self._values = dict.fromkeys(self._filter.memories, zeros)
        self._started = False
        self._below, self._wait = zeros.astype(bool), zeros
        self._frame = self._bin = 0
        self._counts, self._squares = zeros, zeros.astype(object)

    def filtered(self, samples: np.ndarray) -> np.ndarray:
        detector, values = self._detector, self._values
        inputs = samples.astype(np.int64) << self._filter.proof.fraction_bits
        if detector.reference == "average":
            sums = samples.sum(axis=1, keepdims=True, dtype=np.int64)
            shift, mantissa = detector.average_factor
            inputs -= (_shifted(sums, shift) * mantissa) >> 16
        if len(inputs) and not self._started:
            values[self._filter.memories[0]] = _shifted(inputs[0], self._filter.resting_shift)
            self._started = True
        steps, outputs = self._filter.steps, np.empty_like(inputs)
        for frame, row in enumerate(inputs):
            values[SIGNAL] = row
            for step in steps:
                match step:
                    case MultiplyAdd(target, base, source, mantissa):
                        values[target] = values[base] + ((values[source] * mantissa) >> 16)
                    case Subtract(memory, shift):
                        values[SIGNAL] = values[SIGNAL] - _shifted(values[memory], shift)
                    case Scale(shift):
                        values[SIGNAL] = _shifted(values[SIGNAL], shift)
            outputs[frame] = values[SIGNAL]
        return outputs

    def events(self, filtered: np.ndarray) -> np.ndarray:
        """Where a channel falls through its threshold, unless that is too soon after its last event."""
        below = np.vstack([self._below, (filtered >> COMPARE_SHIFT) < self._detector.thresholds])
        events, free_from = below[1:] & ~below[:-1], self._wait.copy()
        for frame, channel in np.argwhere(events).tolist():
            if frame < free_from[channel]:
                events[frame, channel] = False
            else:
                free_from[channel] = frame + 1 + self._detector.locked_frames
        self._below, self._wait = below[-1], np.maximum(free_from - len(filtered), 0)
        return events

    def feed(self, samples: np.ndarray) -> np.ndarray:
        """The features of each bin that these samples complete."""
        detector, rows = self._detector, []
        while len(samples):
            end = detector.first_frame(self._bin + 1)
            part, samples = samples[: end - self._frame], samples[end - self._frame :]
            filtered = self.filtered(part)
            self._counts = self._counts + self.events(filtered).sum(axis=0)
            if detector.power:
                high, low = np.divmod(filtered**2, 2**32)
                self._squares += (high.sum(axis=0).astype(object) << 32) + low.sum(axis=0).astype(object)
            self._frame += len(part)
            if self._frame == end:
                rows.append(self._features(end - detector.first_frame(self._bin)))
                self._bin += 1
                self._counts, self._squares = self._counts * 0, self._squares * 0
        return np.array(rows, detector.dtype).reshape(len(rows), detector.features)

    def _features(self, frames: int) -> np.ndarray:
        counts, squares = np.minimum(self._counts, MOST_EVENTS), self._squares
        if not self._detector.power:
            return counts
        words = squares >> 32 + MIDDLE_BITS, (squares >> 32) % 2**MIDDLE_BITS, squares % 2**32
        top, middle, low = (word.astype(np.uint32).astype(np.float32) for word in words)
        total = (top * np.float32(2**MIDDLE_BITS) + middle) * np.float32(2**32) + low
        return np.concatenate([counts, total * self._detector.power_scale(frames)])
