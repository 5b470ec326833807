"""The detector's kernel for cores with eight registers and no long multiply.

It takes one channel at a time. Each section is a pass over a buffer on the stack, and the last pass detects.
"""

from collections.abc import Sequence

from ndtc.codegen.detector.layout import BUFFER, FRAME_BYTES, SLOTS, field_offsets
from ndtc.codegen.kernels.routines import Routines
from ndtc.codegen.kernels.thumb1.instructions import constant, routine
from ndtc.detector import Detector
from ndtc.detector.definition import MIDDLE_BITS
from ndtc.detector.detector import COMPARE_SHIFT
from ndtc.detector.filters import SIGNAL, MultiplyAdd, Scale, Section, Subtract

GROUP, FRAMES, COUNT, AVERAGES, LEFT = SLOTS
PLACE, X, SCRATCH, SOURCE = "r0", "r1", "r2", "r7"
MEMORIES, MANTISSAS = ("r3", "r4"), ("r5", "r6", "r7")
END, STRIDE, LIMIT = "r12", "lr", "hi0"


def _shifted(destination: str, source: str, shift: int) -> str:
    return f"{'lsls' if shift >= 0 else 'asrs'} {destination}, {source}, #{abs(shift)}"


def _over_frames(body: list[str]) -> list[str]:
    return [f"add {PLACE}, sp, #{BUFFER}", "2:", *body, f"cmp {PLACE}, {END}", "bne 2b"]


def _steps(section: Section) -> list[str]:
    held, mantissas = dict(zip(section.memories, MEMORIES, strict=False)) | {SIGNAL: X}, iter(MANTISSAS)
    lines = []
    for step in section.steps:
        match step:
            case Scale(shift):
                lines += [_shifted(X, X, shift)]
            case Subtract(memory, 0):
                lines += [f"subs {X}, {held[memory]}"]
            case Subtract(memory, shift):
                lines += [_shifted(SCRATCH, held[memory], shift), f"subs {X}, {SCRATCH}"]
            case MultiplyAdd(target, base, source):
                mantissa = next(mantissas)
                lines += [
                    f"uxth {SCRATCH}, {held[source]}",
                    f"muls {SCRATCH}, {mantissa}",
                    f"asrs {SCRATCH}, #16",
                ]
                if target == base:
                    lines += [f"adds {held[base]}, {SCRATCH}", f"asrs {SCRATCH}, {held[source]}, #16"]
                    lines += [f"muls {SCRATCH}, {mantissa}", f"adds {held[base]}, {SCRATCH}"]
                else:
                    lines += [f"asrs {X}, #16", f"muls {X}, {mantissa}", f"adds {X}, {SCRATCH}"]
                    lines += [f"adds {X}, {held[base]}"]
    return lines


def _section_pass(section: Section, offsets: dict[str, int], load: list[str]) -> list[str]:
    def memories(op: str) -> list[str]:
        pairs = zip(MEMORIES, section.memories, strict=False)
        return [
            f"ldr {X}, {GROUP}",
            *(f"{op} {register}, [{X}, #{offsets[name]}]" for register, name in pairs),
        ]

    lines = memories("ldr")
    for register, mantissa in zip(MANTISSAS, section.mantissas, strict=False):
        lines += constant(register, abs(mantissa)) + (
            [f"negs {register}, {register}"] if mantissa < 0 else []
        )
    return lines + _over_frames([*load, *_steps(section), f"stm {PLACE}!, {{{X}}}"]) + memories("str")


def _filter(detector: Detector, offsets: dict[str, int]) -> list[str]:
    """The first section gathers the samples itself, if that leaves it enough registers."""
    sections, lines = list(detector.filter.sections), [f"ldr {SOURCE}, {FRAMES}"]
    gather = [f"ldrh {X}, [{SOURCE}]", f"add {SOURCE}, {STRIDE}", f"lsls {X}, #16"]
    gather += [f"asrs {X}, #{16 - detector.filter.proof.fraction_bits}"]
    if detector.reference == "average":
        gather += [f"ldm r3!, {{{SCRATCH}}}", f"subs {X}, {SCRATCH}"]
        lines += [f"ldr r3, {AVERAGES}"]
    if detector.reference == "average" or len(sections[0].mantissas) == len(MANTISSAS):
        lines += _over_frames([*gather, f"stm {PLACE}!, {{{X}}}"])
    else:
        lines += _section_pass(sections.pop(0), offsets, gather)
    return lines + [
        line for each in sections for line in _section_pass(each, offsets, [f"ldr {X}, [{PLACE}]"])
    ]


def _detect(detector: Detector, offsets: dict[str, int]) -> list[str]:
    """r3 takes a bit for each frame, and r5:r4 the squares. Then `ndtc_crossed`."""
    at = {name: f"[r7, #{offset}]" for name, offset in offsets.items()}
    lines = [f"ldr r7, {GROUP}", f"ldr r3, {at['threshold']}", "negs r3, r3", f"mov {LIMIT}, r3"]
    lines += [f"ldr r3, {at['below']}"]
    body = [f"ldm {PLACE}!, {{r1}}", f"asrs r2, r1, #{COMPARE_SHIFT}", f"add r2, {LIMIT}", "lsls r2, #1"]
    body += ["adcs r3, r3"]
    if detector.power:
        lines += [f"ldr r4, {at['squares_low']}", f"ldr r5, {at['squares_middle']}"]
        body += [
            "asrs r6, r1, #16",
            "uxth r2, r1",
            "uxth r1, r1",
            "muls r2, r2",
            "muls r1, r6",
            "muls r6, r6",
        ]
        body += [
            "adds r4, r2",
            "adcs r5, r6",
            "lsls r2, r1, #17",
            "asrs r1, #15",
            "adds r4, r2",
            "adcs r5, r1",
        ]
    lines += _over_frames(body)
    if detector.power:
        lines += [
            f"str r4, {at['squares_low']}",
            f"ldr r4, {at['squares_top']}",
            f"lsrs r6, r5, #{MIDDLE_BITS}",
        ]
        lines += ["adds r4, r6", f"str r4, {at['squares_top']}", f"lsls r6, #{MIDDLE_BITS}", "subs r5, r6"]
        lines += [f"str r5, {at['squares_middle']}"]
    lines += ["movs r2, #1", "ands r2, r3", f"str r2, {at['below']}", "lsrs r2, r3, #1", "bics r3, r2"]
    lines += [f"ldr r1, {COUNT}", "movs r2, #32", "subs r2, r1", "lsls r3, r2"]
    lines += [f"ldr r4, {at['wait']}", "lsls r3, r4", "beq 4f"]
    for bits in (16, 8, 4, 2, 1):
        lines += [f"lsrs r2, r3, #{32 - bits}", "bne 3f", f"lsls r3, #{bits}", f"adds r4, #{bits}", "3:"]
    lines += [f"adds r4, #{detector.locked_frames}", "adds r4, #1"]
    lines += [f"ldr r2, {at['crossings']}", "adds r2, #1", f"str r2, {at['crossings']}", "4:"]
    return [*lines, "subs r4, r1", "asrs r2, r4, #31", "bics r4, r2", f"str r4, {at['wait']}"]


def add_scan(routines: Routines, detector: Detector, parameters: Sequence[str]) -> str:
    """The name of a routine that does what `scan_channels` does in detector.c.j2."""
    offsets = field_offsets(detector)
    body = [*constant("r4", detector.channels), *(f"str r{at}, {slot}" for at, slot in enumerate(SLOTS))]
    body += ["lsls r4, #1", f"mov {STRIDE}, r4", "lsls r2, #2", f"add r0, sp, #{BUFFER}", "adds r0, r2"]
    body += [f"mov {END}, r0", "1:", *_filter(detector, offsets), *_detect(detector, offsets)]
    body += [f"adds r7, #{4 * len(offsets)}", f"str r7, {GROUP}", f"ldr r1, {FRAMES}", "adds r1, #2"]
    body += [f"str r1, {FRAMES}", f"ldr r1, {LEFT}", "subs r1, #1", f"str r1, {LEFT}", "beq 5f", "b 1b", "5:"]
    summary = "Filter each channel's frames, and count the event among them."
    return routine(routines, "detector_kernel", summary, parameters, body, FRAME_BYTES)
