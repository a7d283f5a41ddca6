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
from tinamou_tools.labels.classes import ClassEntry, ClassesFile, class_names, read_classes
from tinamou_tools.labels.combining import PairedRow, combine_rows
from tinamou_tools.labels.damage import damage_problem, find_damage, without_damage
from tinamou_tools.labels.duplicates import find_duplicates, quick_fingerprint
from tinamou_tools.labels.files import DatasetFiles, read_dataset_files
from tinamou_tools.labels.groups import assign_groups, join_groups
from tinamou_tools.labels.model import IGNORED, Event, LabelledRecording
from tinamou_tools.labels.options import LabelOptions, UnlabelledRule
from tinamou_tools.labels.table import LabelRow, LabelTable, RowKind
from tinamou_tools.labels.unlabelled import (
    RecordingOutcome,
    folder_labels,
    is_unreviewed_clip,
    outcome_without_labels,
)
from tinamou_tools.tables.errors import FileProblem
from tinamou_tools.tables.terminal import abbreviated_list

_DEFAULTS = LabelOptions()


@dataclass(frozen=True)
class Dataset:
    recordings: tuple[LabelledRecording, ...]
    problems: tuple[FileProblem, ...] = ()
    notes: tuple[str, ...] = ()
    """Sentences that say which rules applied, with counts."""
    found: int = 0
    """All the recordings, checked or not."""
    tables: tuple[LabelTable, ...] = ()
    """Every label file, with its labels mapped to classes, whether or not it has a recording."""
    classes: tuple[ClassEntry, ...] = ()
    """Those of the classes file, if one was given."""
    common_names: Mapping[str, str] = field(default_factory=dict)
    """Those that folders' names give, by class."""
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
        why = dataset.notes[0] if dataset.found else "Name a folder that holds both recordings and labels."
        first = f"\n{dataset.problems[0]}" if dataset.problems else ""
        raise TinamouError(f"{', '.join(map(str, paths))}: no labelled recording. {why}{first}")
    return dataset


def scan_dataset(paths: Sequence[Path], options: LabelOptions = _DEFAULTS) -> Dataset:
    """Whatever the paths hold, with the faults of their files as problems."""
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
    by_folder = folder_labels(sources, set(map(name_key, {*written, *listed, default})) - {""})
    names = class_names([*written, *chain(*by_folder.values())], classes)
    names[""] = names.get(default, IGNORED)
    problems = [*sources.problems, *([] if default else _blank_labels(sources.tables))]

    recordings: list[LabelledRecording] = []
    outcomes: Counter[RecordingOutcome] = Counter()
    glimpses = {}
    with progress("Reading recordings", len(sources.roots)) as advance:
        for path in sources.roots:
            try:
                settled, outcome, faults = _label(path, sources, by_folder.get(path), names, options)
                if settled:
                    glimpses[path] = quick_fingerprint(path)
            except RecordingError as fault:
                text = str(fault).removeprefix(str(path)).lstrip(": ")
                settled, outcome, faults = [], RecordingOutcome.FAULTY, [FileProblem(path, None, text)]
            recordings += settled
            problems += faults
            outcomes[outcome] += 1
            advance(1)

    scopes = {r.path: r.path.parent if r.from_folder else sources.roots[r.path] for r in recordings}
    groups, rules = assign_groups(scopes, sources.groups, options)
    duplicates = find_duplicates(glimpses)
    groups = join_groups(groups, duplicates)
    problems += [
        FileProblem(copy, None, f"it holds the same sound as {first}, so the two share a group. Remove one.")
        for first, *copies in duplicates
        for copy in copies
    ]

    notes = [f"{count} recording(s) {outcome}." for outcome, count in outcomes.most_common()]
    if left_out := [path for path in sources.roots if path not in groups]:
        notes.append(
            f"Left out: {abbreviated_list([str(p.relative_to(sources.roots[p])) for p in left_out])}."
        )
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
        tuple(replace(t, rows=tuple(_mapped(row, names) for row in t.rows)) for t in sources.tables),
        classes.entries,
        {names[name]: common for own in by_folder.values() for name, common in own.items() if common},
        tuple(left_out),
    )


def _mapped(row: LabelRow, names: Mapping[str, str]) -> LabelRow:
    if row.event and (name := names[row.event.label]) != row.event.label:
        return replace(row, event=replace(row.event, label=name))
    return row


def _blank_labels(tables: Sequence[LabelTable]) -> list[FileProblem]:
    """An odd blank may be a call that nobody could name. A table of nothing else was made for one class."""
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


def _label(
    path: Path,
    sources: DatasetFiles,
    folder: Collection[str] | None,
    names: Mapping[str, str],
    options: LabelOptions,
) -> tuple[list[LabelledRecording], RecordingOutcome, list[FileProblem]]:
    claims = [(table, _mapped(row, names)) for table, row in sources.claims.get(path, ())]
    if folder and is_unreviewed_clip(path) and not options.trust_candidates:
        otherwise = RecordingOutcome.UNREVIEWED_CLIP
    elif folder:
        otherwise = RecordingOutcome.CLASS_FOLDER
    elif folder is not None and options.unlabelled is not UnlabelledRule.UNCHECKED:
        otherwise = RecordingOutcome.EMPTY_FOLDER
    else:
        otherwise = outcome_without_labels(path, sources, options.unlabelled)
    if not claims and otherwise in (
        RecordingOutcome.UNCHECKED,
        RecordingOutcome.UNREVIEWED_CLIP,
        RecordingOutcome.FAULTY,
    ):
        return [], otherwise, []
    header = read_header(path)
    end_s, gaps = find_damage(path)
    if not end_s:
        raise RecordingError(f"{path}: it holds no sound. Remove it, or copy it again.")
    if is_triggered(path, header) and (problems := _shifted(path, claims, options.trust_candidates)):
        return [], RecordingOutcome.FAULTY, problems

    # Labels may have been made before the file was damaged, so they are checked against its whole length.
    plain = LabelledRecording(path, max([end_s, *(gap.end_s for gap in gaps)]), "", ())
    settled, outcome, problems = [plain], otherwise, []
    if folder:
        classes = dict.fromkeys(names[name] for name in folder)
        events = tuple(Event(0, plain.duration_s, name) for name in classes)
        settled = [replace(plain, events=events, timed=False, from_folder=True)]
    if claims:
        tabled, problems = combine_rows(plain, header.channels, claims, options.trust_candidates)
        unreadable = any(row.kind is RowKind.UNREADABLE for _, row in claims)
        only_guesses = not problems and not unreadable and all(table.guesses for table, _ in claims)
        confirmed = any(not r.unchecked or any(e.label != IGNORED for e in r.events) for r in tabled)
        # A model's guesses do not overrule what a person has said by filing the recording.
        filed = otherwise in (
            RecordingOutcome.CLASS_FOLDER,
            RecordingOutcome.EMPTY_FOLDER,
            RecordingOutcome.EMPTY_LISTED,
        )
        if confirmed or not (filed and only_guesses):
            settled, outcome = tabled, _outcome(tabled, only_guesses)
    if gaps:
        problems.append(damage_problem(path, settled, gaps))
        settled = [without_damage(recording, end_s, gaps) for recording in settled]
    return settled, outcome, problems


def _shifted(path: Path, claims: Sequence[PairedRow], trust_candidates: bool) -> list[FileProblem]:
    """The first row that would label a triggered recording at a time other than the one in the file."""
    text = (
        f"{path.name} is a triggered recording, and these times count the silence that the file omits. "
        "So it is left out. Review the table that 'tinamou-tools suggest' writes instead."
    )
    return [
        FileProblem(table.path, row.number, text)
        for table, row in claims
        if table.true_time and row.event and (trust_candidates or row.kind is not RowKind.CANDIDATE)
    ][:1]


def _outcome(settled: Sequence[LabelledRecording], only_guesses: bool) -> RecordingOutcome:
    if not settled:
        return RecordingOutcome.UNREVIEWED if only_guesses else RecordingOutcome.FAULTY
    if any(recording.unchecked for recording in settled):
        return RecordingOutcome.PARTLY_REVIEWED
    return (
        RecordingOutcome.LABELLED
        if any(recording.events for recording in settled)
        else RecordingOutcome.EMPTY_TABLE
    )
