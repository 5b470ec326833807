import json
from typing import Any

import click

from ndtc.cli._options import behaviour_option, input_option, json_option
from ndtc.machine import GENERIC_BOARD
from ndtc.targets import backend_type


@click.command()
@click.argument("first")
@click.argument("second", required=False)
@input_option
@click.option(
    "--target", "targets", multiple=True, help=f"Once for both sides (default: {GENERIC_BOARD}), or twice."
)
@click.option("--pes", type=click.IntRange(min=1), help="Processing elements, for a side on spinnaker2.")
@click.option("--cc", help="The cross compiler, for the sides that need one.")
@behaviour_option
@json_option
def command(
    first: str,
    second: str | None,
    data: str,
    targets: tuple[str, ...],
    pes: int | None,
    cc: str | None,
    behaviour: str | None,
    as_json: bool,
) -> None:
    """Set two decoders, or one on two targets, side by side."""
    import ndtc
    from ndtc.regression import Comparison

    if len(targets) > 2 or (second is None and len(targets) < 2):
        raise click.UsageError("give two decoders, or one decoder and --target twice")
    names, targets = (first, second or first), (targets * 2)[:2] or (GENERIC_BOARD,) * 2
    sides: list[dict[str, Any]] = [{}, {}]
    for option, value in (("pes", pes), ("cc", cc)):
        takes = [option in backend_type(target).takes for target in targets]
        # An option that neither side takes goes to both, which refuse it.
        for side, taken in zip(sides, takes, strict=True):
            side[option] = value if taken or not any(takes) else None
    decoders = [ndtc.load(name) for name in names]
    one, other = (
        decoder.profile(data, target, behaviour=behaviour, **side)
        for decoder, target, side in zip(decoders, targets, sides, strict=True)
    )
    comparison = Comparison(one, other, names)
    click.echo(json.dumps(comparison.summary(), indent=2) if as_json else comparison)
    one.raise_if_faulty()
    other.raise_if_faulty()
