"""A deployed folder: a library for each name, and the images of the last deploy."""

import re
from collections.abc import Mapping
from pathlib import Path

from ndtc.backends.portable import block_files, library_folder
from ndtc.codegen.library import Library
from ndtc.container import Compiled
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.output_folder import OutputFolder, open_folder

# Other commands may have written into the same folder.
DEPLOYED = ("firmware.", "firmware-", "library/", "prebuilt/", "chip/", "custom_model/", "stock/")
DEFAULT_NAME = "decoder"
SHARED_PREFIX = "library/ndtc_"


def write_deployment(
    folder: PathLike, compiled: Compiled, library: Library, images: Mapping[str, bytes | str]
) -> list[Path]:
    """Take the place of the last deploy, but keep the libraries that have other names."""
    with open_folder(folder) as opened:
        others = _libraries(opened)
        others.pop(library.name, None)
        units = {name: [Path(f).name for f in files if f.endswith(".c")] for name, files in others.items()}
        contents = {**_renamed(images, opened, library.name), **library_folder(compiled, library, units)}
        contents |= block_files(library)
        for name, files in others.items():
            _check_compatible(opened, contents, library.name, name, files)
        kept = {file for files in others.values() for file in files}
        kept |= {file for file in opened.written if others and file.startswith(SHARED_PREFIX)}
        return opened.write(contents, {file for file in opened.written if file.startswith(DEPLOYED)} - kept)


def _renamed(images: Mapping[str, bytes | str], folder: OutputFolder, name: str) -> Mapping[str, bytes | str]:
    """Beside a firmware of the user's own, the images of a named decoder take its name."""
    files = (file for file in images if file.startswith("firmware.") and file not in folder.written)
    if name == DEFAULT_NAME or not any((folder.root / file).exists() for file in files):
        return images
    return {file.replace("firmware.", f"firmware-{name}."): content for file, content in images.items()}


def _libraries(folder: OutputFolder) -> dict[str, list[str]]:
    """The files of each library that is still there, by its name."""
    tests = (re.fullmatch(r"library/(\w+)_selftest\.c", file) for file in folder.written)
    names = sorted((test[1] for test in tests if test), key=len, reverse=True)
    libraries: dict[str, list[str]] = {}
    for file in sorted(folder.written):
        # hand_left.c is not a file of the library hand.
        owned = (
            name
            for name in names
            if re.fullmatch(rf"library/{name}(_\w+)?\.([chS]|bin)|prebuilt/{name}\.o", file)
        )
        owner = next(owned, None)
        if owner and (folder.root / "library" / f"{owner}.c").is_file():
            libraries.setdefault(owner, []).append(file)
    return libraries


def _check_compatible(
    folder: OutputFolder, contents: Mapping[str, bytes | str], name: str, other: str, its_files: list[str]
) -> None:
    way_out = f"delete {folder.root / 'library' / other}.c to give that library up"
    taken = {file.lower() for file in its_files}
    for file, content in contents.items():
        if file.lower() in taken:
            raise NdtcError(
                f"the libraries {name} and {other} would both have {folder.root / file}; "
                f"choose another --name, or {way_out}"
            )
        if file.startswith(SHARED_PREFIX) and file in folder.written and not folder.wrote(file, content):
            raise NdtcError(
                f"the library {other} needs {folder.root / file} as another version of ndtc wrote it; "
                f"deploy {other} again first, use another folder, or {way_out}"
            )
