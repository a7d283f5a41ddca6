"""`tinamou-tools import-birdnet` and `bench`."""

from pathlib import Path
from typing import Annotated

import typer

from tinamou.cli.app import print_json
from tinamou.cli.options import Json, output_option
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


@app.command()
def bench(
    bundles: Annotated[
        list[str] | None,
        typer.Argument(metavar="BUNDLE", help="Folders or shipped names.  [default: the shipped models]"),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Turns for each bundle.")] = 15,
    as_json: Json = False,
) -> None:
    """Measure the speed and memory of bundles, on one thread.

    \b
    Example:
      tinamou-tools bench europe20 birdnet-site
    """
    from tinamou.model.bundle import shipped_names
    from tinamou_tools.evaluation import bench

    results = bench.bench(bundles or shipped_names(), rounds)
    processor = bench.processor_name()
    if as_json:
        print_json({"v": 1, "processor": processor, "rounds": rounds, "bundles": results})
    else:
        print(
            f"Milliseconds of processor time for 10 s of sound: the median of {rounds} rounds on {processor}."
        )
        print(f"\n{bench.as_table(results)}")
