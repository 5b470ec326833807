"""Synthetic voltage for a recording that has only counts: no public one has both broadband and behaviour."""

import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import signal

RATE_HZ = 30_000
NOISE_COUNTS, NOISE_SECONDS = 30, 4
# Each channel's spikes are this many times its noise, and no two are nearer than a slot.
HEIGHTS, SLOT = (12, 20), 45
BEFORE = 15


def _parts(implant: Path, channels: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An implant's mean spike on its busiest channels, and noise with its spectrum that joins end to end."""
    with np.load(implant) as file:
        real = file["samples"].astype(float)
        real = signal.resample(real, round(len(real) * RATE_HZ / file["rate_hz"]))
    fast = signal.sosfiltfilt(signal.butter(2, 250, "highpass", fs=RATE_HZ, output="sos"), real, axis=0)
    found = [signal.find_peaks(-each[SLOT:-SLOT], 4.5 * each.std(), distance=SLOT)[0] for each in fast.T]
    busiest = np.argsort([-len(each) for each in found])[:16]
    window = np.arange(SLOT) + SLOT - BEFORE
    shapes = np.array([fast[found[at][:, None] + window, at].mean(axis=0) for at in busiest])
    shapes *= signal.windows.tukey(SLOT, 0.4) / -shapes.min(axis=1, keepdims=True)
    chosen, frames = rng.choice(len(busiest), channels), NOISE_SECONDS * RATE_HZ
    hertz, spectra = signal.welch(real[:, busiest], RATE_HZ, nperseg=2048, axis=0)
    sizes = np.array([np.interp(np.fft.rfftfreq(frames, 1 / RATE_HZ), hertz, each) for each in spectra.T])
    phases = np.exp(2j * np.pi * rng.random((channels, sizes.shape[1])))
    noise = np.fft.irfft(np.sqrt(sizes[chosen] * frames * RATE_HZ / 2) * phases, frames).T
    heights = rng.uniform(*HEIGHTS, (channels, 1))
    return shapes[chosen] * heights * NOISE_COUNTS, noise * NOISE_COUNTS / fast.std(axis=0)[busiest][chosen]


def synthesised(counts: np.ndarray, bin_s: float, implant: Path) -> Iterator[np.ndarray]:
    """Each bin's frames, with its spikes at random times in it."""
    rng, frames, channels = np.random.default_rng(0), round(bin_s * RATE_HZ), counts.shape[1]
    shapes, noise = _parts(implant, channels, rng)
    slots = frames // SLOT
    for at, row in enumerate(counts):
        samples = noise.take(np.arange(frames) + at * frames, axis=0, mode="wrap")
        fired = rng.permuted(np.arange(slots)[:, None] < row, axis=0)
        samples[: slots * SLOT] += (fired[:, None] * shapes.T).reshape(-1, channels)
        yield np.rint(samples).astype(np.int16)


def save_voltage(path: Path, chunks: Iterable[np.ndarray], frames: int, **others: np.ndarray) -> None:
    """An .npz that is never whole in memory."""
    np.savez(path, allow_pickle=False, rate_hz=RATE_HZ, **others)
    first = next(rest := iter(chunks))
    with zipfile.ZipFile(path, "a") as archive, archive.open("samples.npy", "w", force_zip64=True) as member:
        header = {"descr": "<i2", "fortran_order": False, "shape": (frames, first.shape[1])}
        np.lib.format.write_array_header_1_0(member, header)
        member.writelines(chunk.tobytes() for chunk in chain([first], rest))
