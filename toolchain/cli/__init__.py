"""The `ndtc` command. Each public module here holds one subcommand, named `command`.

Subcommands import the toolchain inside their functions, which keeps `ndtc --help` quick.
"""

import copy
import importlib
import io
import pkgutil
import signal
import sys
import warnings

import click

from ndtc import __version__
from ndtc.cli._outputs import guarded
from ndtc.support.errors import NdtcError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command = copy.copy(importlib.import_module(f"{__name__}.{cmd_name}").command)
        command.callback = guarded(command.callback)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (NdtcError, OSError) as error:
            raise click.ClickException(" ".join(str(error).split())) from error
        except MemoryError as error:
            raise click.ClickException("out of memory") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def cli() -> None:
    """Compile a trained neural decoder to event-driven firmware, and see what it costs."""


def main() -> None:
    # Unwind on termination as on Ctrl-C, so that no draft of an output is left behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A name that the terminal's encoding lacks should not cost the user the whole report.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    cli(prog_name="ndtc")
