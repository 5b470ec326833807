"""Options that several commands share."""

from collections.abc import Callable

import click

from ndtc.machine import GENERIC_BOARD
from ndtc.targets import TARGETS

_TARGET_OPTIONS = (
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


def target_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_TARGET_OPTIONS):
        function = option(function)
    return function
