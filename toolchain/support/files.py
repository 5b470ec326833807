"""Writing outputs: whole or not at all, and never over an input or a read-only file."""

import os
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ndtc.support.errors import NdtcError

PathLike = str | os.PathLike[str]

DRAFT_PREFIX = ".ndtc-draft-"
_STOPPING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_inputs: ContextVar[set[str] | None] = ContextVar("inputs", default=None)


def named_files(values: Iterable[object]) -> set[str]:
    """The existing files that arguments name: by a path, as `file.py:name`, or as a recording's `name`."""
    found = set()
    for value in values:
        name = os.fspath(value) if isinstance(value, os.PathLike) else getattr(value, "name", value)
        if isinstance(value, list | tuple):
            found |= named_files(each for each in value if isinstance(each, str | os.PathLike))
        elif isinstance(name, str):
            paths = filter(os.path.isfile, (name, name.rpartition(":")[0]))
            found |= {str(Path(path).absolute()) for path in paths}
    return found


@contextmanager
def protecting(inputs: Iterable[str]) -> Iterator[None]:
    """Inside the block, no output replaces one of `inputs`."""
    token = _inputs.set({*(_inputs.get() or ()), *inputs})
    try:
        yield
    finally:
        _inputs.reset(token)


def protect(path: str) -> None:
    """Add to the inputs of the enclosing `protecting` block, if there is one."""
    if (inputs := _inputs.get()) is not None:
        inputs.add(path)


def is_read_only(path: Path) -> bool:
    # The superuser has access to everything, so the mode has to be asked too.
    return not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK))


def check_outputs(paths: Iterable[PathLike], *, updating: bool = False) -> None:
    """Refuse what may not be written. With `updating`, the files were read only in order to replace them."""
    seen = set()
    for path in paths:
        with _writing(path):
            final = Path(os.path.realpath(path))
            if final in seen:
                raise NdtcError(f"{path} is named twice, and outputs each need a name of their own")
            seen.add(final)
            if not os.path.lexists(final):
                continue
            if not final.is_file():
                raise NdtcError(f"cannot write {path}: it exists and is not an ordinary file")
            if not updating and _is_input(final):
                raise NdtcError(f"{path} is also an input, which writing would destroy; choose another name")
            if is_read_only(final):
                raise NdtcError(f"cannot write {path}: it is read-only; choose another name, or chmod +w it")


def _is_input(path: Path) -> bool:
    for name in tuple(_inputs.get() or ()):
        with suppress(OSError, ValueError):
            if path.samefile(name):
                return True
    return False


def write_file(path: PathLike, content: bytes | str, *, updating: bool = False) -> None:
    write_files({Path(path): content}, updating=updating)


def write_files(
    contents: Mapping[Path, bytes | str], *, remove: Collection[Path] = (), updating: bool = False
) -> None:
    """Write and remove several files: all of them, or none."""
    with _drafts(contents, remove, updating) as drafts:
        for draft, (path, content) in zip(drafts, contents.items(), strict=True):
            with _writing(path):
                draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block finishes."""
    with _drafts([Path(path)], (), updating=False) as (draft,), _writing(path):
        yield draft


@contextmanager
def _drafts(paths: Collection[Path], remove: Collection[Path], updating: bool) -> Iterator[list[Path]]:
    check_outputs(paths, updating=updating)
    drafts = {final: _beside(final) for final in map(Path.resolve, paths)}
    try:
        for path in paths:
            with _writing(path):
                path.resolve().parent.mkdir(parents=True, exist_ok=True)
        yield list(drafts.values())
        check_outputs(paths, updating=updating)  # the block may have read more
        for final, draft in drafts.items():
            with _writing(final), draft.open("rb+") as written:
                os.fsync(written.fileno())
                if final.exists():
                    shutil.copymode(final, draft)
        if drafts:
            with _uninterrupted():
                _exchange(drafts, remove)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def _exchange(drafts: dict[Path, Path], remove: Collection[Path]) -> None:
    """The first file changes between the others' leaving and arriving, so not even a kill mixes the two."""
    first, *others = drafts
    leaving = [path for path in (*others, *remove) if path.exists()]
    saved = {path: _beside(path) for path in leaving}
    fresh = [path for path in drafts if not path.exists()]
    try:
        if (others or remove) and first.exists():
            saved[first] = _beside(first)
            with _writing(first):
                shutil.copy2(first, saved[first])
        for path in leaving:
            with _writing(path):
                path.replace(saved[path])
        for path, draft in drafts.items():
            with _writing(path):
                draft.replace(path)
    except BaseException:
        if first in saved and drafts[first].exists():
            saved.pop(first).unlink(missing_ok=True)
        for path in fresh:
            path.unlink(missing_ok=True)
        for path, old in saved.items():
            if old.exists():
                old.replace(path)
        raise
    for old in saved.values():
        old.unlink()


def _beside(path: Path) -> Path:
    return path.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(6)}{path.suffix[:16]}")


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NdtcError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A signal to stop takes effect when the block ends. Only the main thread ever hears of one."""
    heard: list[int] = []
    numbers = _STOPPING_SIGNALS if threading.current_thread() is threading.main_thread() else []
    handlers = {number: signal.signal(number, lambda each, _: heard.append(each)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for each in heard:
            signal.raise_signal(each)
