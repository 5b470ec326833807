"""A decoder's library with its detector before it."""

from dataclasses import replace

from ndtc.codegen.detector.layout import FRAME_BYTES
from ndtc.codegen.detector.sources import detector_sources, lanes_of
from ndtc.codegen.library import Library, Stage
from ndtc.detector import Detector
from ndtc.machine.core import Processor
from ndtc.support.firmware_files import render_firmware

LAYER = "(detector)"
# Beside the kernel's own frame: its saved registers, the averages, and what a debug build adds.
STACK_ALLOWANCE = 640
LANE_ALLOWANCE = 256


def with_feed(library: Library, detector: Detector, processor: Processor) -> Library:
    name, lanes = library.name, lanes_of(processor)
    values = {"name": name, "NAME": name.upper()}
    stack_bytes = FRAME_BYTES + STACK_ALLOWANCE + lanes * LANE_ALLOWANCE
    files = library.files | detector_sources(detector, processor, name)
    for kind in "hc":
        text = render_firmware(f"detector/voltage.{kind}.j2", stack_bytes=stack_bytes, **values)
        files[f"{name}_voltage.{kind}"] = text
    stages = (
        Stage(f"{name}_detector_scan", LAYER, "filter and threshold"),
        Stage(f"{name}_detector_take", LAYER, "bin"),
    )
    return replace(library, files=files, stages=(*stages, *library.stages), detector=detector)
