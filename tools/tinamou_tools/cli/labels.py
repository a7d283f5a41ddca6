"""`tinamou-tools inspect` and `suggest`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tinamou.cli.app import print_json
from tinamou.cli.options import ChannelOption, JsonOption, model_option, output_option
from tinamou_tools.cli.label_options import with_label_options
from tinamou_tools.labels.options import LabelOptions

app = typer.Typer()

BundleArgument = Annotated[
    str, typer.Argument(metavar="BUNDLE", help="A bundle's folder, or a shipped model.")
]
MoreModels = Annotated[list[str] | None, model_option("It runs beside the first.")]


@app.command()
@with_label_options
def inspect(
    options: LabelOptions,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help="Data folders or label files.")],
    as_json: JsonOption = False,
) -> None:
    """Show what labels hold, and their problems.

    \b
    Example:
      tinamou-tools inspect recordings/ --label "Ninox boobook"
    """
    from tinamou_tools.labels.dataset import scan_dataset
    from tinamou_tools.labels.inspection import inspect_dataset, inspection_lines

    dataset = scan_dataset(paths, options)
    if as_json:
        print_json(inspect_dataset(dataset))
        return
    print(*inspection_lines(inspect_dataset(dataset)), sep="\n")
    if dataset.problems:
        print(f"\n{len(dataset.problems)} problem(s):", *dataset.problems, sep="\n")


class TableFormat(StrEnum):
    RAVEN = "raven"
    AUDACITY = "audacity"


@app.command()
def suggest(
    bundle: BundleArgument,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help="Recordings, or folders of them.")],
    models: MoreModels = None,
    table_format: Annotated[
        TableFormat, typer.Option("--format", help="The editor to review in.")
    ] = TableFormat.RAVEN,
    out: Annotated[
        Path | None,
        output_option("FOLDER", "Write the tables here, not beside the recordings.", file_okay=False),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            metavar="SCORE",
            help="The lowest score. By default, half of each class's threshold.",
        ),
    ] = None,
    channel: ChannelOption = 1,
) -> None:
    """Propose calls in recordings, to review and train on.

    \b
    Example:
      tinamou-tools suggest owls/ new-recordings/ --format raven
    """
    from tinamou.model.classifier import load_ensemble
    from tinamou_tools.evaluation import candidates

    audacity = table_format is TableFormat.AUDACITY
    ensemble = load_ensemble([bundle, *(models or ())])
    done = candidates.suggest(ensemble, paths, out, audacity, threshold, channel)
    place = f"under {out}" if out else "beside the recordings"
    print(f"Wrote {done.candidates} candidate(s) in {done.tables} table(s), {place}.")
    if done.kept:
        print(f"Left {len(done.kept)} existing table(s) untouched, such as {done.kept[0]}.")
        print("For new candidates there, delete those that you have not reviewed.")
    if done.tables:
        print(candidates.AUDACITY_STEPS if audacity else candidates.RAVEN_STEPS)
    for fault in done.faults:
        print(f"Error: {fault}", file=sys.stderr)
    if done.faults:
        raise typer.Exit(1)
