"""Keeping every command's outputs off its inputs, with no list of them in the command.

An option of the type `OUTPUT` names a file to write. Any other file that the command line names is an input,
and so is each that the command opens to read, such as weights that a model's own code loads.
"""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ndtc.support.files import check_outputs, named_files, protect, protecting

OUTPUT = click.Path(readable=False, path_type=Path)


def guarded(callback: Callable[..., object]) -> Callable[..., object]:
    """A command's function, which first refuses a bad output: before the work, not after."""

    @functools.wraps(callback)
    def run(**values: Any) -> object:
        kinds = {each.name: each.type for each in click.get_current_context().command.params}
        outputs = [value for name, value in values.items() if kinds[name] is OUTPUT and value is not None]
        others = (name for name in values if kinds[name] is not OUTPUT)
        inputs = named_files(values[name] for name in others if not isinstance(kinds[name], click.Choice))
        with protecting(inputs):
            check_outputs(outputs)
            if outputs:
                _watch_reads()
            return callback(**values)

    return run


@functools.cache
def _watch_reads() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        with suppress(OSError, ValueError):  # the open itself will say what is wrong
            path = str(Path(os.fsdecode(arguments[0])).absolute())
            protect(path)
            if path.endswith(".pyc"):
                protect(importlib.util.source_from_cache(path))
