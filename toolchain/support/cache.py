"""A cache of built files that several processes can share."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs

from ndtc import __version__
from ndtc.support.errors import NdtcError


def cache_folder() -> Path:
    return Path(os.environ.get("NDTC_CACHE") or platformdirs.user_cache_path("ndtc")).absolute()


def _entry(key: Iterable[str | bytes], suffix: str) -> Path:
    digest = hashlib.sha256()
    for part in key:
        digest.update(hashlib.sha256(os.fsencode(part)).digest())
    return cache_folder() / (digest.hexdigest()[:32] + suffix)


def lock_path(name: str) -> Path:
    """Where to keep the lock on `name`, out of the user's way."""
    return _entry([name], ".lock")


def cached(key: Iterable[str | bytes], suffix: str, build: Callable[[Path], Path]) -> Path:
    """The file that `build` makes in an empty folder: built once for each `key`, and again if damaged."""
    path = _entry([__version__, *key], suffix)
    seal = path.with_name(f"{path.name}.sha256")

    def checksum(file: Path) -> bytes:
        return hashlib.sha256(path.name.encode() + file.read_bytes()).hexdigest().encode()

    def is_intact() -> bool:
        try:
            return seal.read_bytes() == checksum(path)
        except OSError:
            return False

    if not is_intact():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                built, new_seal = build(Path(folder)), Path(folder, seal.name)
                new_seal.write_bytes(checksum(built))
                # A rename is atomic, so another process sees a whole file or none.
                for new, final in ((built, path), (new_seal, seal)):
                    if final.is_dir():
                        shutil.rmtree(final)
                    new.replace(final)
        except OSError as error:
            if not is_intact():
                raise NdtcError(
                    f"cannot build in {path.parent}: {error.strerror}; set NDTC_CACHE to another folder"
                ) from error
    return path
