"""From a trained model to a decoder."""

import hashlib
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any

import numpy as np

from ndtc import __version__
from ndtc.api.decoder import Decoder, remembers_inputs
from ndtc.api.sources import Source, open_source
from ndtc.api.updatable import Original, quantized_for_updates
from ndtc.api.voltage import fitted
from ndtc.features import detector_of
from ndtc.frontends.capture import Captured
from ndtc.frontends.convention import Options
from ndtc.frontends.expected import Expected
from ndtc.graph import Graph, Interpreter
from ndtc.graph.interpreter import MAX_COUNT
from ndtc.graph.rates import MAX_PERIOD, held
from ndtc.graph.spec import check
from ndtc.metrics import mismatch, r2
from ndtc.passes import finish, simplify, stack
from ndtc.passes.chain import chain
from ndtc.passes.units import ModelUnits
from ndtc.quantize import quantize
from ndtc.recordings import Recording, RecordingLike, load_recording
from ndtc.recordings.classes import Classes, find_classes
from ndtc.recordings.decoder_form import holds_rates
from ndtc.recordings.side import SideInputs
from ndtc.recordings.sources import check_recording
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.json_object import JsonObject

TOLERANCE = 0.999
SHARE_OF_LOSS = 0.9
SCORED_STEPS, GLANCED_STEPS = 20_000, 64
MILLISECONDS_FROM = 4  # a bin width this large was not meant as seconds, and would meet any deadline
NIR_STEPS = (1e-4, 1)  # the dt that snnTorch and Sinabs give every NIR file, whatever its bins
FRAMEWORKS = {"PyTorch": ("torch",), "ONNX": ("onnx", "onnxruntime"), "NIR": ("nir",)}


def _check_settings(tolerance: float, optimize: str, max_loss: float | None, dt: float | None) -> None:
    if not 0 <= tolerance <= 1:
        raise NdtcError(f"--tolerance is {tolerance}; expected an R² from 0 to 1, such as 0.999")
    if optimize not in ("speed", "size"):
        raise NdtcError(f"--optimize is {optimize!r}; expected speed or size")
    if max_loss is not None and not 0 <= max_loss < 1:
        raise NdtcError(f"--max-loss is {max_loss}; expected the R² that may be lost, such as 0.01")
    if dt is not None and not 0 < dt < math.inf:
        raise NdtcError(f"--dt is {dt}; expected a positive number of seconds")


def _bin_width(source: Source, recording: Recording, dt: float | None) -> float | None:
    if source.bin_s and recording.bin_s and not math.isclose(source.bin_s, recording.bin_s, rel_tol=1e-6):
        raise NdtcError(
            f"--bin or --dt is {recording.bin_s:g}, and the model was made for bins of {source.bin_s:g} s"
        )
    bin_s = source.bin_s or recording.bin_s or (None if source.kind == "NIR" else dt)
    if bin_s and bin_s >= MILLISECONDS_FROM:
        raise NdtcError(f"the bins would be {bin_s:g} s wide; give the width in seconds, as {bin_s / 1e3:g}")
    return bin_s


def _float_graph(
    source: Source,
    recording: Recording,
    inputs: np.ndarray,
    bin_s: float | None,
    preprocess: bool,
    expect: Any,
    delay: int | None,
    every: int | None,
) -> Captured:
    first = None
    if preprocess:
        from ndtc.frontends.pytorch import read_module
        from ndtc.models.preprocessing import adaptive_preprocessing

        first = read_module(adaptive_preprocessing(inputs, bin_s), Options(window=1), {}, inputs).graph
        inputs = Interpreter(first).run(inputs)
    expected = None if expect is None else Expected(expect, inputs)
    graph, call = source.read(inputs.reshape(-1, *recording.frame) if recording.frame else inputs, expected)
    if graph.input.size != inputs.shape[1]:
        raise NdtcError(
            f"{recording.name} has {inputs.shape[1]} channels, and the model takes {graph.input.size}"
        )
    if expected:
        expected.check(graph, delay or 0)
    if every and every > 1:
        graph, call = held(graph, every, every - 1), f"{call}; answering once in {every} bins"
    graph = chain(first, graph) if first else graph
    check(graph)
    return Captured(graph, f"{call}; {graph.output.size} outputs")


def _task(
    graph: Graph, inputs: np.ndarray, recording: Recording, source: Source
) -> tuple[dict[str, Any] | None, Classes | None]:
    """The float model's score on the calibration data, if that has a truth for it; and any classes."""
    truth, scored = recording.behaviour, np.flatnonzero(recording.mask)[:SCORED_STEPS]
    has_truth = scored.size and (truth is not None or recording.labels is not None)
    outputs = Interpreter(graph).run(inputs[: scored[-1] + 1 if has_truth else GLANCED_STEPS])
    classes = find_classes(recording, outputs, source.classes)
    if classes and classes.truth is not None:
        accuracy = round(classes.scores(outputs)["accuracy"], 4)
        return {"behaviour": "labels", "accuracy": accuracy, "mismatch": None}, classes
    if truth is None or truth.shape[1] != graph.output.size or not scored.size:
        return None, classes
    pair = truth[scored], outputs[scored]
    score = {"behaviour": recording.behaviour_name, "r2": round(r2(*pair), 4), "mismatch": mismatch(*pair)}
    return score, classes


@remembers_inputs
def export(
    model: Any,
    calib: RecordingLike,
    *,
    weights: PathLike | None = None,
    tolerance: float | None = None,
    optimize: str | None = None,
    updatable: bool = False,
    like: Decoder | PathLike | None = None,
    max_loss: float | None = None,
    preprocess: bool = False,
    bin_s: float | None = None,
    dt: float | None = None,
    reset: str | None = None,
    step: str | None = None,
    time_axis: int | None = None,
    window: int | str | None = None,
    layout: str | None = None,
    lags: str | None = None,
    state: Mapping[str, str | int] | None = None,
    arguments: Mapping[str, Any] | None = None,
    result: str | int | None = None,
    start: str | None = None,
    delay: int | None = None,
    every: int | None = None,
    expect: Any = None,
    untrained: bool = False,
    behaviour: str | None = None,
    input_units: str | None = None,
    output_scale: float | None = None,
    from_voltage: bool = False,
    side: Mapping[str, str] | Iterable[str] | None = None,
) -> Decoder:
    """Capture `model`, check it against its framework on `calib`, and quantize it to `tolerance`.

    `model` is a PyTorch module, `"file.py:name"`, `"package.module:name"`, or the path of a checkpoint,
    an ONNX file or a NIR file. `calib` is a recording or its path. The rest are `ndtc export`'s options.
    """
    original = None if like is None else Original.of(like)
    usual: JsonObject = original.settings if original else {"tolerance": TOLERANCE, "optimize": "speed"}
    tolerance = float(usual["tolerance"]) if tolerance is None else tolerance
    optimize = str(usual["optimize"]) if optimize is None else optimize
    _check_settings(tolerance, optimize, max_loss, dt)
    if every is not None and not 1 <= every <= MAX_PERIOD:
        raise NdtcError(f"--every is {every}; expected from 1 to {MAX_PERIOD:,} bins")
    if original and optimize != usual["optimize"]:
        raise NdtcError(f"the code of {original.name} is for --optimize {usual['optimize']}; leave that out")
    if (updatable := updatable or original is not None) and max_loss:
        raise NdtcError(
            "--max-loss shapes the code by the weights, so it cannot go with --updatable or --like"
        )
    if side and (updatable or from_voltage or preprocess or input_units):
        raise NdtcError("--side cannot go with --updatable, --from-voltage, --preprocess or --input-units")
    units = ModelUnits(input_units, output_scale)
    options = Options(
        step=step,
        layout=layout,
        time_axis=time_axis,
        window=window,
        lags=lags,
        state=None if state is None else {name: str(key) for name, key in state.items()},
        arguments=arguments,
        result=None if result is None else str(result),
        start=start,
        delay=delay,
    )
    if isinstance(model, str | os.PathLike):
        check_recording(calib)  # reading the model may import PyTorch, which takes seconds
    detector = detector_of(calib) if from_voltage else None
    source = open_source(model, weights, untrained, dt, reset, options)
    if bin_s is None and source.kind != "NIR" and dt not in NIR_STEPS:
        bin_s = dt
    rates = False if input_units else source.rates
    width, channels = bin_s or source.bin_s, source.channels
    if original:
        width, channels = width or original.compiled.bin_s, channels or original.compiled.channels
    recording = load_recording(calib, behaviour, width, channels, trained_on=source.behaviour, rates=rates)
    bin_s = _bin_width(source, recording, dt)
    # Whole numbers that a byte cannot hold, such as rates in Hz, are features.
    counts = recording.is_counts and recording.counts.max() <= MAX_COUNT
    if original:
        original.check_form(bin_s, counts, source.channels, units)
        counts, bin_s = original.compiled.takes_counts, original.compiled.bin_s
    channels, rates = channels or recording.channels, holds_rates(recording)
    if side_inputs := SideInputs.of(side, calib, recording) if side else None:
        source = source.with_side(side_inputs.columns)
        recording, counts = side_inputs.appended(calib, recording), False
    inputs = recording.counts.astype(np.uint8 if counts else np.float32, copy=False)
    detector = detector and fitted(detector, calib, recording, counts)

    conversion = units.conversion(recording)
    own = Interpreter(conversion).run(inputs) if conversion else inputs
    graph, call = _float_graph(source, recording, own, bin_s, preprocess, expect, delay, every)
    graph = units.scaled(chain(conversion, graph) if conversion else graph)
    task, classes = _task(graph, inputs, recording, source)
    decide, compact, reduction, kept = classes.decide if classes else None, optimize == "size", None, None
    if updatable:
        if original:
            original.check_detector(detector)
        folded, quantized, kept = quantized_for_updates(graph, inputs, tolerance, compact, decide, original)
    else:
        simplified = simplify(graph, np.count_nonzero(inputs) / inputs.size)
        if max_loss:
            from ndtc.compress import compress

            # Quantizing comes on top, and the search picks among candidates on the data that judges them.
            allowed = SHARE_OF_LOSS * max_loss - min(1 - tolerance, SHARE_OF_LOSS * max_loss / 2)
            tolerance = max(tolerance, 1 - SHARE_OF_LOSS * max_loss / 2)
            simplified, reduction = compress(simplified, inputs, recording, allowed)
        folded = finish(simplified if max_loss else stack(simplified))
        reference = folded if reduction and reduction["changes"] else graph
        quantized = quantize(reference, folded, inputs, tolerance, compact, decide)
    if not quantized.agreement.informative:
        silent = "made no spikes" if quantized.agreement.measure != "R²" else "gave a constant output"
        warnings.warn(
            f"the model {silent} on the calibration data, which therefore cannot show what quantizing loses; "
            "every layer stays float32",
            stacklevel=2,
        )
    settings = {
        "tolerance": tolerance,
        "optimize": optimize,
        "max_loss": max_loss,
        "preprocess": preprocess,
        "dt": dt,
        "reset": reset,
        "every": every,
        **vars(options),
        "arguments": arguments and repr(arguments),
        "side": side_inputs and dict(zip(side_inputs.names, side_inputs.arrays, strict=True)),
        **vars(units),
    }
    provenance = {
        **source.facts,
        "framework": source.kind,
        "call": call,
        "task": task,
        **(classes.facts() if classes else {}),
        "behaviour": behaviour or source.behaviour,
        "rates": rates,
        "calibration": {"steps": len(inputs), "sha256": hashlib.sha256(inputs.data).hexdigest()},
        "settings": settings,
        "versions": {
            "ndtc": __version__,
            **{name: metadata.version(name) for name in ("numpy", *FRAMEWORKS[source.kind])},
        },
        "precision": quantized.precision,
        "arithmetic": quantized.arithmetic.value,
        "agreement": {"measure": quantized.agreement.measure, "value": round(quantized.agreement.value, 7)},
        "reduction": reduction,
        **({"updatable": kept} if kept else {}),
    }
    return Decoder(graph, folded, quantized.graph, bin_s, channels, provenance, detector, side_inputs)
