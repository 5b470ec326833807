"""The rows and plots that `evaluate` and `study` end with."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_plot(plot: Path | None) -> None:
    """Refuse a bad name before the work, not after."""
    if plot is not None:
        from ndtc.support.pictures import picture_format

        picture_format(plot)


def print_rows(rows: Sequence[object], table: Callable[..., str], as_json: bool) -> None:
    click.echo(json.dumps(rows, indent=2) if as_json else table(rows))


def write_plot(plot: Path, figure: Figure) -> None:
    from ndtc.support.files import write_file
    from ndtc.support.pictures import picture_bytes

    write_file(plot, picture_bytes(figure, plot))
