"""What the C and the assembly agree on: a channel's fields, and how many frames a kernel takes."""

import math

import numpy as np

from ndtc.detector import Detector

# A word has a bit for each frame and the one before, and 64 bits hold the squares of so many outputs.
LONGEST_RUN = 30
# A kernel's stack: its four arguments, the channels still to do, and a buffer between passes.
SLOTS = tuple(f"[sp, #{4 * slot}]" for slot in range(5))
BUFFER = 4 * len(SLOTS)
FRAME_BYTES = BUFFER + 4 * LONGEST_RUN
# Of the four words that start a detector's state.
LEFT_OFFSET, STARTED_OFFSET = 0, 4


def run_frames(detector: Detector) -> int:
    """Frames in which a channel has at most one event. Two falls are never next to each other."""
    return min(max(math.ceil(detector.lock_out_s * detector.rate_hz - 1e-9), 2), LONGEST_RUN)


def block_frames(detector: Detector) -> int:
    """What cycles are counted and bounded for: a run, or a bin if that is shorter."""
    return min(run_frames(detector), math.floor(detector.bin_frames))


def channel_fields(detector: Detector) -> dict[str, tuple[str, str]]:
    """Each is a word. By name, its type and a remark."""
    fields = dict.fromkeys(detector.filter.memories, ("int32_t", ""))
    fields |= {
        "threshold": ("int32_t", ""),
        "below": ("uint32_t", "the last frame was below the threshold"),
        "wait": ("int32_t", "frames until the lock-out ends"),
        "crossings": ("uint32_t", "so far in this bin"),
    }
    if detector.power:
        fields |= {f"squares_{part}": ("uint32_t", "") for part in ("low", "middle", "top")}
    return fields


def field_offsets(detector: Detector) -> dict[str, int]:
    return {name: 4 * index for index, name in enumerate(channel_fields(detector))}


def state_bytes(detector: Detector) -> int:
    """On a core, with a bin's features."""
    channels = detector.channels * 4 * len(channel_fields(detector))
    return 16 + channels + detector.features * np.dtype(detector.dtype).itemsize
