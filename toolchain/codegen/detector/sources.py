"""The detector's files. They hold no thresholds, so they depend on its settings alone."""

import math

from ndtc.codegen.detector import thumb1, thumb2
from ndtc.codegen.detector.layout import channel_fields, run_frames
from ndtc.codegen.kernels.routines import Routines
from ndtc.codegen.tables import WITH_DSP, WITH_THUMB
from ndtc.codegen.text import Names, literal
from ndtc.detector import Detector
from ndtc.detector.definition import MIDDLE_BITS
from ndtc.detector.detector import COMPARE_SHIFT, MOST_EVENTS
from ndtc.detector.filters import SIGNAL, MultiplyAdd, Scale, Step, Subtract
from ndtc.machine.core import Processor
from ndtc.support.firmware_files import firmware_sources, render_firmware

VECTOR_LANES = 8


def lanes_of(processor: Processor) -> int:
    return VECTOR_LANES if processor.has("vectors") else 1


def _shifted(value: str, shift: int) -> str:
    return f"ndtc_{'shl' if shift > 0 else 'shr'}({value}, {abs(shift)})" if shift else value


def _statement(step: Step) -> str:
    def value(name: str) -> str:
        return name if name == SIGNAL else f"{name}[lane]"

    match step:
        case Scale(shift):
            return f"x = {_shifted('x', shift)};"
        case Subtract(memory, shift):
            return f"x -= {_shifted(value(memory), shift)};"
        case MultiplyAdd(target, base, source, mantissa):
            start = f"{value(target)} +=" if target == base else f"{value(target)} = {value(base)} +"
            return f"{start} ndtc_part({value(source)}, {mantissa});"


def detector_sources(detector: Detector, processor: Processor, name: str) -> dict[str, str]:
    """`<name>_detector.c`, its header, and what they include."""
    lanes = lanes_of(processor)
    routines = Routines(name, Names())
    parameters = [f"{name}_channel_group *groups", "const int16_t *frames", "int32_t count"]
    parameters += ["const int32_t *averages"] if detector.reference == "average" else []
    condition, kernels = (WITH_DSP, thumb2) if processor.has("dsp") else (WITH_THUMB, thumb1)
    kernel = kernels.add_scan(routines, detector, parameters) if processor.has("thumb") else None
    shortest, (shift, mantissa) = math.floor(detector.bin_frames), detector.average_factor
    values = {
        "name": name,
        "NAME": name.upper(),
        "detector": detector,
        "lanes": lanes,
        "groups": math.ceil(detector.channels / lanes),
        "fields": channel_fields(detector),
        "memories": detector.filter.memories,
        "steps": [_statement(step) for step in detector.filter.steps],
        "resting": _shifted("x", detector.filter.resting_shift),
        "kernel": kernel,
        "condition": condition,
        "run_frames": run_frames(detector),
        "shortest": shortest,
        "spare": detector.bin_frames.numerator % detector.bin_frames.denominator,
        "scales": [literal(detector.power_scale(frames)) for frames in (shortest, shortest + 1)],
        "average": f"ndtc_part({_shifted('sum', shift)}, {mantissa})",
        "compare_shift": COMPARE_SHIFT,
        "middle_bits": MIDDLE_BITS,
        "most_events": MOST_EVENTS,
    }
    files = {
        f"{name}_detector.{kind}": render_firmware(f"detector/detector.{kind}.j2", **values) for kind in "hc"
    }
    if routines:
        files |= {f"{name}_detector_kernels.h": routines.header(), **firmware_sources("ndtc_assembly.h")}
    return files | firmware_sources("ndtc_detector.h", "ndtc_math.h", "ndtc_sections.h")
