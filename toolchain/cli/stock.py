import json
from pathlib import Path

import click

from ndtc.cli._options import input_option, json_option
from ndtc.cli._outputs import OUTPUT


@click.command()
@click.argument("decoder")
@input_option
@click.option(
    "-o", "--output", type=OUTPUT, metavar="Y.npy", help="Write the predicted outputs, time by outputs."
)
@json_option
def command(decoder: str, data: str, output: Path | None, as_json: bool) -> None:
    """Predict a LIF decoder on SpiNNaker2's stock models."""
    import ndtc
    from ndtc.recordings.outputs import save_outputs
    from ndtc.spinnaker2.stock import predict_stock
    from ndtc.support.files import replacing

    prediction = predict_stock(ndtc.load(decoder), data)
    if output:
        with replacing(output) as draft, draft.open("wb") as file:
            save_outputs(file, prediction.outputs, output.suffix)
    click.echo(json.dumps(prediction.summary()) if as_json else prediction)
