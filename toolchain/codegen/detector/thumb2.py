"""The detector's kernel for cores with DSP instructions.

It takes one channel at a time, with the filter in registers, and no branch depends on a sample. A filter with
more memories than there are registers takes several passes, which hand their outputs on through the stack.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ndtc.codegen.detector.layout import BUFFER, FRAME_BYTES, SLOTS, field_offsets
from ndtc.codegen.detector.ordering import without_stalls
from ndtc.codegen.kernels.routines import Routines, Saved, added
from ndtc.detector import Detector
from ndtc.detector.definition import MIDDLE_BITS
from ndtc.detector.detector import COMPARE_SHIFT
from ndtc.detector.filters import SIGNAL, MultiplyAdd, Scale, Section, Subtract

GROUP, FRAMES, COUNT, AVERAGES, LEFT = SLOTS
TURN = 10  # frames in a turn of the loop, which then fits the smallest instruction cache
# The output less the threshold starts with five copies of its sign, so one EOR of it, shifted, both marks
# the frame and needs no mask. Within five frames, each bit then holds the parity of the marks so far.
SIGNS = 5
NOT_FIRST_OF_FIVE = 0x1EF7_BDEF
MOST_SAMPLES_HELD, LARGEST_OFFSET = 5, 4095


def _constant(register: str, value: int) -> list[str]:
    top = [f"movt {register}, #{value >> 16}"] if value >> 16 else []
    return [f"movw {register}, #{value & 0xFFFF}", *top]


def _operand(register: str, shift: int) -> str:
    return f"{register}, {'lsl' if shift > 0 else 'asr'} #{abs(shift)}" if shift else register


@dataclass(frozen=True)
class _Pass:
    detector: Detector
    sections: Sequence[Section]
    first: bool
    last: bool

    @property
    def mantissas(self) -> list[int]:
        return [mantissa for section in self.sections for mantissa in section.mantissas]

    @property
    def referenced(self) -> bool:
        return self.first and self.detector.reference == "average"

    @property
    def fields(self) -> list[str]:
        """Those of the channel that stay in registers."""
        fields = [name for section in self.sections for name in section.memories]
        if self.last:
            fields += [
                "threshold",
                "below",
                *(["squares_low", "squares_middle"] if self.detector.power else []),
            ]
        return fields

    @property
    def roles(self) -> list[str]:
        """What needs a register, besides the samples."""
        roles = ["count", "source", *self.fields]
        roles += ["sink"] if self.first and not self.last else []
        roles += ["averages", "average"] if self.referenced else []
        return roles + [f"factors{pair}" for pair in range(math.ceil(len(self.mantissas) / 2))]


def _passes(detector: Detector, registers: int) -> list[_Pass]:
    """The fewest that fit, and of those the ones that leave the most room for samples."""
    sections = detector.filter.sections

    def cut_at(cuts: tuple[int, ...]) -> list[_Pass]:
        edges = enumerate(itertools.pairwise((0, *cuts, len(sections))))
        return [_Pass(detector, sections[start:end], at == 0, at == len(cuts)) for at, (start, end) in edges]

    def needs(passes: list[_Pass]) -> list[int]:
        return sorted((len(each.roles) for each in passes), reverse=True)

    choices = range(len(sections) + 1)
    best = (min(map(cut_at, itertools.combinations(choices, cuts)), key=needs) for cuts in itertools.count())
    return next(passes for passes in best if needs(passes)[0] < registers)


class _Writer:
    """One pass over a channel's frames."""

    def __init__(self, plan: _Pass, registers: Sequence[str]) -> None:
        self.plan, self.detector, self.offsets = plan, plan.detector, field_offsets(plan.detector)
        # Samples get low registers, for shorter instructions.
        free = min(len(registers) - len(plan.roles), MOST_SAMPLES_HELD)
        self.samples, self.held = registers[:free], dict(zip(plan.roles, registers[free:], strict=False))

    def factors(self) -> list[str]:
        pairs = itertools.batched((mantissa & 0xFFFF for mantissa in self.plan.mantissas), 2, strict=False)
        words = [sum(half << 16 * at for at, half in enumerate(pair)) for pair in pairs]
        return [line for at, word in enumerate(words) for line in _constant(self.held[f"factors{at}"], word)]

    def _filtered(self, x: str, frame: int) -> list[str]:
        held, lines, used = self.held | {SIGNAL: x}, [], 0
        steps = [step for section in self.plan.sections for step in section.steps]
        scale = Scale(self.detector.filter.proof.fraction_bits)
        if self.plan.referenced:
            lines.append(f"ldr {held['average']}, [{held['averages']}, #{4 * frame}]")
            steps = [scale, Subtract("average", 0), *steps]
        elif self.plan.first:
            steps = [scale, *steps]
        while steps:
            match steps:
                case [Scale(shift), Subtract(memory, 0), *rest]:
                    lines.append(f"rsb {x}, {held[memory]}, {_operand(x, shift)}")
                case [Scale(shift), *rest]:
                    lines.append(f"mov {x}, {_operand(x, shift)}")
                case [Subtract(memory, shift), *rest]:
                    lines.append(f"{'sub' if shift else 'subs'} {x}, {x}, {_operand(held[memory], shift)}")
                case [MultiplyAdd(target, base, source), *rest]:
                    half, pair = "bt"[used % 2], held[f"factors{used // 2}"]
                    lines.append(f"smlaw{half} {held[target]}, {held[source]}, {pair}, {held[base]}")
                    used += 1
            steps = rest
        return lines

    def _used(self, x: str, frame: int, marks: int) -> list[str]:
        """Hand the output on, or mark it as one of `marks` frames that share a shift."""
        held = self.held
        if not self.plan.last:
            return [f"str {x}, [{held.get('sink', held['source'])}, #{4 * frame}]"]
        below = held["below"]
        lines = (
            [f"smlal {held['squares_low']}, {held['squares_middle']}, {x}, {x}"]
            if self.detector.power
            else []
        )
        lines.append(f"rsb {x}, {held['threshold']}, {x}, asr #{COMPARE_SHIFT}")
        lines += [f"lsls {below}, {below}, #{marks}"] if frame % marks == 0 else []
        return [*lines, f"eor {below}, {below}, {x}, lsr #{32 - marks + frame % marks}"]

    def _turn(self, frames: int, marks: int) -> list[str]:
        held, lines, moved = self.held, [], 0
        source = held["source"]
        load, stride = ("ldrsh", 2 * self.detector.channels) if self.plan.first else ("ldr", 4)
        for batch in itertools.batched(range(frames), len(self.samples), strict=False):
            work = []
            for x, frame in zip(self.samples, batch, strict=False):
                if frame * stride - moved > LARGEST_OFFSET:
                    lines += added(source, source, frame * stride - moved)
                    moved = frame * stride
                lines.append(f"{load} {x}, [{source}, #{frame * stride - moved}]")
                work += self._filtered(x, frame) + self._used(x, frame, marks)
            lines += without_stalls(work, after=lines[-1])
        lines += added(source, source, frames * stride - moved)
        return lines + [f"adds {held[role]}, #{4 * frames}" for role in ("sink", "averages") if role in held]

    def loops(self) -> list[str]:
        """Load the channel, and take its frames by tens and then singly."""
        held, group, count = self.held, self.samples[0], self.held["count"]
        lines = [f"ldr {group}, {GROUP}", f"ldr {count}, {COUNT}"]
        lines += [f"ldr {held['source']}, {FRAMES}"] if self.plan.first else []
        lines += [f"ldr {held['averages']}, {AVERAGES}"] if self.plan.referenced else []
        lines += [f"ldr {held[field]}, [{group}, #{self.offsets[field]}]" for field in self.plan.fields]
        if "sink" in held or not self.plan.first:
            lines.append(f"add {held.get('sink', held['source'])}, sp, #{BUFFER}")
        lines += [f"subs {count}, #{TURN}", "blt 3f", ".p2align 2", "2:", *self._turn(TURN, SIGNS)]
        lines += [f"subs {count}, #{TURN}", "bge 2b"]
        if self.plan.last:
            lines += _constant(group, NOT_FIRST_OF_FIVE)
            lines += [f"and {group}, {group}, {held['below']}, lsr #1", f"eors {held['below']}, {group}"]
        lines += ["3:", f"adds {count}, #{TURN}", "beq 5f", "4:", *self._turn(1, 1)]
        lines += [f"subs {count}, #1", "bne 4b", "5:", f"ldr {group}, {GROUP}"]
        memories = [name for section in self.plan.sections for name in section.memories]
        return lines + [f"str {held[name]}, [{group}, #{self.offsets[name]}]" for name in memories]

    def finish(self) -> list[str]:
        """`ndtc_crossed`, the carry of the squares, and the move to the next channel."""
        held, group, below = self.held, self.samples[0], self.held["below"]
        count, wait, crossings = held["count"], held["source"], held["threshold"]

        def field(name: str) -> str:
            return f"[{group}, #{self.offsets[name]}]"

        lines = []
        if self.detector.power:
            middle = held["squares_middle"]
            lines += [
                f"ldr {count}, {field('squares_top')}",
                f"str {held['squares_low']}, {field('squares_low')}",
            ]
            lines += [
                f"add {count}, {count}, {middle}, lsr #{MIDDLE_BITS}",
                f"ubfx {middle}, {middle}, #0, #{MIDDLE_BITS}",
            ]
            lines += [f"str {count}, {field('squares_top')}", f"str {middle}, {field('squares_middle')}"]
        return [
            *lines,
            *(f"and {count}, {below}, #1", f"str {count}, {field('below')}"),
            f"bic {below}, {below}, {below}, lsr #1",
            *(f"ldr {count}, {COUNT}", f"ldr {wait}, {field('wait')}"),
            *(f"rsb {crossings}, {count}, #32", f"lsls {below}, {crossings}"),
            f"ldr {crossings}, {field('crossings')}",
            *(f"lsls {below}, {wait}", f"clz {below}, {below}", "ittt ne", f"addne {wait}, {below}"),
            *(f"addne {wait}, {wait}, #{self.detector.locked_frames + 1}", f"addne {crossings}, #1"),
            *(f"subs {wait}, {count}", f"usat {wait}, #8, {wait}"),
            *(f"str {wait}, {field('wait')}", f"str {crossings}, {field('crossings')}"),
            *(f"ldr {wait}, {FRAMES}", f"ldr {count}, {LEFT}", f"adds {group}, #{4 * len(self.offsets)}"),
            *(f"adds {wait}, #2", f"subs {count}, #1"),
            *(f"str {group}, {GROUP}", f"str {wait}, {FRAMES}", f"str {count}, {LEFT}"),
        ]


def add_scan(routines: Routines, detector: Detector, parameters: Sequence[str]) -> str:
    """The name of a routine that does what `scan_channels` does in detector.c.j2."""

    def body(saved: Saved) -> list[str]:
        registers = ("r0", "r1", "r2", "r3", *saved, "r12", "lr")
        writers = [_Writer(plan, registers) for plan in _passes(detector, len(registers))]
        start = [f"movw r4, #{detector.channels}", "stm sp, {r0, r1, r2, r3, r4}"]
        if len(writers) == 1:
            work = [*writers[0].factors(), "1:", *writers[0].loops()]
        else:
            work = ["1:", *(line for writer in writers for line in writer.factors() + writer.loops())]
        return [*start, *work, *writers[-1].finish(), "bne 1b"]

    summary = "Filter each channel's frames, and count the event among them."
    return routines.add("detector_kernel", summary, parameters, body, FRAME_BYTES)
