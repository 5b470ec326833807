import json
from pathlib import Path

import click

from ndtc.cli._options import json_option
from ndtc.machine import GENERIC_BOARD
from ndtc.support.errors import NdtcError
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
@click.option(
    "--worst-case",
    "bound",
    is_flag=True,
    help="Instead of running it, prove how many cycles no call can exceed.",
)
@json_option
def command(
    elf: Path,
    function: str,
    target: str,
    arguments: tuple[str, ...],
    setup: tuple[str, ...],
    limit: int | None,
    bound: bool,
    as_json: bool,
) -> None:
    """Count the cycles of any function of any firmware, on the emulator."""
    from ndtc.emulator import read_elf, time_function, worst_case

    if bound and (arguments or setup or limit):
        raise NdtcError(
            "--worst-case holds for any arguments and state, so leave out --arg, --setup and --limit"
        )
    core, regions, clock_hz = open_backend(target).platform()
    program = read_elf(elf)
    program.check_function(function)
    home = next((each for each in regions if each.origin <= program.address(function) < each.end), None)
    waits = home is not None and home.timing.wait_states is not None
    if bound:
        cycles = worst_case(program, function, core, regions)
        fields, count, details = {"worst_case": cycles}, f"at most {cycles:,}", []
    else:
        words = [_word(argument) for argument in arguments]
        timing = time_function(program, function, words, core, regions, setup, limit)
        cycles, fields, count = timing.cycles, timing._asdict(), f"{timing.cycles:,}"
        details = [f"stack: {timing.stack:,} bytes", f"r0: {timing.result:#x}"]
    if as_json:
        click.echo(json.dumps({"function": function, "core": core.name, **fields, "memory_timing": waits}))
        return
    memories = f"the memories of {target}" if waits else "no wait states"
    if home is None:
        details.append(
            f"note: the code is at {program.address(function):#x}, outside the memories of {target}"
        )
    click.echo(f"{function}: {count} cycles on an emulated {core.name} with {memories}")
    if clock_hz:
        click.echo(f"time: {cycles / clock_hz * 1e6:,.2f} µs at {clock_hz / 1e6:g} MHz")
    for line in details:
        click.echo(line)
