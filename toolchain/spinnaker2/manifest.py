"""The files of a placed decoder: images, region contents, and the manifest that says where they go."""

import json
from collections import defaultdict

import numpy as np

from ndtc.container import Compiled
from ndtc.spinnaker2.chip import CHIP, INDEX_BITS, SEATS
from ndtc.spinnaker2.image import WEIGHTS_ADDRESS, Image, aligned

MANIFEST = "manifest.json"
FORMAT = 1
MOST_ROWS = 4096
# py-spinnaker2's own tick, for a decoder that has no bin width.
DEFAULT_TICK_S = 1e-3
TABLE_HEAD = (0xAD130AD6, 0x0001_0000)
BYTES_PER_LINE = 16


def to_mem(code: bytes) -> str:
    """As `objcopy -O verilog` writes it."""
    lines = (code[at : at + BYTES_PER_LINE].hex(" ").upper() for at in range(0, len(code), BYTES_PER_LINE))
    return "\n".join(["@00000000", *lines, ""])


def from_mem(text: str) -> tuple[tuple[int, bytes], ...]:
    blocks = (block.split(maxsplit=1) for block in text.split("@")[1:])
    return tuple((int(address, 16), bytes.fromhex(data)) for address, data in blocks)


def _regions(image: Image, rows: int) -> dict[str, dict[str, int]]:
    regions, address = {}, WEIGHTS_ADDRESS
    for name, size in image.region_sizes(rows).items():
        regions[name] = {"address": address, "bytes": size}
        address += aligned(size)
    return regions


def _routes(images: list[Image]) -> list[dict[str, object]]:
    senders, receivers = defaultdict(list), defaultdict(list)
    for index, image in enumerate(images):
        for send in image.part.sends:
            senders[send["link"]].append(index)
        for received in image.part.receives:
            receivers[received["link"]].append(index)
    mask = 0xFFFF_FFFF >> INDEX_BITS << INDEX_BITS
    return [
        {"key": link << INDEX_BITS, "mask": mask, "from": senders[link], "to": receivers[link]}
        for link in sorted(senders)
    ]


def chip_files(compiled: Compiled, images: list[Image]) -> dict[str, bytes]:
    """All that is needed to run the decoder, by file name."""
    rows = min(MOST_ROWS, *(image.most_rows for image in images))
    files: dict[str, bytes] = {}
    pes = []
    for index, (image, seat) in enumerate(zip(images, SEATS, strict=False)):
        stem, regions, part = f"pe{index:03}", _regions(image, rows), image.part
        table = np.array([*TABLE_HEAD, *(region["address"] for region in regions.values())], "<u4")
        contents = {"table": table.tobytes(), "weights": image.library.loaded, "keys": image.keys.tobytes()}
        addresses = {"table": CHIP.first_address} | {name: each["address"] for name, each in regions.items()}
        loads = {f"{stem}.{name}.bin": (addresses[name], data) for name, data in contents.items() if data}
        files |= {file: data for file, (_, data) in loads.items()}
        files[f"{stem}.mem"] = to_mem(image.program.read(0, image.code_bytes)).encode()
        pes.append(
            {
                "quad": [seat.x, seat.y],
                "pe": seat.pe,
                "mem": f"{stem}.mem",
                "load": [{"file": file, "address": address} for file, (address, _) in loads.items()],
                "regions": regions,
                "read_back": ["status", "state", "outputs"] if part.outputs else ["status", "state"],
                "inputs": [int(part.inputs.start), int(part.inputs.stop)],
                "outputs": [part.outputs.start, part.outputs.stop],
                "layers": list(dict.fromkeys(stage.layer for stage in image.library.stages if stage.layer)),
                "code_bytes": image.code_bytes,
                "data_bytes": image.data_bytes(),
            }
        )
    graph = compiled.quantized
    manifest = {
        "format": FORMAT,
        "decoder": compiled.digest,
        "inputs": graph.input.size,
        "bin_s": compiled.bin_s,
        "channels": compiled.channels,
        "input_type": "uint8" if compiled.takes_counts else "float32",
        "outputs": graph.output.size,
        "timer_period": max(1, round((compiled.bin_s or DEFAULT_TICK_S) * CHIP.timer_hz)),
        "rows": rows,
        "first_address": CHIP.first_address,
        "error_log_address": CHIP.error_log_address,
        "settings_words": ["timer_period", "steps", "rows", "resumes"],
        "status_words": ["done", "steps", "missed_ticks", "first_missed_step"],
        "pes": pes,
        "routes": _routes(images),
    }
    return files | {MANIFEST: json.dumps(manifest, indent=1).encode()}
