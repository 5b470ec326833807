"""Calling each stage only in the steps that need it."""

from itertools import groupby

from ndtc.codegen.text import indented
from ndtc.graph.rates import Rates

TURN = "state->turn"


def in_turn(calls: list[tuple[int, list[str]]], rates: Rates) -> list[str]:
    """The lines of each call, under a test of the step's place in the cycle wherever it may rest."""
    lines: list[str] = []
    for turns, run in groupby(calls, key=lambda call: call[0]):
        body = [line for _, call in run for line in call]
        if turns != rates.always:
            body = [f"if ({_any_of(rates.phases(turns) or [rates.period])}) {{", *indented(body), "}"]
        lines += body
    return lines


def _any_of(phases: list[int]) -> str:
    starts = [phase for phase in phases if phase - 1 not in phases]
    ends = [phase for phase in phases if phase + 1 not in phases]
    tests = [
        f"{TURN} == {start}" if start == end else f"({TURN} >= {start}) && ({TURN} <= {end})"
        for start, end in zip(starts, ends, strict=True)
    ]
    return tests[0] if len(tests) == 1 else " || ".join(f"({test})" for test in tests)
