"""Options of the commands that profile a decoder on a recording."""

import click

input_option = click.option("--input", "data", required=True, metavar="DATA", help="The recording to run on.")
behaviour_option = click.option(
    "--behaviour",
    "--behavior",
    metavar="NAME",
    help="The behaviour to score. By default, the one trained on, or the velocity.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
