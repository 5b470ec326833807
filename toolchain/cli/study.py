from pathlib import Path
from typing import Any

import click

from ndtc.cli._options import behaviour_option, days_option, json_option, plot_option
from ndtc.cli._results import check_plot, print_rows, write_plot

COUNT = click.IntRange(1)


@click.command()
@click.argument(
    "name", type=click.Choice(["decoders", "ablation", "masking", "recalibration"], case_sensitive=False)
)
@click.option("--data", metavar="DATA", help="The day to train on.")
@click.option(
    "--from",
    "earlier",
    metavar="CKPT",
    multiple=True,
    help="For recalibration: decoders, in place of --data.",
)
@click.option(
    "--seconds", type=click.FloatRange(0), multiple=True, help="For recalibration: a length of labels to try."
)
@days_option
@behaviour_option
@click.option("--bin", "bin_s", type=float, metavar="SECONDS", help="The decoders' bin width.")
@click.option("--seeds", type=click.IntRange(1, 1000), default=5, show_default=True, help="Runs of each row.")
@click.option("--jobs", type=COUNT, help="How many run at a time; by default, one for each core.")
@click.option("--target", metavar="T", help="Export each decoder and score it there, as on host.")
@click.option("--recipe", type=click.Choice(["paper"]), help="SSCDL with the paper's settings, not ours.")
@click.option("--offline", is_flag=True, help="The paper's preprocessing, which sees the future.")
@click.option("--iterations", type=COUNT, help="Batches in each run.")
@click.option("--keep", type=click.Path(file_okay=False), help="A folder for each run's checkpoint.")
@plot_option
@json_option
def command(
    name: str,
    data: str | None,
    days: tuple[str, ...],
    jobs: int | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Train on one day with several seeds, and compare methods on other days.

    `decoders` compares Wiener and Kalman filters, a plain MLP, SSCDL and the EGRU;
    `ablation` takes SSCDL apart;
    `masking` sweeps the number of channels that its training masks;
    `recalibration` gives accuracy against seconds of a later day's labels.
    """
    check_plot(plot)

    from ndtc.models.evaluation.studies import study
    from ndtc.models.evaluation.tables import study_table

    rows = study(name, data, days, jobs=jobs or -1, **options)
    print_rows(rows, study_table, as_json)
    if plot is not None:
        from ndtc.models.evaluation.figures import study_scores

        write_plot(plot, study_scores(rows))
