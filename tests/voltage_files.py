"""Voltage in each amplifier's layout. With `gap`, the clock jumps a second at frame `gap`."""

import json
import struct

import h5py
import numpy as np

RATE, FRAMES, CHANNELS = 30_000, 3072, 3
_rng = np.random.default_rng(5)
SAMPLES = (_rng.normal(500, 40, (FRAMES, CHANNELS)) - 600 * (_rng.random((FRAMES, CHANNELS)) < 0.002)).astype(
    "<i2"
)


def numbers(gap):
    return 900 + np.arange(FRAMES) + (RATE * (np.arange(FRAMES) >= gap) if gap else 0)


def npz(folder, gap=0):
    np.savez(folder / "raw.npz", samples=SAMPLES, rate_hz=RATE, time_s=numbers(gap) / RATE)
    return folder / "raw.npz", folder / "raw.npz"


def packed_columns(folder):
    np.savez_compressed(folder / "raw.npz", samples=np.asfortranarray(SAMPLES.astype(">f4")), rate_hz=RATE)
    return folder / "raw.npz", folder / "raw.npz"


def nwb(folder, gap=0):
    with h5py.File(folder / "raw.nwb", "w") as file:
        file["general/extracellular_ephys/electrodes/id"] = [7, 8, 9]
        for name, step in (("acquisition/wide", 1), ("processing/ecephys/LFP/slow", 30)):
            series = file.create_group(name)
            series.attrs["neurodata_type"] = "ElectricalSeries"
            series.create_dataset("data", data=SAMPLES[::step], chunks=(100, 2), compression="gzip")
            series["electrodes"], series["timestamps"] = [0, 1, 2], numbers(gap)[::step] / RATE
        file["processing/ecephys/LFP"].attrs["neurodata_type"] = "LFP"
    return folder / "raw.nwb", folder / "raw.nwb"


def blackrock(folder, gap=0):
    """Always in two packets, with an analogue input after the electrodes."""
    names = [(f"elec{at}", "uV") for at in range(CHANNELS)] + [("lever", "mV")]
    head = struct.pack(
        "<8sBBI16s256sII8HI", b"NEURALCD", 2, 3, 314 + 66 * 4, b"", b"", 1, RATE, 2020, 1, 1, 1, 0, 0, 0, 0, 4
    )
    for at, (name, unit) in enumerate(names, 1):
        head += struct.pack(
            "<2sH16sBB4h16s20x", b"CC", at, name.encode(), 1, at, -32764, 32764, -8191, 8191, unit.encode()
        )
    frames, cut = np.c_[SAMPLES, SAMPLES[:, 0]], gap or 1000
    for first, part in ((0, frames[:cut]), (cut, frames[cut:])):
        head += struct.pack("<BII", 1, numbers(gap)[first], len(part)) + part.tobytes()
    (folder / "raw.ns6").write_bytes(head)
    return folder / "raw.ns6", folder / "raw.ns6"


def intan(folder, gap=0):
    def text(value):
        return struct.pack("<I", 2 * len(value)) + value.encode("utf-16-le")

    head = struct.pack("<Ihhfh6fh2f", 0xC6912702, 2, 0, RATE, *[0] * 10) + text("") * 3
    head += struct.pack("<hh", 0, 0) + text("") + struct.pack("<h", 1)
    head += text("Port A") + text("A") + struct.pack("<3h", 1, CHANNELS, CHANNELS)
    for at in range(CHANNELS):
        head += text(f"A-00{at}") * 2 + struct.pack("<10h2f", at, at, 0, 1, at, *[0] * 7)
    for times, block in zip(numbers(gap).reshape(-1, 128), SAMPLES.reshape(-1, 128, CHANNELS), strict=True):
        head += times.astype("<i4").tobytes() + (block.T.astype(int) + 32768).astype("<u2").tobytes()
    (folder / "raw.rhd").write_bytes(head)
    return folder / "raw.rhd", folder / "raw.rhd"


def open_ephys(folder, gap=0):
    recording = folder / "Record Node 101/experiment1/recording1"
    (stream := recording / "continuous/board").mkdir(parents=True)
    names = ["CH1", "CH2", "CH3", "AUX1"]
    channels = [{"channel_name": name, "units": "uV", "bit_volts": 0.195} for name in names]
    described = {"folder_name": "board/", "sample_rate": RATE, "num_channels": 4, "channels": channels}
    (recording / "structure.oebin").write_text(json.dumps({"continuous": [described], "events": []}))
    np.c_[SAMPLES, SAMPLES[:, 0]].tofile(stream / "continuous.dat")
    np.save(stream / "sample_numbers.npy", numbers(gap))
    return folder, stream / "continuous.dat"


def open_ephys_legacy(folder, gap=0):
    head = "header.version = 0.4;\nheader.date_created = '1-Jan-2020 100000';\nheader.sampleRate = 30000;\n"
    head += "header.bitVolts = 0.195;\nheader.channel = 'CH';\n"
    for at in range(CHANNELS):
        records = np.zeros(FRAMES // 1024, "<i8,<u2,<u2,(1024,)>i2,(10,)u1")
        records["f0"], records["f1"], records["f3"] = (
            numbers(gap)[::1024],
            1024,
            SAMPLES[:, at].reshape(-1, 1024),
        )
        (folder / f"100_CH{at + 1}.continuous").write_bytes(head.encode().ljust(1024) + records.tobytes())
    return folder, folder / "100_CH2.continuous"


def spikeglx(folder, gap=0):
    """With a gap, two triggers of one run."""
    frames = np.c_[SAMPLES, SAMPLES[:, 0]]
    for trigger, first in enumerate([0, gap] if gap else [0]):
        part, file = (
            frames[first : gap if gap and not first else None],
            folder / f"run_g0_t{trigger}.imec0.ap.bin",
        )
        part.tofile(file)
        meta = {"fileName": file, "fileSizeBytes": part.nbytes, "firstSample": numbers(gap)[first]}
        meta |= {"nSavedChans": 4, "snsApLfSy": "3,0,1", "imSampRate": RATE, "typeThis": "imec"}
        meta |= {"imDatPrb_pn": "NP2000", "imAiRangeMax": 0.5, "imChan0apGain": 80}
        meta |= {"~snsChanMap": "(3,0,1)(AP0;0:0)(AP1;1:1)(AP2;2:2)(SY0;3:3)"}
        file.with_suffix(".meta").write_text("".join(f"{key}={value}\n" for key, value in meta.items()))
    return folder if gap else file, file
