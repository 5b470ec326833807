"""The Python interface to an exported decoder."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ndtc.api.saturation import run_watched
from ndtc.backends.backend import Deployment, Options, Order
from ndtc.backends.runner import Runner
from ndtc.container import Compiled, read_compiled, to_bytes
from ndtc.features.host import HostDetector
from ndtc.features.inputs import checked_frames, detected
from ndtc.graph.interpreter import MAX_COUNT, saturate_counts
from ndtc.graph.parameters import skeleton
from ndtc.machine import GENERIC_BOARD
from ndtc.recordings import RecordingLike, load_recording
from ndtc.recordings.recording import as_numbers
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike, check_outputs, named_files, protecting, write_files
from ndtc.support.tables import printable
from ndtc.targets import backend_type, open_backend

if TYPE_CHECKING:
    from ndtc.profile import Profile

Arguments = ParamSpec("Arguments")


class Decoder(Compiled):
    """A quantized decoder with its float model. `port`, `pes` and `cc` are the command line's options."""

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

    def run(
        self, counts: RecordingLike, target: PathLike = GENERIC_BOARD, **options: Unpack[Options]
    ) -> np.ndarray:
        """The outputs for a recording, or a detector's raw voltage, from reset: float32, time by outputs."""
        backend = open_backend(target, **options)
        with detected(self, counts, backend.defines, with_behaviour=False) as (data, voltage):
            inputs = self.checked_inputs(data, saturate=False)
            if self.takes_counts and backend.quantized and inputs.dtype != np.uint8:
                if capped := np.count_nonzero(inputs > MAX_COUNT):
                    logging.getLogger("ndtc").warning(
                        "%d counts are above %d, and saturate", capped, MAX_COUNT
                    )
                inputs = saturate_counts(inputs)
            run = run_watched(self, inputs, backend, voltage)
        if run.saturated_steps:
            logging.getLogger("ndtc").warning(
                "layers saturated, on input beyond the calibration data's range: %s of %s steps; "
                "ndtc profile shows what that lost, and exporting with such data as --calib prevents it",
                printable(", ".join(f"{name!r} in {steps:,}" for name, steps in run.saturated_steps.items())),
                f"{len(inputs):,}",
            )
        return run.outputs

    def stream(self, target: PathLike = GENERIC_BOARD, **options: Unpack[Options]) -> Stream:
        """The decoder, reset, to be stepped one bin at a time."""
        backend = open_backend(target, **options)
        return Stream(self, backend.open(self), saturate=backend.quantized)

    def profile(
        self,
        counts: RecordingLike,
        target: PathLike = GENERIC_BOARD,
        *,
        behaviour: str | None = None,
        **options: Unpack[Options],
    ) -> Profile:
        """What the decoder costs on `target`, and what it lost against float."""
        from ndtc.profile import profile

        return profile(self, counts, target, behaviour=behaviour, **options)

    def deploy(
        self,
        folder: PathLike,
        target: PathLike = GENERIC_BOARD,
        *,
        name: str = "decoder",
        cc: str | None = None,
        pes: int | None = None,
        flash: bool = False,
        probe: str | None = None,
        allow_late: bool = False,
    ) -> Deployment:
        """Write the C library and the firmware for `target` into `folder`."""
        if probe is not None and not flash:
            raise NdtcError("--probe chooses what to flash through; add --flash")
        # A build script may name its compiler for every target, even one that gets only the sources.
        backend = open_backend(target, pes=pes, cc=cc if "cc" in backend_type(target).takes else None)
        if flash:
            backend.require("flash")
        return backend.deploy(
            self, Order(Path(folder), name, allow_late=allow_late, flash=flash, probe=probe)
        )

    def update(
        self,
        target: PathLike = GENERIC_BOARD,
        *,
        keep_state: bool = False,
        folder: PathLike | None = None,
        **options: Unpack[Options],
    ) -> str:
        """Send these weights to the board at `port`, or into SpiNNaker2's `folder`. Returns a report."""
        self._require_updatable()
        backend = open_backend(target, **options)
        if folder is not None:
            backend.require("folder")
        return backend.update(self, keep_state, None if folder is None else Path(folder))

    def _require_updatable(self) -> None:
        if not self.updatable:
            raise NdtcError(
                f"decoder {self.digest[:8]} has its weights in its code; export the first decoder with "
                "--updatable, and later ones with --like"
            )


class Stream:
    """A decoder with its state. Closing it lets go of any port."""

    def __init__(self, decoder: Decoder, runner: Runner, saturate: bool) -> None:
        self._decoder, self._runner, self._saturate = decoder, runner, saturate
        self._shape = (decoder.source.input.size,)
        self._detecting: HostDetector | None = None
        self._side = decoder.side
        self._row = np.zeros(self._shape, np.float32)  # ends in the side inputs

    def set(self, **values: ArrayLike) -> None:
        """Give side inputs, by their arguments' names. Each holds until it is set again."""
        columns, row = self._side.columns if self._side else {}, self._row.copy()
        for name, value in values.items():
            numbers = as_numbers(value, name).ravel()
            if name not in columns or len(numbers) != len(columns[name]) or not np.isfinite(numbers).all():
                wanted = ", ".join(f"{len(each)} for {key}" for key, each in columns.items()) or "none"
                raise NdtcError(f"cannot set {name}: of finite side inputs, the decoder takes {wanted}")
            row[columns[name]] = numbers
        self._row = row

    def feed(self, frames: ArrayLike) -> np.ndarray:
        """The outputs of each bin that these samples complete. They are frames by channels, of any length."""
        if (detector := self._decoder.detector) is None:
            raise NdtcError("this decoder takes bins; to feed it voltage, export it with --from-voltage")
        samples = checked_frames(detector, frames)
        if (trace := self._runner.feed(samples)) is not None:
            return trace.outputs
        self._detecting = self._detecting or HostDetector(detector)
        outputs = [self._runner.step(row) for row in self._detecting.feed(samples)]
        return np.array(outputs, np.float32).reshape(-1, self._decoder.source.output.size)

    def step(self, counts: ArrayLike) -> np.ndarray:
        """The output for one bin."""
        if self._side:
            bins = load_recording(as_numbers(counts, "the bin").reshape(1, -1))
            self._row[: self._side.channels] = self._side.bins(bins)
            return self._runner.step(self._row)
        if type(counts) is np.ndarray and counts.shape == self._shape and counts.dtype.char == "B":
            return self._runner.step(counts)
        return self._runner.step(self._checked(counts))

    def _checked(self, counts: ArrayLike) -> np.ndarray:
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
        self._detecting, self._row = None, np.zeros_like(self._row)

    def update(self, decoder: Decoder, *, keep_state: bool = False) -> None:
        """Go on with the weights of a decoder exported `like` this one. If it fails, nothing changes."""
        self._refuse_voltage()
        self._decoder._require_updatable()
        decoder._require_updatable()
        if skeleton(decoder.quantized) != skeleton(self._decoder.quantized):
            raise NdtcError(
                "the new weights are for other code; export them with like= this stream's decoder"
            )
        self._runner.update(decoder, keep_state)
        self._decoder = decoder

    def save_state(self) -> bytes:
        self._refuse_voltage()
        return self._runner.save_state()

    def restore_state(self, saved: bytes) -> None:
        """Go on from what `save_state` gave. One that is damaged, or of other code, changes nothing."""
        self._refuse_voltage()
        self._runner.restore_state(bytes(memoryview(saved)))

    def _refuse_voltage(self) -> None:
        if self._decoder.detector:
            raise NdtcError(
                "a stream with a detector cannot be updated, saved or restored; the C library can"
            )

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


def remembers_inputs[**Arguments](make: Callable[Arguments, Decoder]) -> Callable[Arguments, Decoder]:
    """For a function that makes a decoder: `save` then spares every file that its arguments name."""

    @functools.wraps(make)
    def remembering(*arguments: Arguments.args, **options: Arguments.kwargs) -> Decoder:
        inputs = frozenset(named_files([*arguments, *options.values()]))
        decoder = make(*arguments, **options)
        decoder.made_from = inputs
        return decoder

    return remembering
