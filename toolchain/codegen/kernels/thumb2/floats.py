"""The float32 kernels: a tile of sums stays in the FPU's registers while the columns of weights pass by.

A multiply and an add take a cycle each, where the combined instruction takes three. Each sum takes its
terms in ascending input order, as the interpreter does.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ndtc.codegen.kernels.kernel import Call, Kernel, Site
from ndtc.codegen.kernels.routines import SAVED, Saved, added
from ndtc.codegen.kernels.thumb2.instructions import constant, moved
from ndtc.codegen.library import Method

MOST_ROWS, MOST_WEIGHTS = 23, 8  # with the input in s0, these fill the FPU's 32 registers
FIRST_SAVED = 16
MACS_IN_A_TURN = 64
MOST_LISTED = 65_535  # a column's number takes 16 bits
SCANNED = ("r4", "r5", "r6", "r7")
ONE = "#0x3F800000"


def _span(first: int, count: int) -> str:
    return f"{{s{first}-s{first + count - 1}}}" if count > 1 else f"{{s{first}}}"


def _repeated(label: int, turns: int, turn: list[str], counter: str) -> list[str]:
    if turns < 2:
        return turn * turns
    return [*constant(counter, turns), f"{label}:", *turn, f"subs {counter}, #1", f"bne {label}b"]


@dataclass(frozen=True)
class Floats:
    """r0 walks the biases, which the columns follow; r2 walks the results, and r4 a column. r1 is x."""

    inputs: int
    outputs: int
    events: bool  # walk a list of the inputs that are not zero, which ends at r12
    spikes: bool  # most events are 1, and need no multiply

    @property
    def tile_rows(self) -> int:
        return math.ceil(self.outputs / math.ceil(self.outputs / MOST_ROWS))

    def _column(self, rows: int, multiplies: bool) -> list[str]:
        lines = []
        for first in range(0, rows, MOST_WEIGHTS):
            weights = range(1 + rows, 1 + rows + min(MOST_WEIGHTS, rows - first))
            lines.append(f"vldmia r4!, {_span(weights[0], len(weights))}")
            lines += [f"vmul.f32 s{weight}, s{weight}, s0" for weight in weights if multiplies]
            lines += [f"vadd.f32 s{row}, s{row}, s{weight}" for row, weight in enumerate(weights, 1 + first)]
        return lines

    def _scan(self, start: str, stride: str) -> list[str]:
        """List the inputs that are not zero, counting from 1 as their columns do."""

        def run(count: int) -> list[str]:
            tests = [
                line
                for value in SCANNED[:count]
                for line in ("adds r3, #1", f"lsls {value}, {value}, #1", "it ne", "strhne r3, [r12], #2")
            ]
            return [moved("ldm", "r1", SCANNED[:count]), *tests] if count else []

        turns, rest = divmod(self.inputs, len(SCANNED))
        lines = [f"mov {start}, sp", "mov r12, sp", "movs r3, #0", *constant(stride, 4 * self.outputs)]
        lines += [*_repeated(1, turns, run(len(SCANNED)), "lr"), *run(rest)]
        return lines + added("r1", "r1", -4 * (self.inputs + 1))

    def _listed_columns(self, rows: int, start: str, stride: str) -> list[str]:
        onward = ["cmp r3, r12", "bne 2b"]
        lines = [f"mov r3, {start}", "cmp r3, r12", "beq 4f", "2:", "ldrh r5, [r3], #2"]
        lines += [f"mla r4, r5, {stride}, r0", "ldr r5, [r1, r5, lsl #2]"]
        if self.spikes:
            lines += [
                f"cmp r5, {ONE}",
                "bne 3f",
                *self._column(rows, multiplies=False),
                *onward,
                "b 4f",
                "3:",
            ]
        return [*lines, "vmov s0, r5", *self._column(rows, multiplies=True), *onward, "4:"]

    def _all_columns(self, rows: int) -> list[str]:
        column = [
            "vldmia r3!, {s0}",
            *self._column(rows, multiplies=True),
            *added("r4", "r4", 4 * (self.outputs - rows)),
        ]
        unrolled = MACS_IN_A_TURN // rows
        turns, rest = divmod(self.inputs, unrolled)
        lines = ["mov r3, r1", *added("r4", "r0", 4 * self.outputs)]
        return [*lines, *_repeated(2, turns, column * unrolled, "r5"), *column * rest]

    def _tile(self, rows: int, saved: Saved) -> list[str]:
        columns = self._listed_columns(rows, *saved[4:6]) if self.events else self._all_columns(rows)
        return [
            f"vldmia r0, {_span(1, rows)}",
            *columns,
            f"vstmia r2!, {_span(1, rows)}",
            f"adds r0, #{4 * rows}",
        ]

    def body(self, saved: Saved) -> list[str]:
        tiles, rest = divmod(self.outputs, self.tile_rows)
        lines = _repeated(1, tiles, self._tile(self.tile_rows, saved), "lr")
        lines += self._tile(rest, saved) if rest else []
        used = 1 + self.tile_rows + min(self.tile_rows, MOST_WEIGHTS)
        if used > FIRST_SAVED:
            kept = _span(FIRST_SAVED, used - FIRST_SAVED)
            lines = [f"vpush {kept}", *lines, f"vpop {kept}"]
        return (self._scan(*saved[4:6]) if self.events else []) + lines

    def cycles(self, events: float, ones: float) -> float:
        tiles = math.ceil(self.outputs / self.tile_rows)
        column = 3 * self.outputs + tiles * math.ceil(self.tile_rows / MOST_WEIGHTS)
        fixed = 25 + 10 * tiles + 2 * self.outputs + 2 * self.tile_rows
        if not self.events:
            return fixed + self.inputs * (1.02 * column + 3 * tiles)
        spared = self.spikes * (ones * (self.outputs + 4 * tiles) - 4 * tiles)
        return fixed + 7 * self.inputs + events * (column + 13 * tiles - spared)


def _write(site: Site, kernel: Floats, call: Call) -> list[str]:
    name = f"{'events' if kernel.events else 'dense'}_float_{site.inputs}x{site.outputs}"
    summary = f"{site.inputs} inputs to {site.outputs} outputs, {kernel.tile_rows} rows at a time"
    parameters = ["const float *weights", "const float *x", "float *results"]
    frame = kernel.events * 4 * math.ceil(site.inputs / 2)
    routine = call.routines.add(name, summary, parameters, kernel.body, frame, condition=call.condition)
    table = call.table(
        "columns", np.vstack([part for weight, bias in site.weight_groups for part in (bias, weight.T)])
    )
    bound = [f"NDTC_AT_MOST_TESTS({site.inputs});"] if kernel.events else []
    return [*bound, f"{routine}({table}, {call.x}, {call.results});"]


def float_kernels(site: Site) -> Iterator[Kernel]:
    for events, spikes in ((False, False), (True, False), (True, True)):
        if events and site.inputs > MOST_LISTED:
            continue
        kernel = Floats(site.inputs, site.outputs, events, spikes)
        yield Kernel(
            Method.EVENTS if events else Method.DENSE,
            "float32",
            kernel.cycles(site.events, site.node["ones"]),
            site.node["weight"].nbytes + 4 * len(kernel.body(SAVED)),
            partial(_write, site, kernel),
        )
