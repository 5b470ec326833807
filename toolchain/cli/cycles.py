import json
from pathlib import Path

import click


def _word(text: str) -> int | str:
    try:
        return int(text, 0)
    except ValueError:
        return text


@click.command()
@click.argument("elf", type=click.Path(path_type=Path))
@click.option("--function", required=True, metavar="NAME", help="The function to call.")
@click.option("--target", default="cortex-m4", show_default=True, help="A board's name or .toml file.")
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
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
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
    from ndtc.emulator import Region, read_elf, time_function
    from ndtc.machine.board import load_board

    # A SpiNNaker2 PE is a Cortex-M4F, whose clock is for the host to set.
    on_chip = target.lower() == "spinnaker2"
    board = load_board("cortex-m4" if on_chip else target)
    regions = [Region(0, 128 << 10)] if on_chip else board.regions
    words = [_word(argument) for argument in arguments]
    timing = time_function(read_elf(elf), function, words, board.core, regions, setup, limit)
    if as_json:
        click.echo(json.dumps({"function": function, "core": board.core.name, **timing._asdict()}))
        return
    click.echo(f"{function}: {timing.cycles:,} cycles on an emulated {board.core.name} with no wait states")
    if not on_chip:
        click.echo(f"time: {timing.cycles / board.clock_hz * 1e6:,.2f} µs at {board.clock_hz / 1e6:g} MHz")
    click.echo(f"stack: {timing.stack:,} bytes")
    click.echo(f"r0: {timing.result:#x}")
