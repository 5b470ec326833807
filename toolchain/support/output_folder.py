"""A folder where ndtc names the files, and where the user may keep others or edit ours."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from filelock import FileLock

from ndtc.support.cache import lock_path
from ndtc.support.errors import NdtcError
from ndtc.support.files import DRAFT_PREFIX, PathLike, check_outputs, is_read_only, write_files

# What ndtc wrote: each file's SHA-256, by its path in the folder.
MANIFEST = ".ndtc-files.json"


class OutputFolder:
    def __init__(self, folder: PathLike) -> None:
        self.root = Path(folder)
        if self.root.exists() and not self.root.is_dir():
            raise NdtcError(f"cannot write into {self.root}: it is a file, not a folder")
        self.written = _read_manifest(self.root / MANIFEST)

    def check(self, names: Iterable[str]) -> None:
        """Refuse to replace any file but an unedited one of ndtc's own."""
        for name in names:
            path = self.root / name
            if path.is_file() and not self._is_as_written(name):
                why = "was edited after ndtc wrote it" if name in self.written else "ndtc did not write it"
                raise NdtcError(f"{path} exists, and {why}; move it away, or write to another folder")
            check_outputs([path], updating=True)

    def free_name(self, name: str) -> str:
        """`name`, or where that may not be replaced, the first of `stem-2`, `stem-3` and so on that may."""
        numbered = (f"{Path(name).stem}-{number}{Path(name).suffix}" for number in count(2))
        return next(filter(self._is_free, chain([name], numbered)))

    def _is_free(self, name: str) -> bool:
        path = self.root / name
        return not path.exists() or (path.is_file() and self._is_as_written(name) and not is_read_only(path))

    def _holds(self, name: str, content: bytes | str) -> bool:
        return (self.root / name).is_file() and (self.root / name).read_bytes() == _as_bytes(content)

    def wrote(self, name: str, content: bytes | str) -> bool:
        return self.written.get(name) == _hash(_as_bytes(content))

    def write(self, contents: Mapping[str, bytes | str], obsolete: Iterable[str] = ()) -> list[Path]:
        """Write all of `contents` or none. What is `obsolete` goes, unless edited or made read-only."""
        changed = [name for name, content in contents.items() if not self._holds(name, content)]
        self.check(changed)
        dropped = set(obsolete) - set(contents)
        listed = {name: digest for name, digest in self.written.items() if name not in dropped}
        listed |= {name: _hash(_as_bytes(content)) for name, content in contents.items()}
        # Where letter case is ignored, an old name can be a new file's.
        taken = {path.stat().st_ino for name in contents if (path := self.root / name).exists()}
        removed = [self.root / name for name in dropped if self._is_removable(name, taken)]
        # The manifest comes first, so that it is true of whatever a kill leaves.
        files: dict[Path, bytes | str] = {
            self.root / MANIFEST: json.dumps(listed, indent=1, sort_keys=True) + "\n"
        }
        files |= {self.root / name: contents[name] for name in changed}
        write_files(files, remove=removed, updating=True)
        self.written = listed
        # A kill leaves drafts behind. At the top, one could be another command's, still in use.
        for subfolder in {(self.root / name).parent for name in contents} - {self.root}:
            for draft in subfolder.glob(f"{DRAFT_PREFIX}*"):
                draft.unlink()
        return [self.root / name for name in contents]

    def _is_as_written(self, name: str) -> bool:
        return name in self.written and _hash((self.root / name).read_bytes()) == self.written[name]

    def _is_removable(self, name: str, taken: set[int]) -> bool:
        path = self.root / name
        if not path.is_file() or not path.resolve().is_relative_to(self.root.resolve()):
            return False
        return path.stat().st_ino not in taken and not is_read_only(path) and self._is_as_written(name)


@contextmanager
def open_folder(folder: PathLike) -> Iterator[OutputFolder]:
    """For one writer at a time, since a parallel build may deploy two names at once."""
    try:
        with FileLock(lock_path(os.path.realpath(folder))):
            yield OutputFolder(folder)
    except OSError as error:
        raise NdtcError(f"cannot write into {folder}: {error}") from error


def write_folder(folder: PathLike, contents: Mapping[str, bytes | str]) -> list[Path]:
    with open_folder(folder) as opened:
        return opened.write(contents)


def _as_bytes(content: bytes | str) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _read_manifest(path: Path) -> dict[str, str]:
    """A damaged one lists nothing, so nothing is replaced or removed on its word."""
    try:
        listed = json.loads(path.read_bytes()) if path.is_file() else {}
    except OSError, ValueError, RecursionError:
        return {}
    return listed if isinstance(listed, dict) else {}
