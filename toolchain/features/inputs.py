"""What a decoder with a detector is given: raw voltage, or the features that its detector made of some."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ndtc.container import Compiled
from ndtc.detector import Definition, Detector
from ndtc.features.extraction import check_fit, extract
from ndtc.features.file import DETECTOR, carried_over, detector_of
from ndtc.features.host import HostDetector
from ndtc.recordings import Recording, RecordingLike
from ndtc.recordings.recording import as_numbers
from ndtc.recordings.sources import file_kind
from ndtc.recordings.voltage import Voltage, open_voltage
from ndtc.recordings.voltage.arrays import SAMPLES
from ndtc.recordings.voltage.source import as_counts
from ndtc.support.archives import Archive
from ndtc.support.errors import NdtcError


def _are_features(detector: Detector, data: RecordingLike) -> bool:
    if isinstance(data, Mapping):
        return SAMPLES not in data
    if not isinstance(data, str | os.PathLike):
        return isinstance(data, Recording) or as_numbers(data, "the input").dtype == detector.dtype
    if Path(data).is_dir() or file_kind(os.fspath(data)) != ".npz":
        return False
    with Archive(data, "an .npz file") as archive:
        if f"{DETECTOR}.npy" not in archive.names:
            return False
    made_by = detector_of(data)
    if made_by != replace(detector, bin_s=made_by.bin_s if not detector.power else detector.bin_s):
        raise NdtcError(
            f"{data} was made by another detector than the decoder's; "
            "give its raw voltage, or make it with ndtc features --like and the decoder"
        )
    return True


def _check_order(names: tuple[str, ...] | None, voltage: Voltage) -> None:
    """Formats name one array's electrodes differently, so only a name that has moved is evidence."""
    places = {name: place for place, name in enumerate(names or ())}
    for place, name in enumerate(voltage.channels or ()):
        if places.get(name, place) != place:
            raise NdtcError(
                f"{voltage.name} has {name!r} as channel {place}, and the decoder takes it as {places[name]}"
            )


def checked_frames(detector: Detector, frames: object) -> np.ndarray:
    samples = as_numbers(frames, "the frames")
    samples = samples[None] if samples.shape == (detector.channels,) else samples
    if samples.ndim != 2 or samples.shape[1] != detector.channels:
        raise NdtcError(
            f"the frames have shape {samples.shape}; expected time by {detector.channels} channels"
        )
    return as_counts(samples, detector.adc_step, "the input") if len(samples) else samples.astype(np.int16)


@contextmanager
def detected(
    decoder: Compiled, data: RecordingLike, by_definition: bool = False, with_behaviour: bool = True
) -> Iterator[tuple[RecordingLike, Voltage | None]]:
    """Yield `data` as features and, if it is raw, as voltage. A bare array is at the detector's own rate."""
    detector, channels, running = (
        decoder.detector,
        decoder.channels,
        Definition if by_definition else HostDetector,
    )
    if detector is None or _are_features(detector, data):
        yield data, None
        return
    if not isinstance(data, Mapping | str | os.PathLike):
        data = {SAMPLES: data, "rate_hz": detector.rate_hz}
    with open_voltage(data, adc_step=detector.adc_step) as voltage:
        check_fit(detector, voltage)
        _check_order(channels, voltage)
        arrays = carried_over(detector, voltage)[0] if with_behaviour else {}
        arrays |= {"counts": extract(detector, voltage, running).values, "bin_s": np.array(detector.bin_s)}
        arrays |= {"channels": np.array(channels)} if channels else {}
        yield arrays, voltage
