"""The Python interface to an exported decoder."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Self

import numpy as np

from ndtc.api.saturation import run_watched
from ndtc.backends.runner import Runner
from ndtc.container import Compiled, read_compiled, to_bytes
from ndtc.graph.interpreter import MAX_COUNT, saturate_counts
from ndtc.recordings import RecordingLike, load_recording
from ndtc.recordings.recording import as_numbers
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike, check_outputs, named_files, protecting, write_files
from ndtc.support.tables import printable
from ndtc.targets import DEFAULT_TARGET, open_runner

if TYPE_CHECKING:
    from ndtc.profile import Profile

Arguments = ParamSpec("Arguments")


class Decoder(Compiled):
    """A quantized decoder with its float model. `port`, `pes` and `cc` are the command line's options."""

    # What this object was read from, which nothing that it writes may replace.
    made_from: frozenset[str] = frozenset()
    loaded_from: frozenset[str] = frozenset()

    def save(
        self, path: PathLike, *, onnx: PathLike | None = None, nir: PathLike | None = None
    ) -> list[Path]:
        """Write the `.ndtc` file, and any ONNX and NIR files: all of them or none. Returns their paths."""
        outputs = [(Path(path), to_bytes(self))]
        if onnx is not None:
            from ndtc.interchange import onnx_bytes

            outputs.append((Path(onnx), onnx_bytes(self.source, self.bin_s, self.channels)))
            quantized = Path(onnx).parent / f"{Path(onnx).stem}.quantized.onnx"
            outputs.append((quantized, onnx_bytes(self.quantized, self.bin_s, self.channels)))
        if nir is not None:
            from ndtc.interchange import nir_bytes

            outputs.append((Path(nir), nir_bytes(self.source, self.dt, self.bin_s)))
        with protecting(self.made_from):
            check_outputs(name for name, _ in outputs)
            with protecting(self.loaded_from):  # only the decoder itself may go back there
                check_outputs(name for name, _ in outputs[1:])
            write_files(dict(outputs))
        return [name for name, _ in outputs]

    def checked_inputs(self, data: RecordingLike, saturate: bool = True) -> np.ndarray:
        """A recording in this decoder's bins and channels, as uint8 counts or float32 features."""
        recording = load_recording(data, bin_s=self.bin_s, channels=self.channels, rates=self.rates)
        values, expected = recording.counts, self.source.input.size
        if values.shape[1] != expected:
            hint = "; it should be time by channels" if len(values) == expected else ""
            raise NdtcError(
                f"{recording.name} has {values.shape[1]} channels, and the decoder takes {expected}{hint}"
            )
        if not self.takes_counts:
            return values.astype(np.float32, copy=False)
        if not recording.is_counts:
            if not len(faults := np.argwhere((values < 0) | (values % 1 != 0))):
                return saturate_counts(values)
            step, channel = faults[0]
            kind = "negative" if values[step, channel] < 0 else "fractional"
            raise NdtcError(
                f"{recording.name} has the {kind} value {values[step, channel]:g} at bin {step}, "
                f"channel {channel}, and the decoder takes spike counts; "
                "for real-valued features, export with such calibration data"
            )
        return saturate_counts(values) if saturate else values

    def run(self, counts: RecordingLike, target: PathLike = DEFAULT_TARGET, **options: Any) -> np.ndarray:
        """The outputs for a recording, from reset: float32, time by outputs."""
        inputs = self.checked_inputs(counts, saturate=False)
        if self.takes_counts and target != "float" and inputs.dtype != np.uint8:
            if capped := np.count_nonzero(inputs > MAX_COUNT):
                logging.getLogger("ndtc").warning("%d counts are above %d, and saturate", capped, MAX_COUNT)
            inputs = saturate_counts(inputs)
        run = run_watched(self, inputs, target, **options)
        if run.saturated_steps:
            logging.getLogger("ndtc").warning(
                "layers saturated, on input beyond the calibration data's range: %s of %s steps; "
                "ndtc profile shows what that lost, and exporting with such data as --calib prevents it",
                printable(", ".join(f"{name!r} in {steps:,}" for name, steps in run.saturated_steps.items())),
                f"{len(inputs):,}",
            )
        return run.outputs

    def stream(self, target: PathLike = DEFAULT_TARGET, **options: Any) -> "Stream":
        """The decoder, reset, to be stepped one bin at a time."""
        return Stream(self, open_runner(self, target, **options), saturate=target != "float")

    def profile(self, counts: RecordingLike, target: PathLike = DEFAULT_TARGET, **options: Any) -> "Profile":
        """What the decoder costs on `target`, and what it lost against float."""
        from ndtc.profile import profile

        return profile(self, counts, target, **options)

    def deploy(self, folder: PathLike, target: PathLike = DEFAULT_TARGET, **options: Any) -> Any:
        """Write the C library and the firmware for `target` into `folder`."""
        from ndtc.backends.deploy import deploy

        return deploy(self, target, folder, **options)


class Stream:
    """A decoder with its state. Closing it lets go of any port."""

    def __init__(self, decoder: Decoder, runner: Runner, saturate: bool) -> None:
        self._decoder, self._runner, self._saturate = decoder, runner, saturate
        self._shape = (decoder.source.input.size,)

    def step(self, counts: Any) -> np.ndarray:
        """The output for one bin."""
        ready = type(counts) is np.ndarray and counts.shape == self._shape and counts.dtype.char == "B"
        return self._runner.step(counts if ready else self._checked(counts))

    def _checked(self, counts: Any) -> np.ndarray:
        row = as_numbers(counts, "the bin").reshape(-1)
        # The usual cases are settled here, in a fraction of the time that the full check takes.
        if row.shape == self._shape and self._decoder.takes_counts:
            if row.dtype.kind != "f" or not np.isnan(row @ row):
                small = row.astype(np.uint8) if row.dtype.kind != "f" else saturate_counts(row)
                if (small == row).all():
                    return small
        elif row.shape == self._shape and row.dtype == np.float32 and np.isfinite(row).all():
            return row
        return self._decoder.checked_inputs(row[None], self._saturate)[0]

    def reset(self) -> None:
        self._runner.reset()

    @property
    def last_cycles(self) -> int | None:
        """What the last step took, where the target counts cycles."""
        return self._runner.last_cycles

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def load(path: PathLike) -> Decoder:
    """Read a `.ndtc` file. Nothing in it is run as code."""
    decoder = Decoder(**vars(read_compiled(path)))
    decoder.loaded_from = frozenset(named_files([path]))
    return decoder


def remembers_inputs(make: Callable[Arguments, Decoder]) -> Callable[Arguments, Decoder]:
    """For a function that makes a decoder: `save` then spares every file that its arguments name."""

    @functools.wraps(make)
    def remembering(*arguments: Arguments.args, **options: Arguments.kwargs) -> Decoder:
        inputs = frozenset(named_files([*arguments, *options.values()]))
        decoder = make(*arguments, **options)
        decoder.made_from = inputs
        return decoder

    return remembering
