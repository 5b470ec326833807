"""From a NIR file to one flat network of checked nodes and edges.

The `nir` package's classes are not used to read: they reject files that its own older releases, and
snnTorch, wrote (scalar parameters, no shapes on convolutions), and they trust declared sizes.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike

from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike
from ndtc.support.hdf5 import open_hdf5, read_dataset
from ndtc.support.isolation import read_isolated

MAX_FILE_BYTES = 512 << 20
MAX_TEXT_BYTES = 1 << 20  # of pointers to strings, each of which becomes an object
LEAST_SECONDS, SLOWEST_BYTES_PER_SECOND = 3, 500_000
Fields = Mapping[str, Any]
Edge = tuple[str, str]


@dataclass(frozen=True)
class Entry:
    """One node of the file. `settings` is its metadata, over that of the graphs around it."""

    path: PathLike
    name: str
    kind: str
    fields: Fields
    settings: Fields

    def __str__(self) -> str:
        return f"{self.kind} node {self.name!r}"

    def error(self, problem: str) -> NdtcError:
        return NdtcError(f"{self.path}: {self} {problem}")

    def numbers(self, field: str, default: ArrayLike | None = None) -> np.ndarray:
        value = np.asarray(self.fields.get(field, self.settings.get(field, default)))
        if value.dtype.kind not in "biuf" or not value.size:
            raise self.error(f"has no numbers under {field!r}; export the file again")
        # A neuron that should never fire may have an infinite threshold.
        if not np.all(np.isfinite(value) | (value > 0 if field.endswith("threshold") else False)):
            hint = " (snnTorch writes that for a decay of 1: export the PyTorch module itself)"
            raise self.error(f"has NaN or infinity in {field!r}{hint if field.startswith('tau') else ''}")
        return value.astype(np.result_type(value, np.float32), copy=False)

    def integers(self, field: str, least: int, default: ArrayLike | None = None) -> tuple[int, ...]:
        value = self.numbers(field, default).ravel()
        if value.size > 8 or np.any((value < least) | (value != np.rint(value))):
            raise self.error(f"has {field} {value[:8].tolist()}; expected whole numbers from {least} up")
        return tuple(map(int, value))


@dataclass(frozen=True)
class Network:
    """The nodes that lead to an output, and what feeds each. Several inputs or outputs go in name order."""

    path: PathLike
    entries: dict[str, Entry]
    sources: dict[str, list[str]]
    inputs: list[str]
    outputs: list[str]
    dt: float | None
    bin_s: float | None


def load_network(path: PathLike) -> Network:
    size = Path(path).stat().st_size if Path(path).is_file() else 0
    root = read_isolated(lambda: _read_tree(path), path, LEAST_SECONDS + size / SLOWEST_BYTES_PER_SECOND)
    settings = _group(root, "metadata")
    if _kind(root) != "NIRGraph":
        root = {"nodes": {"node": root}}
    entries: dict[str, Entry] = {}
    edges: list[Edge] = []
    inputs, outputs = _flatten(path, root, "", settings, entries, edges)
    sources = defaultdict(list)
    for source, target in sorted(set(edges)):
        sources[target].append(source)
    live = set(inputs) | reachable(outputs, sources)
    for name in sorted(live - set(inputs)):
        if not sources[name]:
            raise entries[name].error("has no edge into it; connect it or remove it")
    dt, bin_s = _seconds(path, settings, "dt"), _seconds(path, settings, "bin_s")
    return Network(
        path,
        {name: entries[name] for name in sorted(live)},
        {name: sources[name] for name in sorted(live)},
        inputs,
        outputs,
        dt,
        None if "dt_is_nominal" in settings and bin_s is None else bin_s or dt,
    )


def reachable(starts: Iterable[str], neighbours: Mapping[str, list[str]]) -> set[str]:
    seen, waiting = set(), list(starts)
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            waiting.extend(neighbours[name])
    return seen


def _read_tree(path: PathLike) -> Fields:
    with open_hdf5(path, "a NIR file", whole=MAX_FILE_BYTES) as file:
        if not isinstance(file.get("node"), h5py.Group):
            raise NdtcError(f"{path} is an HDF5 file but not a NIR file: it has no group 'node'")
        return _read_group(file["node"], path)


def _read_group(group: h5py.Group, path: PathLike) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key in group:
        member = group[key]
        if isinstance(member, h5py.Group):
            fields[str(key)] = _read_group(member, path)
        elif isinstance(member, h5py.Dataset) and member.dtype.kind in "OS":
            text = np.strings.decode(read_dataset(member, path, MAX_TEXT_BYTES).astype(bytes), "utf-8")
            fields[str(key)] = text.tolist()
        else:
            fields[str(key)] = read_dataset(member, path)
    return fields


def _group(fields: Fields, key: str) -> Fields:
    return fields[key] if isinstance(fields.get(key), dict) else {}


def _kind(fields: Fields) -> str:
    return fields["type"] if isinstance(fields.get("type"), str) and fields["type"].isalnum() else "untyped"


def _seconds(path: PathLike, settings: Fields, key: str) -> float | None:
    if key not in settings:
        return None
    value = np.asarray(settings[key])
    if value.size != 1 or value.dtype.kind not in "iuf" or not 0 < value.item() < math.inf:
        raise NdtcError(f"{path}: {key} in its metadata is not a positive number of seconds")
    return float(str(value.ravel()[0]))  # through its digits, so that a float32's 1e-4 is 1e-4


def _flatten(
    path: PathLike, graph: Fields, prefix: str, settings: Fields, entries: dict[str, Entry], edges: list[Edge]
) -> tuple[list[str], list[str]]:
    """Adds a graph's nodes under dotted names, and gives the names of its inputs and outputs."""
    where = f"{path}: in subgraph {prefix[:-1]!r}," if prefix else f"{path}:"
    ports: dict[str, tuple[list[str], list[str]]] = {}
    nodes = _group(graph, "nodes")
    names = sorted(nodes, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))
    kinds = {name: _kind(_group(nodes, name)) for name in names}
    for name, kind in kinds.items():
        fields, full_name = _group(nodes, name), prefix + name
        own_settings = {**settings, **_group(fields, "metadata")}
        if kind == "NIRGraph":
            ports[name] = _flatten(path, fields, f"{full_name}.", own_settings, entries, edges)
            for port in (*ports[name][0], *ports[name][1]):
                ports[port.removeprefix(prefix)] = [port], [port]
        elif full_name in entries:
            raise NdtcError(f"{where} two nodes are called {full_name!r}; rename one")
        else:
            entries[full_name] = Entry(path, full_name, kind, fields, own_settings)
            ports[name] = [full_name], [full_name]

    pairs = np.asarray(graph.get("edges", []))
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
        raise NdtcError(f"{where} 'edges' should hold pairs of node names")
    written = [(str(source), str(target)) for source, target in pairs.reshape(-1, 2)]
    for source, target in written:
        for end, side in ((source, 1), (target, 0)):
            edge = f"the edge {source!r} -> {target!r}"
            if end not in ports:
                known = ", ".join(map(repr, names[:12]))
                raise NdtcError(f"{where} {edge} names a missing node {end!r}; the nodes there are {known}")
            if len(ports[end][side]) != 1:
                choices = ", ".join(map(repr, ports[end][side]))
                raise NdtcError(f"{where} {edge} must name one port of subgraph {end!r}: {choices}")
        edges.append((ports[source][1][0], ports[target][0][0]))

    def ends(kind: str, side: int) -> list[str]:
        # As in the `nir` package, a graph with no such node starts or ends where its edges do.
        joined = {edge[1 - side] for edge in written}
        chosen = [name for name in names if kinds[name] == kind] or [n for n in names if n not in joined]
        if not chosen:
            raise NdtcError(f"{where} the graph has no {kind} node; add one")
        return [port for name in chosen for port in ports[name][side]]

    return ends("Input", 0), ends("Output", 1)
