import ast
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ndtc.cli._options import behaviour_option
from ndtc.cli._outputs import OUTPUT
from ndtc.support.tables import printable

if TYPE_CHECKING:
    from ndtc import Decoder


def _window(_: click.Context, __: click.Parameter, value: str | None) -> int | str | None:
    return int(value) if value and value.isdecimal() else value


def _pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [value.partition("=") for value in values if value != "none"]
    if not all(name and given for name, _, given in pairs):
        raise click.BadParameter("expected NAME=VALUE")
    return {name: given for name, _, given in pairs} if values else None


def _literals(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, Any] | None:
    arguments: dict[str, Any] = _pairs(context, option, values) or {}
    for name, text in arguments.items():
        with suppress(ValueError, SyntaxError):  # a bare word is a string
            arguments[name] = ast.literal_eval(text)
    return arguments or None


def summary(decoder: Decoder) -> str:
    graph, provenance = decoder.quantized, decoder.provenance
    side = decoder.side
    kind = "counts" if decoder.takes_counts or (side and side.counts) else "real-valued features"
    channels = side.channels if side else graph.input.size
    bins = f" every {decoder.bin_s * 1e3:g} ms" if decoder.bin_s else ""
    lines = [f"takes {channels} {kind}{bins} and gives {graph.output.size} outputs"]
    if decoder.detector:
        lines.append(f"makes them from voltage: {decoder.detector.described()}")
    lines.append(f"calls the model as {provenance['call']}")
    if task := provenance["task"]:
        score = f"R² {task['r2']:.3f}" if "r2" in task else f"an accuracy of {100 * task['accuracy']:.1f} %"
        lines.append(f"scores {score} on the calibration data's {task['behaviour'] or 'behaviour'}")
        lines += [f"  {task['mismatch']}"] if task["mismatch"] else []
    if classes := provenance.get("classes"):
        lines.append(printable(f"chooses among the classes {', '.join(map(str, classes))}"))
    lines += [f"  {layer}: {precision}" for layer, precision in provenance["precision"].items()]
    lines.append(f"  element-wise: {provenance['arithmetic']}")
    if "updatable" in provenance:
        lines.append("  weights: one block of data, which ndtc update can replace")
    compared = "float"
    if reduction := provenance["reduction"]:
        lines += [f"reduced: {change}" for change in reduction["changes"]] or ["no reduction fits --max-loss"]
        lines += [
            f"loses {loss:.4f} of {what}, on held-out data" for what, loss in reduction["losses"].items()
        ]
        compared = "the reduced float model" if reduction["changes"] else compared
    agreement = provenance["agreement"]
    return "\n".join([*lines, f"agrees with {compared} to {agreement['measure']} {agreement['value']:.6f}"])


@click.command()
@click.argument("model")
@click.option(
    "--calib", required=True, metavar="DATA", help="A recording like those that the decoder will meet."
)
@click.option(
    "-o", "--output", type=OUTPUT, required=True, metavar="d.ndtc", help="Where to write the decoder."
)
@click.option("--weights", metavar="CKPT", help="A checkpoint to load into file.py:name.")
@click.option(
    "--onnx",
    type=OUTPUT,
    metavar="F",
    help="Also write the step as ONNX: F in float, and F's stem + .quantized.onnx.",
)
@click.option("--nir", type=OUTPUT, metavar="F", help="Also write a spiking net as NIR.")
@click.option(
    "--bin",
    "--bin-s",
    "bin_s",
    type=float,
    metavar="S",
    help="The model's bin width, if it is not DATA's own.",
)
@click.option("--dt", type=float, metavar="S", help="A NIR file's step in seconds; otherwise as --bin.")
@click.option(
    "--reset",
    type=click.Choice(["zero", "subtract"], case_sensitive=False),
    help="How a NIR file's neurons reset.",
)
@click.option(
    "--tolerance",
    type=float,
    metavar="R2",
    help="The least agreement with float.  [default: 0.999]",
)
@click.option(
    "--optimize",
    type=click.Choice(["speed", "size"], case_sensitive=False),
    help="[default: speed]",
)
@click.option("--updatable", is_flag=True, help="Make code that other weights for this architecture can use.")
@click.option("--like", metavar="OLD.ndtc", help="Make new weights for OLD's code, to OLD's tolerance.")
@click.option(
    "--max-loss", type=float, metavar="R2", help="Look for a cheaper decoder that loses at most this much R²."
)
@behaviour_option
@click.option(
    "--input-units",
    type=click.Choice(["counts", "hz", "binary"], case_sensitive=False),
    help="What the model was trained on: spike counts, rates, or 0 and 1. The decoder still takes counts.",
)
@click.option(
    "--output-scale", type=float, metavar="K", help="Multiply the model's outputs into the behaviour's units."
)
@click.option(
    "--preprocess", is_flag=True, help="Put the on-device smoothing and running z-score before the model."
)
@click.option(
    "--expect", metavar="Y.npy", help="Your own loop's outputs on DATA, or its first bins, to reproduce."
)
@click.option(
    "--untrained", is_flag=True, help="Export file.py:name with the random weights that it is made with."
)
@click.option(
    "--side",
    multiple=True,
    callback=lambda _, __, values: {each.partition("=")[0]: each.rpartition("=")[2] for each in values},
    metavar="ARG[=ARRAY]",
    help="An argument that takes a named array of DATA at each bin, such as the cursor's position.",
)
@click.option("--every", type=int, metavar="N", help="Answer once in N bins, and hold the output between.")
@click.option("--delay", type=int, metavar="N", help="Answer N bins late, if the model looks ahead.")
@click.option(
    "--from-voltage", is_flag=True, help="Put the detector that made DATA (ndtc features) before the model."
)
@click.option("--step", metavar="METHOD", help="The module's step method, if it is not forward.")
@click.option("--time-axis", type=int, metavar="N", help="The axis of the model's input that is time.")
@click.option(
    "--layout", metavar="AXES", help="The input's axes, from B for batch, T for time and C for channels."
)
@click.option(
    "--window", callback=_window, metavar="N|all", help="At each step, give the model the last N bins."
)
@click.option(
    "--lags", metavar="ORDER", help="oldest-first, newest-first, by-channel or by-channel-newest-first."
)
@click.option(
    "--state", multiple=True, callback=_pairs, metavar="ARG=RESULT|none", help="Pass a result back, as h=1."
)
@click.option(
    "--arg",
    "arguments",
    multiple=True,
    callback=_literals,
    metavar="NAME=VALUE",
    help="Fix an argument, as day=1.",
)
@click.option("--result", metavar="RESULT", help="The result to deploy, if it is not the first tensor.")
@click.option(
    "--start", type=click.Choice(["fresh", "held"]), help="Reset to a new model's state, or to this one's."
)
def command(
    model: str, calib: str, output: Path, onnx: Path | None, nir: Path | None, **options: Any
) -> None:
    """Capture and quantize a trained model.

    MODEL is a checkpoint of ndtc train or of the EGRU paper, file.py:name, package.module:name,
    an .onnx file or a .nir file.
    """
    import ndtc

    decoder = ndtc.export(model, calib, **options)
    paths = decoder.save(output, onnx=onnx, nir=nir)
    click.echo(f"wrote {', '.join(map(str, paths))}\n{summary(decoder)}")
