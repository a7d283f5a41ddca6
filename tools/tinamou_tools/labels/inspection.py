"""What a data set holds, class by class."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import msgspec

from tinamou_tools.labels.dataset import Dataset
from tinamou_tools.labels.model import IGNORED, Event
from tinamou_tools.labels.table import RowKind
from tinamou_tools.tables.terminal import abbreviated_list, aligned_columns


class ClassCounts(msgspec.Struct, frozen=True, kw_only=True):
    """Lengths and frequencies cover the events that have them. Only checked recordings are counted."""

    name: str
    events: int
    unreviewed: int
    recordings: int
    groups: int
    total_s: float | None
    shortest_s: float | None
    median_s: float | None
    longest_s: float | None
    low_hz: float | None
    high_hz: float | None


class Inspection(msgspec.Struct, frozen=True, kw_only=True):
    """`events` and `labels` count what the files say, even where it is unreviewed or has no recording.

    `checked` counts the recordings that can be used. `by_folder` of them are labelled by their folder.
    """

    format: int = 1
    recordings: int
    checked: int
    by_folder: int
    empty: int
    checked_s: float
    groups: dict[str, int]
    tables: dict[str, int]
    events: int
    unreviewed: int
    labels: dict[str, int]
    classes: tuple[ClassCounts, ...]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]
    problems: tuple[dict[str, str | int | None], ...]


def inspect_dataset(dataset: Dataset) -> Inspection:
    found: dict[str, list[tuple[Event, bool, bool]]] = defaultdict(list)  # (event, timed, unreviewed)
    for table in dataset.tables:
        for row in table.rows:
            if row.event and row.kind is not RowKind.REJECTED:
                found[row.event.label].append((row.event, table.timed, row.kind is RowKind.CANDIDATE))
    recordings_with = defaultdict(set)
    for recording in dataset.recordings:
        for event in recording.events:
            recordings_with[event.label].add((recording.path, recording.group))
            if recording.from_folder:
                found[event.label].append((event, False, False))

    classes = []
    for name, entries in sorted(found.items(), key=lambda item: (-len(item[1]), item[0])):
        lengths = [event.end_s - event.start_s for event, timed, _ in entries if timed]
        classes.append(
            ClassCounts(
                name=name,
                events=len(entries),
                unreviewed=sum(unreviewed for *_, unreviewed in entries),
                recordings=len(recordings_with[name]),
                groups=len({group for _, group in recordings_with[name]}),
                total_s=round(sum(lengths), 3) if lengths else None,
                shortest_s=round(min(lengths), 3) if lengths else None,
                median_s=round(statistics.median(lengths), 3) if lengths else None,
                longest_s=round(max(lengths), 3) if lengths else None,
                low_hz=min((e.low_hz for e, *_ in entries if e.low_hz is not None), default=None),
                high_hz=max((e.high_hz for e, *_ in entries if e.high_hz is not None), default=None),
            )
        )
    checked = {recording.path: recording for recording in dataset.recordings}.values()
    return Inspection(
        recordings=dataset.recording_count,
        checked=len(checked),
        by_folder=sum(recording.from_folder for recording in checked),
        empty=sum(not recording.events for recording in checked),
        checked_s=round(sum(recording.duration_s for recording in checked), 3),
        groups=dict(sorted(Counter(recording.group for recording in checked).items())),
        tables=dict(Counter(table.format for table in dataset.tables)),
        events=sum(one.events for one in classes),
        unreviewed=sum(one.unreviewed for one in classes),
        labels={one.name: one.events for one in classes},
        classes=tuple(classes),
        left_out=tuple(map(str, dataset.left_out)),
        notes=(*dataset.notes, *_against_classes_file(dataset, found)),
        problems=tuple({"file": str(p.path), "row": p.row, "text": p.text} for p in dataset.problems),
    )


def _against_classes_file(dataset: Dataset, labels: Collection[str]) -> Iterator[str]:
    names = [entry.name for entry in dataset.classes]
    if missing := [name for name in names if name not in labels]:
        yield f"Classes with no event, which 'train' refuses: {abbreviated_list(missing)}."
    if names and (others := sorted({*labels} - {*names, IGNORED})):
        yield f"Labels that are not in the classes file, and count as background: {abbreviated_list(others)}."


def inspection_lines(found: Inspection) -> Iterator[str]:
    tables = ", ".join(f"{count} {name}" for name, count in found.tables.items()) or "none"
    yield (
        f"{found.recordings} recording(s), of which {found.checked} can be used "
        f"({found.checked_s / 60:.1f} min). {found.events} event(s). Label files: {tables}."
    )
    if found.by_folder:
        yield (
            f"{found.by_folder} recording(s) are labelled only by their folder's name, and each counts as "
            "one event. Nothing says when the class calls in them, or what else does."
        )
    if found.unreviewed:
        yield f"{found.unreviewed} of the events are candidates that nobody has reviewed. They are not truth."
    yield from found.notes
    if found.classes:
        titles = ["Class", "Events", "Recordings", "Groups", "Total s", "Median s", "Lengths s", "Band Hz"]
        rows = [
            [
                one.name,
                f"{one.events}" + (f" ({one.unreviewed} unreviewed)" if one.unreviewed else ""),
                str(one.recordings),
                str(one.groups),
                _numbers(1, one.total_s),
                _numbers(2, one.median_s),
                _numbers(2, one.shortest_s, one.longest_s),
                _numbers(0, one.low_hz, one.high_hz),
            ]
            for one in found.classes
        ]
        yield ""
        yield from aligned_columns([titles, *rows])


def _numbers(digits: int, *values: float | None) -> str:
    return "-" if None in values else " to ".join(f"{value:.{digits}f}" for value in values)
