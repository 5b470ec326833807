"""The C files and templates under `firmware/`."""

from functools import cache
from importlib import resources
from pathlib import Path

import jinja2


def firmware_sources(*names: str) -> dict[str, str]:
    """Files under `firmware/`, by their base names."""
    folder = resources.files("ndtc.firmware")
    return {Path(name).name: folder.joinpath(name).read_text(encoding="utf-8") for name in names}


@cache
def _template(name: str) -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda wanted: "".join(firmware_sources(wanted).values())),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    ).get_template(name)


def render_firmware(template: str, /, **values: object) -> str:
    return _template(template).render(values)
