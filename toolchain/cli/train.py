from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ndtc.cli._options import NEURONS_HELP, perturbation_options
from ndtc.cli._outputs import OUTPUT

COUNT = click.IntRange(1)
SHARED_OPTIONS = ("kind", "output", "seed", "units", "iterations", "recipe")
LOOP_OPTIONS = ("neurons", "retuned", "silenced", "draw", "peak_speed", "record", "seeds", "jobs")


@click.command("train")
@click.argument(
    "kind", type=click.Choice(["sscdl", "egru", "wiener", "kalman", "lstm"], case_sensitive=False)
)
@click.option("-o", "--output", type=OUTPUT, required=True, help="The checkpoint to write.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The same seed gives the same file."
)
@click.option("--units", type=click.IntRange(1, 1024), help="The number of recurrent units.")
@click.option("--iterations", type=COUNT, help="Batches, generations or episodes, as the recipe counts.")
@click.option("--data", metavar="FILE", help="A recording with behaviour, to train on.")
@click.option(
    "--from", "earlier", metavar="CKPT", help="With --data: carry on from an earlier day's sscdl or egru."
)
@click.option("--behaviour", metavar="NAME", help="With --data: what to decode; by default, the velocity.")
@click.option("--bin", "bin_s", type=float, metavar="SECONDS", help="With --data: the decoder's bin width.")
@click.option("--masked", type=click.IntRange(0), help="With --data: how many channels training masks.")
@click.option(
    "--width",
    "widths",
    type=click.IntRange(1, 4096),
    multiple=True,
    callback=lambda _, __, given: given or None,
    help="For sscdl: a hidden layer's width, once for each layer; by default, 64, 48 and 24.",
)
@click.option(
    "--branch", type=click.Choice(["velocity"], case_sensitive=False), help="For sscdl: this branch alone."
)
@click.option(
    "--offline", is_flag=True, default=None, help="For sscdl: the paper's preprocessing; cannot be exported."
)
@click.option(
    "--firing",
    type=click.FloatRange(0, 1, min_open=True),
    help="For egru with --data: the most units that fire, as a share; by default, 0.2.",
)
@click.option(
    "--window", type=COUNT, help="For wiener: how many bins it weighs; by default, half a second's."
)
@click.option(
    "--preprocess", is_flag=True, default=None, help="For wiener and kalman: z-score the counts as they come."
)
@click.option("--neurons", metavar="FILE", help=f"Train in the closed-loop task. {NEURONS_HELP}")
@perturbation_options
@click.option(
    "--recipe", type=click.Choice(["search", "paper"]), help="The paper's recipe, in place of ours."
)
@click.option("--peak-speed", type=float, help="With --neurons: the most mean peak speed; by default, 60.")
@click.option(
    "--record", type=OUTPUT, help="With --neurons: write simulated trials (.npz), for export's --calib."
)
@click.option("--seeds", type=click.IntRange(1, 1000), default=1, help="With --neurons: keep the best of N.")
@click.option(
    "--jobs", type=COUNT, help="With --seeds: how many run at a time; by default, one for each core."
)
@click.pass_context
def command(context: click.Context, /, **options: Any) -> None:
    """Train a decoder, on a recording (--data) or in the closed-loop task (--neurons).

    If training is interrupted, the checkpoint holds the best decoder so far.
    """
    in_loop = options["neurons"] is not None
    if in_loop == (options["data"] is not None):
        raise click.UsageError("give either --data or --neurons")
    if in_loop and options["kind"] in ("wiener", "kalman"):
        raise click.UsageError(f"{options['kind']} trains on a recording; give --data")
    for parameter in context.command.params:
        name = str(parameter.name)
        if name not in SHARED_OPTIONS and (name in LOOP_OPTIONS) != in_loop:
            if context.get_parameter_source(name) is not ParameterSource.DEFAULT:
                raise click.UsageError(f"{parameter.opts[0]} needs {'--data' if in_loop else '--neurons'}")
            del options[name]
    figures = _in_loop(**options) if in_loop else _on_recording(**options)
    for name, value in figures.items():
        click.echo(f"{name.replace('_', ' '):<28}{f'{value:.4g}' if isinstance(value, float) else value}")
    click.echo(f"Wrote {options['output']}")


def _on_recording(kind: str, data: str, output: Path, **settings: Any) -> dict[str, Any]:
    if kind == "lstm":
        raise click.UsageError("lstm is the baseline of the closed-loop task; train it with --neurons")
    from ndtc.models.training import train_on_recording

    return train_on_recording(kind, data, output, **settings)


def _in_loop(
    neurons: str, retuned: float, silenced: float, draw: int | None, record: Path | None, **settings: Any
) -> dict[str, Any]:
    from ndtc.models.closed_loop import open_task
    from ndtc.support.files import write_file

    task = open_task(neurons, retuned, silenced, draw)

    from ndtc.models.closed_loop.running import record_module
    from ndtc.models.closed_loop.training import train_in_loop

    settings["jobs"] = settings["jobs"] or -1
    model, figures = train_in_loop(task, **settings)
    if record:
        write_file(record, record_module(model, task).npz_bytes())
    size = sum(parameter.nbytes for parameter in model.parameters())
    seed = figures.pop("seed")
    return {"seed": seed, "parameter_bytes": size} | {f"validation_{name}": x for name, x in figures.items()}
