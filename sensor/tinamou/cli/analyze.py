"""`tinamou analyze`."""

import sys
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tinamou.cli.options import Channel, Zone, model_option, output_option, parse_zone
from tinamou.errors import UsageError, missing_model_option

app = typer.Typer()


class Format(StrEnum):
    csv = "csv"
    raven = "raven"
    audacity = "audacity"


@app.command()
def analyze(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH", help="WAV, FLAC, Ogg or MP3 files, or folders of them.")
    ],
    model: Annotated[list[str] | None, model_option("At least one is required.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every class of every segment, not only detections.")
    ] = False,
    table: Annotated[Format, typer.Option("--format", help="The kind of table.")] = Format.csv,
    output: Annotated[
        Path | None,
        output_option(
            "FILE", "Write here; an interrupted run resumes. For several Audacity tracks, a folder."
        ),
    ] = None,
    channel: Channel = 1,
    zone: Zone = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Recordings at a time.  [default: one for each core]"),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Score on this Dask cluster, such as tcp://10.0.0.5:8786."),
    ] = None,
) -> None:
    """Score recordings, and write a table of what is in them.

    A recording that cannot be read is named and skipped, and the exit status is then 1.

    \b
    Examples:
      tinamou analyze dawn.wav --model birdnet
      tinamou analyze card/ --model birdnet --timezone Europe/Madrid --output scores.csv
      tinamou analyze card/ --model birdnet --format raven --output card.selections.txt
    """
    from tinamou.analyze import run

    if not model:
        raise missing_model_option()
    if jobs and scheduler:
        raise UsageError("A cluster's workers decide how many recordings run at a time. Leave out --jobs.")
    options = run.Options(
        models=model,
        format=table.value,
        everything=everything,
        output=output,
        channel=channel,
        zone=None if zone is None else parse_zone(zone),
        jobs=jobs,
        scheduler=scheduler,
    )
    summary = run.analyze(paths, options)
    print(
        f"Scored {summary.scored} of {summary.scored + summary.skipped} recording(s), "
        f"{timedelta(seconds=round(summary.listened_s))} of sound: {summary.detections} detection(s)."
        + ("" if summary.detections or everything else " --all lists the scores under the thresholds."),
        file=sys.stderr,
    )
    raise typer.Exit(1 if summary.skipped else 0)
