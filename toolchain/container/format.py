"""A `.ndtc` file is a zip archive of `decoder.json` and plain `.npy` arrays. See docs/format.md."""

import io
import json
import math
import zipfile
from dataclasses import asdict
from functools import cache

import msgspec
import numpy as np

from ndtc.container.compiled import Compiled
from ndtc.container.encoding import decode_graph, encode_graph
from ndtc.detector import Detector
from ndtc.graph.spec import check, check_quantized
from ndtc.recordings.side import SideInputs
from ndtc.support.archives import Archive, check_size
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.json_object import JsonObject

FORMAT_VERSION = 2
MANIFEST = "decoder.json"
GRAPHS = ("source", "folded", "quantized")
MAX_BYTES = 1 << 30
MAX_MANIFEST_BYTES = 32 << 20


def to_bytes(compiled: Compiled) -> bytes:
    arrays: dict[str, np.ndarray] = {}
    manifest = {
        "format": FORMAT_VERSION,
        "bin_s": compiled.bin_s,
        "channels": compiled.channels,
        "provenance": compiled.provenance,
        "detector": compiled.detector and compiled.detector.encoded(),
        **({"side": asdict(compiled.side)} if compiled.side else {}),
        **{name: encode_graph(getattr(compiled, name), arrays) for name in GRAPHS},
    }
    members = {MANIFEST: json.dumps(manifest, sort_keys=True).encode()}
    for key, array in sorted(arrays.items()):
        np.save(stream := io.BytesIO(), array, allow_pickle=False)
        members[f"{key}.npy"] = stream.getvalue()
    check_size("the decoder's description", len(members[MANIFEST]), MAX_MANIFEST_BYTES)
    check_size("the decoder", sum(map(len, members.values())), MAX_BYTES)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            # No date, system or compressor of this machine enters, so the bytes repeat.
            member = zipfile.ZipInfo(name)
            member.create_system = 0
            archive.writestr(member, content)
    return file.getvalue()


def _decoded(manifest: JsonObject, archive: Archive) -> Compiled:
    array = cache(lambda key: archive.array(f"{key}.npy"))
    source, folded, quantized = (decode_graph(manifest[name], array) for name in GRAPHS)
    check(source)
    check(folded)
    check_quantized(quantized)
    if len({(graph.input.size, graph.output.size) for graph in (source, folded, quantized)}) != 1:
        raise ValueError("its graphs differ in size")
    bin_s, channels = manifest["bin_s"], manifest["channels"]
    if bin_s is not None and not 0 < bin_s < math.inf:
        raise ValueError(f"its bin width is {bin_s}")
    side = msgspec.convert(manifest.get("side"), SideInputs | None)
    if side and (side.width != source.input.size or quantized.input.dtype != "float32"):
        raise ValueError("its side inputs do not match its inputs")
    if channels is not None and len(channels) != (side.channels if side else source.input.size):
        raise ValueError("its channel names do not match its inputs")
    names = None if channels is None else tuple(map(str, channels))
    detector = None if manifest.get("detector") is None else Detector.decoded(manifest["detector"])
    form = (source.input.size, quantized.input.dtype != "int32", bin_s)
    if detector and (detector.features, detector.power, detector.bin_s) != form:
        raise ValueError("its detector does not match its inputs")
    return Compiled(source, folded, quantized, bin_s, names, dict(manifest["provenance"]), detector, side)


def read_compiled(path: PathLike) -> Compiled:
    with Archive(path, "a .ndtc file", MAX_BYTES) as archive:
        text = archive.read(MANIFEST, MAX_MANIFEST_BYTES)
        try:
            manifest = json.loads(text)
            if (version := manifest["format"]) <= FORMAT_VERSION:
                return _decoded(manifest, archive)
        except (
            NdtcError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
            RecursionError,
        ) as error:
            raise NdtcError(f"{path} is damaged: {error}; export it again") from error
    raise NdtcError(
        f"{path} was written by a newer ndtc (format {version}; this reads {FORMAT_VERSION}); upgrade ndtc"
    )
