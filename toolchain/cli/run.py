from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from ndtc.cli._options import input_option, target_options
from ndtc.cli._outputs import OUTPUT

if TYPE_CHECKING:
    from ndtc.backends.backend import Options


@click.command()
@click.argument("decoder")
@input_option
@target_options
@click.option(
    "-o",
    "--output",
    type=OUTPUT,
    required=True,
    metavar="Y.npy",
    help="The outputs, time by outputs: .npy, .npz, .mat or .csv.",
)
def command(decoder: str, data: str, output: Path, target: str, **options: Unpack[Options]) -> None:
    """Run a decoder on a recording."""
    import ndtc
    from ndtc.recordings.outputs import save_outputs
    from ndtc.support.files import replacing

    with replacing(output) as draft, draft.open("wb") as file:
        outputs = ndtc.load(decoder).run(data, target, **options)
        save_outputs(file, outputs, output.suffix)
    click.echo(f"wrote {output}: {outputs.shape[0]:,} steps of {outputs.shape[1]} outputs")
