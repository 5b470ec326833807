from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

import click
from click.core import ParameterSource

from ndtc.cli._options import json_option, plot_option
from ndtc.cli._outputs import OUTPUT
from ndtc.support.errors import NdtcError

if TYPE_CHECKING:
    from ndtc.detector import Detector
    from ndtc.recordings.voltage import Voltage

USUAL_BROADBAND_HZ = 10_000  # below it, spikes are blunted


class Settings(TypedDict):
    bin_s: float | None
    band: str
    order: int
    threshold: float
    lock_out: float
    power: bool
    reference: Literal["none", "average"]
    adc_step: float | None


def _given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _edges(band: str) -> tuple[float, float | None]:
    low, colon, high = band.partition(":")
    try:
        return float(low), float(high) if colon else None
    except ValueError:
        raise NdtcError(f"--band is LOW or LOW:HIGH in Hz, such as 250:5000, not {band!r}") from None


def _earlier(like: str, settings: Settings) -> Detector:
    from ndtc.container import read_compiled
    from ndtc.features import detector_of

    detector = read_compiled(like).detector if like.lower().endswith(".ndtc") else detector_of(like)
    if detector is None:
        raise NdtcError(f"{like} was exported without --from-voltage, so it has no detector")
    agreeing = ["bin_s"] if settings["bin_s"] == detector.bin_s else []
    options = click.get_current_context().command.params
    if clash := [
        each.opts[0] for each in options if each.name in settings.keys() - agreeing and _given(each.name)
    ]:
        raise NdtcError(f"--like takes every setting from {like}, so leave out {', '.join(clash)}")
    return detector


def _designed(voltage: Voltage, settings: Settings) -> Detector:
    from ndtc.detector import Detector
    from ndtc.recordings.variables import LOWEST_BROADBAND_HZ

    if settings["bin_s"] is None:
        raise NdtcError("give the width of a bin in seconds, such as --bin 0.02")
    if voltage.rate_hz < LOWEST_BROADBAND_HZ and not _given("band"):
        raise NdtcError(
            f"{voltage.name} holds no broadband voltage: it is sampled at {voltage.rate_hz:g} Hz. "
            "For a slower signal, such as EMG, give its --band"
        )
    return Detector(
        voltage.rate_hz,
        float(f"{settings['bin_s']:.7g}"),
        (-1,) * voltage.width,
        *_edges(settings["band"]),
        order=settings["order"],
        lock_out_s=settings["lock_out"],
        power=settings["power"],
        reference=settings["reference"],
        adc_step=settings["adc_step"],
    )


@click.command()
@click.argument("raw")
@click.option("-o", "--output", type=OUTPUT, required=True, metavar="DAY.npz", help="The recording to write.")
@click.option("--bin", "bin_s", type=float, metavar="S", help="The width of a bin, in seconds.")
@click.option(
    "--band", default="250", show_default=True, metavar="LOW[:HIGH]", help="The filter's edges, in Hz."
)
@click.option(
    "--order", default=4, show_default=True, metavar="N", help="Of the Butterworth filter, at each edge."
)
@click.option("--threshold", default=-4.5, show_default=True, help="Times each channel's filtered RMS.")
@click.option(
    "--lock-out", default=0.001, show_default=True, metavar="S", help="No event so soon after another."
)
@click.option("--power", is_flag=True, help="Add each channel's spike-band power, after the crossings.")
@click.option(
    "--reference",
    type=click.Choice(["none", "average"]),
    default="none",
    show_default=True,
    help="Subtract the average of all channels first.",
)
@click.option("--like", metavar="FILE", help="Use the detector of a DAY.npz or a .ndtc, thresholds included.")
@click.option("--stream", metavar="NAME", help="Which voltage to read, where the file has several.")
@click.option("--segment", type=int, metavar="N", help="Which part to read, where the clock has gaps.")
@click.option(
    "--adc-step", type=float, metavar="X", help="One count of the converter, where the file holds floats."
)
@plot_option
@click.option("--plot-from", default=0.0, metavar="S", help="Where the picture starts, in seconds.")
@json_option
def command(
    raw: str,
    output: Path,
    like: str | None,
    stream: str | None,
    segment: int | None,
    plot: Path | None,
    plot_from: float,
    as_json: bool,
    **settings: Unpack[Settings],
) -> None:
    """Turn raw voltage into the features that the firmware will compute.

    RAW is a Blackrock, Intan, Open Ephys, SpikeGLX or NWB file, or an .npz with samples and rate_hz.
    """
    import json

    from ndtc.features import calibrate, check_fit, extract, save_features
    from ndtc.features.file import carried_over
    from ndtc.features.health import summary, summary_lines
    from ndtc.recordings.voltage import open_voltage
    from ndtc.support.files import replacing, write_file
    from ndtc.support.tables import printable

    if plot is not None:
        from ndtc.features.plot import first_shown, voltage_figure
        from ndtc.support.pictures import picture_bytes, picture_format

        picture_format(plot)
    earlier = None if like is None else _earlier(like, settings)
    adc_step = settings["adc_step"] if earlier is None else earlier.adc_step
    with open_voltage(raw, stream, segment, adc_step) as voltage:
        detector = earlier or _designed(voltage, settings)
        check_fit(detector, voltage)
        first = 0 if plot is None else first_shown(voltage, plot_from)
        others, notes = carried_over(detector, voltage)
        features = extract(earlier or calibrate(detector, voltage, settings["threshold"]), voltage)
        picture = b"" if plot is None else picture_bytes(voltage_figure(features, voltage, first), plot)
    with replacing(output) as draft, draft.open("wb") as file:
        save_features(file, features, voltage, others)
        if plot is not None:
            write_file(plot, picture)
    if voltage.rate_hz < USUAL_BROADBAND_HZ and not (like or _given("band")):
        notes.append(
            f"at {voltage.rate_hz:g} Hz, few spikes will cross a threshold; --power may serve better"
        )
    for note in (*voltage.stream.notes, *notes):
        click.echo(printable(f"{raw}: {note}"), err=True)
    found = summary(features)
    if as_json:
        click.echo(json.dumps(found))
        return
    click.echo("\n".join([detector.described(), *summary_lines(found, voltage.channels)]))
    carried = [name for name in others if not name.startswith(("trial_", "eval_"))]
    beside = f", with {printable(', '.join(carried))}" if carried else ""
    click.echo(f"wrote {output}: {found['bins']:,} bins of {detector.features} features{beside}")
