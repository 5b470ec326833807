from pathlib import Path
from typing import Any

import click

from ndtc.cli._options import behaviour_option, input_option, target_options
from ndtc.cli._outputs import OUTPUT


@click.command()
@click.argument("decoder")
@input_option
@target_options
@behaviour_option
@click.option("--baseline", metavar="FILE", help="By default, beside the decoder: NAME.baseline.json.")
@click.option("--record", is_flag=True, help="Write the baseline, instead of comparing with it.")
@click.option(
    "--budget",
    "budgets",
    multiple=True,
    metavar="FIGURE=LIMIT",
    help="Such as cycles.mean=+5%, memory.ram=8192, task.r2=-0.01 or outputs.r2=off. Kept by --record.",
)
@click.option("--junit", type=OUTPUT, metavar="FILE", help="Also write the result as JUnit XML.")
def command(
    decoder: str,
    data: str,
    baseline: str | None,
    budgets: tuple[str, ...],
    junit: Path | None,
    **options: Any,
) -> None:
    """Hold a decoder to a recorded baseline, for CI."""
    import ndtc
    from ndtc.regression import check
    from ndtc.support.files import check_outputs, write_file

    loaded = ndtc.load(decoder)
    baseline = baseline or str(Path(decoder).with_suffix(".baseline.json"))
    if junit is not None:
        check_outputs([baseline, junit] if options["record"] else [junit], updating=True)
    limits = dict(budget.partition("=")[::2] for budget in budgets)
    result = check(loaded, data, baseline, budgets=limits, **options)
    click.echo(result)
    if junit is not None:
        write_file(junit, result.junit())
    if not result.passed:
        raise ndtc.NdtcError(f"{len(result.failures)} of {len(result.outcomes)} checks failed")
