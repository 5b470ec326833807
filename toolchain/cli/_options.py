"""Options that several commands share."""

from collections.abc import Callable
from functools import reduce

import click

from ndtc.cli._outputs import OUTPUT
from ndtc.machine import GENERIC_BOARD
from ndtc.targets import TARGETS

Command = Callable[..., None]


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


target_options = _together(
    click.option(
        "--target",
        default=GENERIC_BOARD,
        show_default=True,
        metavar="T",
        help=f"{', '.join(TARGETS)}, a board (see ndtc targets) or a board's .toml file.",
    ),
    click.option("--port", metavar="URL", help="Run on the real board at this serial port or pyserial URL."),
    click.option("--pes", type=int, metavar="N", help="How many of SpiNNaker2's cores to use."),
    click.option(
        "--cc",
        metavar="COMPILER",
        help="A cross compiler, such as arm-none-eabi-gcc, in place of ndtc's own.",
    ),
)
input_option = click.option("--input", "data", required=True, metavar="DATA", help="The recording to run on.")
behaviour_option = click.option(
    "--behaviour",
    "--behavior",
    metavar="NAME",
    help="The behaviour to score. By default, the one trained on, or the velocity.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
days_option = click.option(
    "--input",
    "days",
    required=True,
    multiple=True,
    metavar="DATA",
    help="A day to score on; may be repeated.",
)
plot_option = click.option("--plot", type=OUTPUT, help="A picture to write: .png, .svg or .pdf.")
SHARE = click.FloatRange(0, 1)
NEURONS_HELP = "A neuron file (CSV), or 'demo' for the neurons of the bundled decoder."
perturbation_options = _together(
    click.option("--retuned", type=SHARE, default=0.0, help="The share of neurons redrawn at random."),
    click.option("--silenced", type=SHARE, default=0.0, help="The share of neurons that never spike."),
    click.option(
        "--draw",
        type=click.IntRange(0),
        help="The seed of one draw of those neurons for all trials. Without it, each trial has its own.",
    ),
)
