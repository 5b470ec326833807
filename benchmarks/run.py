"""Measure ndtc and its peers, and print the tables of docs/performance.md and README.md."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import classical
import click
import cycle_tables
import density
import host_speed
import interfaces
import sequence_models
import torch
import unseen
from cmsis_nn import WORKLOADS
from workloads import ROOT

from ndtc.support.errors import NdtcError
from ndtc.support.files import write_file

PAGES = (ROOT / "docs" / "performance.md", ROOT / "README.md")
TABLES: dict[str, Callable[[Sequence[str]], str]] = {
    "speed": cycle_tables.speed,
    "chips": cycle_tables.chips,
    "worst": cycle_tables.worst,
    "size": cycle_tables.size,
    "max-loss": cycle_tables.max_loss,
    "peers": cycle_tables.peers,
    "unseen": lambda _: unseen.summary(),
    "linear": lambda _: classical.summary(),
    "sequences": lambda _: sequence_models.summary(),
    "host": host_speed.host,
    "commands": interfaces.commands,
    "calls": interfaces.calls,
}
SWEEPS: dict[str, Callable[[Path], str]] = {"density": density.density}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice([*TABLES, *SWEEPS]))
@click.option(
    "--only", multiple=True, type=click.Choice(WORKLOADS), help="Only this workload; may be repeated."
)
@click.option("--write", is_flag=True, help="Put the tables and plots into docs/ and README.md.")
def main(parts: tuple[str, ...], only: tuple[str, ...], write: bool) -> None:
    if only and write:
        raise click.UsageError("--write needs every workload, so leave out --only")
    torch.set_num_threads(1)
    plots = ROOT / ("docs" if write else "build") / "plots"
    for part in parts or [*TABLES, *SWEEPS]:
        started = time.monotonic()
        click.echo(f"## {part}\n")
        try:
            text = TABLES[part](only or WORKLOADS) if part in TABLES else SWEEPS[part](plots / f"{part}.svg")
        except NdtcError as error:
            raise click.ClickException(str(error)) from error
        click.echo(text + "\n")
        place = f", with its plot in {plots}" * (part in SWEEPS)
        click.echo(f"({part} took {time.monotonic() - started:.0f} s{place})\n", err=True)
        for page in PAGES if write else ():
            before, *rest = re.split(f"(?s)<!-- {part} -->.*?<!-- end -->", page.read_text(encoding="utf-8"))
            if rest:
                write_file(page, f"<!-- {part} -->\n{text}\n<!-- end -->".join([before, *rest]))


if __name__ == "__main__":
    main()
