"""What `evaluate` and `study` share: their days, and how they end."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ndtc.cli._outputs import OUTPUT

days_option = click.option(
    "--input",
    "days",
    required=True,
    multiple=True,
    metavar="DATA",
    help="A day to score on; may be repeated.",
)
plot_option = click.option("--plot", type=OUTPUT, help="A picture to write: .png, .svg or .pdf.")


def check_plot(plot: Path | None) -> None:
    """Refuse a bad name before the work, not after."""
    if plot is not None:
        from ndtc.support.pictures import picture_format

        picture_format(plot)


def print_rows(rows: list[dict[str, Any]], table: Callable[..., str], as_json: bool) -> None:
    import json

    click.echo(json.dumps(rows, indent=2) if as_json else table(rows))


def write_plot(plot: Path, figure: Any) -> None:
    from ndtc.support.files import write_file
    from ndtc.support.pictures import picture_bytes

    write_file(plot, picture_bytes(figure, plot))
