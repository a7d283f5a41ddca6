"""The options of every command that reads labels."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tinamou_tools.labels.options import GroupBy, LabelOptions, UnlabelledRule

if TYPE_CHECKING:
    from tinamou_tools.labels.dataset import Dataset

PROBLEMS_SHOWN = 5

DataFolders = Annotated[
    list[Path], typer.Argument(metavar="DATA", help="Folders of recordings and their labels.")
]


def _label_options(
    classes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A list or table of classes. It can merge and ignore labels."),
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The class of events whose label is empty.")
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(metavar="TITLE", help="The column that holds the class, if it is unclear.")
    ] = None,
    unlabelled: Annotated[
        UnlabelledRule,
        typer.Option(
            help="What a recording without labels is. With auto it is unchecked and left out, unless its "
            "folder (such as no_calls) or a folder's CSV and groups.csv show it to be empty."
        ),
    ] = UnlabelledRule.AUTO,
    group_by: Annotated[
        GroupBy,
        typer.Option(
            help="What stays together in a split. With auto: groups.csv, else site and day, else alike names."
        ),
    ] = GroupBy.AUTO,
    group_pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Group by what this finds in a file's name, such as '^[^_]+'."),
    ] = None,
    trust_candidates: Annotated[
        bool, typer.Option("--trust-candidates", help="Take a model's unreviewed candidates as true labels.")
    ] = False,
) -> LabelOptions:
    return LabelOptions(label, label_column, unlabelled, group_by, group_pattern, classes, trust_candidates)


def with_label_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options above. It gets them as its first argument. Typer has no option groups."""
    shared = inspect.signature(_label_options).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run(**values: Any) -> None:
        command(_label_options(**{name: values.pop(name) for name in shared}), **values)

    vars(run)["__signature__"] = inspect.Signature([*own, *shared.values()])
    return run


def read_labels(paths: Sequence[Path], options: LabelOptions) -> "Dataset":
    """Load a data set, and say on standard error which rules applied and what is wrong."""
    from tinamou_tools.labels.dataset import load_dataset

    dataset = load_dataset(paths, options)
    lines = [*dataset.notes, *(f"Problem: {problem}" for problem in dataset.problems[:PROBLEMS_SHOWN])]
    if len(dataset.problems) > PROBLEMS_SHOWN:
        lines.append(f"'tinamou-tools inspect' lists all {len(dataset.problems)} problems.")
    print(*lines, sep="\n", file=sys.stderr)
    return dataset
