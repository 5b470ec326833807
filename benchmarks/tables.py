from collections.abc import Iterable, Sequence


def table(head: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(head) - text_columns)
    return "\n".join(map(row, [head, rule, *rows]))


def row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else f"{value:,.0f}"


def times(ratio: float) -> str:
    return f"{ratio:.1f}×"
