"""Scores for the terminal."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ndtc.support.tables import ABSENT, confusion_rows, number, percent, printable, table

COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "accuracy": ("accuracy", lambda share: f"{100 * share:.2f} %"),
    "r2": ("R²", "{:.3f}".format),
    "cc": ("CC", "{:.3f}".format),
    "speed_error": ("speed error", number),
    "angle_error": ("angle error", "{:.1f}°".format),
    "firing": ("units firing", percent),
}


def _score_columns(rows: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """A heading, then a line for each row. A score that no row has is left out."""
    shown = {key: column for key, column in COLUMNS.items() if any(key in row for row in rows)}
    lines = [[form(row[key]) if key in row else ABSENT for key, (_, form) in shown.items()] for row in rows]
    return [[heading for heading, _ in shown.values()], *lines]


def days_table(rows: Sequence[Mapping[str, Any]]) -> str:
    labels = [["decoder", "run on", "recording", "behaviour", "bins"]]
    for row in rows:
        named = [row["decoder"], row["target"], Path(row["recording"]).name, row["behaviour"] or ABSENT]
        labels.append([*named, f"{row['scored_bins']:,}"])
    scores = table((a + b for a, b in zip(labels, _score_columns(rows), strict=True)), left=4)
    remarks = (
        f"{row['decoder']} on {Path(row['recording']).name}: {row['mismatch']}"
        for row in rows
        if row["mismatch"]
    )
    matrices = (
        printable(f"{row['decoder']} on {Path(row['recording']).name}")
        + "\n"
        + table(confusion_rows(dict(row)))
        for row in rows
        if "confusion" in row
    )
    return "\n\n".join(["\n".join([scores, *remarks]), *matrices])


def study_table(rows: Sequence[Mapping[str, Any]]) -> str:
    labels = [["method", "recording"], *([row["method"], Path(row["recording"]).name] for row in rows)]
    if any("labelled_s" in row for row in rows):
        for line, cell in zip(labels, ["labels", *(f"{row['labelled_s']:g} s" for row in rows)], strict=True):
            line.append(cell)
    spreads = ["SD of R²", *(f"{row['sd']['r2']:.3f}" if "r2" in row["sd"] else ABSENT for row in rows)]
    scores = _score_columns([row["mean"] for row in rows])
    return table(([*a, *b, c] for a, b, c in zip(labels, scores, spreads, strict=True)), left=2)
