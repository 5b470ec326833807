from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ndtc.cli._options import behaviour_option, days_option, json_option, plot_option, target_options
from ndtc.cli._results import check_plot, print_rows, write_plot


@click.command()
@click.argument("decoders", nargs=-1, required=True)
@days_option
@behaviour_option
@click.option("--all-bins", is_flag=True, help="Score every bin, and not only those that the file marks.")
@target_options
@plot_option
@json_option
@click.pass_context
def command(
    context: click.Context,
    /,
    decoders: tuple[str, ...],
    days: tuple[str, ...],
    behaviour: str | None,
    all_bins: bool,
    plot: Path | None,
    as_json: bool,
    **target: Any,
) -> None:
    """Score decoders on several days, and draw their trajectories.

    A .ndtc file runs on the target. A checkpoint runs in PyTorch.
    """
    from ndtc.models.evaluation import evaluate, is_compiled
    from ndtc.models.evaluation.tables import days_table

    check_plot(plot)
    if context.get_parameter_source("target") is ParameterSource.DEFAULT:
        target["target"] = None
    # Beside a .ndtc file, the target is meant for that alone.
    for_checkpoints = {} if any(map(is_compiled, decoders)) else target
    results = {
        name: evaluate(name, days, behaviour, all_bins, **(target if is_compiled(name) else for_checkpoints))
        for name in decoders
    }
    rows = [{"decoder": name, **day.summary()} for name, scored in results.items() for day in scored]
    print_rows(rows, days_table, as_json)
    if plot is not None:
        from ndtc.models.evaluation.figures import trajectories

        write_plot(plot, trajectories(results))
