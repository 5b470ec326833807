import json
from pathlib import Path
from typing import Any

import click

from ndtc.cli._options import NEURONS_HELP, json_option, perturbation_options, target_options
from ndtc.cli._outputs import OUTPUT
from ndtc.support.json_object import JsonObject

COUNT = click.IntRange(1)


@click.command("loop")
@click.argument("decoder_path", metavar="DECODER")
@click.option("--neurons", metavar="FILE", required=True, help=NEURONS_HELP)
@target_options
@perturbation_options
@click.option("--trials", type=COUNT, default=200, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Sets the targets and the noise.")
@click.option(
    "--reset", is_flag=True, help="Reset the decoder before each trial, unlike the official harness."
)
@click.option("--plot", type=OUTPUT, help="Draw the first trials' paths and speeds (.png, .svg or .pdf).")
@click.option(
    "--heat-map", type=OUTPUT, help="Draw success against the shares of silenced and retuned neurons."
)
@click.option(
    "--heat-map-trials", type=COUNT, default=50, show_default=True, help="For each of its 36 cells."
)
@click.option("--jobs", type=COUNT, help="Rows of the heat map at a time; by default, one for each core.")
@click.option("--record", type=OUTPUT, help="Write the first 200 trials as a recording (.npz).")
@json_option
def command(
    decoder_path: str,
    neurons: str,
    retuned: float,
    silenced: float,
    draw: int | None,
    trials: int,
    plot: Path | None,
    heat_map: Path | None,
    heat_map_trials: int,
    jobs: int | None,
    record: Path | None,
    as_json: bool,
    **how: Any,
) -> None:
    """Run the closed-loop cursor task, with the firmware as the decoder."""
    import ndtc
    from ndtc.models.closed_loop import open_task
    from ndtc.models.closed_loop.evaluation import MAP_SHARES, evaluate, success_map
    from ndtc.support.files import write_files

    decoder, task = ndtc.load(decoder_path), open_task(neurons, retuned, silenced, draw)
    if plot or heat_map:
        from ndtc.models.closed_loop import figures
        from ndtc.support import pictures

        for picture in filter(None, (plot, heat_map)):
            pictures.picture_format(picture)

    evaluation = evaluate(decoder, task, trials, **how)
    results = {"target": how["target"], **evaluation.summary()}
    files = {}
    if record:
        files[record] = evaluation.block.npz_bytes()
    if plot:
        files[plot] = pictures.picture_bytes(figures.trajectories(evaluation.block), plot)
    if heat_map:
        success = success_map(decoder, task, heat_map_trials, jobs=jobs or -1, **how)
        results["heat_map"] = {"silenced": MAP_SHARES, "retuned": MAP_SHARES, "success": success.tolist()}
        files[heat_map] = pictures.picture_bytes(figures.heat_map(success, MAP_SHARES), heat_map)
    write_files(files)
    click.echo(json.dumps(results, indent=2) if as_json else _table(results))


def _table(results: JsonObject) -> str:
    operations, cycles = results["operations"], results["cycles"]
    rows = {
        "Trials": f"{results['trials']:,} on {results['target']}",
        "Success": f"{100 * results['success']:.2f} %",
        "Time to target": f"{results['time_to_target_s']:.3f} ± {results['time_standard_error_s']:.3f} s, "
        "with the 0.5 s hold; a failure counts as 3 s",
        "Peak speed": f"{results['peak_speed']:.1f} units/s; the user wants at most 20",
        "Path length": f"{results['path_length']:.1f} units; the target's centre is 8 away",
        "Operations a trial": f"{operations['dense']:,.0f} dense; {operations['effective_macs']:,.0f} "
        f"effective MACs and {operations['effective_acs']:,.0f} ACs",
    }
    if cycles:
        rows["Cycles a trial"] = f"{cycles['per_trial']:,.0f}"
        rows["Cycles a step"] = (
            f"{cycles['mean_per_step']:,.0f} on average, {cycles['max_per_step']:,} at most"
        )
    return "\n".join(f"{name:<20}{value}" for name, value in rows.items())
