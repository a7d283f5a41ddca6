"""The recordings and label files under some paths, with each row given to its recording."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from tinamou.analyze.output import NOT_LISTENED_FILE
from tinamou.errors import UsageError
from tinamou.recordings.files import RecordingError, duration_s, is_recording, may_be_sound, visible_files
from tinamou_tools.labels.combining import PairedRow
from tinamou_tools.labels.events import NAMED_AS_LABELS
from tinamou_tools.labels.groups import GROUPS_FILE, read_groups
from tinamou_tools.labels.options import LabelOptions
from tinamou_tools.labels.pairing import RecordingIndex
from tinamou_tools.labels.readers import TABLE_SUFFIXES, read_label_table
from tinamou_tools.labels.table import LabelRow, LabelTable, NotLabelsError, RowKind, ScoresError
from tinamou_tools.tables.errors import FileProblem, TableError

_NAMED_AS_OTHER = re.compile(
    r"(classes|metadata|deployments?|readme|config|licen[cs]e|birdnet_(analysis_params|selectiontable\.list))\b",
    re.IGNORECASE,
)
_SPREADSHEETS = frozenset({".xlsx", ".xls", ".ods"})


@dataclass
class DatasetFiles:
    roots: dict[Path, Path] = field(default_factory=dict)  # each recording, and the folder that was named
    tables: list[LabelTable] = field(default_factory=list)
    paired_rows: dict[Path, list[PairedRow]] = field(default_factory=lambda: defaultdict(list))
    groups: dict[Path, str] = field(default_factory=dict)
    unmatched: set[str] = field(default_factory=set)  # names in groups.csv that no recording has
    fully_listed: set[Path] = field(default_factory=set)  # folders whose CSV has all of their events
    maybe_labelled: set[Path] = field(default_factory=set)  # recordings whose labels may have been missed
    score_files: set[Path] = field(default_factory=set)  # files of a model's scores, which were not read
    problems: list[FileProblem] = field(default_factory=list)


def read_dataset_files(paths: Sequence[Path], options: LabelOptions) -> DatasetFiles:
    """A folder is read whole. A single file is read with the recordings or tables beside it that match."""
    sources = DatasetFiles()
    files = _list_files(paths, sources.problems)
    index = RecordingIndex(filter(is_recording, files))
    named = {path.resolve() for path in paths}
    asked = {file for file, (_, wanted) in files.items() if wanted or file.resolve() in named}
    for file in files:
        if file.name.lower() == GROUPS_FILE:
            groups, unmatched = read_groups(file, index)
            sources.groups |= groups
            sources.unmatched |= unmatched

    def belongs_to_others(table: Path) -> bool:
        namesakes = index.namesakes(table)
        return bool(namesakes) and asked.isdisjoint(namesakes)

    partial_folders = {path.parent for path in paths if is_recording(path)}
    for file in files:
        if is_recording(file):
            continue
        if file.resolve() in named:
            _pair_rows(sources, read_label_table(file, options.label_column), index)
        elif file in asked or (file.parent in partial_folders and not belongs_to_others(file)):
            _read_if_labels(sources, file, index, options)

    for file, (root, _) in files.items():
        labelled = any(table.path in asked for table, _ in sources.paired_rows.get(file, ()))
        listed = file in sources.groups and root in sources.fully_listed and root not in partial_folders
        if is_recording(file) and (file in asked or labelled or listed):
            sources.roots[file] = root
    return sources


def _list_files(paths: Sequence[Path], problems: list[FileProblem]) -> dict[Path, tuple[Path, bool]]:
    """Each visible file once, with its root, and whether that root was named as a whole."""
    found: dict[Path, tuple[Path, Path, bool]] = {}
    roots: dict[Path, bool] = {}
    for path in sorted(paths, key=lambda path: not path.is_dir()):
        if not path.exists():
            raise UsageError(
                f"{path} does not exist. Name a folder of recordings and labels, and put any name that has "
                "spaces in quotation marks."
            )
        roots.setdefault(path if path.is_dir() else path.parent, path.is_dir())
    for root, whole in roots.items():
        files, unreadable = visible_files(root) if whole else (list(root.iterdir()), [])
        problems += [
            FileProblem(folder, None, "this folder cannot be read, so it is left out. Check its permissions.")
            for folder in unreadable
        ]
        for file in sorted(files):
            hidden = any(name.startswith((".", "~$", "__MACOSX")) for name in file.relative_to(root).parts)
            if not hidden and not file.is_dir():
                found.setdefault(file.parent.resolve() / file.name, (file, root, whole))
    return {file: (root, whole) for file, root, whole in found.values()}


def _read_if_labels(sources: DatasetFiles, file: Path, index: RecordingIndex, options: LabelOptions) -> None:
    """Add the file's rows to `sources`. If it does not hold labels or has a fault, add a problem."""
    if file.suffix.lower() in _SPREADSHEETS:
        text = "spreadsheets are not read. If it holds labels, save it as 'CSV UTF-8'."
        sources.problems.append(FileProblem(file, None, text))
    elif may_be_sound(file):
        text = "it is passed over, as it is not named like a recording. If it is one, rename it."
        sources.problems.append(FileProblem(file, None, text))
    if (
        file.suffix.lower() not in TABLE_SUFFIXES
        or file.name.lower() == GROUPS_FILE
        or file.name.endswith(NOT_LISTENED_FILE)
        or (_NAMED_AS_OTHER.match(file.name) and not index.namesakes(file))
        or (options.classes and file.samefile(options.classes))
    ):
        return
    try:
        _pair_rows(sources, read_label_table(file, options.label_column), index)
    except NotLabelsError as fault:
        namesakes = index.namesakes(file)
        sources.maybe_labelled.update(namesakes)
        if isinstance(fault, ScoresError):
            sources.score_files.add(file)
        if NAMED_AS_LABELS.search(file.name):
            sources.problems.append(fault.problem)
        elif namesakes or file.suffix.lower() != ".txt":
            sources.problems.append(FileProblem(file, None, f"skipped, as {fault.problem.text}"))
    except TableError as fault:
        sources.problems.append(fault.problem)


def _pair_rows(sources: DatasetFiles, table: LabelTable, index: RecordingIndex) -> None:
    by_name = defaultdict(list)
    for row in table.rows:
        by_name[row.file].append(row)
    namesakes = index.namesakes(table.path)
    if not table.rows and not namesakes and table.format == "Audacity":
        if NAMED_AS_LABELS.search(table.path.name):
            text = "it is empty. Export it again, or remove it."
            sources.problems.append(FileProblem(table.path, None, text, fatal=True))
        return
    sources.tables.append(table)
    sources.problems += table.problems

    complete = table.format == "CSV" and not table.guesses and not namesakes
    for name, rows in (by_name or {"": [LabelRow(0, RowKind.NOTHING)]}).items():
        found = index.named(name, table.path) if name else []
        if not found and len(by_name) <= 1:
            found = namesakes  # the recording may have been renamed together with its table
        if len(found) == 1:
            for row in rows:
                _add_row(sources, table, row, found[0], index)
            continue
        sources.maybe_labelled.update(found)
        # A misspelt name would leave its recording looking empty.
        complete = complete and PureWindowsPath(name).name in sources.unmatched
        what = f"'{name}'" if name else "this table's name"
        text = (
            f"{what} fits both {found[0]} and {found[1]}. Put the table beside the one that it means."
            if found
            else f"no recording fits {what}, so its labels are not used. Give the two the same name."
        )
        sources.problems.append(FileProblem(table.path, rows[0].number if name else None, text))
    if complete:
        sources.fully_listed.add(table.path.parent)


def _add_row(
    sources: DatasetFiles, table: LabelTable, row: LabelRow, recording: Path, index: RecordingIndex
) -> None:
    following = index.named(row.end_file, table.path) if row.end_file else []
    if row.event and len(following) == 1 and following != [recording]:
        try:
            length_s = duration_s(recording)
        except RecordingError:
            length_s = row.event.end_s  # reported when the recording itself is opened
        if row.event.end_s > length_s:
            rest = replace(row.event, start_s=0, end_s=row.event.end_s - length_s)
            sources.paired_rows[following[0]].append((table, replace(row, event=rest)))
            row = replace(row, event=replace(row.event, end_s=length_s))
    sources.paired_rows[recording].append((table, row))
