"""A profile as one page that needs no network and runs no script."""

from importlib import resources

import jinja2

from ndtc.profile import phrases
from ndtc.profile.findings import Findings
from ndtc.profile.report import charts, layout
from ndtc.support import tables


def render_html(profile: Findings) -> str:
    files = resources.files(__name__)
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        # A file name that is not valid text must not stop the page from being written.
        finalize=lambda value: tables.printable(value) if type(value) is str else value,
    )
    environment.filters |= {name: getattr(tables, name) for name in ("number", "percent", "with_unit")}
    return environment.from_string(files.joinpath("page.html.j2").read_text("utf-8")).render(
        p=profile.summary(),
        style=files.joinpath("page.css").read_text("utf-8"),
        phrases=phrases,
        verdicts=phrases.verdicts(profile),
        tasks=phrases.task_rows(profile),
        graph=layout.layer_graph(profile),
        errors=layout.error_bars(profile),
        outputs_chart=charts.outputs(profile),
        cycles_chart=charts.cycles(profile),
        rasters=[
            (name, events.shape, events.mean(), charts.raster(events)) for name, events in profile.rasters
        ],
    )
