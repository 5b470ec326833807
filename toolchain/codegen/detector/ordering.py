"""Reordering straight Thumb-2, for cores on which a product or a shifted operand is ready a cycle late."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class _Instruction:
    line: str
    reads: frozenset[str]
    writes: frozenset[str]
    late: bool

    def follows(self, other: _Instruction) -> bool:
        return bool(other.writes & (self.reads | self.writes) or self.writes & other.reads)

    def waits_for(self, other: _Instruction) -> bool:
        return other.late and bool(other.writes & self.reads)


def _parsed(line: str) -> _Instruction:
    name, registers = line.split()[0], re.findall(r"\b(?:r\d+|hi\d|lr)\b", line)
    results = {"str": 0, "smlal": 2}.get(name, 1)
    reads = registers if name == "smlal" else registers[results:]
    late = name.startswith(("sm", "ldr")) or re.search(", (lsl #(?![1-3]$)|lsr|asr)", line) is not None
    return _Instruction(line, frozenset(reads), frozenset(registers[:results]), late)


def without_stalls(lines: list[str], after: str) -> list[str]:
    """The same work. Each line names its result first, none reads the flags, and no load follows a store."""
    code = [_parsed(line) for line in lines]
    before = [{at for at in range(index) if each.follows(code[at])} for index, each in enumerate(code)]
    path = [1] * len(code)  # the longest chain of work that each starts
    for index in reversed(range(len(code))):
        for at in before[index]:
            path[at] = max(path[at], path[index] + 1 + code[index].waits_for(code[at]))
    done: list[int] = []
    last = _parsed(after)
    while len(done) < len(code):
        ready = [at for at in range(len(code)) if at not in done and before[at].issubset(done)]
        done.append(min((code[at].waits_for(last), -path[at], at) for at in ready)[2])
        last = code[done[-1]]
    return [code[at].line for at in done]
