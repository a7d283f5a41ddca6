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
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="BirdNET's .tflite file, or a custom classifier's.")
    ],
    out: Annotated[Path, output_option("BUNDLE", "The bundle's folder.")],
    classes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The species to keep. A small custom classifier needs no list."),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The model's labels.  [default: the file beside it]")
    ] = None,
    threshold: Annotated[
        float, typer.Option(metavar="SCORE", help="The least confidence that is a detection.")
    ] = 0.25,
) -> None:
    """Wrap your own copy of BirdNET as a bundle.

    \b
    Example:
      tinamou-tools import-birdnet BirdNET_GLOBAL_6K_V2.4_Model_FP32.tflite \\
          --classes species.txt --output birdnet-site
    """
    from tinamou_tools.evaluation import birdnet

    if not 0 < threshold <= 1:
        raise UsageError(f"--threshold is {threshold:g}. Give a score above 0 and up to 1, such as 0.25.")
    bundle = birdnet.import_birdnet(model, out, species=classes, labels=labels, threshold=threshold)
    print(f"Wrote {bundle.folder} with {len(bundle.manifest.classes)} class(es).")
    print(f"Its licence is {birdnet.LICENCE}.")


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
