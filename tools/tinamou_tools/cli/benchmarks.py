"""`tinamou-tools bench`."""

from typing import Annotated

import typer

from tinamou.cli.app import print_json
from tinamou.cli.options import JsonOption

app = typer.Typer()


@app.command()
def bench(
    bundles: Annotated[
        list[str] | None,
        typer.Argument(metavar="BUNDLE", help="Folders or shipped names.  [default: the shipped models]"),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Turns for each bundle.")] = 15,
    as_json: JsonOption = False,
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
