import click

TRIALS = 20
KEPT = ("egru.ckpt", "recording.npz", "d.ndtc", "report.html")


@click.command()
@click.option(
    "-o", "--output", metavar="DIR", help="Keep the decoder, its recording, the firmware and the report here."
)
def command(output: str | None) -> None:
    """Run the whole flow on a bundled decoder. Needs no files."""
    import io
    import tempfile
    from pathlib import Path

    import numpy as np

    import ndtc
    from ndtc.cli.export import summary
    from ndtc.container import to_bytes
    from ndtc.models.closed_loop import Task, demo_files, demo_neurons, run_trials
    from ndtc.profile.report import render_html
    from ndtc.support.output_folder import open_folder

    checkpoint, recording = demo_files()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch if output is None else output)
        click.secho("1. Export an EGRU that was trained on simulated neurons", bold=True)
        decoder = ndtc.export(checkpoint, recording)
        click.echo(summary(decoder))
        click.secho("\n2. Compile it for a Cortex-M4F", bold=True)
        click.echo(decoder.deploy(folder / "out"))
        click.secho("\n3. Profile that firmware on the emulator", bold=True)
        profile = decoder.profile(recording)
        click.echo(profile)
        profile.raise_if_faulty()
        click.secho("\n4. Let it move a cursor in closed loop", bold=True)
        with decoder.stream() as stream:
            outcome = run_trials(stream, Task(demo_neurons()), TRIALS).outcomes.summary()
        success, seconds = outcome["success"], outcome["time_to_target_s"]
        click.echo(f"{success:.0%} of {TRIALS} targets reached, in {seconds:.2f} s on average")
        if output is None:
            click.echo("\nNothing was kept. To keep these files, run: ndtc demo -o demo")
            return
        arrays = io.BytesIO()
        np.savez(
            arrays,
            counts=recording.counts,
            bin_s=np.array(recording.bin_s),
            vel=recording.required_behaviour(),
        )
        contents = (
            checkpoint.read_bytes(),
            arrays.getvalue(),
            to_bytes(decoder),
            render_html(profile).encode(),
        )
        with open_folder(folder) as opened:
            names = [opened.free_name(name) for name in KEPT]
            opened.write(dict(zip(names, contents, strict=True)))
        click.echo(f"\nKept in {folder}: {', '.join(names)} and out/")
        for usual, name in zip(KEPT, names, strict=True):
            if name != usual:
                click.echo(f"Your {usual} is as it was; the demo's is {name}")
