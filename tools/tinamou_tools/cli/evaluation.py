"""`tinamou-tools evaluate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tinamou.cli.app import print_json
from tinamou.cli.options import JsonOption
from tinamou.errors import require_extra
from tinamou_tools.cli.label_options import DataFolders, read_labels, with_label_options
from tinamou_tools.cli.labels import BundleArgument, MoreModels
from tinamou_tools.labels.options import LabelOptions

app = typer.Typer()


@app.command()
@with_label_options
def evaluate(
    options: LabelOptions,
    bundle: BundleArgument,
    data: DataFolders,
    models: MoreModels = None,
    as_json: JsonOption = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Also write a report, as one HTML page."),
    ] = None,
) -> None:
    """Score a bundle against labelled recordings.

    \b
    Example:
      tinamou-tools evaluate owls/ held-out/ --report held-out.html
    """
    import msgspec

    from tinamou.model.classifier import load_ensemble
    from tinamou_tools.evaluation.float_originals import count_trained_on, leak_warning, load_float_ensemble
    from tinamou_tools.evaluation.metrics import RESAMPLES, summarise
    from tinamou_tools.evaluation.scoring import score_recordings
    from tinamou_tools.evaluation.summary_text import summary_lines

    if report:
        require_extra("head", "matplotlib", "jinja2")
        from tinamou_tools.evaluation.report import check_report_path, write_report

        check_report_path(report)
    ensemble = load_ensemble([bundle, *(models or ())])
    bundles = [member.bundle for member in ensemble.members]
    dataset = read_labels(data, options)
    trained_on = count_trained_on(bundles, dataset.recordings)
    scored = score_recordings(ensemble, dataset.recordings, load_float_ensemble(bundles))
    summary = summarise(scored, RESAMPLES)
    warning = leak_warning(trained_on)
    if as_json:
        print_json(msgspec.to_builtins(summary) | {"trained_on": trained_on, "notes": dataset.notes})
    else:
        print(*summary_lines(summary), sep="\n", flush=True)
    if warning:
        print(warning, file=sys.stderr)
    if report:
        names = " + ".join(one.manifest.name for one in bundles)
        title = f"{names} on {', '.join(path.resolve().name for path in data)}"
        notes = [*([warning] if warning else []), *dataset.report_notes]
        write_report(report, scored, title, notes, summary)
        print(f"Wrote {report}.", file=sys.stderr)
