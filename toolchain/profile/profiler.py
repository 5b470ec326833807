"""Profiling a decoder: the target's run beside the interpreter's, as one set of figures."""

import math
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from ndtc import __version__, metrics
from ndtc.backends.backend import Backend, Measurement, Options
from ndtc.container import Compiled
from ndtc.features.inputs import detected
from ndtc.graph.interpreter import MAX_COUNT
from ndtc.machine import GENERIC_BOARD
from ndtc.profile.costs import cost_figures, voltage_figures
from ndtc.profile.fidelity import fidelity
from ndtc.profile.graph_runs import Interpreted
from ndtc.profile.result import Profile
from ndtc.recordings import Recording, RecordingLike
from ndtc.recordings.classes import Classes, find_classes
from ndtc.recordings.voltage import Voltage
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike, named_files
from ndtc.support.progress import progress
from ndtc.targets import open_backend


def profile(
    decoder: Compiled,
    data: RecordingLike,
    target: PathLike = GENERIC_BOARD,
    *,
    behaviour: str | None = None,
    **options: Unpack[Options],
) -> Profile:
    """Run `decoder` from reset through `data`, on `target` and as the float model, and compare."""
    backend = open_backend(target, **options)
    with detected(decoder, data, backend.defines) as (features, voltage):
        recording = recording_for(decoder, features, behaviour)
        named = replace(recording, name=voltage.name) if voltage else recording
        return _profile(decoder, named, voltage, backend, behaviour, named_files([data, target]))


def _profile(
    decoder: Compiled,
    recording: Recording,
    voltage: Voltage | None,
    backend: Backend,
    behaviour: str | None,
    files: set[str],
) -> Profile:
    inputs = decoder.checked_inputs(recording, saturate=backend.quantized)
    with progress("Running the float model", len(inputs)) as advance:
        interpreted = Interpreted(decoder, recording.counts, advance)
    classes = classes_of(decoder, recording, interpreted.float_outputs)
    has_labels = classes is not None and classes.truth is not None
    unscored = None if has_labels else why_unscored(recording, decoder.source.output.size, classes)
    if unscored and behaviour is not None:
        raise NdtcError(f"{recording.name}: {unscored}")
    run = backend.measure_voltage(decoder, voltage, inputs) if voltage else backend.measure(decoder, inputs)
    outputs = (run.on_board or run.trace).outputs

    figures = {
        "version": __version__,
        "decoder": {"digest": decoder.digest, "inputs": inputs.shape[1], "outputs": outputs.shape[1]},
        "recording": recording.name,
        "target": run.target,
        "steps": len(inputs),
        "bin_s": recording.bin_s,
        **cost_figures(run, recording.bin_s),
        **(_exactness(run, interpreted.reference_outputs) if backend.quantized else {"bit_exact": None}),
        "fidelity": fidelity(decoder, interpreted.float_outputs, outputs, classes),
        **interpreted.counter.summary(),
        "notes": [*recording.notes, *([unscored] if unscored else [])],
    }
    figures["footprint"] = decoder.provenance.get("footprint") or figures["footprint"]
    if decoder.detector:
        figures["voltage"] = voltage_figures(run, decoder.detector)
    _add_firmware_layers(figures, run, interpreted)
    figures["saturations"] = _saturations(figures, recording if decoder.takes_counts else None)
    truth = None if unscored or has_labels else recording.behaviour
    if classes and has_labels:
        in_float = classes.scores(interpreted.float_outputs)
        figures["task"] = {
            "behaviour": "labels",
            **classes.scores(outputs),
            "float": {key: in_float[key] for key in ("accuracy", "confusion")},
            "mismatch": None,
        }
    if truth is not None:
        scored = recording.mask
        figures["task"] = {
            "behaviour": recording.behaviour_name,
            "bins": int(scored.sum()),
            **metrics.scores(truth[scored], outputs[scored]),
            "float": metrics.scores(truth[scored], interpreted.float_outputs[scored]),
            "mismatch": metrics.mismatch(truth[scored], interpreted.float_outputs[scored]),
        }
    read = decoder.made_from | decoder.loaded_from | files
    return Profile(
        figures, outputs, interpreted.float_outputs, truth, run.trace.cycles, interpreted.rasters, read
    )


def recording_for(decoder: Compiled, data: RecordingLike, behaviour: str | None) -> Recording:
    """`data` in the decoder's bins and channels and, by default, with the behaviour it was trained on."""
    recording = decoder.recording(data, behaviour)
    note = recording.lacking(decoder.provenance.get("behaviour"))
    return (
        replace(recording, notes=(*recording.notes, note))
        if note and note not in recording.notes
        else recording
    )


def classes_of(decoder: Compiled, recording: Recording, outputs: np.ndarray) -> Classes | None:
    """A decoder that export scored by R² is no classifier, unless the labels are asked for by name."""
    stated, task = Classes.from_facts(decoder.provenance), decoder.provenance.get("task") or {}
    if stated is None and "r2" in task and recording.behaviour is None:
        return None
    return find_classes(recording, outputs, stated)


def why_unscored(recording: Recording, outputs: int, classes: Classes | None) -> str | None:
    if classes and classes.unscored:
        return classes.unscored
    if recording.behaviour is None:
        if recording.labels is None:
            return None
        return f"the decoder's {outputs} outputs do not choose among the labels, so it is not scored"
    if (columns := recording.behaviour.shape[1]) != outputs:
        return f"the behaviour has {columns} columns and the decoder {outputs} outputs, so it is not scored"
    return None if recording.mask.any() else "no scored bin has a measured behaviour"


def _exactness(run: Measurement, reference: np.ndarray) -> dict[str, Any]:
    for trace in filter(None, (run.on_board, run.trace)):
        differs = trace.outputs.view(np.uint32) != reference.view(np.uint32)
        if differs.any():
            step, output = map(int, np.unravel_index(differs.argmax(), differs.shape))
            first = {"step": step, "output": output, "steps": int(differs.any(axis=1).sum())}
            values = {
                "expected": float(reference[step, output]),
                "actual": float(trace.outputs[step, output]),
            }
            return {"bit_exact": False, "first_difference": first | values}
    return {"bit_exact": True}


def _add_firmware_layers(figures: dict[str, Any], run: Measurement, interpreted: Interpreted) -> None:
    stage_cycles = {name: total / figures["steps"] for name, total in run.trace.stage_cycles.items()}
    layers = figures["firmware_layers"] = interpreted.layers.summary(run.stages, stage_cycles)
    executed = [layer["executed"] for layer in layers if layer["executed"] is not None]
    figures["operations"]["executed"] = sum(executed) if executed else None
    output_error = figures["fidelity"]["relative_error"] = math.sqrt(max(1 - figures["fidelity"]["r2"], 0))
    figures["fidelity"]["error_enters"] = (
        None if figures["bit_exact"] is None else interpreted.layers.error_enters(output_error)
    )


def _saturations(figures: dict[str, Any], counted: Recording | None) -> dict[str, int]:
    at_input = 0 if counted is None else int(np.count_nonzero(counted.counts > MAX_COUNT))
    in_layers = sum(layer["saturations"] or 0 for layer in figures["firmware_layers"])
    return {"total": at_input + in_layers, "input": at_input, "layers": in_layers}
