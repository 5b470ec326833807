"""New weights for a placed decoder: only the weight regions change."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from ndtc.container import Compiled
from ndtc.spinnaker2.manifest import MANIFEST, chip_files
from ndtc.spinnaker2.placement import place
from ndtc.support.errors import NdtcError
from ndtc.support.output_folder import open_folder

WEIGHTS = ".weights.bin"


def changed_files(
    compiled: Compiled, read: Callable[[str], bytes | None], pes: int | None, cc: str | None
) -> Mapping[str, bytes]:
    """The weight regions and the manifest, if all the other files are those that `read` gives."""
    files = chip_files(compiled, place(compiled.quantized, compiled.bin_s, pes, cc).images)
    changed = {name: data for name, data in files.items() if name.endswith(WEIGHTS) or name == MANIFEST}
    manifest = json.loads(files[MANIFEST])
    try:
        same = json.loads(read(MANIFEST) or b"") | {"decoder": manifest["decoder"]} == manifest
    except ValueError, TypeError:
        same = False
    if not same or any(read(name) != data for name, data in files.items() if name not in changed):
        raise NdtcError(
            "the PEs have other code, and keep their decoder; export with --like the decoder that was "
            "deployed, and use the --pes, the --cc and the version of ndtc that deployed it"
        )
    return changed


def update_folder(compiled: Compiled, folder: Path, pes: int | None, cc: str | None) -> str:
    chip = folder / "chip"
    if not (chip / MANIFEST).is_file():
        raise NdtcError(f"{folder} has no chip/{MANIFEST}; give the folder of a deploy for spinnaker2")
    with open_folder(folder) as opened:
        changed = changed_files(
            compiled, lambda name: (chip / name).read_bytes() if (chip / name).is_file() else None, pes, cc
        )
        opened.write({f"chip/{name}": data for name, data in changed.items()})
    return f"rewrote the weight regions in {chip}, which now hold decoder {compiled.digest}"
