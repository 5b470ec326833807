import json
from pathlib import Path
from typing import Any

import click

from ndtc.cli._options import json_option
from ndtc.machine import GENERIC_BOARD


@click.command()
@click.argument("decoder", type=click.Path(path_type=Path))
@click.option(
    "--target",
    default=GENERIC_BOARD,
    show_default=True,
    help="A board's name or .toml file, host (the library alone), or spinnaker2.",
)
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write here.",
)
@click.option("--name", default="decoder", show_default=True, help="The prefix of the C files and names.")
@click.option("--flash", is_flag=True, help="Program the board through a debug probe, and read it back.")
@click.option("--probe", metavar="ID", help="Which probe, if there are several: any part of its ID.")
@click.option("--allow-late", is_flag=True, help="Deploy even if the worst case misses the bin width.")
@click.option("--cc", metavar="PROGRAM", help="Another cross compiler, such as arm-none-eabi-gcc.")
@click.option("--pes", type=click.IntRange(1), help="How many SpiNNaker2 processing elements to use.")
@json_option
def command(decoder: Path, target: str, folder: Path, as_json: bool, **options: Any) -> None:
    """Write a decoder as a C library and a board's firmware."""
    import ndtc

    deployment = ndtc.load(decoder).deploy(folder, target, **options)
    click.echo(json.dumps(deployment.summary()) if as_json else deployment)
