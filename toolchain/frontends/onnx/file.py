"""Loading an ONNX file so that it reaches nothing outside its folder and takes no absurd size."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from ndtc.support.archives import check_size
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

MAX_FILE_BYTES = 256 << 20  # with its external data
MAX_ONNX_NODES = 100_000


def load_model(path: PathLike) -> onnx.ModelProto:
    """The model with its external data read in, so that no library has a reason to open another file."""
    model = _parse(path)
    total, nodes = 0, 0
    for part in _parts(model):
        nodes += isinstance(part, onnx.NodeProto)
        if nodes > MAX_ONNX_NODES:
            raise NdtcError(f"{path} has more than the limit of {MAX_ONNX_NODES:,} nodes")
        if isinstance(part, onnx.SparseTensorProto):
            raise NdtcError(f"{path} has sparse tensors; save them dense, and ndtc will find the zeros")
        if isinstance(part, onnx.TensorProto):
            if part.data_location == onnx.TensorProto.EXTERNAL:
                _read_external(part, Path(path), MAX_FILE_BYTES - total)
            total += part.ByteSize()
    return model


def recorded_binning(path: PathLike) -> tuple[float | None, tuple[str, ...] | None]:
    """The bin width and channel names, which only ndtc's own files record."""
    model = _parse(path)
    bin_s, channels = own_fact(model, "bin_s", float), own_fact(model, "channels", list)
    return bin_s if bin_s and 0 < bin_s < float("inf") else None, channels and tuple(map(str, channels))


def own_fact(model: onnx.ModelProto, key: str, kind: type) -> Any:
    """What ndtc's writer noted under `key`, or None."""
    notes = {note.key: note.value for note in model.metadata_props}
    try:
        value = json.loads(notes.get(f"ndtc.{key}", "null"))
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, kind) else None


def _parse(path: PathLike) -> onnx.ModelProto:
    try:
        check_size(str(path), Path(path).stat().st_size, MAX_FILE_BYTES)
        with Path(path).open("rb") as file:
            model = onnx.load_model_from_string(file.read(MAX_FILE_BYTES))
    except OSError as error:
        raise NdtcError(f"cannot read {path}: {error.strerror}") from error
    except DecodeError as error:
        raise NdtcError(f"{path} is damaged or is not an ONNX file; export it again") from error
    if not model.graph.output or not model.opset_import:
        raise NdtcError(f"{path} is cut short or is not an ONNX file; export it again")
    return model


def _parts(message: Message) -> Iterator[Message]:
    yield message
    for field, value in message.ListFields():
        if field.message_type and field.name not in ("metadata_props", "value_info", "external_data"):
            for member in [value] if isinstance(value, Message) else value:
                yield from _parts(member)


def _read_external(tensor: onnx.TensorProto, path: Path, limit: int) -> None:
    place = {entry.key: entry.value for entry in tensor.external_data}
    where = f"{path}: tensor {tensor.name!r} keeps its data in {place.get('location', '')!r}"
    try:
        folder = path.parent.resolve()
        source = (folder / place.get("location", "")).resolve()
        if not source.is_relative_to(folder):
            raise NdtcError(f"{where}, outside the model's folder, which is never read; move it in")
        if not source.is_file():
            raise NdtcError(f"{where}, which is missing; copy it beside the model")
        offset, size = int(place.get("offset", 0)), source.stat().st_size
        length = int(place.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise NdtcError(f"{where}, which is cut short; export the model again")
        check_size(f"{path}: tensor {tensor.name!r}", length, limit)
        with source.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise NdtcError(f"{where}, which cannot be read ({error})") from error
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
