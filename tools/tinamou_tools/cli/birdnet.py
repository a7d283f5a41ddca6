"""`tinamou-tools import-birdnet`."""

from pathlib import Path
from typing import Annotated

import typer

from tinamou.cli.options import output_option
from tinamou.errors import UsageError

app = typer.Typer()


@app.command()
def import_birdnet(
    out: Annotated[Path, output_option("BUNDLE", "The bundle's folder.")],
    model: Annotated[
        Path | None,
        typer.Argument(
            metavar="MODEL",
            help="A .tflite file: BirdNET 2.4 or 3.0, or a custom classifier.  [default: download 2.4]",
        ),
    ] = None,
    latitude: Annotated[
        str | None, typer.Option(metavar="DEGREES", help="The site's latitude. South is negative.")
    ] = None,
    longitude: Annotated[
        str | None, typer.Option(metavar="DEGREES", help="The site's longitude. West is negative.")
    ] = None,
    fleet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A fleet CSV, for the species of all its sites.")
    ] = None,
    classes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Species to add. Without coordinates, the only ones to keep."),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The model's labels.  [default: found beside it]")
    ] = None,
    range_model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="BirdNET 2.4's range model.  [default: found beside MODEL]"),
    ] = None,
    threshold: Annotated[
        float, typer.Option(metavar="SCORE", help="The least confidence that is a detection.")
    ] = 0.25,
    unchanged: Annotated[
        bool, typer.Option("--unchanged", help="Keep the makers' network as it is: the baseline for bench.")
    ] = False,
    download_from: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="TINAMOU_BIRDNET_URL",
            help="A mirror of the makers' archive.  [default: their own, on Zenodo]",
        ),
    ] = None,
) -> None:
    """Make a bundle of BirdNET with the species of a place.

    \b
    Examples:
      tinamou-tools import-birdnet --latitude 46.55 --longitude 6.08 --output jura
      tinamou-tools import-birdnet audio-model.tflite --fleet fleet.csv --output reserve
    """
    from tinamou_tools.bundles.birdnet import importing as birdnet
    from tinamou_tools.bundles.birdnet import places

    if not 0 < threshold <= 1:
        raise UsageError(f"--threshold is {threshold:g}. Give a score above 0 and up to 1, such as 0.25.")
    sites = places.read_sites(latitude, longitude, fleet)
    bundle = birdnet.import_birdnet(
        model or birdnet.fetch_birdnet(download_from, out, sites, classes),
        out,
        sites=sites,
        species=classes,
        labels=labels,
        range_model=range_model,
        threshold=threshold,
        unchanged=unchanged,
    )
    print(birdnet.describe_import(bundle))
