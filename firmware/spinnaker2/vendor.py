"""What the two scripts that drive py-spinnaker2 share. They need NumPy and that package, not ndtc."""

import argparse
import importlib
import json
import math
import os
import secrets
import stat
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

INSTALL = "pip install git+https://gitlab.com/spinnaker2/py-spinnaker2.git"


class RunError(Exception):
    """Its message is one line, for the user."""


def module(name: str) -> Any:
    try:
        return importlib.import_module(f"spinnaker2.{name}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "spinnaker2":
            raise
        raise RunError(
            f"py-spinnaker2 is not installed, and is not on PyPI; install it with: {INSTALL}"
        ) from None


@dataclass(frozen=True)
class Board:
    """Without an address or a name py-spinnaker2 takes the first free board, which may be someone else's."""

    address: str | None = None
    machine: str | None = None
    chips: int = 1
    board_id: int | None = None

    def open(self) -> Any:
        names = {"eth_ip": self.address, "machine_name": self.machine}
        chosen: dict[str, Any] = {key: name.strip() for key, name in names.items() if name and name.strip()}
        if len(chosen) != 1:
            raise RunError("give the --address or the --machine of your board; none is ever chosen for you")
        if self.board_id is not None:
            if self.chips != 48 or "machine_name" not in chosen:
                raise RunError("--board-id picks one of a frame's boards; it needs --machine and --chips 48")
            chosen["board_id"] = self.board_id
        hardware = module("hardware")
        return (hardware.SpiNNcloud48NodeBoard if self.chips == 48 else hardware.SpiNNaker2Chip)(**chosen)


def board_options(parser: argparse.ArgumentParser) -> Any:
    """Returns the group of options that say where to run, of which one must be given."""
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--address", help="your board's IP address")
    where.add_argument("--machine", help="your board's or frame's name in the SpiNNaker configuration")
    parser.add_argument("--chips", type=int, choices=(1, 48), default=1, help="on the board; by default, 1")
    parser.add_argument("--board-id", type=int, help="which 48-chip board of the frame --machine")
    return where


def checked(values: np.ndarray, channels: int, dtype: str) -> np.ndarray:
    if values.ndim != 2 or values.shape[1] != channels or not len(values) or values.dtype.kind not in "buif":
        raise RunError(
            f"the input has the shape {values.shape}; expected numbers, time by {channels} channels"
        )
    if not np.isfinite(values).all():
        raise RunError("the input holds NaN or infinity; expected finite numbers")
    if dtype != "uint8":
        return values.astype(dtype)
    if not np.all((values >= 0) & (values % 1 == 0)):
        raise RunError("the input must be spike counts: whole numbers, and not negative")
    if capped := np.count_nonzero(values > 255):
        print(f"{capped} counts are above 255, and saturate", file=sys.stderr)
    return np.minimum(values.astype(np.float64), 255).astype(dtype)


def _read(source: str, decoder: dict[str, Any]) -> np.ndarray:
    """What a file says of its bins and channels must be what the decoder takes."""
    try:
        loaded = np.load(source)
        if isinstance(loaded, np.ndarray):
            return loaded
        bin_s = float(loaded["bin_s"].item()) if "bin_s" in loaded else None
        channels = loaded["channels"].astype(str).ravel().tolist() if "channels" in loaded else None
        values = loaded["counts"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise RunError(f"cannot read {source}: {error}") from None
    remedy = "save the array that ndtc's decoder.checked_inputs() makes of it, and give that"
    if bin_s and decoder["bin_s"] and not math.isclose(bin_s, decoder["bin_s"], rel_tol=1e-4):
        raise RunError(f"{source} has bins of {bin_s:g} s, and the decoder {decoder['bin_s']:g} s; {remedy}")
    if channels and decoder["channels"] and channels != decoder["channels"]:
        raise RunError(f"{source} does not list the decoder's channels in the decoder's order; {remedy}")
    return values


def _check_output(output: Path, inputs: list[str]) -> None:
    if not output.parent.is_dir():
        raise RunError(f"cannot write {output}: there is no folder {output.parent}")
    if not output.exists():
        return
    if any(output.samefile(name) for name in inputs):
        raise RunError(f"{output} is also an input, which writing would destroy; choose another name")
    if not (output.is_file() and output.stat().st_mode & stat.S_IWUSR and os.access(output, os.W_OK)):
        raise RunError(f"cannot write {output}: it is read-only, or not an ordinary file")


def _write(output: Path, values: np.ndarray) -> None:
    draft = output.with_name(f".{secrets.token_hex(6)}.npy")
    try:
        np.save(draft, values)
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)


def main(parser: argparse.ArgumentParser, run: Callable[..., np.ndarray], description: Path) -> None:
    """Call `run` on the input, with the board and the parser's options. `description` is the decoder's."""
    parser.add_argument(
        "--input", required=True, help="a .npy file, or an .npz with counts: time by channels"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, help="the .npy file to write")
    options = vars(parser.parse_args())
    source, output = options.pop("input"), options.pop("output")
    board = Board(*(options.pop(name) for name in ("address", "machine", "chips", "board_id")))
    output = (output if output.suffix == ".npy" else output.with_name(f"{output.name}.npy")).resolve()
    try:
        values = _read(source, json.loads(description.read_text()))
        _check_output(output, [source, *filter(None, [options.get("mem")])])
        _write(output, run(values, board, **options))
    except (RunError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
