"""What can be told of a checkpoint before PyTorch is imported, which takes longer than a refusal should."""

import math
import pickletools
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import safe_open

from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike

MAX_BYTES = 1 << 30
QUICK_BYTES = 1 << 18  # of pickle, which is read here without being run
SAVE_HINT = "save it with torch.save(model.state_dict(), path)"


def check_checkpoint(path: PathLike) -> bool:
    """Refuses a file that is too large, or whose container is damaged. Returns whether it is safetensors."""
    if not Path(path).is_file():
        raise NdtcError(f"cannot read the checkpoint {path}: no such file")
    with blaming(path), Path(path).open("rb") as file:
        start = file.read(9)
        _check_size(path, Path(path).stat().st_size)
        if start[8:] == b"{":
            with safe_open(path, "numpy"):
                return True
        if start.startswith(b"PK"):
            with zipfile.ZipFile(file) as archive:
                _check_size(path, sum(entry.file_size for entry in archive.infolist()))
                for entry in archive.infolist():
                    if entry.filename.endswith("/data.pkl") and entry.CRC and entry.file_size <= QUICK_BYTES:
                        _check_size(path, _largest_tensor(archive.read(entry)))
    return False


def _largest_tensor(pickled: bytes) -> int:
    """The most values declared. A storage's size ends the reference to it, and an offset and shape follow."""
    largest = latest = 0
    numbers: list[int] | None = None
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "BINPERSID":
            largest, numbers = max(largest, latest), []
        elif isinstance(argument, int) and opcode.name.startswith(("BININT", "LONG1")):
            latest = argument
            if numbers is not None:
                numbers.append(argument)
        elif numbers is not None and opcode.name != "MARK":
            largest, numbers = max(largest, math.prod(numbers[1:65])), None
    return largest


def _check_size(path: PathLike, size: int) -> None:
    if size > MAX_BYTES:
        raise NdtcError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a checkpoint")


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except NdtcError:
        raise
    except PermissionError as error:
        raise NdtcError(f"cannot read the checkpoint {path}: {error.strerror}") from error
    except Exception as error:  # a damaged pickle can raise almost anything
        raise NdtcError(
            f"{path} is damaged, or is not a PyTorch or safetensors checkpoint; {SAVE_HINT}"
        ) from error
