"""Numbers and tables for the terminal. Whatever a cell holds stays text."""

import math
from collections.abc import Iterable, Sequence

from ndtc.support.json_object import JsonObject

ABSENT = "-"
MOST_COLUMNS = 48  # of a confusion matrix
_PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G"}


def printable(text: object) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return ABSENT
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:,.{digits}g}"


def percent(share: float | None) -> str:
    if share is None:
        return ABSENT
    return f"{share * 100:,.1f} %" if share >= 0.1 else f"{share * 100:.2g} %"


def with_unit(value: float | None, unit: str) -> str:
    if value is None:
        return ABSENT
    power = min(max(math.floor(math.log10(value) / 3), -4), 3) if value > 0 else 0
    return f"{value / 1000.0**power:.4g} {_PREFIXES[power]}{unit}"


def table(rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the rest right."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, column: int) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < left else gap + cell

    return "\n".join(
        "  ".join(padded(cell, column) for column, cell in enumerate(row)).rstrip() for row in cells
    )


def confusion_rows(scores: JsonObject) -> list[list[str]]:
    """A row for each label, with how often each class was chosen, and the share that was right."""
    names, matrix = [str(name) for name in scores["classes"]], scores["confusion"]
    shown = slice(None if len(names) <= MOST_COLUMNS else 0)
    return [["Label \\ decision", *names[shown], "Right"]] + [
        [name, *(f"{count:,}" for count in row[shown]), percent(row[place] / sum(row) if any(row) else None)]
        for place, (name, row) in enumerate(zip(names, matrix, strict=True))
    ]
