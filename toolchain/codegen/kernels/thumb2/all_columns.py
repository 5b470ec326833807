"""A dense product of counts with an event kernel's own table, for the steps in which most inputs fire."""

import math
from dataclasses import dataclass

from ndtc.codegen.kernels.routines import SAVED, Routines, Saved, added
from ndtc.codegen.kernels.thumb2.instructions import LARGEST_OFFSET, moved
from ndtc.codegen.kernels.thumb2.pace import Code, Repeat, flat

ROWS, LONGEST_TURN = 6, 16
# The frame: the input, and a tile's columns, biases and results; then where the last full tile's results end.
INPUT, COLUMNS, BIASES, RESULTS, END, FRAME = range(0, 24, 4)


@dataclass(frozen=True)
class AllColumns:
    """r0 walks the input as far as lr, and r1 the columns, whose weights take 16 bits."""

    inputs: int
    outputs: int
    biased: bool

    def _tile(self, rows: int, saved: Saved) -> Code:
        sums, stride = (*saved[2:], "r12")[:rows], 4 * math.ceil(self.outputs / 2)
        words = ("r3", *saved[:2])[: math.ceil(rows / 2)]
        products = [
            f"smla{'bt'[row % 2]}b {total}, {words[row // 2]}, r2, {total}" for row, total in enumerate(sums)
        ]

        def run(count: int) -> list[str]:
            lines = []
            for column in range(count):
                lines.append(f"ldrb r2, [r0, #{column}]")
                lines += [f"ldr {word}, [r1, #{column * stride + 4 * k}]" for k, word in enumerate(words)]
                lines += products
            return lines

        turn = min(LONGEST_TURN, 1 + (LARGEST_OFFSET - 2 * ROWS) // stride)
        turns, rest = divmod(self.inputs, turn)
        code: list[str | Repeat] = [f"ldr r0, [sp, #{INPUT}]", f"ldr r1, [sp, #{COLUMNS}]"]
        code += [f"add r2, r1, #{2 * ROWS}", f"str r2, [sp, #{COLUMNS}]"]
        biases = [f"ldr r2, [sp, #{BIASES}]", moved("ldm", "r2", sums), f"str r2, [sp, #{BIASES}]"]
        code += biases if self.biased else [f"mov {total}, #0" for total in sums]
        if turns:
            onward = [f"adds r0, #{turn}", *added("r1", "r1", turn * stride), "cmp r0, lr", "bne 2b"]
            code += [*added("lr", "r0", turn * turns), Repeat(turns, ["2:", *run(turn), *onward])]
        storing = [f"ldr r2, [sp, #{RESULTS}]", moved("stm", "r2", sums), f"str r2, [sp, #{RESULTS}]"]
        return [*code, *run(rest), *storing]

    def code(self, saved: Saved = SAVED) -> Code:
        tiles, rest = divmod(self.outputs, ROWS)
        code: list[str | Repeat] = [f"strd r0, r1, [sp, #{INPUT}]", f"strd r3, r2, [sp, #{BIASES}]"]
        if tiles:
            code += [*added("r2", "r2", 4 * ROWS * tiles), f"str r2, [sp, #{END}]"]
            closing = [f"ldr r3, [sp, #{END}]", "cmp r2, r3", "bne 1b"]
            code.append(Repeat(tiles, ["1:", *self._tile(ROWS, saved), *closing]))
        return [*code, *(self._tile(rest, saved) if rest else [])]

    def call(self, routines: Routines, *arguments: str) -> str:
        parameters = ["const uint8_t *x", "const uint32_t *columns", "int32_t *sums"]
        if self.biased:
            parameters.append("const int32_t *biases")
        role, summary = "add_all_columns", f"{self.inputs} counts to {self.outputs} sums, with no list"
        routine = routines.add(role, summary, parameters, lambda saved: flat(self.code(saved)), FRAME)
        return f"{routine}({', '.join(arguments[: len(parameters)])});"
