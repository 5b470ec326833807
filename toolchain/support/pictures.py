"""Figures as files."""

import io
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from ndtc.support.errors import NdtcError


def picture_format(path: Path) -> str:
    suffix = path.suffix.lower().lstrip(".")
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise NdtcError(
            f"cannot tell what kind of picture {path} should be; end its name in .png, .svg or .pdf"
        )
    return suffix


def picture_bytes(figure: Figure, path: Path) -> bytes:
    """The figure in the format that the name of `path` asks for."""
    file = io.BytesIO()
    figure.savefig(file, format=picture_format(path), dpi=130)
    return file.getvalue()
