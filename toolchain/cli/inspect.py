import json
from collections.abc import Iterator

import click

from ndtc.cli._options import behaviour_option, json_option
from ndtc.support.json_object import JsonObject

LISTED = 8


@click.command()
@click.argument("file")
@behaviour_option
@click.option("--bin", "--bin-s", "bin_s", type=float, help="Read a recording in bins of this many seconds.")
@json_option
def command(file: str, behaviour: str | None, bin_s: float | None, as_json: bool) -> None:
    """Say what a recording or a decoder holds."""
    from ndtc.support.tables import table

    if _is_decoder(file):
        summary = _decoder_summary(file)
    else:
        from ndtc.recordings import load_recording
        from ndtc.recordings.summary import summarise

        summary = summarise(load_recording(file, behaviour, bin_s))
    click.echo(json.dumps(summary, indent=2) if as_json else table(_rows(summary), left=2))


def _is_decoder(file: str) -> bool:
    import zipfile
    from pathlib import Path

    from ndtc.container.format import MANIFEST
    from ndtc.support.archives import Archive

    if Path(file).suffix.lower() == ".ndtc":
        return True
    if not (Path(file).is_file() and zipfile.is_zipfile(file)):
        return False
    with Archive(file, "a recording or a decoder") as archive:
        return MANIFEST in archive.names


def _decoder_summary(file: str) -> JsonObject:
    import ndtc

    decoder = ndtc.load(file)
    graph, side = decoder.quantized, decoder.side
    return {
        "decoder": decoder.digest,
        "inputs": side.channels if side else graph.input.size,
        "values": "counts" if decoder.takes_counts or (side and side.counts) else "features",
        **({"side_inputs": dict(zip(side.names, side.sizes, strict=True))} if side else {}),
        "outputs": graph.output.size,
        "bin_s": decoder.bin_s,
        **({"detector": decoder.detector.described()} if decoder.detector else {}),
        "channel_names": decoder.channels,
        "state_values": sum(node.size * node.attrs.get("steps", 1) for node in graph.memories),
        "layers": {n.layer: f"{n.op}, {n.inputs[0].size} to {n.size}" for n in graph.nodes if n.op.product},
        "provenance": decoder.provenance,
    }


def _rows(summary: JsonObject, depth: int = 0) -> Iterator[tuple[str, str]]:
    from ndtc.support.tables import number

    for key, value in summary.items():
        label = "  " * depth + (key if depth else key.replace("_", " "))
        if isinstance(value, dict):
            yield label, ""
            yield from _rows(value, depth + 1)
        elif isinstance(value, list | tuple):
            more = f" and {len(value) - LISTED} more" if len(value) > LISTED else ""
            yield label, (", ".join(map(str, value[:LISTED])) or "none") + more
        else:
            yield (
                label,
                "none" if value is None else number(value, 6) if isinstance(value, float) else str(value),
            )
