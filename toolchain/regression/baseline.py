"""A baseline file: JSON, so that a change to it can be reviewed, with the outputs packed at its end."""

import base64
import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ndtc.regression.budgets import merged
from ndtc.support.archives import check_size
from ndtc.support.errors import NdtcError
from ndtc.support.files import PathLike, write_file

FORMAT_VERSION = 1
MAX_BYTES = 1 << 30
_MARK = "ndtc_baseline"


@dataclass(frozen=True, eq=False)
class Baseline:
    decoder: str  # digests
    input: str
    target: str
    figures: dict[str, float | None]
    budgets: dict[str, str]
    outputs: np.ndarray

    def save(self, path: PathLike) -> None:
        packed = base64.b64encode(self.outputs.astype("<f4").tobytes()).decode()
        check_size("the baseline", len(packed), MAX_BYTES - 4096)
        outputs = {"columns": self.outputs.shape[1], "float32": packed}
        text = json.dumps({_MARK: FORMAT_VERSION, **vars(self), "outputs": outputs}, indent=2)
        write_file(path, text + "\n", updating=True)


def read_baseline(path: PathLike) -> Baseline:
    if not Path(path).is_file():
        raise NdtcError(
            f"there is no baseline at {path}; record one with --record (under pytest, --ndtc-record)"
        )
    check_size(str(path), Path(path).stat().st_size, MAX_BYTES)
    try:
        fields = json.loads(Path(path).read_bytes())
        if fields[_MARK] > FORMAT_VERSION:
            raise NdtcError(f"{path} was written by a newer ndtc; upgrade ndtc")
        figures = {name: value and float(value) for name, value in fields["figures"].items()}
        if not all(value is None or math.isfinite(value) for value in figures.values()):
            raise ValueError("a figure is not finite")
        packed = base64.b64decode(fields["outputs"]["float32"], validate=True)
        outputs = np.frombuffer(packed, "<f4").reshape(-1, fields["outputs"]["columns"])
        budgets = {name: budget.text for name, budget in merged(fields["budgets"]).items()}
        return Baseline(
            str(fields["decoder"]), str(fields["input"]), str(fields["target"]), figures, budgets, outputs
        )
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise NdtcError(f"{path} is damaged or is not a baseline of ndtc check ({error})") from error
