import json
from pathlib import Path

import click

from ndtc.cli._options import json_option
from ndtc.machine import GENERIC_BOARD
from ndtc.targets import open_backend


def _word(text: str) -> int | str:
    try:
        return int(text, 0)
    except ValueError:
        return text


@click.command()
@click.argument("elf", type=click.Path(path_type=Path))
@click.option("--function", required=True, metavar="NAME", help="The function to call.")
@click.option("--target", default=GENERIC_BOARD, show_default=True, help="A board's name or .toml file.")
@click.option(
    "--arg",
    "arguments",
    multiple=True,
    metavar="VALUE",
    help="The next argument: an integer, a symbol for its address, or 'buffer'. "
    "Those left out point to zeroed buffers.",
)
@click.option("--setup", multiple=True, metavar="NAME", help="Call this first, with the same arguments.")
@click.option("--limit", type=click.IntRange(1, 1 << 60), help="Give up after this many cycles.")
@json_option
def command(
    elf: Path,
    function: str,
    target: str,
    arguments: tuple[str, ...],
    setup: tuple[str, ...],
    limit: int | None,
    as_json: bool,
) -> None:
    """Count the cycles of any function of any firmware, on the emulator."""
    from ndtc.emulator import read_elf, time_function

    core, regions, clock_hz = open_backend(target).platform()
    words = [_word(argument) for argument in arguments]
    timing = time_function(read_elf(elf), function, words, core, regions, setup, limit)
    if as_json:
        click.echo(json.dumps({"function": function, "core": core.name, **timing._asdict()}))
        return
    click.echo(f"{function}: {timing.cycles:,} cycles on an emulated {core.name} with no wait states")
    if clock_hz:
        click.echo(f"time: {timing.cycles / clock_hz * 1e6:,.2f} µs at {clock_hz / 1e6:g} MHz")
    click.echo(f"stack: {timing.stack:,} bytes")
    click.echo(f"r0: {timing.result:#x}")
