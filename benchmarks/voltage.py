"""The voltage detector beside CMSIS-DSP's biquads: the tables of docs/voltage.md."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from peers import cmsis_dsp
from peers.building import SETTINGS, link_peer
from scipy import signal
from synthetic_voltage import RATE_HZ, save_voltage, synthesised
from tables import table, times

import ndtc
from ndtc.build.cross import link_program
from ndtc.codegen.detector import detector_sources
from ndtc.detector import Definition, Detector
from ndtc.emulator import Machine, read_elf
from ndtc.machine.core import Core, load_core
from ndtc.metrics import r2
from ndtc.recordings import load_recording
from ndtc.support.firmware_files import firmware_sources

CHANNELS, BLOCK = 96, 30
JANGO_SECONDS = 180
CORES = ("cortex-m4", "cortex-m33", "cortex-m0plus")
DEFAULT = Detector(RATE_HZ, 0.02, (-1,) * CHANNELS, power=True)
FILTERS = {
    "High-pass, order 4 (default)": DEFAULT,
    **{f"High-pass, order {order}": replace(DEFAULT, order=order) for order in (1, 2, 8)},
    **{f"250 to 5,000 Hz, order {order}": replace(DEFAULT, high_hz=5000, order=order) for order in (2, 4)},
    "Default, with the average": replace(DEFAULT, reference="average"),
}
THRESHOLD = -180.0
# The q15 biquads are left out: at these poles, their rounding noise is as large as the signal.
KERNELS = {"float32": "arm_biquad_cascade_df2T_f32", "q31": "arm_biquad_cascade_df1_q31"}
# A child starts with its parent's peak memory, so a small one in between does the measuring.
USAGE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)"""
OURS = """#include "host_detector.h"
int host_feed(host_detector *, const int32_t *, host_feature_t *, const int16_t *, size_t);
int block(host_detector *detector, const int32_t *thresholds, host_feature_t *features, const int16_t *frames)
{
    return host_feed(detector, thresholds, features, frames, BLOCK);
}"""
PEER = """
#include "dsp/filtering_functions.h"
#if Q31
typedef q31_t value; typedef int64_t total; typedef arm_biquad_casd_df1_inst_q31 filter;
#define IN(x) ((x) * 4096)
#define FILTER(memory) {STAGES, memory, coefficients, 1}
#else
typedef float value; typedef float total; typedef arm_biquad_cascade_df2T_instance_f32 filter;
#define IN(x) ((float)(x))
#define FILTER(memory) {STAGES, memory, coefficients}
#endif
static const value coefficients[] = {COEFFICIENTS};
static struct { value memory[4 * STAGES], threshold; int below, wait, count; } channels[CHANNELS];

void decoder_step(const int16_t *frames, total *power, int *counts)
{
    value in[BLOCK], out[BLOCK], average[BLOCK] = {0};
    for (int n = 0; REFERENCED && n < BLOCK; n++) {
        int sum = 0;
        for (int c = 0; c < CHANNELS; c++) sum += frames[n * CHANNELS + c];
        average[n] = Q31 ? sum * 4096 / CHANNELS : sum * (1.0f / CHANNELS);
    }
    for (int c = 0; c < CHANNELS; c++) {
        const filter biquads = FILTER(channels[c].memory);
        for (int n = 0; n < BLOCK; n++) in[n] = IN(frames[n * CHANNELS + c]) - (REFERENCED ? average[n] : 0);
        KERNEL(&biquads, in, out, BLOCK);
        total sum = 0;
        int was = channels[c].below, free_from = channels[c].wait;
        for (int n = 0; n < BLOCK; n++) {
            const int below = out[n] < IN(THRESHOLD);
            sum += (total)out[n] * out[n];
            if (below && !was && n >= free_from) { counts[c]++; free_from = n + BLOCK + 1; }
            was = below;
        }
        channels[c].below = was;
        channels[c].wait = free_from > BLOCK ? free_from - BLOCK : 0;
        power[c] += sum;
    }
}
"""


def voltage(frames: int) -> np.ndarray:
    """Noise with a spike now and then. It starts at zero, where the peer's filter is at rest."""
    rng = np.random.default_rng(0)
    samples = rng.normal(0, rng.uniform(30, 50, CHANNELS), (frames, CHANNELS))
    samples -= 400 * (rng.random(samples.shape) < 30 / RATE_HZ)
    samples[0] = 0
    return samples.astype(np.int16)


def _placed(machine: Machine, values: np.ndarray) -> int:
    machine.write(address := machine.allocate(values.nbytes), values.tobytes())
    return address


def ours(detector: Detector, core: Core, samples: np.ndarray, expected: np.ndarray) -> float:
    sources = detector_sources(detector, core, "host") | firmware_sources("detector/host.c")
    sources["block.c"] = OURS
    program = link_program(sources, core, ["block", "host_detector_reset"], flags=[f"-DBLOCK={BLOCK}"])
    machine = Machine(read_elf(program), core)
    state, thresholds = machine.allocate(1 << 16), _placed(machine, np.array(detector.thresholds, np.int32))
    features, frames = machine.allocate(expected.nbytes), _placed(machine, samples)
    machine.call("host_detector_reset", state, thresholds)
    starts = range(frames, frames + samples.nbytes, samples[:BLOCK].nbytes)
    cycles = sum(machine.call("block", state, thresholds, features, start) for start in starts)
    if machine.read(features, expected.nbytes) != expected.tobytes():
        raise AssertionError(f"{core.name} does not give the definition's bits")
    return cycles / samples.size


def peer(
    detector: Detector, core: Core, samples: np.ndarray, expected: np.ndarray
) -> tuple[float, float, str]:
    """At its best kernel and setting: cycles a sample, those of the biquads alone, and their type."""
    edges = detector.low_hz if detector.high_hz is None else [detector.low_hz, detector.high_hz]
    kind = "highpass" if detector.high_hz is None else "bandpass"
    sections = signal.butter(detector.order, edges, kind, fs=RATE_HZ, output="sos")
    rows, tried = np.c_[sections[:, :3], -sections[:, 4:]].ravel(), []
    for name, kernel in KERNELS.items():
        is_fixed = name == "q31"
        words = [
            str(min(round(each * 2**30), 2**31 - 1)) if is_fixed else f"{each!r}f" for each in rows.tolist()
        ]
        defined = {"Q31": int(is_fixed), "STAGES": len(sections), "COEFFICIENTS": ", ".join(words)}
        defined |= {"CHANNELS": CHANNELS, "BLOCK": BLOCK, "THRESHOLD": int(THRESHOLD), "KERNEL": kernel}
        defined |= {"REFERENCED": int(detector.reference == "average")}
        text = "".join(f"#define {key} {value}\n" for key, value in defined.items()) + PEER
        sources, flags = cmsis_dsp.with_kernel(text, f"Source/FilteringFunctions/{kernel}.c")
        for setting in SETTINGS:
            machine = Machine(read_elf(link_peer(sources, core, setting, flags)), core)
            power, counts = machine.allocate(8 * CHANNELS), machine.allocate(4 * CHANNELS)
            frames, whole, biquads = _placed(machine, samples), 0, 0
            for start in range(frames, frames + samples.nbytes, samples[:BLOCK].nbytes):
                whole += machine.call("decoder_step", start, power, counts, watch=kernel)
                biquads += int(machine.watched.sum())
            sums = machine.view(power, 8 * CHANNELS).view(np.int64 if is_fixed else np.float32)[:CHANNELS]
            means = sums / len(samples) / (4096**2 if is_fixed else 1)
            events = machine.view(counts, 4 * CHANNELS).view(np.int32)
            if (
                r2(expected[0, CHANNELS:, None], means[:, None]) < 0.999
                or sum(events != expected[0, :CHANNELS]) > 1
            ):
                raise AssertionError(f"{kernel} does not compute the features on {core.name}")
            tried.append((whole / samples.size, biquads / samples.size, name))
    return min(tried)


def cycles() -> str:
    samples, rows = voltage(DEFAULT.first_frame(1)), []
    for core in map(load_core, CORES):
        for name, settings in FILTERS.items():
            detector = settings.with_thresholds(np.full(CHANNELS, THRESHOLD))
            expected = Definition(detector).feed(samples)
            own = ours(detector, core, samples, expected)
            whole, biquads, kind = peer(detector, core, samples, expected)
            rows.append(
                [core.name, name, f"{own:.1f}", f"{whole:.1f} ({kind})", f"{biquads:.1f}", times(whole / own)]
            )
    return table(["Core", "Filter", "ndtc", "CMSIS-DSP", "Its biquads alone", "Speed-up"], rows, 2)


def host() -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ndtc", "features", "raw.npz", "--bin", "0.02", "-o", "day.npz"]
        for seconds in (1, 60, 300):  # the first fills the build cache
            save_voltage(Path(folder, "raw.npz"), [voltage(RATE_HZ)] * seconds, seconds * RATE_HZ)
            printed = subprocess.check_output([sys.executable, "-c", USAGE, *command], cwd=folder, text=True)
            spent, kilobytes = map(float, printed.split()[-2:])
            rows.append(
                [f"{seconds} s", f"{spent:.1f} s", times(seconds / spent), f"{kilobytes / 1024:.0f} MiB"]
            )
    return table(["Voltage", "Processor time", "Times real time", "Peak memory"], rows[1:])


def whole_path() -> str:
    """SSCDL, trained on one day's counts, on voltage synthesised from the first minutes of a later day."""
    from workloads import data_file, sscdl_checkpoint  # they import PyTorch

    day, rows = load_recording(data_file("jango/jango_20160711.npz")), []
    assert day.bin_s and day.behaviour is not None
    bins = round(JANGO_SECONDS / day.bin_s)
    counts, beside = day.counts[:bins], {"vel": day.behaviour[:bins], "eval_mask": day.mask[:bins]}
    with tempfile.TemporaryDirectory() as folder:
        raw, features = Path(folder, "synthetic.npz"), Path(folder, "day.npz")
        chunks = synthesised(counts, day.bin_s, data_file("raw/n1_96ch.npz"))
        save_voltage(raw, chunks, JANGO_SECONDS * RATE_HZ, **beside)
        command = ["features", str(raw), "--bin", str(day.bin_s), "-o", str(features)]
        subprocess.run([sys.executable, "-m", "ndtc", *command], check=True, stdout=sys.stderr)
        decoder = ndtc.export(sscdl_checkpoint(), features, from_voltage=True)
        on_counts = decoder.profile({"counts": counts, "bin_s": day.bin_s, **beside}, "host")
        found = decoder.profile(raw, "nrf52840")
        found.raise_if_faulty()
        wrong = np.abs(load_recording(features).counts - counts.astype(int)).sum() / counts.sum()
    voltage, energy = found["voltage"], found["energy"]
    rows += [
        ["Load, mean", f"{voltage['load']:.1%}"],
        ["Load, proved worst case", f"{found['latency']['share_of_bin']:.1%}"],
    ]
    rows += [["Longest wait for an output", f"{voltage['delay_s'] * 1e3:.1f} ms"]]
    rows += [["Buffer", f"{voltage['buffer_blocks']} blocks, {voltage['buffer_bytes']:,} bytes"]]
    rows += [
        ["Power, estimated", f"{energy['mean_watts'] * 1e3:.1f} mW"],
        ["Spikes missed or added", f"{wrong:.1%}"],
    ]
    rows += [["Task R² from the voltage", f"{found['task']['r2']:.4f}"]]
    rows += [["Task R² from the counts", f"{on_counts['task']['r2']:.4f}"]]
    return table(["SSCDL from 96 channels at 30 kHz, on an nRF52840", ""], rows)


PARTS = {"cycles": cycles, "host": host, "whole-path": whole_path}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(parts: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        click.echo(PARTS[name]() + "\n")


if __name__ == "__main__":
    main()
