"""A data set: the recordings that someone has checked, what is in them, and the rules that applied."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from tinamou.errors import TinamouError, UsageError
from tinamou.model.names import clean_text, name_key
from tinamou.progress import progress
from tinamou.recordings.decoder import read_header
from tinamou.recordings.files import RecordingError
from tinamou.recordings.triggered import is_triggered
from tinamou_tools.labels import unlabelled
from tinamou_tools.labels.classes import ClassEntry, ClassesFile, class_names, read_classes
from tinamou_tools.labels.combining import PairedRow, combine_rows
from tinamou_tools.labels.damage import damage_problem, find_damage, without_damage
from tinamou_tools.labels.duplicates import find_duplicates, quick_fingerprint
from tinamou_tools.labels.files import DatasetFiles, read_dataset_files
from tinamou_tools.labels.groups import assign_groups, join_groups
from tinamou_tools.labels.model import IGNORED, Event, LabelledRecording
from tinamou_tools.labels.options import LabelOptions
from tinamou_tools.labels.table import LabelRow, LabelTable, RowKind
from tinamou_tools.labels.unlabelled import RecordingOutcome
from tinamou_tools.tables.errors import FileProblem
from tinamou_tools.tables.terminal import abbreviated_list

_DEFAULTS = LabelOptions()


@dataclass(frozen=True)
class Dataset:
    recordings: tuple[LabelledRecording, ...]
    problems: tuple[FileProblem, ...] = ()
    notes: tuple[str, ...] = ()
    """Sentences that say which rules applied, with counts."""
    recording_count: int = 0
    """This counts unchecked recordings too."""
    tables: tuple[LabelTable, ...] = ()
    """Every label file, with its labels mapped to classes, whether or not it has a recording."""
    classes: tuple[ClassEntry, ...] = ()
    """The classes of the classes file, if one was given."""
    common_names: Mapping[str, str] = field(default_factory=dict)
    """The common name of each class whose folder's name gives one."""
    left_out: tuple[Path, ...] = ()

    @property
    def report_notes(self) -> list[str]:
        problems = f"The labels have {len(self.problems)} problem(s). 'tinamou-tools inspect' lists them."
        return [*self.notes, *([problems] if self.problems else [])]


def load_dataset(paths: Sequence[Path], options: LabelOptions = _DEFAULTS) -> Dataset:
    """A data set to train or evaluate on. It is refused if its labels would mislead."""
    dataset = scan_dataset(paths, options)
    for problem in dataset.problems:
        if problem.fatal:
            raise TinamouError(str(problem))
    if not dataset.recordings:
        remedy = "Name a folder that holds both recordings and labels."
        why = dataset.notes[0] if dataset.recording_count else remedy
        first = f"\n{dataset.problems[0]}" if dataset.problems else ""
        raise TinamouError(f"{', '.join(map(str, paths))}: no labelled recording. {why}{first}")
    return dataset


def scan_dataset(paths: Sequence[Path], options: LabelOptions = _DEFAULTS) -> Dataset:
    """Read all that the paths hold. A fault in a file is listed under `problems`, and is not raised."""
    classes = read_classes(options.classes) if options.classes else ClassesFile()
    sources = read_dataset_files(paths, options)
    if not (sources.roots or sources.tables or sources.problems):
        raise UsageError(
            f"{', '.join(map(str, paths))} holds no label file, and no WAV, FLAC, Ogg or MP3 file. "
            "Check the folder."
        )
    default = clean_text(options.label or "")
    written = [row.event.label or default for table in sources.tables for row in table.rows if row.event]
    listed = [entry.name for entry in classes.entries]
    by_folder = unlabelled.folder_labels(sources, set(map(name_key, {*written, *listed, default})) - {""})
    names = class_names([*written, *chain(*by_folder.values())], classes)
    names[""] = names.get(default, IGNORED)
    problems = [*sources.problems, *([] if default else _blank_labels(sources.tables))]

    recordings: list[LabelledRecording] = []
    outcomes: Counter[RecordingOutcome] = Counter()
    fingerprints = {}
    with progress("Reading recordings", len(sources.roots)) as advance:
        for path in sources.roots:
            try:
                labelled, outcome, faults = _label_recording(
                    path, sources, by_folder.get(path), names, options
                )
                if labelled:
                    fingerprints[path] = quick_fingerprint(path)
            except RecordingError as fault:
                text = str(fault).removeprefix(str(path)).lstrip(": ")
                labelled, outcome, faults = [], RecordingOutcome.FAULTY, [FileProblem(path, None, text)]
            recordings += labelled
            problems += faults
            outcomes[outcome] += 1
            advance(1)

    scopes = {r.path: r.path.parent if r.from_folder else sources.roots[r.path] for r in recordings}
    groups, rules = assign_groups(scopes, sources.groups, options)
    duplicates = find_duplicates(fingerprints)
    groups = join_groups(groups, duplicates)
    problems += [
        FileProblem(copy, None, f"it holds the same sound as {first}, so the two share a group. Remove one.")
        for first, *copies in duplicates
        for copy in copies
    ]

    notes = [f"{count} recording(s) {outcome}." for outcome, count in outcomes.most_common()]
    if left_out := [path for path in sources.roots if path not in groups]:
        short = [str(path.relative_to(sources.roots[path])) for path in left_out]
        notes.append(f"Left out: {abbreviated_list(short)}.")
    if groups:
        how = ", ".join(f"{rule} ({count} recordings)" for rule, count in rules.most_common())
        notes.append(f"{len(set(groups.values()))} group(s), by {how}.")
    if folders := sorted({event.label for r in recordings if r.from_folder for event in r.events}):
        notes.append(f"Folders taken as classes: {abbreviated_list(folders)}.")
    notes += [table.note for table in sources.tables if table.note]
    if renamed := [f"'{label}' as '{name}'" for label, name in names.items() if label and label != name]:
        notes.append(f"Labels read as another: {abbreviated_list(renamed)}.")
    return Dataset(
        tuple(replace(recording, group=groups[recording.path]) for recording in recordings),
        tuple(dict.fromkeys(problems)),
        tuple(notes),
        len(sources.roots),
        tuple(replace(t, rows=tuple(_with_class(row, names) for row in t.rows)) for t in sources.tables),
        classes.entries,
        {names[name]: common for own in by_folder.values() for name, common in own.items() if common},
        tuple(left_out),
    )


def _with_class(row: LabelRow, names: Mapping[str, str]) -> LabelRow:
    if row.event and (name := names[row.event.label]) != row.event.label:
        return replace(row, event=replace(row.event, label=name))
    return row


def _blank_labels(tables: Sequence[LabelTable]) -> list[FileProblem]:
    """A few blank labels may be calls that nobody could name. A table with only blanks needs --label."""
    blank, fatal = [], False
    for table in tables:
        labels = [(row.number, row.event.label) for row in table.rows if row.event]
        blank += [(table.path, number) for number, label in labels if not label]
        fatal |= {label for _, label in labels} == {""}
    if not blank:
        return []
    files, result = len({path for path, _ in blank}), "" if fatal else f", so they count as {IGNORED}"
    text = f"{len(blank)} event(s) in {files} table(s) have no class{result}. Name it with --label"
    return [FileProblem(*blank[0], text + (f", which may be {IGNORED}." if fatal else "."), fatal)]


def _label_recording(
    path: Path,
    sources: DatasetFiles,
    folder: Collection[str] | None,
    names: Mapping[str, str],
    options: LabelOptions,
) -> tuple[list[LabelledRecording], RecordingOutcome, list[FileProblem]]:
    rows = [(table, _with_class(row, names)) for table, row in sources.paired_rows.get(path, ())]
    fallback = unlabelled.outcome_without_table(path, sources, folder, options)
    if not rows and fallback in unlabelled.LEFT_OUT:
        return [], fallback, []
    header = read_header(path)
    end_s, gaps = find_damage(path)
    if not end_s:
        raise RecordingError(f"{path}: it holds no sound. Remove it, or copy it again.")
    if is_triggered(path, header) and (problems := _triggered_problems(path, rows, options.trust_candidates)):
        return [], RecordingOutcome.FAULTY, problems

    # Labels may have been made before the file was damaged, so they are checked against its whole length.
    blank = LabelledRecording(path, max([end_s, *(gap.end_s for gap in gaps)]), "", ())
    labelled, outcome, problems = [blank], fallback, []
    if folder:
        classes = dict.fromkeys(names[name] for name in folder)
        events = tuple(Event(0, blank.duration_s, name) for name in classes)
        labelled = [replace(blank, events=events, timed=False, from_folder=True)]
    if rows:
        combined, problems = combine_rows(blank, header.channels, rows, options.trust_candidates)
        unreadable = any(row.kind is RowKind.UNREADABLE for _, row in rows)
        only_guesses = not problems and not unreadable and all(table.guesses for table, _ in rows)
        confirmed = any(not r.unchecked or any(e.label != IGNORED for e in r.events) for r in combined)
        # A model's guesses do not overrule what a person has said by filing the recording.
        if confirmed or not (fallback in unlabelled.FILED and only_guesses):
            labelled, outcome = combined, _table_outcome(combined, only_guesses)
    if gaps:
        problems.append(damage_problem(path, labelled, gaps))
        labelled = [without_damage(recording, end_s, gaps) for recording in labelled]
    return labelled, outcome, problems


def _triggered_problems(path: Path, rows: Sequence[PairedRow], trust_candidates: bool) -> list[FileProblem]:
    """The first row that would label a triggered recording at a time other than the one in the file."""
    text = (
        f"{path.name} is a triggered recording, and these times count the silence that the file omits. "
        "So it is left out. Review the table that 'tinamou-tools suggest' writes instead."
    )
    return [
        FileProblem(table.path, row.number, text)
        for table, row in rows
        if table.true_time and row.event and (trust_candidates or row.kind is not RowKind.CANDIDATE)
    ][:1]


def _table_outcome(labelled: Sequence[LabelledRecording], only_guesses: bool) -> RecordingOutcome:
    if not labelled:
        return RecordingOutcome.UNREVIEWED if only_guesses else RecordingOutcome.FAULTY
    if any(recording.unchecked for recording in labelled):
        return RecordingOutcome.PARTLY_REVIEWED
    has_events = any(recording.events for recording in labelled)
    return RecordingOutcome.LABELLED if has_events else RecordingOutcome.EMPTY_TABLE
