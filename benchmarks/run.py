"""Measure ndtc and its peers, and print the tables of docs/performance.md."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import cycle_tables
import host_speed
import interfaces
import sweeps
import torch
import unseen
from workloads import NAMES, ROOT

from ndtc.support.errors import NdtcError
from ndtc.support.files import write_file

PAGE = ROOT / "docs" / "performance.md"
TABLES: dict[str, Callable[[Sequence[str]], str]] = {
    "ours": cycle_tables.ours,
    "peers": cycle_tables.peers,
    "size": cycle_tables.size,
    "max-loss": cycle_tables.max_loss,
    "all-active": cycle_tables.all_active,
    "unseen": lambda _: unseen.summary(),
    "host": host_speed.host,
    "commands": interfaces.commands,
    "calls": interfaces.calls,
}
SWEEPS: dict[str, Callable[[Path], str]] = {"density": sweeps.density, "width": sweeps.width}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice([*TABLES, *SWEEPS]))
@click.option("--only", multiple=True, type=click.Choice(NAMES), help="Only this workload; may be repeated.")
@click.option("--write", is_flag=True, help="Put the tables and plots into docs/.")
def main(parts: tuple[str, ...], only: tuple[str, ...], write: bool) -> None:
    if only and write:
        raise click.UsageError("--write needs every workload, so leave out --only")
    torch.set_num_threads(1)
    plots = ROOT / ("docs" if write else "build") / "plots"
    for part in parts or [*TABLES, *SWEEPS]:
        started = time.monotonic()
        click.echo(f"## {part}\n")
        try:
            text = TABLES[part](only or NAMES) if part in TABLES else SWEEPS[part](plots / f"{part}.svg")
        except NdtcError as error:
            raise click.ClickException(str(error)) from error
        click.echo(text + "\n")
        place = f", with its plot in {plots}" * (part in SWEEPS)
        click.echo(f"({part} took {time.monotonic() - started:.0f} s{place})\n", err=True)
        if write:
            before, _, after = re.split(
                f"(?s)(<!-- {part} -->.*?<!-- end -->)", PAGE.read_text(encoding="utf-8")
            )
            write_file(PAGE, f"{before}<!-- {part} -->\n{text}\n<!-- end -->{after}")


if __name__ == "__main__":
    main()
