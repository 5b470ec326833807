import json
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from ndtc.cli._options import behaviour_option, input_option, json_option, target_options
from ndtc.cli._outputs import OUTPUT

if TYPE_CHECKING:
    from ndtc.backends.backend import Options


@click.command()
@click.argument("decoder")
@input_option
@target_options
@behaviour_option
@json_option
@click.option(
    "--html", type=OUTPUT, metavar="FILE", help="Also write a report, as one page that works offline."
)
def command(
    decoder: str,
    data: str,
    as_json: bool,
    html: Path | None,
    target: str,
    behaviour: str | None,
    **options: Unpack[Options],
) -> None:
    """Show what a decoder costs, and what it lost against float.

    Fails unless the decoder fits, is on time, keeps its accuracy and gives the reference interpreter's bits.
    """
    import ndtc

    profile = ndtc.load(decoder).profile(data, target, behaviour=behaviour, **options)
    click.echo(json.dumps(profile.summary(), indent=2) if as_json else profile)
    if html is not None:
        profile.save_html(html)
    profile.raise_if_faulty()
