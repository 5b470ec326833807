"""Progress bars for long work, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0
LOG_EVERY_SECONDS = 10.0


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. Quick work shows nothing; a log gets a line now and then."""
    started = logged = time.monotonic()
    done = 0.0
    bar = None

    def advance(amount: float) -> None:
        nonlocal done, bar, logged
        done += amount
        now = time.monotonic()
        if not sys.stderr.isatty():
            if now - logged > LOG_EVERY_SECONDS:
                logged = now
                print(f"{description}: {min(done / total, 0.99):.0%}", file=sys.stderr)
        elif now - started > QUIET_SECONDS:
            if bar is None:
                from rich.console import Console
                from rich.markup import escape
                from rich.progress import Progress

                bar = Progress(console=Console(stderr=True), transient=True)
                bar.add_task(escape(description), total=total)
                bar.start()
            bar.update(bar.task_ids[0], completed=done)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()
