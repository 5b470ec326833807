import json
from typing import TYPE_CHECKING

import click

from ndtc.targets import BOARD, TARGETS

if TYPE_CHECKING:
    from ndtc.machine.board import Board


def _size(size: int) -> str:
    return f"{size >> 20} MiB" if size % (1 << 20) == 0 else f"{size / 1024:g} KiB"


def _figures(board: Board) -> str:
    figures = [
        f"{board.clock_hz / 1e6:g} MHz",
        f"{_size(board.flash.size)} flash",
        f"{_size(board.ram_size)} RAM",
    ]
    boots = f"; qemu-system-arm -M {board.qemu}" if board.qemu else ""
    return ", ".join([board.core.name, *figures]) + (boots if board.image else "; a library, and no image")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print each target's whole description as JSON.")
def command(as_json: bool) -> None:
    """List what --target accepts."""
    from ndtc.machine.board import board_names, load_board

    boards = [load_board(name) for name in board_names()]
    if as_json:
        built_in = [{"name": name, "description": target.description} for name, target in TARGETS.items()]
        click.echo(json.dumps([*built_in, *(board.summary() for board in boards)], indent=2))
        return
    for name, target in TARGETS.items():
        click.echo(f"{name:<12}{target.description}")
    for board in boards:
        click.echo(f"{board.name:<12}{board.description}\n{'':<14}{_figures(board)}")
    click.echo(f"{'FILE.toml':<12}{BOARD.description}")
