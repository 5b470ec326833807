from pathlib import Path

import click

from ndtc.machine import GENERIC_BOARD


@click.command()
@click.argument("decoder", type=click.Path(path_type=Path))
@click.option(
    "--target", default=GENERIC_BOARD, show_default=True, metavar="T", help="The one that was deployed for."
)
@click.option("--port", metavar="URL", help="The board's serial port, or a pyserial URL.")
@click.option("--keep-state", is_flag=True, help="Carry the decoder's state over, instead of resetting it.")
@click.option(
    "--folder", type=click.Path(path_type=Path), metavar="DIR", help="For spinnaker2: where it was deployed."
)
@click.option("--pes", type=click.IntRange(1), help="For spinnaker2: as given to deploy.")
@click.option("--cc", metavar="PROGRAM", help="For spinnaker2: as given to deploy.")
def command(
    decoder: Path,
    target: str,
    port: str | None,
    keep_state: bool,
    folder: Path | None,
    pes: int | None,
    cc: str | None,
) -> None:
    """Give a running board new weights, made by export --like."""
    import ndtc

    click.echo(
        ndtc.load(decoder).update(target, port=port, keep_state=keep_state, folder=folder, pes=pes, cc=cc)
    )
